"""Evaluation batches of one size, whose labels the metric looks up by each image's place."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from datamodules.samplers import EvalOrder
from datamodules.transforms.normalising import normalise
from vitrail_core.exchange import PADDING, DatasetFacts, IndexedBatch


class RawIndexedBatch(NamedTuple):
    pixels: Tensor  # uint8 [B, H, W, 3]
    indices: Tensor

    @classmethod
    def of(cls, images: Sequence[NDArray[Any]], order: EvalOrder) -> RawIndexedBatch:
        return cls(
            torch.from_numpy(np.stack(images)), torch.from_numpy(np.where(order.counted, order.indices, PADDING))
        )

    def finish(self, facts: DatasetFacts) -> IndexedBatch:
        return IndexedBatch(normalise(self.pixels, facts.preprocessing).permute(0, 3, 1, 2), self.indices)
