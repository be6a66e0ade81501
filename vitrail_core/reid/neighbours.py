"""Squared Euclidean distances between features, without ever holding all pairs."""

import warnings
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor

from vitrail_core.linear import linear

BLOCK, GROUP = 2048, 16


class Neighbours(NamedTuple):
    nearest: NDArray[np.int64]  # [N, k]: each item itself, then the others from the nearest on
    farthest: Tensor  # [N]: its largest distance
    between: Tensor  # [queries, N − queries]: the distances from the queries to the rest


def for_algebra(features: Tensor) -> Tensor:
    """Apple's GPUs have neither fp64 nor sparse products."""
    return features if features.is_cuda else features.cpu()


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    return torch.addmm(b.square().sum(1), a, b.T, alpha=-2).add_(a.square().sum(1, keepdim=True))


def find_neighbours(features: Tensor, count: int, queries: int = 0) -> Neighbours:
    """Each block of pairs is computed once, and serves both its rows and its columns."""
    total, lengths = len(features), features.square().sum(1, keepdim=True)
    count, ones = min(count, total), torch.ones_like(lengths)
    left, right = torch.cat([-2 * features, lengths, ones], 1), torch.cat([features, ones, lengths], 1)
    best, places = features.new_full((total, count), torch.inf), features.new_zeros(total, count, dtype=torch.long)
    farthest, between = features.new_zeros(total), features.new_empty(queries, total - queries)

    def absorb(own: slice, others: slice, distances: Tensor) -> None:
        values, columns = _candidates(distances, count)
        best[own], kept = torch.cat([best[own], values], 1).topk(count, largest=False)
        places[own] = torch.cat([places[own], columns + others.start], 1).gather(1, kept)
        farthest[own] = farthest[own].maximum(distances.amax(1))

    starts = [*range(0, queries, BLOCK), *range(queries, total, BLOCK)]
    blocks = [slice(*ends) for ends in pairwise([*starts, total])]
    for number, rows in enumerate(blocks):
        for columns in blocks[number:]:
            distances = linear(left[rows], right[columns])
            if rows == columns:
                distances.fill_diagonal_(-torch.inf)  # first, even among its copies
            else:
                absorb(columns, rows, distances.T)
            absorb(rows, columns, distances)
            if rows.start < queries <= columns.start:
                between[rows, columns.start - queries : columns.stop - queries] = distances
    return Neighbours(places.cpu().numpy(), farthest, between)


def _candidates(distances: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Some values of each row and their columns, among them its `count` smallest.

    Those lie in the `count` groups with the smallest minima, and a minimum costs far less than a selection.
    """
    rows, width = distances.shape
    groups, columns = width // GROUP, torch.arange(width, device=distances.device)
    if groups <= count:
        return distances, columns.expand(rows, -1)
    whole = groups * GROUP
    chosen = distances[:, :whole].unflatten(1, (GROUP, groups)).amin(1).topk(count, largest=False, sorted=False).indices
    columns = torch.cat(
        [(chosen[:, None] + columns[:whole:groups, None]).flatten(1), columns[whole:].expand(rows, -1)], 1
    )
    return distances.gather(1, columns), columns


def products_at(pairs: csr_array, rows: Tensor, columns: Tensor) -> NDArray[np.floating]:
    """rows[i]·columns[j] for each entry (i, j) of `pairs`, in the order of its data."""
    starts, places = (torch.from_numpy(each).long().to(rows.device) for each in (pairs.indptr, pairs.indices))
    with warnings.catch_warnings(action="ignore"):  # torch calls its CSR tensors a beta
        pattern = torch.sparse_csr_tensor(starts, places, rows.new_zeros(pairs.nnz), pairs.shape)
        return torch.sparse.sampled_addmm(pattern, rows, columns.T).values().cpu().numpy()


def rows_of(pairs: csr_array) -> NDArray[np.int64]:
    return np.repeat(np.arange(pairs.shape[0]), np.diff(pairs.indptr))
