"""A convolution that cuDNN also shifts, adds to and rectifies. That spares up to three passes over its output."""

from typing import Any

import torch
from torch import Tensor, nn

from vitrail_core.packing import is_traced


def can_fuse(x: Tensor) -> bool:
    return x.is_cuda and x.dtype != torch.float64 and torch.backends.cudnn.enabled and not is_traced()


class RectifiedConvolution(torch.autograd.Function):
    """relu(conv(x) + bias + skip), with the geometry of `conv`. torch has no gradient for these operators."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, skip: Tensor | None, conv: nn.Conv2d) -> Tensor:
        geometry: Any = conv.stride, conv.padding, conv.dilation, conv.groups
        if skip is None:
            out = torch.cudnn_convolution_relu(x, weight, bias, *geometry)
        else:
            out = torch.cudnn_convolution_add_relu(x, weight, skip, 1, bias, *geometry)
        ctx.geometry = geometry
        ctx.save_for_backward(x, weight, out)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, out), (*spacing, groups), wanted = ctx.saved_tensors, ctx.geometry, ctx.needs_input_grad
        gradient = torch.ops.aten.threshold_backward(gradient, out, 0)
        gradients = torch.ops.aten.convolution_backward(
            gradient, x, weight, [len(weight)], *spacing, False, [0, 0], groups, wanted[:3]
        )
        return *gradients, gradient if wanted[3] else None, None
