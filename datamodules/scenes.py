"""Micro-batches of whole scenes as a worker makes them, and their last steps on the device."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from datamodules.samplers import EvalOrder, TrainOrder
from datamodules.transforms.geometry import resize_exactly
from datamodules.transforms.normalising import normalise
from vitrail_core.exchange import PADDING, DatasetFacts, EvalPass, Objects, SceneEvalBatch, SceneTrainBatch
from vitrail_core.images import Pixels
from vitrail_core.resizing import Shape


class RawTrainBatch(NamedTuple):
    pixels: Tensor  # uint8 [B, H, W, 3]
    sizes: Tensor | None
    targets: Any
    share: float
    seed: int

    @classmethod
    def of(
        cls, images: Sequence[Pixels], frame: Shape, targets: Any, order: TrainOrder, seed: int, fill: int | None = None
    ) -> RawTrainBatch:
        """Padding has the grey level `fill`, or else is zero once normalised."""
        sizes = torch.tensor([image.shape[:2] for image in images])
        blank = fill is None and any(image.shape[:2] != frame for image in images)
        own_seed = order.dropout_seed(seed)
        return cls(stacked(images, (*frame, 3), fill or 0), sizes if blank else None, targets, order.share, own_seed)

    def finish(self, facts: DatasetFacts) -> SceneTrainBatch:
        images = normalise(self.pixels, facts.preprocessing)
        if self.sizes is not None:
            rows, columns = (
                torch.arange(images.shape[axis + 1], device=images.device) < self.sizes[:, axis, None]
                for axis in (0, 1)
            )
            images.mul_(rows[:, :, None, None]).mul_(columns[:, None, :, None].repeat(1, 1, 1, 3))
        return SceneTrainBatch(images.permute(0, 3, 1, 2), *self[1:])


class RawEvalBatch(NamedTuple):
    pixels: tuple[Tensor, ...]  # uint8 [B, H, W, 3] at each scale
    weights: tuple[int, ...]
    mirror: bool
    indices: tuple[int, ...]
    originals: tuple[Shape, ...]
    truths: tuple[Any, ...]

    @classmethod
    def of(
        cls,
        images: Sequence[Pixels],
        weights: dict[Shape, int],
        order: EvalOrder,
        truths: Sequence[Any] = (),
        mirror: bool = False,
    ) -> RawEvalBatch:
        """`weights` says which shapes the images are shown at, and how much each counts."""
        scales = (np.stack([resize_exactly(image, *shape, "bilinear") for image in images]) for shape in weights)
        indices = tuple(order.indices.tolist()) if order.counted else (PADDING,) * len(images)
        originals = tuple((image.shape[0], image.shape[1]) for image in images)
        return cls(
            tuple(map(torch.from_numpy, scales)), tuple(weights.values()), mirror, indices, originals, tuple(truths)
        )

    def finish(self, facts: DatasetFacts) -> SceneEvalBatch:
        scales = (normalise(pixels, facts.preprocessing).permute(0, 3, 1, 2) for pixels in self.pixels)
        passes = [EvalPass(images, False, weight) for images, weight in zip(scales, self.weights, strict=True)]
        passes += [EvalPass(images.flip(3), True, weight) for images, _, weight in passes if self.mirror]
        return SceneEvalBatch(tuple(passes), self.indices, self.originals, self.truths)


class Targets(NamedTuple):
    """Of one image, after its augmentation."""

    shape: Shape
    labels: NDArray[np.int64]  # [N]
    boxes: NDArray[np.float32] | None = None  # [N, 4]
    masks: NDArray[np.bool_] | None = None  # [N, H, W]
    things: int | None = None


def padded_objects(images: Sequence[Targets], frame: Shape, normaliser: float) -> Objects:
    shapes, labels, boxes, masks, things = zip(*images, strict=True)
    most = max(1, *map(len, labels))
    return Objects(
        stacked(labels, (most,), 0),
        torch.full((len(images), most, 4), 0.5) if boxes[0] is None else stacked(boxes, (most, 4), 0.5),
        tuple(map(len, labels)),
        normaliser,
        torch.tensor(shapes),
        None if masks[0] is None else stacked(masks, (most, *frame), False),
        () if things[0] is None else things,
    )


def stacked(arrays: Sequence[NDArray[Any]], shape: tuple[int, ...], fill: float) -> Tensor:
    """Each is padded to the `shape` at the end of every axis."""
    stack = np.full((len(arrays), *shape), fill, arrays[0].dtype)
    for own, array in zip(stack, arrays, strict=True):
        own[tuple(map(slice, array.shape))] = array
    return torch.from_numpy(stack)
