"""Matrix products and convolutions: how much of them a piece of work has, and how fast the machine is at them."""

import time
from typing import Any, Self

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from vitrail_core.linear import linear

SIDES, TRIES = {"cpu": 2048, "cuda": 8192}, 20


class ProductCount(TorchDispatchMode):
    """torch's formulas, and those that it lacks for the CPU's kernels."""

    def __init__(self, active: bool) -> None:
        super().__init__()
        self.active, self.operations = active, 0

    def __enter__(self) -> Self:
        return super().__enter__() if self.active else self

    def __exit__(self, *details: Any) -> None:
        if self.active:
            super().__exit__(*details)

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        out, name = function(*args, **kwargs or {}), function.overloadpacket.__name__
        if name.startswith("_scaled_dot_product_flash_attention_for_cpu"):
            query, key = args[1:3] if (backward := name.endswith("backward")) else args[:2]
            self.operations += (8 if backward else 4) * query.numel() * key.shape[-2]
        elif name in ("_linear_pointwise", "_convolution_pointwise", "_convolution_pointwise_"):
            weight = args[2 if name.endswith("_") else 1]
            self.operations += 2 * out.numel() * weight.shape[1:].numel()
        elif formula := flop_registry.get(function.overloadpacket):
            self.operations += formula(*args, **kwargs or {}, out_val=out)
        return out


def product_rate(device: torch.device, bf16: bool) -> float:
    """Operations a second, at best, on large square matrices."""
    side, seconds = SIDES[device.type], []
    matrix = torch.randn(side, side, device=device, dtype=torch.bfloat16 if bf16 else torch.float32)
    for _ in range(TRIES):
        started = time.perf_counter()
        linear(matrix, matrix)[0, 0].item()
        seconds.append(time.perf_counter() - started)
    return 2 * side**3 / min(seconds)
