"""Pictures of what a detector is fed and what it finds."""

from typing import Any, NamedTuple

from lightning import Trainer
from PIL import Image, ImageDraw, ImageFont

from callbacks.scene_pictures import ScenePictures
from callbacks.sheets import Line, class_colour, drawable_name, image_loggers
from vitrail_core.boxes import to_corners
from vitrail_core.classes import Classes
from vitrail_core.exchange import PADDING, BoxFacts


class Mark(NamedTuple):
    corners: list[float]  # as fractions of the picture
    label: int
    score: float | None = None


Scene = tuple[Image.Image, list[Mark], list[Mark]]
"""The picture, what was found, and what is annotated."""


class BoxPictures(ScenePictures[Scene]):
    """Detections that score at least `threshold` are coloured by class, and true boxes are thin and white.

    Loggers that take images also get W&B's interactive boxes.
    """

    def __init__(self, facts: BoxFacts, count: int = 8, threshold: float = 0.5) -> None:
        super().__init__(facts, count)
        self.threshold = threshold

    def training_picture(self, batch: Any, place: int) -> Image.Image:
        image, (labels, boxes, counts, *_) = batch.images[place], batch.targets
        height, width = image.shape[1:] if batch.sizes is None else batch.sizes[place].tolist()
        marks = list(map(Mark, to_corners(boxes[place, : counts[place]]).tolist(), labels[place].tolist()))
        return draw_boxes(self.picture(image[:, :height, :width]), self.facts.classes, marks, [])

    def scene(self, outputs: Any, batch: Any, place: int) -> Scene:
        boxes, scores, labels = (part[place].tolist() for part in outputs["detections"])
        found = [
            Mark(box, label, score)
            for box, score, label in zip(boxes, scores, labels, strict=True)
            if score >= self.threshold and label != PADDING and self.facts.class_ids[label] is not None
        ]
        return self.picture(batch.images[place]), found, self._truth(batch.indices[place])

    def show(self, trainer: Trainer, scenes: list[Scene]) -> None:
        captions = [[Line(f"{len(found)} found, {len(truth)} annotated")] for _, found, truth in scenes]
        self.publish(
            trainer,
            "predictions",
            [draw_boxes(picture, self.facts.classes, *marks) for picture, *marks in scenes],
            captions,
        )
        for logger in image_loggers(trainer):
            for place, (picture, found, truth) in enumerate(scenes):
                overlay = {"found": self._overlay(found), "annotated": self._overlay(truth)}
                logger.log_image(f"boxes/{place}", [picture], step=trainer.global_step, boxes=[overlay])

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


def draw_boxes(picture: Image.Image, classes: Classes, coloured: list[Mark], plain: list[Mark]) -> Image.Image:
    picture = picture.copy()
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(11)

    def pixels(mark: Mark) -> list[float]:
        return [min(max(at, 0), 1) * (side - 1) for at, side in zip(mark.corners, picture.size * 2, strict=True)]

    for mark in plain:
        draw.rectangle(pixels(mark), outline="white")
    for mark in coloured:
        box, colour = pixels(mark), class_colour(mark.label)
        text = drawable_name(classes, mark.label) + ("" if mark.score is None else f" {mark.score:.0%}")
        corner = (box[0], max(box[1] - 13, 0))
        draw.rectangle(box, outline=colour, width=2)
        draw.rectangle(draw.textbbox(corner, text, font), colour)
        draw.text(corner, text, "black", font)
    return picture
