"""Weighted sums of bilinear samples from several feature maps: the heart of deformable attention and of RoIAlign."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Atlas:
    """Maps laid below one another on one sheet, with zeros around each, so that one lookup serves all.

    A point that is clamped to the margin reads zero and has no gradient, so nothing needs masking.
    """

    MARGIN: ClassVar[int] = 2

    shapes: list[tuple[int, int]]  # rows and columns
    origins: Tensor  # [2, L]: the (x, y) of each map's first cell
    sizes: Tensor  # [2, L]: (columns, rows)

    @classmethod
    def of(cls, maps: Sequence[Tensor]) -> Atlas:
        shapes = [(features.shape[2], features.shape[3]) for features in maps]
        tops = accumulate((rows + cls.MARGIN for rows, _ in shapes), initial=cls.MARGIN)
        numbers = [[cls.MARGIN, top, columns, rows] for top, (rows, columns) in zip(tops, shapes, strict=False)]
        origins, sizes = torch.tensor(numbers, dtype=torch.float32).to(maps[0].device, non_blocking=True).T.chunk(2)
        return cls(shapes, origins, sizes)

    def split(self, tokens: Tensor) -> list[Tensor]:
        """[B, N, …] → a [B, rows, columns, …] for each map"""
        parts = tokens.split([rows * columns for rows, columns in self.shapes], dim=1)
        return [part.unflatten(1, shape) for part, shape in zip(parts, self.shapes, strict=True)]

    def lay_out(self, tokens: Tensor) -> Tensor:
        """[B, N, D] → the fp32 sheet, [B, height, width, D]"""
        width, margin = max(columns for _, columns in self.shapes) + self.MARGIN, self.MARGIN
        strips = [F.pad(part, (0, 0, margin, width - part.shape[2], 0, margin)) for part in self.split(tokens)]
        return torch.cat([torch.zeros_like(strips[0][:, :margin]), *strips], dim=1).float()


def sample(
    sheet: Tensor,  # [B, height, width, heads, d]
    places: Tensor,  # [B, Q, 2, heads, P]: (x, y) in cells, whose centres are whole numbers
    weights: Tensor,  # [B, Q, heads, P]
    low: Tensor | None = None,
    high: Tensor | None = None,
) -> Tensor:
    """Σ weight · sheet(place) over the P points, as [B, Q, heads, d]. Places are first clamped to low … high."""
    with torch.autocast(sheet.device.type, enabled=False):
        if not (torch.compiler.is_exporting() or torch.jit.is_tracing()):
            return _Gathered.apply(sheet, places, weights, low, high)
        # In ONNX, embedding_bag becomes a very slow loop. With the queries last, the sum runs over long rows.
        batch, height, width, heads, _ = sheet.shape
        x, y = (places if low is None else places.clamp(low, high)).permute(2, 0, 3, 4, 1).flatten(1, 2).unbind()
        grid = torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], dim=-1)  # [B·heads, P, Q, 2]
        points = F.grid_sample(sheet.permute(0, 3, 4, 1, 2).flatten(0, 1), grid, align_corners=False)
        sums = (points * weights.permute(0, 2, 3, 1).flatten(0, 1)[:, None]).sum(2)
        return sums.unflatten(0, (batch, heads)).permute(0, 3, 1, 2)


class _Gathered(torch.autograd.Function):
    """The sheet is a table with a row for each cell and head. `embedding_bag` sums weighted rows without ever
    storing the samples. A point's four neighbours are one row number in four shifted views of that table.
    """

    @staticmethod
    def forward(
        ctx: Any, sheet: Tensor, places: Tensor, weights: Tensor, low: Tensor | None, high: Tensor | None
    ) -> Tensor:
        batch, height, width, heads, depth = sheet.shape
        table, points = sheet.detach().view(-1, depth), weights.shape[-1]
        ctx.shifts, ctx.shape = (0, heads, width * heads, (width + 1) * heads), sheet.shape
        places = places.clone() if low is None else places.clamp(low, high)
        left, top = (corners := places.floor()).unbind(2)
        right, down = places.sub_(corners).unbind(2)
        first_rows = (
            _numbers(batch, sheet).view(-1, 1, 1, 1) * (height * width * heads) + _numbers(heads, sheet)[:, None]
        )
        cells = torch.add(left, top, alpha=width).int()
        rows = torch.add(first_rows.repeat(1, 1, 1, points), cells, alpha=heads).flatten()
        rows.clamp_(0, len(table) - ctx.shifts[-1] - 1)  # only a NaN gets out of range
        bags = _numbers(len(rows), sheet, points)
        a, b, c, d = (
            _weighted_sums(table[shift:], rows, bags, share.flatten())
            for shift, share in zip(ctx.shifts, _shares(weights, right, down), strict=True)
        )
        ctx.save_for_backward(table, rows, weights, right, down)
        return a.add_(b).add_(c).add_(d).view(*weights.shape[:3], depth)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        table, rows, weights, right, down = ctx.saved_tensors
        gradient, points = gradient.reshape(-1, table.shape[1]).contiguous(), weights.shape[-1]
        # Each row gathers from the points that read it: one sort serves all four neighbours, and nothing is scattered.
        ordered, order = rows.sort(stable=True)
        starts = torch.searchsorted(ordered, _numbers(len(table), table), out_int32=True)
        owners = _numbers(len(gradient), table)[:, None].expand(-1, points).flatten()
        readers = owners.index_select(0, order)
        parts = (
            _weighted_sums(gradient, readers, starts, share.flatten().index_select(0, order))
            for share in _shares(weights, right, down)
        )
        by_table = next(parts)
        for shift, part in zip(ctx.shifts[1:], parts, strict=True):
            by_table[shift:].add_(part[:-shift])
        if not any(ctx.needs_input_grad[1:]):
            return by_table.view(ctx.shape), None, None, None, None

        # The product of each point's gradient with each of its neighbours.
        products, bags = torch.ops.aten._embedding_bag_per_sample_weights_backward, _numbers(len(rows), table, points)
        a, b, c, d = (products(gradient, table[shift:], rows, bags, owners, 0).view_as(weights) for shift in ctx.shifts)
        upper, lower = torch.lerp(a, b, right), torch.lerp(c, d, right)
        by_places = torch.stack([torch.lerp(b.sub_(a), d.sub_(c), down), lower - upper], dim=2).mul_(
            weights[:, :, None]
        )
        return by_table.view(ctx.shape), by_places, upper.lerp_(lower, down), None, None


def _shares(weights: Tensor, right: Tensor, down: Tensor) -> list[Tensor]:
    """Each point's weight, divided among its top left, top right, bottom left and bottom right cells."""
    lower = weights * down
    upper = weights - lower
    upper_right, lower_right = upper * right, lower * right
    return [upper.sub_(upper_right), upper_right, lower.sub_(lower_right), lower_right]


def _weighted_sums(table: Tensor, rows: Tensor, starts: Tensor, weights: Tensor) -> Tensor:
    return F.embedding_bag(rows, table, starts, mode="sum", per_sample_weights=weights)


def _numbers(end: int, beside: Tensor, step: int = 1) -> Tensor:
    return torch.arange(0, end, step, dtype=torch.int32, device=beside.device)
