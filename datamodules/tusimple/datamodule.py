"""The DataModule for lane detection."""

from functools import cached_property
from pathlib import Path

from datamodules.loading import Loading
from datamodules.tusimple.batches import EvalBatchMaker, TrainBatchMaker
from datamodules.tusimple.split import LaneSplit
from datamodules.tusimple.warps import RoadAugmentation
from vitrail_core.classes import Classes
from vitrail_core.errors import InputError
from vitrail_core.exchange import LaneFacts
from vitrail_core.lanes.labels import CLASSES
from vitrail_core.lanes.layout import find_labels
from vitrail_core.preprocessing import LSTR_STRETCHING, Stretching


class TuSimple(Loading):
    """Frames may have any size, and any sample rows. Given trained weights' `classes`, only evaluation is read."""

    def __init__(
        self,
        root: str,
        batch_size: int = 16,
        micro_batch_size: int = 16,
        eval_batch_size: int = 16,
        num_workers: int | None = None,
        preprocessing: Stretching = LSTR_STRETCHING,
        augmentation: RoadAugmentation = RoadAugmentation(),
        train_annotations: str | None = None,
        train_images: str | None = None,
        val_annotations: str | None = None,
        val_images: str | None = None,
        classes: Classes | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(batch_size, micro_batch_size, eval_batch_size, num_workers, seed)
        self.root, self.preprocessing, self.augmentation = Path(root), preprocessing, augmentation
        self.train_annotations, self.train_images = train_annotations, train_images
        self.val_annotations, self.val_images = val_annotations, val_images
        self.only_evaluates = classes is not None

    @cached_property
    def eval_file(self) -> Path:
        return find_labels(self.root, "val", self.val_annotations)[0]

    @cached_property
    def eval_split(self) -> LaneSplit:
        return LaneSplit.read(self.root, [self.eval_file], "val", self.val_images)

    @cached_property
    def train_split(self) -> LaneSplit:
        files = find_labels(self.root, "train", self.train_annotations)
        if not self.train_annotations:  # the official validation file is one of the three that the paper trains on
            files = [file for file in files if file.resolve() != self.eval_file.resolve()]
        if not files:
            raise InputError(
                f"{self.eval_file} is for evaluation, which leaves no labels to train on. Split it in two."
            )
        split = LaneSplit.read(self.root, files, "train", self.train_images)
        if not any((frame.lanes >= 0).any() for frame in split.frames):
            raise InputError(f"{files[0]} holds no lanes to train on.")
        return split

    @cached_property
    def facts(self) -> LaneFacts:
        truth = self.eval_split
        counts = (
            [] if self.only_evaluates else [int((each.lanes >= 0).any(1).sum()) for each in self.train_split.frames]
        )
        return LaneFacts(CLASSES, self.preprocessing, truth=truth.frames, shapes=truth.shapes, training_counts=counts)

    @property
    def train_count(self) -> int:
        return len(self.train_split)

    @property
    def eval_count(self) -> int:
        return len(self.eval_split)

    def training_warnings(self, processes: int) -> list[str]:
        shared = len(
            {path.resolve() for path in self.train_split.paths} & set(map(Path.resolve, self.eval_split.paths))
        )
        return (
            [f"{shared:,} evaluation frame(s) are also trained on, so the figures are not held out."] if shared else []
        )

    def train_batch_maker(self) -> TrainBatchMaker:
        return TrainBatchMaker(self.train_split, self.preprocessing, self.augmentation, self.seed)

    def eval_batch_maker(self) -> EvalBatchMaker:
        return EvalBatchMaker(self.eval_split, self.preprocessing)
