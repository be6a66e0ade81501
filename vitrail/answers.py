"""What a predictor returns. Positions are in the upright image's own pixels, and ids are the dataset's own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from hotcoco import mask as rle
from numpy.typing import NDArray

Bbox = tuple[float, float, float, float]
"""x, y, width and height"""


@dataclass(frozen=True, kw_only=True)
class Finding:
    label: int = field(default=0, repr=False)  # its column of the network's head
    query: int = field(default=0, repr=False)

    def record(self) -> dict[str, Any]:
        """As predictions.json has it."""
        return {
            each.name: getattr(self, each.name) for each in fields(self) if each.repr or each.name == "segmentation"
        }


@dataclass(frozen=True)
class Label(Finding):
    id: int | str
    name: str
    score: float


@dataclass(frozen=True)
class Box(Finding):
    id: int | None
    name: str
    score: float
    bbox: Bbox


@dataclass(frozen=True)
class Region(Finding):
    """An instance, a panoptic segment, or all pixels of one class. Only an instance has a score."""

    id: int | None
    name: str
    score: float | None
    bbox: Bbox
    area: int
    segmentation: dict[str, Any] = field(repr=False)  # COCO's compressed run lengths

    def mask(self) -> NDArray[np.bool_]:
        """[height, width]"""
        return rle.decode(self.segmentation).view(bool)


@dataclass(frozen=True)
class Lane(Finding):
    score: float
    points: list[tuple[float, float]]  # (x, y), from the top down


@dataclass(frozen=True)
class Appearance(Finding):
    """A unit vector. The larger the dot product of two, the likelier they show one identity."""

    vector: list[float]


@dataclass(frozen=True)
class Answer[Found: Finding]:
    """Of one image: its findings, best first. Those without a score come largest first."""

    width: int
    height: int
    found: Sequence[Found]

    def __iter__(self) -> Iterator[Found]:
        return iter(self.found)

    def __len__(self) -> int:
        return len(self.found)

    def __getitem__(self, place: int) -> Found:
        return self.found[place]
