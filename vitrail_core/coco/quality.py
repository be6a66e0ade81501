"""Panoptic quality (Kirillov et al., 2019), by the rules of COCO's evaluator."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from vitrail_core.coco.panoptic import PanopticAnnotations
from vitrail_core.segments import Segments

Tally = NDArray[np.float64]
"""[N, 3]: a category, an IoU and a weight. A match weighs 1. A miss or a false segment weighs ½, and has IoU 0."""


def tally(truth: PanopticAnnotations, image: int, true: Segments, found: Segments) -> Tally:
    """Both are labelled with the places of their categories."""
    own, shape = truth.objects_of(image), (len(true.labels) + 1, len(found.labels) + 1)
    counts = np.bincount((true.numbers * shape[1] + found.numbers).ravel(), minlength=shape[0] * shape[1])
    table = counts.reshape(shape)[:, 1:]
    on_void, overlaps, areas = table[0], table[1:], table.sum(0)
    crowd, alike = truth.crowd[own], true.labels[:, None] == found.labels
    ious = overlaps / (truth.areas[own][:, None] + areas - overlaps - on_void).clip(1)
    matched = alike & ~crowd[:, None] & (ious > 0.5)
    # Of several crowds of one category, only the last excuses anything.
    last_crowd = crowd & ~np.triu((true.labels[:, None] == true.labels) & crowd, 1).any(1)
    excused = on_void + (overlaps * alike)[last_crowd].sum(0) > areas / 2
    errors = np.append(true.labels[~crowd & ~matched.any(1)], found.labels[~excused & ~matched.any(0)])
    hits = true.labels[matched.nonzero()[0]]
    return np.vstack(
        [np.c_[hits, ious[matched], np.ones(len(hits))], np.c_[errors, 0 * errors, np.full(len(errors), 0.5)]]
    )


def panoptic_quality(truth: PanopticAnnotations, tallies: Iterable[Tally]) -> dict[str, float]:
    """Means over the categories that occur, then "PQ/NAME" for each. A group in which none occurs has no figure."""
    categories, ious, weights = np.vstack(list(tallies)).T
    iou, hits, total = (
        np.bincount(categories.astype(int), column, len(truth.things)) for column in (ious, weights == 1, weights)
    )
    seen, quality = total > 0, iou / total.clip(0.5)
    figures = {"PQ": quality[seen], "SQ": (iou / hits.clip(1))[seen], "RQ": (hits / total.clip(0.5))[seen]}
    figures |= {"PQ_things": quality[seen & truth.things], "PQ_stuff": quality[seen & ~truth.things]}
    figures |= {f"PQ/{truth.category_names[place]}": quality[[place]] for place in np.flatnonzero(seen)}
    return {name: float(values.mean()) for name, values in figures.items() if len(values)}
