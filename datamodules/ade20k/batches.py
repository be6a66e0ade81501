"""What a worker does with pairs of an image and a class mask."""

from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from datamodules.ade20k.augmentation import ScaledCrop
from datamodules.samplers import EvalOrder, TrainOrder
from datamodules.scenes import RawEvalBatch, RawTrainBatch, Targets, padded_objects, stacked
from datamodules.transforms.colours import distort_colours
from datamodules.transforms.views import View
from vitrail_core.images import Pixels, read_image
from vitrail_core.preprocessing import Rescaling
from vitrail_core.resizing import Shape
from vitrail_core.segments import IGNORED
from vitrail_core.semantic.layout import require_same_size
from vitrail_core.semantic.legend import Legend


@dataclass(frozen=True)
class Pairs:
    """Paths are in arrays, which loader workers share without copying."""

    names: NDArray[np.str_]
    images: NDArray[np.str_]
    masks: NDArray[np.str_]
    legend: Legend

    def labels(self, index: int) -> NDArray[np.int16]:
        return self.legend.read(Path(self.masks[index]))

    def only(self, kept: NDArray[np.bool_]) -> Pairs:
        return Pairs(self.names[kept], self.images[kept], self.masks[kept], self.legend)

    def paths(self) -> list[Path]:
        return list(map(Path, self.images.tolist()))

    def classes(self, index: int, shape: tuple[int, ...]) -> list[str]:
        """That a mask shows, once it has been checked against its image's `shape`."""
        labels = self.labels(index)
        require_same_size(Path(self.masks[index]), labels.shape, Path(self.images[index]), shape)
        return [self.legend.names[label] for label in np.unique(labels) if label != IGNORED]

    def image(self, index: int, mask_shape: tuple[int, ...]) -> Pixels:
        pixels = read_image(path := Path(self.images[index]))
        require_same_size(Path(self.masks[index]), mask_shape, path, pixels.shape)
        return pixels


class Sample(NamedTuple):
    source_shape: tuple[int, ...]
    view: View
    labels: NDArray[np.int16]
    classes: NDArray[np.int64]  # that the view shows


@dataclass
class TrainBatchMaker:
    """For segments, every process counts those of the whole global batch, which takes its masks but no image."""

    pairs: Pairs
    rescaling: Rescaling
    augmentation: ScaledCrop
    as_segments: bool
    seed: int
    _latest: tuple[int, dict[int, Sample]] = field(default=(-1, {}), init=False)

    def __call__(self, order: TrainOrder) -> RawTrainBatch:
        samples, frame, images = [self.sample(order, slot) for slot in order.slots], (self.rescaling.size,) * 2, []
        for slot, sample in zip(order.slots, samples, strict=True):
            image = sample.view.of_image(self.pairs.image(order.batch[slot], sample.source_shape))
            rng = Random(f"{self.seed} {order.step} {slot} colours")
            images.append(distort_colours(rng, image) if self.augmentation.colours else image)
        targets: Any
        if self.as_segments:
            total = max(sum(len(self.sample(order, slot).classes) for slot in range(len(order.batch))), 1)
            segments = [
                Targets(view.shape, classes, masks=labels == classes.astype(np.int16)[:, None, None])
                for _, view, labels, classes in samples
            ]
            targets = padded_objects(segments, frame, total * len(samples) / len(order.batch))
        else:
            targets = stacked([sample.labels for sample in samples], frame, IGNORED)
        return RawTrainBatch.of(images, frame, targets, order, self.seed, self.augmentation.fill)

    def files(self, order: TrainOrder) -> list[Path]:
        return list(map(Path, self.pairs.images[order.indices]))

    def sample(self, order: TrainOrder, slot: int) -> Sample:
        if self._latest[0] != order.step:
            self._latest = order.step, {}
        if slot not in (known := self._latest[1]):
            whole, rng = self.pairs.labels(order.batch[slot]), order.sample_rng(self.seed, slot)
            view, labels = self.augmentation.draw(rng, whole, self.rescaling)
            known[slot] = Sample(whole.shape, view, labels, np.flatnonzero(np.bincount(labels.ravel() + 1)[1:]))
        return known[slot]


@dataclass(frozen=True)
class EvalBatchMaker:
    """With `test_sizes`, the images come at each of those short sides, and mirrored too."""

    pairs: Pairs
    rescaling: Rescaling
    test_sizes: tuple[int, ...]

    def __call__(self, order: EvalOrder) -> RawEvalBatch:
        truths = [self.pairs.labels(index) for index in order.indices]
        images = [self.pairs.image(index, truth.shape) for index, truth in zip(order.indices, truths, strict=True)]
        shapes = self.shapes(*truths[0].shape)
        return RawEvalBatch.of(
            images, {each: shapes.count(each) for each in shapes}, order, truths, bool(self.test_sizes)
        )

    def shapes(self, height: int, width: int) -> tuple[Shape, ...]:
        usual, longest = self.rescaling.size, self.rescaling.longest
        return tuple(
            self.rescaling.shape_at(height, width, size, longest * size / usual) for size in self.test_sizes or [usual]
        )
