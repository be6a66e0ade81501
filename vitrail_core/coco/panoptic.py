"""COCO's panoptic format: a JSON file of segments, and a folder with a PNG of segment ids for each image."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta, Struct, json
from numpy.typing import NDArray

from vitrail_core.coco.annotations import (
    Annotations,
    Box,
    CategoryRecord,
    Flag,
    Id,
    ImageRecord,
    ObjectRecord,
    checked_annotations,
    places_of,
)
from vitrail_core.coco.layout import missing_files
from vitrail_core.coco.records import read_coco
from vitrail_core.errors import InputError
from vitrail_core.faults import fault
from vitrail_core.files import read_records, replacing, write_files
from vitrail_core.images import encode_mask, read_mask
from vitrail_core.segments import Segments, places_in

COLOUR_STEP = 0x4F1BBD  # odd, so its multiples are distinct ids, and far apart as colours


class _Segment(Struct, gc=False):
    id: Annotated[int, Meta(ge=0, lt=2**24)]
    category_id: Id


class _TrueSegment(_Segment, gc=False):
    bbox: Box
    area: float
    iscrowd: Flag | None = None


class _Sheet(Struct):
    image_id: Id | str
    file_name: str
    segments_info: list[_Segment]


class _TrueSheet(_Sheet):
    segments_info: list[_TrueSegment]  # type: ignore[assignment]


class _Category(CategoryRecord, kw_only=True):
    isthing: Flag


class _File(Struct):
    images: list[ImageRecord]
    annotations: list[_TrueSheet]
    categories: list[_Category]


class _Predictions(Struct):
    annotations: list[_Sheet]


@dataclass(frozen=True)
class PanopticAnnotations(Annotations):
    """Its objects are the segments."""

    OF_IMAGES = (*Annotations.OF_IMAGES, "mask_names")

    things: NDArray[np.bool_]  # [categories]
    segment_ids: NDArray[np.int64]  # [places]
    mask_folder: Path
    mask_names: NDArray[np.str_]  # [I]

    def segments(self, image: int) -> Segments:
        """In the order of the image's objects, and labelled with the places of their categories."""
        own, path = self.objects_of(image), self.mask_folder / self.mask_names[image]
        numbers = _read_numbers(path, self.segment_ids[self.places[own]], self.path, self.sizes[image])
        segments = Segments(numbers, self.categories[own])
        # PQ takes true areas from the JSON file, so masks that were resized without it would score wrongly.
        if (stale := abs(segments.areas() - self.areas[own]) > 10 + self.areas[own] / 10).any():
            first = stale.argmax()
            raise InputError(
                f"Segment {self.segment_ids[self.places[own][first]]} has {segments.areas()[first]:,} pixels in "
                f"{path}, but an area of {self.areas[own][first]:,.0f} in {self.path}. Correct one of them."
            )
        return segments


def read_panoptic_annotations(path: Path) -> PanopticAnnotations:
    file = read_coco(path, _File, "a COCO panoptic annotation file")
    segments = [(sheet.image_id, each) for sheet in file.annotations for each in sheet.segments_info]
    records = [ObjectRecord(image, each.category_id, each.bbox, each.area, each.iscrowd) for image, each in segments]
    boxes = checked_annotations(path, file.images, records, file.categories)
    things = {category.id: category.isthing for category in file.categories}
    folder, names = _mask_folder(path), [sheet.file_name for sheet in _by_image(path, list(file.annotations), boxes)]
    if missing := missing_files(folder, names):
        fault(f"{path} lists {len(missing):,} PNG file(s) that are not in {folder}, such as '{missing[0]}'.", ())
    return PanopticAnnotations(
        **vars(boxes),
        things=np.array([things[number] for number in boxes.category_ids], bool),
        segment_ids=np.array([each.id for _, each in segments], np.int64),
        mask_folder=folder,
        mask_names=np.array(names),
    )


