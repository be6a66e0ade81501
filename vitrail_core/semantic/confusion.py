"""mIoU and pixel accuracy, from one confusion matrix for the whole dataset."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from vitrail_core.segments import IGNORED

Confusion = NDArray[np.int64]
"""[N, 3]: a true class, a predicted one, and their pixels. A prediction of IGNORED is simply wrong."""


def confusion(true: NDArray[np.int16], predicted: NDArray[np.int16]) -> Confusion:
    """Of one image's [H, W] maps, without the pixels that the truth ignores."""
    pairs, pixels = np.unique(true.astype(np.int32) << 16 | predicted.astype(np.uint16), return_counts=True)
    cells: Confusion = np.stack([pairs >> 16, pairs.astype(np.int16), pixels], axis=1)
    return cells[cells[:, 0] != IGNORED]


def mean_iou(parts: Iterable[Confusion], names: Sequence[str]) -> dict[str, float]:
    """The mean is over the classes that are either true or predicted somewhere, and each has its "IoU/NAME"."""
    true, predicted, pixels = np.vstack(list(parts)).T
    right = np.bincount(true, pixels * (true == predicted), len(names))
    union = np.bincount(true, pixels, len(names)) + np.bincount(predicted + 1, pixels, len(names) + 1)[1:] - right
    ious = {f"IoU/{names[place]}": float(right[place] / union[place]) for place in np.flatnonzero(union).tolist()}
    return {
        "mIoU": sum(ious.values()) / max(len(ious), 1),
        "pixel_accuracy": float(right.sum() / max(pixels.sum(), 1)),
    } | ious
