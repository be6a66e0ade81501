"""k-reciprocal encoding (Zhong et al., 2017) on sparse neighbour lists, and the re-ranking that it gives."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, starmap

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor

from vitrail_core.errors import require
from vitrail_core.reid.neighbours import find_neighbours, products_at, rows_of

PIECE = 2**22  # meetings of two codes in one neighbour


@dataclass(frozen=True)
class Reranking:
    k1: int = 20
    k2: int = 6
    original: float = 0.3  # λ, the share of the original distance

    def __post_init__(self) -> None:
        require(0 < self.k1 <= 1000 and 0 < self.k2 <= 1000, "k1 and k2 must be from 1 to 1000")
        require(0 <= self.original <= 1, "original must be from 0 to 1")

    def __call__(self, features: Tensor, queries: int) -> Tensor:
        """[queries, gallery]: (1 − λ)·Jaccard + λ·distance, where a row's distances are divided by their largest."""
        nearest, farthest, distances = find_neighbours(features, max(self.k1 + 1, self.k2), queries)
        pairs = expanded_sets(nearest, self.k1 + 1, round(self.k1 / 2) + 1)
        farthest = farthest.clamp(min=1e-12)
        lengths, scales, rows = features.square().sum(1).cpu().numpy(), farthest.cpu().numpy(), rows_of(pairs)
        apart = lengths[rows] + lengths[pairs.indices] - 2 * products_at(pairs, features, features)
        codes = encode(pairs, apart / scales[rows], nearest[:, : self.k2])
        distances.mul_(self.original / farthest[:queries, None]).add_(1 - self.original)
        for own, near in jaccard_similarities(codes[:queries], codes[queries:]):
            where = tuple(torch.from_numpy(each).long() for each in (rows_of(near), near.indices))
            distances[own][where] -= (1 - self.original) * torch.from_numpy(near.data).to(distances)
        return distances


def expanded_sets(nearest: NDArray[np.int64], whole: int, half: int) -> csr_array:
    """[N, N]: each item's reciprocal neighbours among its `whole` nearest, with those smaller sets of theirs that
    lie more than two thirds within them."""
    sets, smaller = (lists * lists.T for lists in (_lists(nearest[:, :whole]), _lists(nearest[:, :half])))
    joined = sets * (sets @ smaller)  # `smaller` is symmetric
    joined.data = (3 * joined.data > 2 * smaller.sum(1)[joined.indices]).astype(np.float32)
    return csr_array(sets + joined @ smaller).sorted_indices()


def encode(pairs: csr_array, distances: NDArray[np.floating], nearest: NDArray[np.int64]) -> csr_array:
    """[N, N]: exp(−distance) over an item's `pairs`, summing to 1, and then averaged over its `nearest`."""
    weights, rows = np.exp(-distances), rows_of(pairs)
    shares = (weights / np.bincount(rows, weights)[rows] / nearest.shape[1]).astype(np.float32)
    return _lists(nearest) @ csr_array((shares, pairs.indices, pairs.indptr), pairs.shape)


def jaccard_similarities(codes: csr_array, others: csr_array) -> Iterator[tuple[slice, csr_array]]:
    """1 − J = s/(2 − s), where s = Σ min of two codes, for some rows at a time. Codes that never meet have 0."""
    holders = others.T.tocsr()
    work = np.bincount(rows_of(codes), np.diff(holders.indptr)[codes.indices], codes.shape[0]).cumsum() // PIECE
    starts = [0, *np.flatnonzero(np.diff(work)) + 1]
    for own in starmap(slice, pairwise([*starts, len(work)])):
        piece = codes[own]
        meetings = holders[piece.indices]
        np.minimum(meetings.data, piece.data.repeat(np.diff(meetings.indptr)), out=meetings.data)
        summing = (np.ones(piece.nnz, np.float32), np.arange(piece.nnz, dtype=piece.indptr.dtype), piece.indptr)
        shared = csr_array(summing, (piece.shape[0], piece.nnz)) @ meetings
        shared.data /= 2 - shared.data
        yield own, shared


def _lists(nearest: NDArray[np.int64]) -> csr_array:
    total, count = nearest.shape
    starts = np.arange(total + 1, dtype=np.int32) * count
    return csr_array((np.ones(nearest.size, np.float32), nearest.astype(np.int32).ravel(), starts), (total, total))
