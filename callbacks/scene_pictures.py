"""When the pictures of detectors, segmenters and lane networks are taken."""

from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

from lightning import Callback, LightningModule, Trainer
from PIL import Image
from torch import Tensor

from callbacks.sheets import Line, contact_sheet, publish, thumbnail
from vitrail_core.errors import require

Scene = TypeVar("Scene")


class ScenePictures(Callback, ABC, Generic[Scene]):
    """Draw the first `count` training images with their targets and, at each validation, the first answers.

    Sheets go to `pictures/` in the trainer's root folder, and to each logger that takes images.
    """

    TILE, COLUMNS = 288, 4

    def __init__(self, facts: Any, count: int) -> None:
        require(count > 0, "count must be positive")
        self.facts, self.count = facts, count
        self._training: list[Image.Image] = []
        self._scenes: list[Scene] = []

    @abstractmethod
    def training_picture(self, batch: Any, place: int) -> Image.Image: ...

    @abstractmethod
    def scene(self, outputs: Any, batch: Any, place: int) -> Scene:
        """What `show` needs of one validation image."""

    @abstractmethod
    def show(self, trainer: Trainer, scenes: list[Scene]) -> None: ...

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if trainer.global_step > 0 or not trainer.is_global_zero:
            return
        for place in range(min(self.count - len(self._training), len(batch.images))):
            self._training.append(self.training_picture(batch, place))
        if batch_idx == trainer.accumulate_grad_batches - 1:
            self.publish(trainer, "training_batch", self._training, [[]] * len(self._training))

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        for place in range(min(self.count - len(self._scenes), len(batch.images)) if trainer.is_global_zero else 0):
            self._scenes.append(self.scene(outputs, batch, place))

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        scenes, self._scenes = self._scenes, []
        if scenes:
            self.show(trainer, scenes)

    def picture(self, image: Tensor) -> Image.Image:
        return thumbnail(image, self.facts.preprocessing, self.TILE)

    def publish(self, trainer: Trainer, name: str, pictures: list[Image.Image], captions: list[list[Line]]) -> None:
        publish(trainer, name, contact_sheet(pictures, captions, self.TILE, self.COLUMNS))
