"""LSTR's lane: a cubic on the road, seen through a pitched camera. Coordinates are fractions of the image."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vitrail_core.lanes.labels import ABSENT, Columns

NEAREST_TO_POLE = 1e-3  # less than a row of a 720p frame


def curve_x(curves: Tensor, y: Tensor) -> Tensor:
    """x = k/(y − f)² + m/(y − f) + n + b·y − b′

    `curves` is […, 8]: (α, β, k, f, m, n, b, b′). `y` is […, P], and so is x.
    """
    k, f, m, n, b, b_prime = curves[..., None, 2:].unbind(-1)
    distance = y - f
    nearness = 1 / torch.where(distance < 0, distance.clamp(max=-NEAREST_TO_POLE), distance.clamp(min=NEAREST_TO_POLE))
    return (k * nearness + m) * nearness + n + b * y - b_prime


def curves_at_rows(curves: Tensor, rows: NDArray[np.float64], height: int, width: int) -> Columns:
    """[Q, 8] on the host → [Q, R], to a hundredth of a pixel. A lane runs from α to β."""
    y = torch.from_numpy(rows / height)
    x = curve_x(curves.double(), y) * width
    present = (y >= curves[:, :1]) & (y <= curves[:, 1:2]) & (x >= 0) & x.isfinite()
    return torch.where(present, x, ABSENT).numpy().round(2)
