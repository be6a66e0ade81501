"""The Adafactor of "Scaling Vision Transformers": half-precision momentum, and no clipping or relative steps."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.distributed.tensor import DTensor

from vitrail_core.blocks import MultiHeadAttention
from vitrail_core.errors import require
from vitrail_core.optim.optimizers import Optimizer

SMALLEST_FACTORED, HIGHEST_BETA2, DECAY_RATE, TINY = 32, 0.999, 0.8, 1e-30


@dataclass(frozen=True)
class Adafactor(Optimizer):
    """`weight_decay` is multiplied by the learning rate, as in AdamW."""

    momentum: float = 0.9

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= self.momentum < 1, "momentum must be at least 0 and below 1")

    def build(self, network: nn.Module, fused: bool = True) -> torch.optim.Optimizer:
        # The authors keep an attention's matrices head by head, and so factor each head's on its own.
        blocks: dict[Tensor, tuple[int, int]] = {}
        for module in network.modules():
            if isinstance(module, MultiHeadAttention):
                blocks |= {module.qkv.weight: (3 * module.heads, 1), module.out.weight: (1, module.heads)}
        return FactoredMoments(self.groups(network), self.momentum, blocks)


class FactoredMoments(torch.optim.Optimizer):
    """A matrix's second moments are kept as the means of its rows and of its columns, for each of its `blocks`.

    Parameters may be sharded along their first axis. The means are then whole on every process.
    """

    def __init__(self, groups: list[dict[str, Any]], momentum: float, blocks: dict[Tensor, tuple[int, int]]) -> None:
        super().__init__(groups, {"momentum": momentum})
        self.blocks = blocks

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        with torch.enable_grad():
            loss = closure and closure()
        for group in self.param_groups:
            for parameter in (each for each in group["params"] if each.grad is not None):
                state = self.state[parameter]
                state["steps"] = state.get("steps", 0) + 1
                newest = 1 - min(HIGHEST_BETA2, 1 - state["steps"] ** -DECAY_RATE)
                update = self._inverse_roots(parameter, state, newest).mul_(_own(parameter.grad))
                # Loading a checkpoint casts the momentum to its parameter's type.
                state["momentum"] = (
                    state["momentum"] if "momentum" in state else torch.zeros_like(parameter)
                ).bfloat16()
                momentum = _own(state["momentum"])
                momentum.copy_(update.lerp_(momentum.to(update.dtype), group["momentum"]))
                _own(parameter).mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=group["lr"])
        return loss

    def _inverse_roots(self, parameter: Any, state: dict[str, Any], newest: float) -> Tensor:
        """1/√v for this process's shard, after v has moved by `newest` towards the squared gradient."""
        squares = _own(parameter.grad).float().square().add_(TINY)
        (down, across), height = self.blocks.get(parameter, (1, 1)), math.prod(parameter.shape[:-1])
        tall, wide = height // down, parameter.shape[-1] // across
        if parameter.ndim not in (2, 3) or min(tall, wide) < SMALLEST_FACTORED:
            if "squares" not in state:
                state["squares"] = torch.zeros_like(parameter)
            return _own(state["squares"]).lerp_(squares.to(parameter.dtype), newest).rsqrt()
        cells = squares.view(math.prod(squares.shape[:-1]), across, wide)
        own = torch.arange(len(cells), device=cells.device) + _rows_before(parameter) * (height // len(parameter))
        fresh = cells.new_zeros(height * across + down * across * wide)  # one buffer, for one exchange
        rows, columns = fresh[: height * across].view(height, across), fresh[height * across :].view(down, across, wide)
        rows[own] = cells.mean(2)
        columns.index_add_(0, own // tall, cells, alpha=1 / tall)
        if isinstance(parameter, DTensor):
            distributed.all_reduce(fresh, group=parameter.device_mesh.get_group())
        rows, columns = (
            state.setdefault(name, each.clone()).lerp_(each, newest)
            for name, each in (("rows", rows), ("columns", columns))
        )
        relative = (columns / columns.mean(2, keepdim=True)).rsqrt()
        return (rows[own].rsqrt()[..., None] * (relative if down == 1 else relative[own // tall])).view_as(squares)


def _own(tensor: Tensor) -> Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def _rows_before(parameter: Tensor) -> int:
    if not isinstance(parameter, DTensor):
        return 0
    return math.ceil(len(parameter) / parameter.device_mesh.size()) * parameter.device_mesh.get_local_rank()
