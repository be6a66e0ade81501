"""The training augmentation of re-identification."""

from dataclasses import dataclass
from random import Random
from typing import Any

import cv2

from datamodules.transforms.geometry import random_box, random_crop, resize
from vitrail_core.errors import require
from vitrail_core.images import Pixels
from vitrail_core.preprocessing import Stretching


@dataclass(frozen=True)
class ShiftAndErase:
    """In the order of application. Zero turns a step off."""

    crop: float = 0.0  # the most of its area that a random resized crop loses
    flip: float = 0.5  # probability
    shift: int = 10  # pixels, with black coming in
    erase: float = 0.5  # probability of a box of the mean colour

    def __post_init__(self) -> None:
        require(0 <= self.flip <= 1 and 0 <= self.erase <= 1, "flip and erase are probabilities, from 0 to 1")
        require(0 <= self.crop < 1, "crop must be at least 0 and below 1")
        require(0 <= self.shift <= 1000, "shift must be from 0 to 1000")

    def view(self, rng: Random, image: Pixels, preprocessing: Stretching) -> Pixels:
        height, width = preprocessing.size
        if self.crop:
            image = image[random_crop(rng, image.shape[0], image.shape[1], (1 - self.crop, 1)).slices]
        view: Any = resize(image, height, width, "bicubic")
        view = cv2.flip(view, 1) if rng.random() < self.flip else view
        top, left = (rng.randint(0, 2 * self.shift) for _ in range(2))
        view = cv2.copyMakeBorder(view, self.shift, self.shift, self.shift, self.shift, cv2.BORDER_CONSTANT)
        view = view[top : top + height, left : left + width]
        if rng.random() < self.erase and (box := random_box(rng, height, width, (0.02, 0.33), 3.3, margin=1)):
            cv2.rectangle(
                view, (box.left, box.top, box.width, box.height), [255 * each for each in preprocessing.mean], -1
            )
        return view
