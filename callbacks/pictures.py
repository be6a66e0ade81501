"""When pictures are taken, whatever the task."""

from abc import ABC, abstractmethod
from typing import Any

from lightning import Callback, LightningModule, Trainer
from PIL import Image
from torch import Tensor

from callbacks.sheets import Line, Tile, contact_sheet, image_loggers, publish, thumbnail
from vitrail_core.errors import require


class Pictures[Scene](Callback, ABC):
    """Draw the first `count` training images with their targets and, at each validation, the first answers.

    A validation outside training also draws its best and its worst images. Sheets go to `pictures/` in the trainer's
    root folder, and to each logger that takes images.
    """

    TILE, COLUMNS = 288, 4

    def __init__(self, facts: Any, count: int) -> None:
        require(count > 0, "count must be positive")
        self.facts, self.count, self.training_count = facts, count, count
        self._training: list[Tile] = []
        self._scenes: list[Scene] = []

    @abstractmethod
    def training_tile(self, batch: Any, place: int) -> Tile: ...

    @abstractmethod
    def scene(self, outputs: Any, batch: Any, place: int) -> Scene:
        """What is kept of one validation image."""

    @abstractmethod
    def tiles(self, scene: Scene) -> list[Tile]: ...

    def log_overlays(self, logger: Any, scene: Scene, place: int, step: int) -> None:
        """W&B's interactive form, if the task has one."""

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if trainer.global_step > 0 or not trainer.is_global_zero:
            return
        for place in range(min(self.training_count - len(self._training), len(batch.images))):
            self._training.append(self.training_tile(batch, place))
        if batch_idx == trainer.accumulate_grad_batches - 1:
            self.publish(trainer, "training_batch", self._training)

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

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        scenes, self._scenes = self._scenes, []
        if not scenes:
            return
        self.publish(trainer, "predictions", [tile for scene in scenes for tile in self.tiles(scene)])
        for logger in image_loggers(trainer):
            for place, scene in enumerate(scenes):
                self.log_overlays(logger, scene, place, trainer.global_step)
        if (review := pl_module.review) and review.scores:
            for name, indices in zip(("best", "worst"), review.best_and_worst(max(self.count // 2, 1)), strict=True):
                tiles = []
                for index in indices:
                    (picture, caption), *others = self.tiles(self.scene_at(trainer, index))
                    tiles += [(picture, [*caption, Line(f"{review.measure} {review.scores[index]:.0%}")]), *others]
                self.publish(trainer, name, tiles)

    def scene_at(self, trainer: Any, index: int) -> Scene:
        batch = trainer.datamodule.eval_batch(index)
        return self.scene(trainer.lightning_module.findings(batch), batch, 0)

    def picture(self, image: Tensor) -> Image.Image:
        return thumbnail(image, self.facts.preprocessing, self.TILE)

    def sheet(self, tiles: list[Tile]) -> Image.Image:
        return contact_sheet(tiles, self.TILE, self.COLUMNS)

    def publish(self, trainer: Trainer, name: str, tiles: list[Tile]) -> None:
        publish(trainer, name, self.sheet(tiles))
