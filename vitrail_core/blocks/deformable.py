"""Multi-scale deformable attention (Zhu et al., 2021), in plain PyTorch."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from vitrail_core.blocks.sampling import Atlas, sample
from vitrail_core.errors import require
from vitrail_core.linear import Linear


class Anchors(NamedTuple):
    """Where the queries look, in the cells of an atlas. Axis 2 is (x, y), and the last is levels × points."""

    atlas: Atlas
    centres: Tensor  # [B or 1, Q, 2, 1, L·P]
    steps: Tensor | None  # the same shape: how far an offset of 1 reaches, if not one cell
    low: Tensor  # [2, 1, L·P]: beyond these bounds a level reads as zero
    high: Tensor

    @classmethod
    def around(cls, references: Tensor, extents: Tensor, atlas: Atlas, points: int) -> Anchors:
        """`references` are [B or 1, Q, 2] points or [B, Q, 4] boxes, as fractions of the unpadded image.

        `extents` is [B or 1, 2, L]: each level's unpadded width and height in cells.
        """
        extents, origins, sizes = (
            each.repeat_interleave(points, dim=-1).unsqueeze(-2) for each in (extents, atlas.origins, atlas.sizes)
        )
        scaled = references[..., None, None].unflatten(2, (-1, 2)) * extents[:, None, None]
        steps = scaled[:, :, 1] / (2 * points) if references.shape[-1] == 4 else None
        return cls(atlas, scaled[:, :, 0] + (origins - 0.5), steps, origins - Atlas.MARGIN, origins + sizes)


class DeformableAttention(nn.Module):
    """Each head of a query reads a few points of each level, at learned offsets from its reference."""

    def __init__(self, width: int, heads: int, levels: int, points: int) -> None:
        super().__init__()
        require(heads > 0 and width % heads == 0, f"width {width} does not divide into {heads} heads")
        self.heads, self.levels, self.points = heads, levels, points
        self.offsets = Linear(width, 2 * heads * levels * points)  # (xy, head, level, point)
        self.weights = Linear(width, heads * levels * points)
        self.value = Linear(width, width)
        self.out = Linear(width, width)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Each head starts by looking in its own direction, 1, 2, … cells away, with equal weights."""
        angles = torch.arange(self.heads) * (2 * math.pi / self.heads)
        directions = torch.stack([angles.cos(), angles.sin()])
        directions /= directions.abs().amax(0)
        distances = torch.arange(1, self.points + 1).repeat(self.levels)
        self.offsets.bias.copy_((directions[..., None] * distances).flatten())
        for zero in (self.offsets.weight, self.weights.weight, self.weights.bias, self.value.bias, self.out.bias):
            zero.zero_()
        nn.init.xavier_uniform_(self.value.weight)
        nn.init.xavier_uniform_(self.out.weight)

    def forward(
        self,
        x: Tensor,  # [B, Q, D]
        positions: Tensor,  # [B or 1, Q, D]
        memory: Tensor | None = None,  # [B, N, D]: the levels, each row by row
        memory_positions: None = None,  # there are no keys to add them to
        padding: Tensor | None = None,  # [B, N]
        *,
        anchors: Anchors,
    ) -> Tensor:
        queries, values = x + positions, self.value(x if memory is None else memory)
        if padding is not None:
            values = values * ~padding[..., None]
        offsets = self.offsets(queries).unflatten(-1, (2, self.heads, -1))
        places = anchors.centres + (offsets if anchors.steps is None else offsets * anchors.steps)
        weights = self.weights(queries).unflatten(-1, (self.heads, -1)).softmax(-1, dtype=torch.float32)
        sheet = anchors.atlas.lay_out(values).unflatten(-1, (self.heads, -1))
        return self.out(sample(sheet, places, weights, anchors.low, anchors.high).flatten(2).to(values.dtype))
