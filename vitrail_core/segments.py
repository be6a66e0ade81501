"""A segmented image, on the host."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

IGNORED = -1
"""In a map of classes: a pixel that has none."""


class Segments(NamedTuple):
    """Segments that do not overlap."""

    numbers: NDArray[Any]  # [H, W]: each pixel's segment, counted from 1; 0 is void
    labels: NDArray[np.int64]  # [S]

    def only(self, kept: NDArray[np.bool_]) -> Segments:
        """The others become void."""
        return Segments(np.append(0, kept.cumsum() * kept).astype(np.int32)[self.numbers], self.labels[kept])

    def with_stuff_merged(self, things: NDArray[np.bool_]) -> Segments:
        """`things` says for each class whether it is one."""
        keys = np.where(things[self.labels], len(things) + np.arange(len(self.labels)), self.labels)
        _, firsts, merged = np.unique(keys, return_index=True, return_inverse=True)
        return Segments(np.append(0, merged + 1).astype(np.int32)[self.numbers], self.labels[firsts])

    def areas(self) -> NDArray[np.int64]:
        return np.bincount(self.numbers.ravel(), minlength=len(self.labels) + 1)[1:]


def places_in(known: NDArray[np.int64], values: NDArray[Any]) -> NDArray[np.int32]:
    """The first place of each value among the `known` ones, or −1."""
    if values.dtype == np.uint8:
        return places_in(known, np.arange(256))[values]
    order = known.argsort(kind="stable").astype(np.int32)
    places = order[known[order].searchsorted(values).clip(max=len(known) - 1)]
    return np.where(known[places] == values, places, -1)
