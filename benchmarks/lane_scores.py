"""TuSimple's metric against the way of the official script: a scikit-learn fit for each lane, and a loop over pairs."""

from functools import partial
from pathlib import Path

import numpy as np
from sklearn.linear_model import LinearRegression

from benchmarks.contest import Contest
from benchmarks.setting import Setting
from benchmarks.turns import Form, Turns
from vitrail_core.lanes.labels import Columns, Frame, read_labels
from vitrail_core.lanes.layout import find_labels
from vitrail_core.lanes.scores import lane_figures

FRAMES = 2782  # of the test set


def lane_score_contest(setting: Setting) -> Contest:
    """The labels are repeated to the size of the test set, and each frame is answered with the lanes of the next."""
    return Contest("lane by lane", FRAMES, partial(_contend, setting.dataset("tusimple")), (Form.SHIPPED,))


def _contend(root: Path, form: Form, turns: Turns) -> None:
    labels = read_labels(find_labels(root, "val")[0])
    truth = [labels[place % len(labels)] for place in range(FRAMES)]
    found = [frame.lanes for frame in [*truth[1:], truth[0]]]
    for _ in turns:
        if form is Form.OURS:
            turns.answer = list(lane_figures(truth, found).values())
        else:
            turns.answer = np.mean(list(map(score_lane_by_lane, truth, found, strict=True)), axis=0)


def score_lane_by_lane(frame: Frame, found: Columns) -> tuple[float, float, float]:
    if len(found) > len(frame.lanes) + 2:
        return 0, 0, 1
    best = []
    for lane in frame.lanes:
        present = lane >= 0
        slope = LinearRegression().fit(frame.rows[present, None], lane[present]).coef_[0] if present.sum() > 1 else 0
        reach = 20 / np.cos(np.arctan(slope))
        gaps = (np.where(other < 0, -100, other) - np.where(present, lane, -100) for other in found)
        best.append(max((np.mean(np.abs(gap) < reach) for gap in gaps), default=0))
    matched = sum(score >= 0.85 for score in best)
    missed, counted = len(best) - matched, max(min(len(best), 4), 1)
    if len(best) > 4:
        best, missed = sorted(best)[1:], max(missed - 1, 0)
    return sum(best) / counted, (len(found) - matched) / max(len(found), 1), missed / counted
