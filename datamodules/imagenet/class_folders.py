"""Listing the images of a split."""

import os
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vitrail_core.classes import Classes, columns_of
from vitrail_core.errors import InputError, NoSplit
from vitrail_core.faults import fault
from vitrail_core.listing import images_under, list_folder

KAGGLE_IMAGES = Path("ILSVRC/Data/CLS-LOC")
LAYOUT = "The layout is ROOT/train/CLASS/*.jpg and ROOT/val/CLASS/*.jpg (or test in place of val)."


@dataclass(frozen=True)
class LabelledImages:
    """Flat arrays, which loader workers share; Python objects would be copied into each as it read them."""

    folder: Path
    classes: Classes
    files: NDArray[np.bytes_]  # relative to `folder`
    labels: NDArray[np.int64]

    @classmethod
    def of(cls, folder: Path, files_by_class: Mapping[str, Sequence[str]]) -> LabelledImages:
        classes = tuple(sorted(files_by_class))
        files = np.array([os.fsencode(file) for name in classes for file in files_by_class[name]], np.bytes_)
        labels = np.repeat(np.arange(len(classes)), [len(files_by_class[name]) for name in classes])
        return cls(folder, classes, files, labels)

    def __len__(self) -> int:
        return len(self.labels)

    def path(self, index: int) -> Path:
        return self.folder / os.fsdecode(self.files[index])

    def names(self) -> list[str]:
        return list(map(os.fsdecode, self.files.tolist()))

    def paths(self) -> list[Path]:
        return [self.folder / name for name in self.names()]

    def only(self, kept: NDArray[np.bool_ | np.int64]) -> LabelledImages:
        return replace(self, files=self.files[kept], labels=self.labels[kept])

    def relabelled(self, classes: Classes, classes_of: str) -> LabelledImages:
        columns = columns_of(self.classes, classes, names_of=str(self.folder), classes_of=classes_of)
        return replace(self, classes=classes, labels=np.array(columns)[self.labels])


def find_split(root: Path, *names: str) -> Path:
    """The first of the named folders that `root` holds, in any letter case."""
    if not root.is_dir():
        raise InputError(
            f"The data folder {root} {'is a file' if root.exists() else 'does not exist'}. Check --data.root."
        )
    parent = root / KAGGLE_IMAGES if (root / KAGGLE_IMAGES).is_dir() else root
    folders = {folder.lower(): folder for folder in list_folder(parent)[0]}
    for name in names:
        if name in folders:
            return parent / folders[name]
    raise NoSplit(f"The data folder {root} has no '{names[0]}' folder. {LAYOUT}")


def as_class_folders(root: Path) -> Path:
    """For a root that has no splits. Folders that hold only folders are more likely splits of unknown names."""
    if len(folders := list_folder(root)[0]) == 1 and len(list_folder(root / folders[0])[0]) > 1:
        return as_class_folders(root / folders[0])
    for folder in folders:
        if (inner := list_folder(root / folder))[0] and not inner[1]:
            raise InputError(f"{root / folder} is neither a split nor a class's images. {LAYOUT} Or ROOT/CLASS/*.jpg.")
    return root


def read_class_folders(split: Path) -> LabelledImages:
    folders, loose = list_folder(split)
    if loose:
        fault(
            f"{split / loose[0]} is in no class folder ({len(loose)} such image(s)). {LAYOUT}",
            (f"{split / name} is in no class folder. Move it into one." for name in loose),
        )
    files_by_class: dict[str, list[str]] = {}
    for folder in folders:
        # macOS and Linux spell accents differently in file names.
        files_by_class.setdefault(unicodedata.normalize("NFC", folder), []).extend(images_under(split, folder))
    if not any(files_by_class.values()):
        raise InputError(f"{split} holds no images. {LAYOUT}")
    return LabelledImages.of(split, files_by_class)
