"""Taking each camera's bias out of its features."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vitrail_core.reid.sightings import Numbers


def whiten_by_camera(features: Tensor, cameras: Numbers, ridge: float, first: int = 0) -> Tensor:
    """x ← (XᵀX + n·λ·I)⁻¹(x − μ), normalised. X holds the n features of x's camera, from the `first` on, uncentred.

    A camera with fewer than two of those is measured by all of them.
    """
    whitened = torch.empty_like(features)
    for camera in np.unique(cameras):
        own = torch.from_numpy(cameras == camera).to(features.device)
        fitted = features[first:][own[first:]]
        fitted = (fitted if len(fitted) > 1 else features[first:]).double()
        moments = fitted.T @ fitted
        moments.diagonal().add_(len(fitted) * ridge)
        centred = features[own].double() - fitted.mean(0)
        whitened[own] = F.normalize(torch.linalg.solve(moments, centred, left=False)).to(features.dtype)
    return whitened
