"""Muon (Jordan et al., 2024), with its steps as large as AdamW's (Liu et al., 2025), so that one rate serves both."""

from collections import defaultdict
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor

from vitrail_core.blocks import MultiHeadAttention
from vitrail_core.errors import InputError, require
from vitrail_core.optim.optimizers import AdamW
from vitrail_core.precision import has_native_bf16

QUINTIC, ITERATIONS = (3.4445, -4.7750, 2.0315), 5
ADAMW_RMS = 0.2  # of a typical update


@dataclass(frozen=True)
class Muon(AdamW):
    """For the matrices of linear layers and convolutions. All else, and what an `adamw` pattern matches, gets AdamW."""

    momentum: float = 0.9
    adamw: tuple[str, ...] = ("*head.weight", "*.last.weight")  # the layers that give the outputs

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= self.momentum < 1, "momentum must be at least 0 and below 1")

    def build(self, network: nn.Module, fused: bool = True) -> torch.optim.Optimizer:
        if any(isinstance(parameter, DTensor) for parameter in network.parameters()):
            raise InputError("Muon needs whole matrices. Use AdamW, or a trainer.strategy other than 'sharded'.")
        joint = {module.qkv for module in network.modules() if isinstance(module, MultiHeadAttention)}
        matrices: dict[Tensor, int] = {
            module.weight: 3 if module in joint else 1
            for name, module in network.named_modules()
            if isinstance(module, nn.Linear | nn.Conv2d)
            and not any(fnmatchcase(f"{name}.weight", pattern) for pattern in self.adamw)
        }
        settings = {"lr": self.lr, "betas": self.betas, "eps": self.eps, "fused": fused}
        return OrthogonalSteps(self.groups(network), matrices, self.momentum, **settings)


class OrthogonalSteps(torch.optim.AdamW):
    """`matrices` says how many each of Muon's parameters holds, one above the other.

    torch's own Muon takes one matrix at a time, and neither convolutions nor the other parameters.
    """

    def __init__(self, groups: list[Any], matrices: dict[Tensor, int], momentum: float, **adamw: Any) -> None:
        super().__init__(groups, **adamw)
        self.matrices, self.momentum = matrices, momentum

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        with torch.enable_grad():
            loss = closure and closure()
        for group in self.param_groups:
            if own := [each for each in group["params"] if each in self.matrices and each.grad is not None]:
                self._step_matrices(own, group["lr"], group["weight_decay"])
        super().step()
        return loss

    def _step_matrices(self, parameters: list[Any], lr: float, weight_decay: float) -> None:
        for each in parameters:
            if not self.state[each]:  # AdamW expects a count in every state that it loads
                self.state[each] = {"step": torch.zeros(()), "momentum": torch.zeros_like(each)}
        gradients, momenta = [each.grad for each in parameters], [self.state[each]["momentum"] for each in parameters]
        torch._foreach_lerp_(momenta, gradients, 1 - self.momentum)
        torch._foreach_lerp_(gradients, momenta, self.momentum)  # Nesterov's look ahead
        torch._foreach_mul_(parameters, 1 - lr * weight_decay)
        alike = defaultdict(list)
        for each in parameters:
            alike[len(each) // self.matrices[each], each.numel() // len(each)].append(each)
        for shape, members in alike.items():
            updates = orthogonalised(torch.cat([each.grad.reshape(-1, *shape) for each in members]))
            parts = updates.to(members[0].dtype).split([self.matrices[each] for each in members])
            steps = [part.reshape_as(each) for part, each in zip(parts, members, strict=True)]
            torch._foreach_add_(members, steps, alpha=-lr * ADAMW_RMS * max(shape) ** 0.5)
        for each in parameters:
            each.grad = None  # so that AdamW passes it over


def orthogonalised(matrices: Tensor) -> Tensor:
    """[N, rows, columns], with all singular values brought near 1 by Newton–Schulz iterations."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    x = matrices / torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True).clamp(min=1e-12)
    x, (a, b, c) = x.bfloat16() if has_native_bf16(x.device.type) else x, QUINTIC
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
