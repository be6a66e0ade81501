"""Detections in COCO's results format."""

from collections.abc import Iterable
from itertools import repeat
from pathlib import Path
from textwrap import shorten
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct, json
from numpy.typing import NDArray

from vitrail_core.coco.annotations import Annotations, Box, Id, places_of
from vitrail_core.coco.masks import RunLengths, compressed
from vitrail_core.errors import InputError, one_line
from vitrail_core.files import read_records, replacing

# A head with COCO's 91 columns now and then answers in one that is unused. More than this share is a wrong id map.
MOST_UNKNOWN = 0.01


class _Result(Struct, gc=False, omit_defaults=True):
    image_id: Id | str
    category_id: Id
    score: float
    bbox: Box | None = None
    segmentation: RunLengths | None = None


class _BoxResult(Struct, gc=False):
    image_id: Id | str
    category_id: Id
    bbox: Box
    score: float


class _MaskResult(Struct, gc=False):
    image_id: Id | str
    category_id: Id
    segmentation: RunLengths
    score: float


class Results(NamedTuple):
    """With boxes, masks or both."""

    images: NDArray[np.int64]  # [N]: places in the annotations' images
    categories: NDArray[np.int64]  # [N]: places in their categories
    boxes: NDArray[np.float64] | None  # [N, 4]: (x, y, w, h) in pixels
    scores: NDArray[np.float64]  # [N]
    masks: NDArray[np.object_] | None = None  # [N]: compressed run lengths, at the image's size

    def only(self, kept: NDArray[np.bool_]) -> Results:
        return Results(*(column if column is None else column[kept] for column in self))  # type: ignore[arg-type]

    @classmethod
    def joined(cls, parts: Iterable[Results]) -> Results:
        columns: Any = zip(*parts, strict=True)
        return cls(*(None if column[0] is None else np.concatenate(column) for column in columns))  # type: ignore[arg-type]


def read_results(path: Path, truth: Annotations, masks: bool = False) -> tuple[Results, int]:
    """Their boxes, or their `masks`. Also how many were left out for a category that the annotations lack."""
    schema: Any = list[_MaskResult] if masks else list[_BoxResult]
    records = read_records(path, schema, f"a COCO results file of {'masks' if masks else 'boxes'}")
    results = Results(
        places_of([record.image_id for record in records], truth.image_ids.tolist()),
        places_of([record.category_id for record in records], list(truth.category_ids)),
        None if masks else np.array([record.bbox for record in records], np.float64).reshape(-1, 4),
        np.array([record.score for record in records], np.float64),
    )
    unknown, unsound = results.categories < 0, ~np.isfinite(results.scores)
    if results.boxes is not None:
        unsound |= ~np.isfinite(results.boxes).all(1) | (results.boxes[:, 2:] < 0).any(1)
    for faulty, fault in (
        (results.images < 0, f"an image_id that {truth.path} lacks. Check --data.root"),
        (
            unknown & (unknown.sum() > MOST_UNKNOWN * len(records)),
            f"a category_id that {truth.path} lacks. Use its ids",
        ),
        (unsound, "a negative size or an endless number"),
    ):
        if faulty.any():
            first = shorten(json.encode(records[faulty.argmax()]).decode().replace(",", ", "), 200)
            raise InputError(f"{path}: {faulty.sum():,} result(s), first [{faulty.argmax()}] {first}, have {fault}.")
    if masks:
        codes = np.empty(len(records), object)
        for place, (record, size) in enumerate(zip(records, truth.sizes[results.images].tolist(), strict=True)):
            try:
                codes[place] = compressed(record.segmentation, *size)
            except ValueError as error:
                raise InputError(f"{path}: result [{place}] (image_id {record.image_id}): {one_line(error)}.") from None
        results = results._replace(masks=codes)
    return results.only(~unknown), int(unknown.sum())


def write_results(path: Path, results: Results, truth: Annotations) -> None:
    ids = truth.image_ids[results.images].tolist(), np.array(truth.category_ids)[results.categories].tolist()
    boxes = repeat(None) if results.boxes is None else results.boxes.tolist()
    sizes = truth.sizes[results.images].tolist()
    masks = repeat(None) if results.masks is None else map(RunLengths, sizes, results.masks, strict=True)
    with replacing(path) as draft:
        draft.write_bytes(json.encode(list(map(_Result, *ids, results.scores.tolist(), boxes, masks, strict=False))))
