"""DMT's pseudo-labels: from an unlabelled test set's features to clusters."""

import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import csr_array, vstack
from torch import Tensor

from vitrail_core.errors import require
from vitrail_core.reid.neighbours import find_neighbours, products_at, rows_of
from vitrail_core.reid.reciprocal import encode, expanded_sets, jaccard_similarities
from vitrail_core.reid.sightings import Numbers
from vitrail_core.reid.tracklets import tracklet_means
from vitrail_core.reid.whitening import whiten_by_camera

NOISE = -1
JACCARD_SHARE = 0.9  # of the distance; the rest is the cosine's


class Clusters(NamedTuple):
    labels: Tensor  # [N], or NOISE
    centres: Tensor  # [K, D]


@dataclass(frozen=True)
class Clustering:
    """`own_share` is what a frame keeps when blended with its tracklet: 0.3 in DMT's first form, 0.1 in its second."""

    ridge: float = 0.0005
    own_share: float = 0.3
    k1: int = 30
    k2: int = 6
    eps: float = 0.55
    min_samples: int = 10

    def __post_init__(self) -> None:
        require(self.ridge > 0 and self.min_samples > 0, "ridge and min_samples must be positive")
        require(0 <= self.own_share <= 1, "own_share must be from 0 to 1")
        require(0 < self.k1 <= 1000 and 0 < self.k2 <= 1000, "k1 and k2 must be from 1 to 1000")
        require(0 < self.eps < JACCARD_SHARE, f"eps must be above 0 and below {JACCARD_SHARE}, where strangers lie")

    def __call__(self, features: Tensor, cameras: Numbers, tracklets: Numbers) -> Clusters:
        """The `tracklets` are numbered from 0. An image that is in none has one to itself."""
        from sklearn.cluster import DBSCAN

        features = self.blended(whiten_by_camera(features, cameras, self.ridge), tracklets)
        with warnings.catch_warnings(action="ignore"):  # that it has to sort the rows
            found = DBSCAN(self.eps, min_samples=self.min_samples, metric="precomputed").fit(self.near_pairs(features))
        labels, features = torch.from_numpy(found.labels_), features.cpu()
        return Clusters(labels, tracklet_means(features[labels != NOISE], labels[labels != NOISE]))

    def blended(self, features: Tensor, tracklets: Numbers) -> Tensor:
        groups = torch.from_numpy(tracklets).to(features.device)
        return tracklet_means(features, groups)[groups].lerp_(features, self.own_share)

    def near_pairs(self, features: Tensor) -> csr_array:
        """[N, N]: 0.9·Jaccard + 0.1·(cosine distance over its row's largest), wherever that is within `eps`."""
        nearest = find_neighbours(features, max(self.k1, self.k2)).nearest
        pairs = expanded_sets(nearest, self.k1, min(round(self.k1 / 2) + 1, self.k1))
        codes = encode(pairs, 2 - 2 * products_at(pairs, features, features), nearest[:, : self.k2])
        directions, parts = F.normalize(features), []
        farthest = find_neighbours(directions, 1).farthest.clamp(min=1e-12).cpu().numpy()
        for own, near in jaccard_similarities(codes, codes):
            jaccard = JACCARD_SHARE * (1 - near.data)
            near = _within(near, jaccard, self.eps)
            cosine = (2 - 2 * products_at(near, directions[own], directions)) / farthest[own][rows_of(near)]
            parts.append(_within(near, near.data + (1 - JACCARD_SHARE) * cosine, self.eps))
        return vstack(parts, format="csr")


def _within(pairs: csr_array, distances: np.ndarray, reach: float) -> csr_array:
    """A distance of 0 stays an entry, since one that is missing means "far"."""
    kept = distances <= reach
    return csr_array((distances[kept].clip(0), (rows_of(pairs)[kept], pairs.indices[kept])), pairs.shape)