def read_panoptic_predictions(path: Path, truth: PanopticAnnotations) -> Iterator[tuple[Segments, Segments]]:
    """The true and the predicted segments of each image in turn."""
    sheets, folder = read_records(path, _Predictions, "a COCO panoptic results file").annotations, _mask_folder(path)
    for image, sheet in enumerate(_by_image(path, sheets, truth)):
        true, png = truth.segments(image), folder / sheet.file_name
        ids = np.array([each.id for each in sheet.segments_info], np.int64)
        labels = places_of([each.category_id for each in sheet.segments_info], list(truth.category_ids))
        found = Segments(_read_numbers(png, ids, path, np.array(true.numbers.shape)), labels)
        for faulty, cause in (
            (labels < 0, f"has a category_id that {truth.path} lacks. Use its ids"),
            (found.areas() == 0, f"has no pixels in {png}, or is listed twice"),
        ):
            if faulty.any():
                raise InputError(f"{path}: segment {ids[faulty.argmax()]} of image {sheet.image_id} {cause}.")
        yield true, found


class EncodedSegments(NamedTuple):
    png: bytes
    labels: NDArray[np.int64]

    @classmethod
    def of(cls, segments: Segments) -> EncodedSegments:
        return cls(encode_mask(_ids(len(segments.labels))[segments.numbers], coloured=True), segments.labels)


def write_panoptic_predictions(path: Path, found: Mapping[int, EncodedSegments], truth: PanopticAnnotations) -> None:
    """The PNGs go in a folder that is named like the file."""
    sheets = []
    for image, (_, labels) in found.items():
        segments = map(
            _Segment, _ids(len(labels))[1:].tolist(), np.array(truth.category_ids)[labels].tolist(), strict=True
        )
        name = f"{PurePosixPath(truth.mask_names[image]).stem}.png"
        sheets.append(_Sheet(truth.image_ids[image].item(), name, list(segments)))
    if len({sheet.file_name for sheet in sheets}) < len(sheets):  # they came from several folders
        for image, sheet in zip(found, sheets, strict=True):
            sheet.file_name = f"{image}_{sheet.file_name}"
    write_files(
        path.with_suffix(""), {sheet.file_name: each.png for sheet, each in zip(sheets, found.values(), strict=True)}
    )
    with replacing(path) as draft:
        draft.write_bytes(json.encode(_Predictions(sheets)))


def _ids(count: int) -> NDArray[np.int64]:
    """Void's, then each segment's."""
    return np.arange(count + 1) * COLOUR_STEP % 2**24


def _mask_folder(path: Path) -> Path:
    beside, above = path.with_suffix(""), path.parent.parent / path.stem
    if not (beside.is_dir() or above.is_dir()):
        raise InputError(f"The PNG files of {path} should be in {beside}, which does not exist.")
    return beside if beside.is_dir() else above


def _by_image(path: Path, sheets: list[_Sheet], truth: Annotations) -> list[_Sheet]:
    images = places_of([sheet.image_id for sheet in sheets], truth.image_ids.tolist())
    for place in np.flatnonzero(images < 0):
        fault(f"{path} has segments for image {sheets[place].image_id}, which {truth.path} lacks.")
    counts = np.bincount(images[images >= 0], minlength=len(truth))
    for image in np.flatnonzero(counts != 1):
        fault(
            f"{path} has {counts[image]} entries for image {truth.image_ids[image]} under 'annotations'. "
            "Every image needs exactly one."
        )
    by_image = dict(zip(images.tolist(), sheets, strict=True))
    return [by_image.get(image) or _Sheet("", "", []) for image in range(len(truth))]


def _read_numbers(png: Path, ids: NDArray[np.int64], listed_in: Path, size: NDArray[np.int64]) -> NDArray[np.int32]:
    """An id of 0 is void, unless it is listed."""
    stored = read_mask(png, coloured=True)
    if size.all() and stored.shape != tuple(size):
        raise InputError(
            f"The mask {png} is {stored.shape[1]}×{stored.shape[0]}, but its image is {size[1]}×{size[0]}."
        )
    places = places_in(np.append(ids, 0), stored)
    if places.min() < 0:
        raise InputError(f"The mask {png} has the segment id {stored[places < 0][0]}, which {listed_in} does not list.")
    return (places + 1) % (len(ids) + 1)
