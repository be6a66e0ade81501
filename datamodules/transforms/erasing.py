"""Random erasing (Zhong et al., 2020): drawn sample by sample in a worker, applied on the device at once."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from datamodules.transforms.geometry import random_box


class Erasure(NamedTuple):
    places: Tensor  # [E], into the batch's B·S·S pixels
    noise: Tensor  # [E, 3], in normalised units

    @classmethod
    def draw(cls, rngs: Sequence[Random], size: int, probability: float) -> Erasure:
        places, noise = [np.empty(0, np.int64)], [np.empty((0, 3), np.float32)]
        grid = np.arange(size * size).reshape(size, size)
        for sample, rng in enumerate(rngs):
            if rng.random() < probability and (box := random_box(rng, size, size, (0.02, 1 / 3), 1 / 0.3, margin=1)):
                places.append((grid[box.slices] + sample * grid.size).ravel())
                noise.append(
                    np.random.default_rng(rng.getrandbits(64)).standard_normal((len(places[-1]), 3), np.float32)
                )
        return cls(torch.from_numpy(np.concatenate(places)), torch.from_numpy(np.concatenate(noise)))

    def apply(self, images: Tensor) -> None:
        """In place, on normalised [B, S, S, 3] images."""
        images.view(-1, 3).index_put_((self.places,), self.noise.to(images.dtype))
