"""Mixup (Zhang et al., 2018) and CutMix (Yun et al., 2019). An image's partner is in the batch reversed."""

import math
from random import Random
from typing import NamedTuple

import torch
from torch import Tensor

from datamodules.transforms.geometry import Box


class Mix(NamedTuple):
    own_share: float = 1.0  # the papers' λ
    box: Box | None = None  # CutMix takes this box from the partner; mixup blends everywhere

    @classmethod
    def draw(cls, rng: Random, size: int, mixup: float, cutmix: float) -> Mix:
        """`mixup` and `cutmix` are each method's α, 0 to turn it off. With both on, a coin decides."""
        if cutmix and (not mixup or rng.random() < 0.5):
            half = int(size * math.sqrt(1 - rng.betavariate(cutmix, cutmix))) // 2
            y, x = rng.randrange(size), rng.randrange(size)
            top, left = max(y - half, 0), max(x - half, 0)
            box = Box(top, left, min(y + half, size) - top, min(x + half, size) - left)
            return cls(1 - box.height * box.width / size**2, box)
        return cls(rng.betavariate(mixup, mixup)) if mixup else cls()

    def apply(self, images: Tensor) -> None:
        """In place, on [B, S, S, 3] images."""
        if self.box is not None:
            region = images[:, *self.box.slices]
            region.copy_(region.flip(0))
        elif self.own_share < 1:
            images.lerp_(images.flip(0), 1 - self.own_share)

    def targets(self, labels: Tensor, classes: int) -> Tensor:
        """[B] → [B, K] probabilities"""
        own = (labels[:, None] == torch.arange(classes, device=labels.device)).float()
        return own.lerp(own.flip(0), 1 - self.own_share)
