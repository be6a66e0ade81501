"""Metrics that keep one fixed-size row of each image, on the device."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from vitrail_core.exchange import PADDING


class RowMetric(Metric):
    """Each image counts once, however the images were shared out or repeated."""

    full_state_update = False
    indices: list[Tensor]
    rows: list[Tensor]

    def __init__(self) -> None:
        super().__init__()
        self.add_state("indices", [], dist_reduce_fx="cat")
        self.add_state("rows", [], dist_reduce_fx="cat")

    def keep(self, rows: Tensor, indices: Tensor) -> None:
        self.indices.append(indices)
        self.rows.append(rows)

    def kept(self) -> tuple[NDArray[np.int64], Tensor]:
        """Within `compute`: the images that any process has seen, in order, and their rows on the host."""
        seen, firsts = np.unique(dim_zero_cat(self.indices).cpu().numpy(), return_index=True)
        return seen[seen != PADDING], dim_zero_cat(self.rows).cpu()[firsts[seen != PADDING]]


def as_tensors(figures: dict[str, float]) -> dict[str, Tensor]:
    return {name: torch.tensor(value, dtype=torch.float64) for name, value in figures.items()}
