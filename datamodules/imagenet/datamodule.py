"""The DataModule for ImageNet and for any other tree of class folders."""

from functools import cached_property
from pathlib import Path

import numpy as np

from datamodules.imagenet.augmentation import Augmentation
from datamodules.imagenet.batches import EvalBatchMaker, TrainBatchMaker
from datamodules.imagenet.class_folders import LabelledImages, find_split, read_class_folders
from datamodules.imagenet.flat_validation import find_label_file, read_flat_split
from datamodules.loading import Loading
from vitrail_core.classes import Classes
from vitrail_core.errors import InputError
from vitrail_core.exchange import DatasetFacts
from vitrail_core.listing import list_folder
from vitrail_core.preprocessing import Preprocessing


class ImageNet(Loading):
    """The classes are the sorted training folders, unless trained weights bring their own `classes`.

    Folders are matched to classes by name, so a validation split may lack some.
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
    ) -> None:
        super().__init__(batch_size, micro_batch_size, eval_batch_size, num_workers, seed, augmentation.repeats)
        self.root = Path(root)
        self.preprocessing, self.augmentation = preprocessing, augmentation
        self.val_labels = val_labels
        self.given_classes = classes

    @cached_property
    def facts(self) -> DatasetFacts:
        return DatasetFacts(self.given_classes or self.train_images.classes, self.preprocessing)

    @cached_property
    def train_images(self) -> LabelledImages:
        images = read_class_folders(find_split(self.root, "train"))
        if len(empty := np.setdiff1d(np.arange(len(images.classes)), images.labels)):
            folder = images.folder / images.classes[empty[0]]
            raise InputError(f"The class folder {folder} holds no images. Fill or remove it.")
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
