"""What goes through `torch.compile`."""

import torch
from torch import nn

from vitrail_core.blocks import DecoderLayer, EncoderLayer

MOST_FORMS = 32  # of one layer: training or not, padded or not, one image or several, and so on. The rest run eagerly


def compile_network(network: nn.Module, sizes_vary: bool) -> None:
    """In place. If image sizes vary, only the transformer layers are compiled, once for all sizes and all depths.

    Whole networks then take far longer to compile, and Inductor fails on some of their backward passes (torch 2.14).
    """
    if not sizes_vary:
        network.compile()
        return
    torch._dynamo.config.recompile_limit = MOST_FORMS
    torch.fx.experimental._config.use_duck_shape = False  # sizes that happen to be equal at first need not stay so
    for module in network.modules():
        if isinstance(module, EncoderLayer | DecoderLayer):
            module.compile(dynamic=True)
