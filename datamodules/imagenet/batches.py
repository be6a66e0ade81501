"""Micro-batches as a worker makes them, and their last steps on the device."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from datamodules.imagenet.augmentation import Augmentation
from datamodules.imagenet.class_folders import LabelledImages
from datamodules.samplers import EvalOrder, TrainOrder
from datamodules.transforms.erasing import Erasure
from datamodules.transforms.geometry import resize_and_centre
from datamodules.transforms.mixing import Mix
from datamodules.transforms.normalising import normalise
from vitrail_core.digests import digest_of
from vitrail_core.exchange import PADDING, ClassEvalBatch, ClassTrainBatch, DatasetFacts
from vitrail_core.images import read_image
from vitrail_core.preprocessing import Preprocessing


class RawTrainBatch(NamedTuple):
    pixels: Tensor  # uint8 [B, S, S, 3]
    labels: Tensor  # [B]
    erasure: Erasure
    mix: Mix
    share: float
    seed: int
    digest: str

    def finish(self, facts: DatasetFacts) -> ClassTrainBatch:
        images = normalise(self.pixels, facts.preprocessing)
        self.erasure.apply(images)
        self.mix.apply(images)
        targets = self.mix.targets(self.labels, len(facts.classes))
        return ClassTrainBatch(images.permute(0, 3, 1, 2), targets, self.share, self.seed, self.digest)


class RawEvalBatch(NamedTuple):
    pixels: Tensor  # uint8 [B, S, S, 3]
    labels: Tensor  # [B]
    indices: Tensor

    def finish(self, facts: DatasetFacts) -> ClassEvalBatch:
        return ClassEvalBatch(normalise(self.pixels, facts.preprocessing).permute(0, 3, 1, 2), *self[1:])


@dataclass(frozen=True)
class TrainBatchMaker:
    images: LabelledImages
    preprocessing: Preprocessing
    augmentation: Augmentation
    seed: int

    def files(self, order: TrainOrder) -> list[Path]:
        return list(map(self.images.path, order.indices.tolist()))

    def __call__(self, order: TrainOrder) -> RawTrainBatch:
        size, augmentation = self.preprocessing.size, self.augmentation
        rngs = [order.sample_rng(self.seed, slot) for slot in order.slots]
        pixels = _empty_pixels(len(rngs), size)
        previous = -1
        for view, index, rng in zip(pixels.numpy(), order.indices, rngs, strict=True):
            if index != previous:  # repeats of an image are neighbours, and share one decode
                previous, image = index, read_image(self.images.path(index))
            view[:] = augmentation.view(rng, image, self.preprocessing)
        batch_rng = order.batch_rng(self.seed)
        erasure = Erasure.draw(rngs, size, augmentation.erase)
        mix = Mix.draw(batch_rng, size, augmentation.mixup, augmentation.cutmix)
        labels, digest = torch.from_numpy(self.images.labels[order.indices]), digest_of(pixels, *erasure, mix)
        return RawTrainBatch(pixels, labels, erasure, mix, order.share, batch_rng.getrandbits(63), digest)


@dataclass(frozen=True)
class EvalBatchMaker:
    images: LabelledImages
    preprocessing: Preprocessing

    def __call__(self, order: EvalOrder) -> RawEvalBatch:
        pixels = _empty_pixels(len(order.indices), self.preprocessing.size)
        for view, index in zip(pixels.numpy(), order.indices, strict=True):
            view[:] = resize_and_centre(read_image(self.images.path(index)), self.preprocessing)
        known = np.where(order.counted, [self.images.labels[order.indices], order.indices], PADDING)
        return RawEvalBatch(pixels, *torch.from_numpy(known))


def _empty_pixels(count: int, size: int) -> Tensor:
    return torch.empty(count, size, size, 3, dtype=torch.uint8)
