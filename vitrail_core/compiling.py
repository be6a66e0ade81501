"""What goes through `torch.compile`."""

import torch
from torch import nn

from vitrail_core.blocks import DecoderLayer, EncoderLayer
from vitrail_core.preprocessing import AnyPreprocessing, Rescaling

MOST_FORMS = 32  # of one layer: training or not, padded or not, one image or several, and so on. The rest run eagerly


def compile_network(network: nn.Module, preprocessing: AnyPreprocessing, frozen: bool = False) -> None:
    """In place. If image sizes vary, only the transformer layers are compiled, once for all sizes and all depths.

    Whole networks then take far longer to compile, and Inductor fails on some of their backward passes (torch 2.14).
    """
    if not isinstance(preprocessing, Rescaling):
        compile_frozen(network) if frozen else network.compile()
        return
    torch._dynamo.config.recompile_limit = MOST_FORMS
    torch.fx.experimental._config.use_duck_shape = False  # sizes that happen to be equal at first need not stay so
    for module in network.modules():
        if isinstance(module, EncoderLayer | DecoderLayer):
            module.compile(dynamic=True)


def compile_frozen(network: nn.Module) -> None:
    """In place. The weights become constants, so they must never change.

    The setting holds for this network's calls alone. As a mere option, it would let a twin reuse these constants.
    """
    from torch._inductor import config

    network.forward = config.patch(freezing=True)(torch.compile(network.forward))
