"""Frozen convolutions that lay their weights out for the CPU once, and not at every call."""

import torch
from torch import Tensor, nn


def is_traced() -> bool:
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def can_pack(x: Tensor) -> bool:
    if is_traced() or not (x.is_cpu and torch.backends.mkldnn.is_available()):
        return False
    return x.dtype == torch.float32 or (x.dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())


class PackedConvolution:
    """Uses the oneDNN operators that torch.compile's own freezing uses. They add and rectify in the same pass."""

    def __init__(self, conv: nn.Conv2d, weight: Tensor, bias: Tensor | None, example: Tensor) -> None:
        geometry = (conv.padding, conv.stride, conv.dilation, conv.groups)
        packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, list(example.shape))
        self.arguments = (packed, bias, *geometry)

    def __call__(self, x: Tensor, skip: Tensor | None = None, relu: bool = False) -> Tensor:
        """The result is added into `skip`, in place."""
        if skip is None:
            return torch.ops.mkldnn._convolution_pointwise(x, *self.arguments, "relu" if relu else "none", [], "")
        after: tuple[object, ...] = ("add", None, "relu" if relu else None, [], None)
        return torch.ops.mkldnn._convolution_pointwise_.binary(skip, x, *self.arguments, *after)


class _PackedConv2d(nn.Conv2d):
    packed: PackedConvolution | None = None

    def forward(self, x: Tensor) -> Tensor:
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype
        if not (can_pack(x) and self.weight.dtype == x.dtype == dtype):
            return super().forward(x)
        self.packed = self.packed or PackedConvolution(self, self.weight, self.bias, x)
        return self.packed(x)


def pack_convolutions(network: nn.Module) -> None:
    """In place. The network's weights must not change afterwards, and it can no longer give gradients."""
    for module in network.modules():
        if type(module) is nn.Conv2d and module.padding_mode == "zeros" and not isinstance(module.padding, str):
            module.__class__ = _PackedConv2d
