"""TuSimple's accuracy, FP and FN."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from vitrail_core.lanes.labels import Columns, Frame

FIGURES = ("accuracy", "FP", "FN")
FORFEITED = (0.0, 0.0, 1.0)
TOLERANCE = 20.0  # pixels, across the lane
MATCHED = 0.85  # of the rows
MOST_SURPLUS, FULL_LANES, SLOWEST = 2, 4, 200.0  # lanes, lanes, milliseconds
FAR_AWAY = -100.0
PIECE = 2**20  # differences


def lane_figures(
    truth: Sequence[Frame], found: Sequence[Columns], tolerance: float = TOLERANCE, times: NDArray | None = None
) -> dict[str, float]:
    scores = frame_scores(truth, found, tolerance)
    if times is not None:
        scores[times > SLOWEST] = FORFEITED
    return dict(zip(FIGURES, scores.mean(0).tolist(), strict=True))


def frame_scores(truth: Sequence[Frame], found: Sequence[Columns], tolerance: float = TOLERANCE) -> NDArray[np.float64]:
    """[frames, 3]. Frames with the same numbers of lanes and rows are scored together."""
    alike = defaultdict(list)
    for place, (frame, lanes) in enumerate(zip(truth, found, strict=True)):
        alike[len(lanes), *frame.lanes.shape].append(place)
    scores = np.tile(FORFEITED, (len(truth), 1))
    for (predicted, true, rows), places in alike.items():
        step = max(PIECE // max(predicted * true * rows, 1), 1)
        for start in range(0, len(places), step) if predicted <= true + MOST_SURPLUS else ():
            piece = places[start : start + step]
            parts = zip(*((truth[place].rows, truth[place].lanes, found[place]) for place in piece), strict=True)
            scores[piece] = _scores(*map(np.array, parts), tolerance=tolerance)
    return scores


def lane_count_warnings(truth: Sequence[Frame]) -> list[str]:
    empty = sum(not len(frame.lanes) for frame in truth)
    return [f"{empty:,} evaluation frame(s) have no lanes. TuSimple's accuracy is 0 for each."] if empty else []


def _scores(*arrays: NDArray[np.float64], tolerance: float) -> NDArray[np.float64]:
    """rows [N, R], true [N, G, R] and found [N, Q, R] → [N, 3]"""
    rows, true, found = arrays
    reach = tolerance / np.cos(np.arctan(_slopes(rows, true)))  # spelt as in the official script: rounding settles ties
    true, found = (np.where(x >= 0, x, FAR_AWAY * tolerance / TOLERANCE) for x in (true, found))
    hits = np.abs(true[:, :, None] - found[:, None]) < reach[:, :, None, None]  # [N, G, Q, R]
    best = hits.sum(3).max(2, initial=0) / max(rows.shape[1], 1)
    matched, lanes, predicted = (best >= MATCHED).sum(1), true.shape[1], found.shape[1]
    total, missed = best.sum(1), lanes - matched
    if lanes > FULL_LANES:  # one is forgiven. The official script then divides by 4, since it never has more than 5
        total, missed, lanes = total - best.min(1), np.maximum(missed - 1, 0), lanes - 1
    return np.stack([total, predicted - matched, missed], axis=1) / np.maximum([lanes, predicted, lanes], 1)


def _slopes(rows: NDArray[np.float64], lanes: NDArray[np.float64]) -> NDArray[np.float64]:
    """[N, G]: the least-squares slope of x against y, or 0 with fewer than two points."""
    present, y = lanes >= 0, rows[:, None]
    count = present.sum(2, keepdims=True)
    centred = (y - (y * present).sum(2, keepdims=True) / np.maximum(count, 1)) * present
    return (centred * lanes).sum(2) / np.where(count[..., 0] > 1, (centred**2).sum(2), np.inf)
