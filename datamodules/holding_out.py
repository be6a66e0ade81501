"""Making a validation split for a dataset that has none."""

import hashlib
import os
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from vitrail_core.classes import turns_by_key
from vitrail_core.errors import InputError, NoSplit, require
from vitrail_core.files import is_file


@dataclass(frozen=True)
class HoldOut:
    """The `share` of a dataset's only split that is scored and not trained on. With 0, it must have both splits.

    The choice follows from the `seed` and the images' names, so a run's own seed does not move it, and adding an
    image moves at most one other.
    """

    share: float = 0.0
    seed: int = 0

    def __post_init__(self) -> None:
        require(0 <= self.share <= 1, "share is a fraction of the images, from 0 to 1")

    def only_split[T](self, find: Callable[[str], T], unnamed: Callable[[], T], validation_is_named: bool) -> T | None:
        """What is to be divided: a training split that has no other, or else labels that name no such split."""
        found = {}
        for split in ("train", "val") if self.share else ():
            with suppress(NoSplit):
                found[split] = find(split)
        if len(found) == 2:
            return found["train"] if found["train"] == found["val"] else None
        return (found.get("train") or unnamed()) if self.share and not validation_is_named else None

    def chosen(self, groups: Sequence[Any], classes: NDArray[np.int64] | None, least: int) -> NDArray[np.bool_]:
        """Which are held out, where those of one group go together. Each class keeps a group to train on."""
        distinct, firsts, group_of = np.unique(groups, return_index=True, return_inverse=True)
        strata = np.zeros(len(distinct), np.int64) if classes is None else classes[firsts]
        keys = np.array([hashlib.sha256(os.fsencode(f"{self.seed} {name}")).hexdigest() for name in distinct])
        counts = np.bincount(strata)
        wanted = np.minimum((self.share * counts).round().clip(least), counts - (self.share < 1))
        return (turns_by_key(strata, keys) < wanted[strata])[group_of]


class TrainedOn(NamedTuple):
    """What a run has trained on, which must never be scored as held out, however the data has changed since."""

    sizes: dict[str, int]  # in bytes, by name
    by_name_alone: bool = False  # if the data is known to be the run's own, though a file may have been replaced

    def holds(self, name: str, size: int) -> bool:
        return name in self.sizes and (self.by_name_alone or self.sizes[name] == size)


@dataclass(frozen=True)
class Division:
    names: list[str]
    sizes: list[int]
    held: NDArray[np.bool_]

    @classmethod
    def of(
        cls,
        source: Path,
        rule: HoldOut | TrainedOn,
        names: Sequence[str],
        paths: Sequence[Path],
        classes: NDArray[np.int64] | None = None,
        identities: Sequence[str] | None = None,
    ) -> Division:
        """An image stays on one side with its copies or, if there are `identities`, with its identity."""
        names = [unicodedata.normalize("NFC", name) for name in names]  # macOS spells accents differently
        sizes = [path.stat().st_size if is_file(path) else 0 for path in paths]
        groups, least = (identities, 2) if identities else (_originals(names, paths, sizes), 1)
        if isinstance(rule, HoldOut):
            held = rule.chosen(groups, classes, least)
        else:
            held = ~np.isin(groups, list(compress(groups, map(rule.holds, names, sizes, strict=True))))
        if len(set(compress(groups, held))) < least:
            spare = "distinct images" if isinstance(rule, HoldOut) else "images that the run has not trained on"
            raise InputError(f"{source} has too few {spare} to hold any out. Add more, or a validation split.")
        return cls(names, sizes, held)

    @property
    def held_out(self) -> list[str]:
        return list(compress(self.names, self.held))

    @property
    def trained(self) -> dict[str, int]:
        return dict(compress(zip(self.names, self.sizes, strict=True), ~self.held))


def _originals(names: list[str], paths: Sequence[Path], sizes: list[int]) -> list[str]:
    """For each image, a name that its copies share. Only files of equal size need to be read."""
    stems, originals = np.unique([name.partition(".rf.")[0] for name in names], return_inverse=True)  # as Roboflow has
    counts, first, twins = Counter(sizes), dict[bytes, int](), originals.copy()
    for place in (place for place, size in enumerate(sizes) if size and counts[size] > 1):
        with suppress(OSError):  # the loader reports it
            twins[place] = first.setdefault(hashlib.sha256(paths[place].read_bytes()).digest(), originals[place])
    _, groups = connected_components(coo_array((np.ones(len(twins)), (originals, twins)), (len(stems),) * 2), False)
    return stems[np.unique(groups, return_index=True)[1]][groups][originals].tolist()
