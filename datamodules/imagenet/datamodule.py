"""The DataModule for ImageNet and for any other tree of class folders."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from datamodules.imagenet.augmentation import Augmentation
from datamodules.imagenet.batches import EvalBatchMaker, TrainBatchMaker
from datamodules.imagenet.class_folders import LabelledImages, find_split, read_class_folders
from datamodules.imagenet.flat_validation import find_label_file, read_flat_split
from datamodules.loading import Loading
from datamodules.samplers import Indices
from vitrail_core.classes import Classes, turns_within_class
from vitrail_core.errors import InputError, require
from vitrail_core.exchange import DatasetFacts, IndexedBatch
from vitrail_core.listing import list_folder
from vitrail_core.preprocessing import Preprocessing


class ImageNet(Loading):
    """The classes are the sorted training folders, unless trained weights bring their own `classes`.

    Folders are matched to classes by name, so a validation split may lack some. A `train_fraction` keeps that share
    of each class, whatever the seed, and a smaller share lies within a larger.
    """

    def __init__(
        self,
        root: str,
        batch_size: int = 256,
        micro_batch_size: int = 64,
        eval_batch_size: int = 64,
        num_workers: int | None = None,
        preprocessing: Preprocessing = Preprocessing(),
        augmentation: Augmentation = Augmentation(),
        val_labels: str | None = None,
        classes: Classes | None = None,
        seed: int = 0,
        train_fraction: float = 1.0,
    ) -> None:
        super().__init__(batch_size, micro_batch_size, eval_batch_size, num_workers, seed, augmentation.repeats)
        self.root = Path(root)
        self.preprocessing, self.augmentation = preprocessing, augmentation
        self.val_labels = val_labels
        require(0 < train_fraction <= 1, "train_fraction must be above 0 and at most 1")
        self.given_classes, self.train_fraction = classes, train_fraction

    @cached_property
    def facts(self) -> DatasetFacts:
        return DatasetFacts(self.given_classes or self.train_images.classes, self.preprocessing)

    @cached_property
    def train_images(self) -> LabelledImages:
        images = read_class_folders(find_split(self.root, "train"))
        if len(empty := np.setdiff1d(np.arange(len(images.classes)), images.labels)):
            folder = images.folder / images.classes[empty[0]]
            raise InputError(f"The class folder {folder} holds no images. Fill or remove it.")
        if self.train_fraction < 1:
            kept = (
                turns_within_class(images.labels, 0) < self.train_fraction * np.bincount(images.labels)[images.labels]
            )
            images = replace(images, files=images.files[kept], labels=images.labels[kept])
        return images.relabelled(self.given_classes, "the model") if self.given_classes else images

    @cached_property
    def eval_images(self) -> LabelledImages:
        split = find_split(self.root, "val", "valid", "validation", "test")
        folders, loose = list_folder(split)
        if loose and not folders:
            label_file = Path(self.val_labels) if self.val_labels else find_label_file(self.root, split)
            images = read_flat_split(split, loose, label_file)
        elif self.val_labels:
            raise InputError(f"data.val_labels is for a flat folder of images, which {split} is not. Leave it out.")
        else:
            images = read_class_folders(split)
        return images.relabelled(self.facts.classes, "the model" if self.given_classes else "the training folder")

    @property
    def train_count(self) -> int:
        return len(self.train_images)

    @property
    def eval_count(self) -> int:
        return len(self.eval_images)

    def train_batch_maker(self) -> TrainBatchMaker:
        return TrainBatchMaker(self.train_images, self.preprocessing, self.augmentation, self.seed)

    def eval_batch_maker(self) -> EvalBatchMaker:
        return EvalBatchMaker(self.eval_images, self.preprocessing)

    def support_labels(self) -> Indices | None:
        try:
            find_split(self.root, "train")
        except InputError:
            return None
        return self.train_images.labels

    def support_batches(self, chosen: Indices) -> Iterator[IndexedBatch]:
        placed = replace(self.train_images, files=self.train_images.files[chosen], labels=np.arange(len(chosen)))
        return map(IndexedBatch._make, self.extra_batches(EvalBatchMaker(placed, self.preprocessing), len(chosen)))
