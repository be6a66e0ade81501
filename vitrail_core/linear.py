"""The linear layer of the transformer blocks.

In fp32, torch's own runs on MKL, which leaves AVX-512 unused on AMD's CPUs. There, oneDNN is twice as quick.
"""

import sys
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.grad import conv2d_weight

from vitrail_core.packing import can_pack

MKL_IS_SLOW = (
    sys.platform == "linux"
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
)
SMALLEST_PRODUCT = 2**22  # multiplications; below that, oneDNN's set-up costs more than it saves


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    in_fp32 = x.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if MKL_IS_SLOW and in_fp32 and can_pack(x) and x.numel() * len(weight) >= SMALLEST_PRODUCT:
        return _OneDnnLinear.apply(x, weight.contiguous(), bias)  # on a slice, oneDNN is a thousand times slower
    return F.linear(x, weight, bias)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (for_x, for_weight, for_bias) = ctx.saved_tensors, ctx.needs_input_grad
        rows = gradient.reshape(-1, len(weight))
        return (
            _product(gradient, weight.T) if for_x else None,
            _weight_gradient(x.reshape(len(rows), -1), rows) if for_weight else None,
            rows.sum(0) if for_bias else None,
        )


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "").detach()


def _weight_gradient(x: Tensor, gradient: Tensor) -> Tensor:
    """As that of a 1×1 convolution, which needs no transposed copies."""
    x, gradient = (each.contiguous()[None, None].permute(0, 3, 1, 2) for each in (x, gradient))  # [1, C, 1, N]
    return conv2d_weight(x, (gradient.shape[1], x.shape[1], 1, 1), gradient)[..., 0, 0]
