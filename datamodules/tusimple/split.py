"""The labelled frames of one split."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vitrail_core.faults import fault, passable
from vitrail_core.images import Pixels, read_image_shape, view_image
from vitrail_core.lanes.labels import Frame, read_labels
from vitrail_core.lanes.layout import find_frames
from vitrail_core.resizing import Shape


@dataclass(frozen=True)
class LaneSplit:
    frames: list[Frame]
    paths: list[Path]
    shapes: NDArray[np.int64]  # [N, 2]: (height, width)

    @classmethod
    def read(cls, root: Path, files: Sequence[Path], split: str, images: str | None) -> LaneSplit:
        frames, paths, shapes = list[Frame](), list[Path](), list[Shape]()
        for file in files:
            start, labelled = len(frames), read_labels(file)
            for frame, path in zip(labelled, find_frames(root, file, labelled, split, images), strict=True):
                with passable():
                    shapes.append(read_image_shape(path))
                    frames.append(frame)
                    paths.append(path)
            _require_one_scale(file, frames[start:], paths[start:], shapes[start:])
        first: dict[Path, Frame] = {}
        for frame, path in zip(frames, paths, strict=True):
            if first.setdefault(path, frame) is not frame:
                fault(f"{frame.where}: '{frame.name}' is also in {first[path].where}. Keep one of the two.")
        return cls(frames, paths, np.array(shapes))

    def __len__(self) -> int:
        return len(self.frames)

    def only(self, kept: NDArray[np.bool_]) -> LaneSplit:
        return LaneSplit(list(compress(self.frames, kept)), list(compress(self.paths, kept)), self.shapes[kept])

    def image(self, index: int, size: Shape) -> Pixels:
        return view_image(self.paths[index], shrinkage(self.shapes[index], size))

    def points(self, indices: NDArray[np.int64]) -> NDArray[np.float64]:
        """[B, G, R, 2]: (x, y) as fractions of the frame, or NaN."""
        most = np.maximum(np.max([self.frames[index].lanes.shape for index in indices], axis=0), 1)
        points = np.full((len(indices), *most, 2), np.nan)
        for own, index in zip(points, indices, strict=True):
            _, rows, lanes, _ = self.frames[index]
            lane, row = np.nonzero(lanes >= 0)
            own[lane, row] = np.column_stack([lanes[lane, row], rows[row]]) / self.shapes[index, ::-1]
        return points


def shrinkage(shape: ArrayLike, size: Shape) -> int:
    """A frame is halved until it is at most twice the `size`, or a bilinear resize would skip thin lines."""
    return next((factor for factor in (8, 4, 2) if np.divide(shape, size).min() > factor), 1)


def _require_one_scale(file: Path, frames: list[Frame], paths: list[Path], shapes: list[Shape]) -> None:
    """A lane may run out of the side of its frame, but labels made for another size are a mistake."""
    cure, fractions = "Scale the labels with the images.", [[np.empty(0)] * 2]
    for frame, path, (height, width) in zip(frames, paths, shapes, strict=True):
        lane, row = np.nonzero(frame.lanes >= 0)
        x, y = frame.lanes[lane, row], frame.rows[row]
        if (y > 1.02 * height).any() or 2 * (x > width).sum() > len(x):
            fault(
                f"{frame.where}: its lanes reach x {x.max():g} and y {y.max():g}, "
                f"but {path} is {width}×{height} px. {cure}"
            )
        else:
            fractions.append([x / width, y / height])
    x, y = np.concatenate(fractions, axis=1)
    if len(x) and (max(x.max(), y.max()) < 0.7 or (x > 1.25).mean() > 0.02):
        fault(f"{file}: its lanes reach {x.max():.0%} of their images' width and {y.max():.0%} of the height. {cure}")
