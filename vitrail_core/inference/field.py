"""Maps that are too large to hold, such as 150 class scores for every pixel of a photograph."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from vitrail_core.pieces import pieces
from vitrail_core.resizing import Shape, stretched, stretching

FEWEST_ROWS = 8  # or the rows that two bands share would be much of the work


@dataclass(frozen=True)
class Field:
    """An [H, W, C] map, described by its steps. They run when it is read, on one band of rows at a time."""

    shape: Shape
    channels: int  # the most that any step has
    device: torch.device
    rows: Callable[[int, int], Tensor]  # (start, stop) → [stop − start, W, C]
    source_cells: float = 0  # that one row needs of a larger, earlier map

    @classmethod
    def of(cls, maps: Tensor) -> Field:
        """From [C, h, w]."""
        cells = maps.permute(1, 2, 0).contiguous()
        return cls(
            (maps.shape[1], maps.shape[2]), len(maps), maps.device, lambda start, stop: cells[start:stop].float()
        )

    def then(self, step: Callable[[Tensor], Tensor], channels: int = 0) -> Field:
        """A `step` on each row alone. It must not work in place."""
        return replace(
            self, rows=lambda start, stop: step(self.rows(start, stop)), channels=max(channels, self.channels)
        )

    def cropped(self, shape: Shape) -> Field:
        return self if shape == self.shape else replace(self.then(lambda band: band[:, : shape[1]]), shape=shape)

    def resized(self, shape: Shape) -> Field:
        """Bilinearly, as `F.interpolate` does."""
        if shape == self.shape:
            return self
        scale = self.shape[0] / shape[0]
        weights = stretching(self.shape[0], shape[0], self.device)

        def along_rows(band: Tensor) -> Tensor:
            return stretched(band[None].permute(0, 3, 1, 2), (len(band), shape[1]))[0].permute(1, 2, 0)

        def rows(start: int, stop: int) -> Tensor:
            low, high = max(int((start + 0.5) * scale - 0.5), 0), min(int((stop - 0.5) * scale + 1.5), self.shape[0])
            band = self.rows(low, high).float()
            band = along_rows(band) if scale < 1 else band  # where there are fewer rows
            with torch.autocast(self.device.type, enabled=False):
                return along_rows((weights[start:stop, low:high] @ band.flatten(1)).unflatten(1, band.shape[1:]))

        return replace(self, shape=shape, rows=rows, source_cells=scale * max(self.source_cells, self.shape[1]))

    @staticmethod
    def mean(fields: Sequence[Field], corners: Sequence[Shape], shape: Shape) -> Field:
        """Of fields that lie with their top left at the `corners`. Together they must cover the `shape`."""
        first = fields[0]
        if len(fields) == 1:
            return first.cropped(shape)

        def rows(start: int, stop: int) -> Tensor:
            total, count = (torch.zeros(stop - start, shape[1], 1, device=first.device) for _ in range(2))
            for field, (top, left) in zip(fields, corners, strict=True):
                if (low := max(start, top)) < (high := min(stop, top + field.shape[0])):
                    part = field.rows(low - top, high - top)[:, : shape[1] - left]
                    total = total.expand(-1, -1, part.shape[2]).contiguous()
                    place = slice(low - start, high - start), slice(left, left + part.shape[1])
                    total[place].add_(part)
                    count[place].add_(1)
            return total.div_(count)

        return replace(first, shape=shape, rows=rows, source_cells=max(each.source_cells for each in fields))

    def bands(self) -> Iterator[Tensor]:
        size = FEWEST_ROWS * max(self.shape[1], self.source_cells) * self.channels
        for place in pieces(-(-self.shape[0] // FEWEST_ROWS), size, self.device):
            yield self.rows(place.start * FEWEST_ROWS, min(place.stop * FEWEST_ROWS, self.shape[0]))

    def argmax(self) -> Tensor:
        """[H, W]"""
        return torch.cat([argmax(band) for band in self.bands()])


def argmax(band: Tensor) -> Tensor:
    """Over the channels. On a CPU, NumPy's is vectorised and torch's is not."""
    return torch.from_numpy(band.float().numpy().argmax(-1)) if band.is_cpu else band.argmax(-1)
