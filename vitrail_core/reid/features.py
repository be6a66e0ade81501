"""A test set's features, their file, and their plain figures."""

import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vitrail_core.errors import InputError, one_line
from vitrail_core.files import replacing
from vitrail_core.reid.neighbours import squared_distances
from vitrail_core.reid.protocol import retrieval_figures
from vitrail_core.reid.reciprocal import Reranking
from vitrail_core.reid.sightings import RetrievalSet

WIDEST = 65_536
HOW_TO_SAVE = "Save features with numpy.savez(FILE, query=…, gallery=…)."
SPLITS = ("query", "gallery")


class Features(NamedTuple):
    """Unit vectors, [N, D]."""

    plain: Tensor
    augmented: Tensor | None = None  # from several views of each image
    adapted: bool = False  # whether the network has trained on a test set's images

    def plain_distances(self, queries: int) -> Tensor:
        return squared_distances(self.plain[:queries], self.plain[queries:])

    def figures(self, retrieval: RetrievalSet) -> dict[str, float]:
        queries = len(retrieval.query)
        figures = scored(self.plain_distances(queries), retrieval)
        figures["mAP_reranked"] = scored(Reranking()(self.plain, queries), retrieval)["mAP"]
        return {f"adapted_{name}" if self.adapted else name: value for name, value in figures.items()}

    def write(self, path: Path, retrieval: RetrievalSet) -> None:
        arrays: dict[str, Any] = {f"{split}_names": getattr(retrieval, split).names for split in SPLITS}
        for suffix, features in (("", self.plain), ("_augmented", self.augmented)):
            if features is not None:
                parts = np.split(features.cpu().numpy(), [len(retrieval.query)])
                arrays |= {split + suffix: part for split, part in zip(SPLITS, parts, strict=True)}
        with replacing(path) as draft:
            np.savez(draft, adapted=self.adapted, **arrays)

    @classmethod
    def read(cls, path: Path, retrieval: RetrievalSet) -> Features:
        arrays = _read_arrays(path, largest=8 * WIDEST * len(retrieval))
        orders = {split: _order(path, arrays, split, getattr(retrieval, split).names.tolist()) for split in SPLITS}

        def unit_vectors(suffix: str) -> Tensor:
            parts = [_checked(path, arrays, split + suffix, len(order))[order] for split, order in orders.items()]
            if len({part.shape[1] for part in parts}) > 1:
                raise InputError(f"{path}: its query and gallery features differ in width.")
            return F.normalize(torch.from_numpy(np.concatenate(parts, dtype=np.float32)))

        augmented = unit_vectors("_augmented") if "query_augmented" in arrays else None
        return cls(unit_vectors(""), augmented, bool(np.any(arrays.get("adapted", False))))


def scored(distances: Tensor, retrieval: RetrievalSet) -> dict[str, float]:
    return retrieval_figures(distances.cpu().numpy(), retrieval)


def _read_arrays(path: Path, largest: int) -> dict[str, Any]:
    wanted = ["adapted", *(split + suffix for split in SPLITS for suffix in ("", "_augmented", "_names"))]
    try:
        with path.open("rb") as opened, np.lib.npyio.NpzFile(opened, allow_pickle=False) as file:
            if any(entry.file_size > largest for entry in file.zip.infolist()):  # type: ignore[union-attr]
                raise InputError(f"{path} is past the limit of {WIDEST:,} values for each image.")
            return {name: np.asarray(file[name]) for name in wanted if name in file}
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or one_line(error)}.") from None
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, MemoryError) as error:
        raise InputError(f"{path} is not a file of features ({one_line(error)}). {HOW_TO_SAVE}") from None


def _order(path: Path, arrays: dict[str, Any], split: str, names: list[str]) -> list[int]:
    """The row of each image. Without names, the rows are in the dataset's order."""
    stored = arrays[f"{split}_names"].ravel().astype(str).tolist() if f"{split}_names" in arrays else names
    rows = {name: row for row, name in enumerate(stored)}
    if len(stored) != len(names) or rows.keys() != set(names):
        odd = min(rows.keys() ^ set(names), default=names[0])
        raise InputError(f"{path} is of other {split} images than the dataset has: they differ in '{odd}'.")
    return [rows[name] for name in names]


def _checked(path: Path, arrays: dict[str, Any], name: str, count: int) -> Any:
    if (array := arrays.get(name)) is None:
        raise InputError(f"{path} has no array '{name}'. {HOW_TO_SAVE}")
    if array.ndim != 2 or len(array) != count or not array.size or array.dtype.kind not in "fiu":
        raise InputError(
            f"{path}: '{name}' is {array.dtype} {list(array.shape)}. It should hold a row of numbers for each of the "
            f"dataset's {count:,} images."
        )
    if len(broken := np.flatnonzero(~(np.abs(array.astype(np.float32)) < 1e15).all(1) | ~array.any(1))):
        raise InputError(f"{path}: row {broken[0]} of '{name}' is all zero or is not finite.")
    return array
