"""Pictures of what a detector is fed and what it finds."""

from typing import Any

from PIL import Image

from callbacks.drawing import Mark, draw_boxes
from callbacks.pictures import Pictures
from callbacks.sheets import Line, Tile
from vitrail_core.boxes import to_corners
from vitrail_core.exchange import PADDING, BoxFacts

Scene = tuple[Image.Image, list[Mark], list[Mark]]
"""The picture, what was found, and what is annotated."""


class BoxPictures(Pictures[Scene]):
    """Detections that score at least `threshold` are coloured by class, and true boxes are thin and white.

    Loggers that take images also get W&B's interactive boxes.
    """

    def __init__(self, facts: BoxFacts, count: int = 8, threshold: float = 0.5) -> None:
        super().__init__(facts, count)
        self.threshold = threshold

    def training_tile(self, batch: Any, place: int) -> Tile:
        image, (labels, boxes, counts, *_) = batch.images[place], batch.targets
        height, width = image.shape[1:] if batch.sizes is None else batch.sizes[place].tolist()
        marks = list(
            map(Mark, to_corners(boxes[place, : counts[place]]).tolist(), labels[place].tolist(), strict=False)
        )
        return draw_boxes(self.picture(image[:, :height, :width]), self.facts, marks, []), []

    def scene(self, outputs: Any, batch: Any, place: int) -> Scene:
        boxes, scores, labels = (part[place].tolist() for part in outputs["detections"])
        found = [
            Mark(box, label, score)
            for box, score, label in zip(boxes, scores, labels, strict=True)
            if score >= self.threshold and label != PADDING and self.facts.class_ids[label] is not None
        ]
        return self.picture(batch.images[place]), found, self._truth(batch.indices[place])

    def tiles(self, scene: Scene) -> list[Tile]:
        picture, found, truth = scene
        return [(draw_boxes(picture, self.facts, found, truth), [Line(f"{len(found)} found, {len(truth)} annotated")])]

    def log_overlays(self, logger: Any, scene: Scene, place: int, step: int) -> None:
        overlay = {"found": self._overlay(scene[1]), "annotated": self._overlay(scene[2])}
        logger.log_image(f"boxes/{place}", [scene[0]], step=step, boxes=[overlay])

    def _truth(self, index: int) -> list[Mark]:
        truth = self.facts.truth
        own = truth.objects_of(index)
        corners = (truth.boxes[own].reshape(-1, 2, 2).cumsum(1) / truth.sizes[index, ::-1]).reshape(-1, 4)
        return [
            Mark(box, self.facts.class_ids.index(truth.category_ids[category]))
            for box, category, crowd in zip(corners.tolist(), truth.categories[own], truth.crowd[own], strict=True)
            if not crowd
        ]

    def _overlay(self, marks: list[Mark]) -> dict[str, Any]:
        boxes = [
            {"position": dict(zip(("minX", "minY", "maxX", "maxY"), corners, strict=True)), "class_id": label}
            | ({} if score is None else {"scores": {"score": score}})
            for corners, label, score in marks
        ]
        return {
            "box_data": boxes,
            "class_labels": {label: name for label, name in enumerate(self.facts.classes) if name},
        }
