"""Pooling the frames of a tracklet, which is one pass of a vehicle before one camera."""

import torch
from torch import Tensor

from vitrail_core.reid.neighbours import squared_distances

NEAR, SOFTENING = 0.6, 0.01  # squared distances of unit vectors


def tracklet_means(gallery: Tensor, tracklets: Tensor, weights: Tensor | None = None) -> Tensor:
    """[G, D] and each frame's tracklet → [T, D]"""
    weights = gallery.new_ones(len(gallery)) if weights is None else weights
    totals = torch.bincount(tracklets, weights)
    return (
        gallery.new_zeros(len(totals), gallery.shape[1]).index_add_(0, tracklets, gallery * weights[:, None])
        / totals[:, None]
    )


def weighted_tracklets(query: Tensor, gallery: Tensor, tracklets: Tensor) -> Tensor:
    """[T, D]. A frame counts more the closer it is to the queries near its tracklet, or else to the nearest one."""
    distances = squared_distances(gallery, query)  # [G, Q]
    nearest = distances.new_full((int(tracklets.max()) + 1, len(query)), torch.inf)
    nearest.scatter_reduce_(0, tracklets[:, None].expand_as(distances), distances, "amin")
    selected = (nearest < NEAR).scatter_(1, nearest.argmin(1, keepdim=True), True)
    means = distances.mul_(selected[tracklets]).sum(1) / selected.sum(1)[tracklets]
    return tracklet_means(gallery, tracklets, 1 / (means + SOFTENING))
