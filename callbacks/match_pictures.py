"""Pictures of what a re-identification network is fed and what it retrieves."""

from typing import Any

import numpy as np
from lightning import Callback, LightningModule, Trainer
from PIL import Image, ImageOps

from callbacks.sheets import INK, RIGHT, WRONG, Line, contact_sheet, pictures_of, publish
from vitrail_core.errors import require
from vitrail_core.exchange import IdentityFacts
from vitrail_core.images import view_image
from vitrail_core.reid.protocol import matches_and_junk

TILE, TRAINING_IMAGES = 112, 32


class MatchPictures(Callback):
    """Draw the first training batch and, at each validation, `count` queries with their first `ranks` answers.

    Junk is left out, as it is of the figures. Sheets go to `pictures/` in the trainer's root folder, and to each logger
    that takes images. Those of an adapted network are named apart.
    """

    def __init__(self, facts: IdentityFacts, count: int = 8, ranks: int = 10) -> None:
        require(min(count, ranks) > 0, "count and ranks must be positive")
        self.facts, self.count, self.ranks = facts, count, ranks

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        if trainer.global_step == 0 and trainer.is_global_zero:
            pictures = pictures_of(batch.images[:TRAINING_IMAGES], self.facts.preprocessing)
            captions = [[Line(f"label {label}")] for label in batch.labels[: len(pictures)].tolist()]
            publish(trainer, _named("training_batch", pl_module), contact_sheet(pictures, captions, TILE))

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        metric: Any = pl_module.metric
        if metric.features is None or not trainer.is_global_zero:
            return
        retrieval, features, tiles = self.facts.retrieval, metric.features.plain.cpu(), []
        queries = len(retrieval.query)
        for query in np.random.default_rng(0).permutation(queries)[: self.count].tolist():
            matches, junk = matches_and_junk(retrieval, query)
            ranked = (features[queries:] @ features[query]).argsort(descending=True).numpy()
            row = [self._tile(query, INK)]
            row += [
                self._tile(queries + at, RIGHT if matches[at] else WRONG) for at in ranked[~junk[ranked]][: self.ranks]
            ]
            tiles += row + [(Image.new("RGB", row[0][0].size, "white"), [])] * (self.ranks + 1 - len(row))
        pictures, captions = zip(*tiles, strict=True)
        publish(trainer, _named("predictions", pl_module), contact_sheet(pictures, captions, TILE, self.ranks + 1))

    def _tile(self, index: int, colour: str) -> tuple[Image.Image, list[Line]]:
        retrieval, (height, width) = self.facts.retrieval, self.facts.preprocessing.size
        size = [max(TILE * side // max(height, width) - 6, 1) for side in (width, height)]
        picture = ImageOps.expand(Image.fromarray(view_image(retrieval.path(index))).resize(size), 3, colour)
        words = {INK: "query", RIGHT: "match", WRONG: "other"}[colour]
        cameras = retrieval.circumstances.cameras
        return picture, [Line(words if cameras is None else f"{words}, camera {cameras[index]}", colour)]


def _named(name: str, task: Any) -> str:
    return f"adapted_{name}" if task.network.adapted else name
