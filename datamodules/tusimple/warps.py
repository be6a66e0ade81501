"""Rotation, flip, crop and resize as one affine map, which moves pixels and lanes alike.

A warp is [2, 3]. It takes (x, y, 1), as fractions of the frame, to (x, y) as fractions of the network's input.
"""

import math
from dataclasses import dataclass
from random import Random

import cv2
import numpy as np
from numpy.typing import NDArray

from vitrail_core.errors import require
from vitrail_core.images import Pixels

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class RoadAugmentation:
    """LSTR's. A frame gets all of rotation, flip and crop with the `probability`, or else none. Zero turns one off."""

    probability: float = 10 / 11
    degrees: float = 10.0
    flip: float = 0.5  # probability
    crop: float = 0.1  # of each side is lost
    colours: float = 0.4  # the most by which brightness, contrast and saturation are scaled
    lighting: float = 0.1  # the deviation of the noise along the colours' principal components

    def __post_init__(self) -> None:
        require(0 <= self.probability <= 1 and 0 <= self.flip <= 1, "probability and flip must be from 0 to 1")
        require(0 <= self.degrees <= 45, "degrees must be from 0 to 45")
        require(0 <= self.crop < 1 and 0 <= self.colours < 1, "crop and colours must be at least 0 and below 1")
        require(self.lighting >= 0, "lighting cannot be negative")

    def draw_warp(self, rng: Random, height: int, width: int) -> Floats:
        if rng.random() >= self.probability:
            return np.eye(2, 3)
        angle, mirror = math.radians(rng.uniform(-self.degrees, self.degrees)), -1 if rng.random() < self.flip else 1
        cos, sin = math.cos(angle), math.sin(angle)
        linear = np.array([[mirror * cos, -mirror * sin * height / width], [sin * width / height, cos]])
        corner = np.array([rng.uniform(0, self.crop), rng.uniform(0, self.crop)])
        return np.column_stack([linear, 0.5 - linear.sum(1) / 2 - corner]) / (1 - self.crop)


def warp_pixels(image: Pixels, warp: Floats, out: Pixels) -> None:
    """What comes from outside the frame is black."""
    source, target = np.array(image.shape[1::-1]), np.array(out.shape[1::-1])
    linear = warp[:, :2] * target[:, None] / source
    shift = warp[:, 2] * target + linear.sum(1) / 2 - 0.5  # OpenCV counts from the first pixel's centre
    cv2.warpAffine(image, np.column_stack([linear, shift]), out.shape[1::-1], out, cv2.INTER_LINEAR)


def picture_spans(warps: Floats, height: int, width: int) -> NDArray[np.int64]:
    """[B, 2, 3] → [B, H, 2]: in each row, the first pixel that shows the frame and the one after the last."""
    inverse = np.linalg.inv(warps[:, :, :2])
    ends = np.stack(np.broadcast_arrays([[0.0], [1.0]], (np.arange(height) + 0.5) / height), axis=-1)  # [2, H, 2]
    left, right = (ends[:, None] - warps[:, None, :, 2]) @ inverse.transpose(0, 2, 1)
    return np.ceil(np.stack(_part_inside(left, right), axis=-1).clip(0, 1) * width - 0.5).astype(np.int64)


def warp_lanes(points: Floats, warps: Floats) -> Floats:
    """[B, G, R, 2] → [B, G, P, 2], from top to bottom. Absent points are NaN, and come last.

    A lane is a polyline: where it crosses the border, it gains a point.
    """
    points = points @ warps[:, None, :, :2].transpose(0, 1, 3, 2) + warps[:, None, None, :, 2]
    start, end = points[:, :, :-1], points[:, :, 1:]
    enters, leaves = _part_inside(start, end)
    candidates = [np.where(((points >= 0) & (points <= 1)).all(-1, keepdims=True), points, np.nan)]
    for along in (enters, leaves):
        crosses = (enters < leaves) & (along > 0) & (along < 1)
        candidates.append((start + np.where(crosses, along, np.nan)[..., None] * (end - start)).clip(0, 1))
    kept = np.concatenate(candidates, axis=2)
    most = max((~np.isnan(kept[..., 1])).sum(2).max(initial=0), 1)
    return np.take_along_axis(kept, kept[..., 1:].argsort(2, stable=True)[:, :, :most], axis=2)


def _part_inside(start: Floats, end: Floats) -> tuple[Floats, Floats]:
    """How far along each line, from `start` at 0 to `end` at 1, it enters and leaves the unit square."""
    step = np.where(end == start, 1e-12, end - start)
    low, high = -start / step, (1 - start) / step
    enters, leaves = np.minimum(low, high), np.maximum(low, high)
    return np.maximum(enters[..., 0], enters[..., 1]), np.minimum(leaves[..., 0], leaves[..., 1])
