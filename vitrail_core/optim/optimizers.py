"""Optimiser settings, to be applied to a network once it is on its device."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import nn

from vitrail_core.errors import require


@dataclass(frozen=True)
class Optimizer(ABC):
    """Weight decay spares what a `no_decay` pattern matches, and the biases and norms that `no_decay_vectors` does.

    `lr_scale` holds (pattern, factor) pairs. The first pattern that matches a name scales its learning rate.
    `decay_scale` does the same for the weight decay. With `layer_decay`, a ViT's rate shrinks by that factor for each
    layer below the head, down to its embedding.
    """

    lr: float
    weight_decay: float = 0.0
    no_decay: tuple[str, ...] = ()
    lr_scale: tuple[tuple[str, float], ...] = ()
    no_decay_vectors: tuple[str, ...] = ("*",)
    decay_scale: tuple[tuple[str, float], ...] = field(default=(), kw_only=True)
    layer_decay: float = field(default=1.0, kw_only=True)

    def __post_init__(self) -> None:
        require(self.lr > 0, "lr must be positive")
        require(self.weight_decay >= 0, "weight_decay cannot be negative")
        require(all(factor > 0 for _, factor in self.lr_scale), "the factors of lr_scale must be positive")
        require(all(factor >= 0 for _, factor in self.decay_scale), "the factors of decay_scale cannot be negative")
        require(0 < self.layer_decay <= 1, "layer_decay must be above 0 and at most 1")

    @abstractmethod
    def build(self, network: nn.Module, fused: bool = True) -> torch.optim.Optimizer: ...

    def groups(self, network: nn.Module) -> list[dict[str, Any]]:
        groups: dict[tuple[float, float], list[nn.Parameter]] = {}
        for name, parameter in network.named_parameters():
            if parameter.requires_grad:
                patterns = (*self.no_decay, *(self.no_decay_vectors if parameter.ndim <= 1 else ()))
                spared = any(fnmatchcase(name, pattern) for pattern in patterns)
                scale = _factor(self.lr_scale, name) * self.layer_decay ** _layers_below_head(name, network)
                decay = 0.0 if spared else self.weight_decay * _factor(self.decay_scale, name)
                groups.setdefault((decay, scale), []).append(parameter)
        return [
            {"params": parameters, "weight_decay": decay, "lr": self.lr * scale, "lr_scale": scale}
            for (decay, scale), parameters in groups.items()
        ]


def _factor(factors: tuple[tuple[str, float], ...], name: str) -> float:
    return next((factor for pattern, factor in factors if fnmatchcase(name, pattern)), 1.0)


def _layers_below_head(name: str, network: nn.Module) -> int:
    depth = len(getattr(getattr(network, "backbone", None), "layers", ()))
    if layer := re.match(r"backbone\.(?:layers|word_layers|from_words)\.(\d+)", name):
        return depth - int(layer[1])
    return depth + 1 if name.startswith("backbone.") and not name.startswith("backbone.norm.") else 0


@dataclass(frozen=True)
class AdamW(Optimizer):
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        require(all(0 <= beta < 1 for beta in self.betas), "betas must be at least 0 and below 1")

    def build(self, network: nn.Module, fused: bool = True) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.groups(network), self.lr, self.betas, self.eps, fused=fused)


@dataclass(frozen=True)
class SGD(Optimizer):
    momentum: float = 0.9

    def build(self, network: nn.Module, fused: bool = True) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.groups(network), self.lr, self.momentum, fused=fused)
