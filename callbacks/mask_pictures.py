"""Pictures of what a segmenter is fed and what it finds."""

from typing import Any

import numpy as np
from hotcoco import mask as rle
from lightning import Trainer
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from callbacks.scene_pictures import ScenePictures
from callbacks.sheets import Line, class_colour, drawable_name, image_loggers
from vitrail_core.exchange import DatasetFacts, Objects, SemanticFacts
from vitrail_core.inference.instances import Instances
from vitrail_core.segments import Segments

OPACITY, SMALLEST_NAMED = 0.55, 0.01
MOST_CLASSES_IN_WANDB = 255

Scene = tuple[Image.Image, dict[str, Segments]]


class MaskPictures(ScenePictures[Scene]):
    """Answers are drawn beside the truth, and instances only if they score at least `threshold`.

    Loggers that take images also get W&B's interactive masks.
    """

    def __init__(self, facts: DatasetFacts, count: int = 8, threshold: float = 0.3) -> None:
        super().__init__(facts, count)
        self.threshold = threshold

    def training_picture(self, batch: Any, place: int) -> Image.Image:
        image = batch.images[place]
        if isinstance(targets := batch.targets, Objects) and targets.masks is not None:
            own = place, slice(targets.counts[place])
            segments = _painted(targets.masks[own].cpu().numpy(), targets.labels[own].tolist(), image.shape[1:])
        else:
            segments = Segments(targets[place].cpu().numpy() + 1, np.arange(len(self.facts.classes)))
        picture = self.picture(image)
        return self._drawn(picture, _fitted(segments, picture))

    def scene(self, outputs: Any, batch: Any, place: int) -> Scene:
        picture = self.picture(batch.images[place])
        layers = {
            "found": self._found(outputs["found"][place], batch.originals[place]),
            "annotated": self._truth(batch, place),
        }
        return picture, {name: _fitted(segments, picture) for name, segments in layers.items()}

    def show(self, trainer: Trainer, scenes: list[Scene]) -> None:
        pictures = [self._drawn(picture, segments) for picture, layers in scenes for segments in layers.values()]
        captions = [[Line(name)] for _, layers in scenes for name in layers]
        self.publish(trainer, "predictions", pictures, captions)
        names = {0: "none"} | {label + 1: name for label, name in enumerate(self.facts.classes) if name}
        for logger in image_loggers(trainer) if len(self.facts.classes) <= MOST_CLASSES_IN_WANDB else ():
            for place, (picture, layers) in enumerate(scenes):
                overlays = {
                    name: {"mask_data": np.append(0, labels + 1).astype(np.uint8)[numbers], "class_labels": names}
                    for name, (numbers, labels) in layers.items()
                }
                logger.log_image(f"masks/{place}", [picture], step=trainer.global_step, masks=[overlays])

    def _found(self, found: Any, shape: tuple[int, int]) -> Segments:
        if isinstance(found, Instances):
            shown = [at for at in found.scores.argsort().tolist() if found.scores[at] >= self.threshold]
            masks = (rle.decode({"size": list(shape), "counts": found.masks[at]}).view(bool) for at in shown)
            return _painted(masks, found.labels[shown].tolist(), shape)
        return found if isinstance(found, Segments) else Segments(found + 1, np.arange(len(self.facts.classes)))

    def _truth(self, batch: Any, place: int) -> Segments:
        if isinstance(self.facts, SemanticFacts):
            return Segments(batch.truths[place] + 1, np.array(self.facts.columns))
        truth = self.facts.truth
        own = np.r_[truth.objects_of(batch.indices[place])]
        labels = [self.facts.class_ids.index(truth.category_ids[category]) for category in truth.categories[own]]
        if batch.truths:
            return Segments(batch.truths[place].numbers, np.array(labels, np.int64))
        return _painted((truth.masks(each)[0] for each in own[:, None]), labels, batch.originals[place])

    def _drawn(self, picture: Image.Image, segments: Segments) -> Image.Image:
        """Tinted by class, outlined, and named where a segment is large enough."""
        numbers, labels = segments
        colours, pixels = np.array([(0, 0, 0), *map(class_colour, labels.tolist())]), np.array(picture)
        inside = numbers > 0
        pixels[inside] = (1 - OPACITY) * pixels[inside] + OPACITY * colours[numbers[inside]]
        pixels[1:, 1:][(numbers[1:, 1:] != numbers[:-1, 1:]) | (numbers[1:, 1:] != numbers[1:, :-1])] = 255
        draw, font = ImageDraw.Draw(drawn := Image.fromarray(pixels)), ImageFont.load_default(11)
        for place in np.flatnonzero(segments.areas() >= SMALLEST_NAMED * numbers.size):
            cells = np.argwhere(numbers == place + 1)
            y, x = cells[np.abs(cells - cells.mean(0)).sum(1).argmin()].tolist()
            name = drawable_name(self.facts.classes, labels[place])
            draw.text((x, y), name, "white", font, "mm", stroke_width=1, stroke_fill="black")
        return drawn


def _painted(masks: Any, labels: list[int], shape: tuple[int, int]) -> Segments:
    """Later masks cover earlier ones."""
    numbers: NDArray[np.int32] = np.zeros(shape, np.int32)
    for number, mask in enumerate(masks, start=1):
        numbers[mask] = number
    return Segments(numbers, np.array(labels, np.int64))


def _fitted(segments: Segments, picture: Image.Image) -> Segments:
    numbers = Image.fromarray(segments.numbers.astype(np.int32)).resize(picture.size, Image.Resampling.NEAREST)
    return Segments(np.asarray(numbers), segments.labels)
