"""Swin: "Hierarchical Vision Transformer using Shifted Windows" (Liu et al., 2021)."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vitrail_core.backbones.backbone import Backbone, as_map
from vitrail_core.blocks import EncoderLayer, LayerSpec, MultiHeadAttention, PatchEmbedding, drop_rates
from vitrail_core.blocks.attention import attend_in_groups
from vitrail_core.errors import require
from vitrail_core.resizing import padded_to, rounded_frame

APART = -100.0  # added to the score of two cells that only the roll has brought together


class WindowAttention(MultiHeadAttention):
    """Attention within windows, with a learned bias for each offset between two cells."""

    def __init__(self, spec: LayerSpec, window: int, shifted: bool) -> None:
        super().__init__(spec.width, spec.heads)
        self.window, self.shifted = window, shifted
        self.offsets = nn.Parameter(0.02 * torch.randn((2 * window - 1) ** 2, spec.heads))

    def forward(self, x: Tensor, *_: Any, grid: tuple[int, int], **__: Any) -> Tensor:  # type: ignore[override]
        (height, width), size = grid, min(self.window, *grid)
        shift = size // 2 if self.shifted and min(grid) > self.window else 0
        x = x.unflatten(1, grid)
        x = F.pad(x, (0, 0, 0, -width % size, 0, -height % size)) if height % size or width % size else x
        frame = x.shape[1:3]
        windows = _windows(x.roll((-shift, -shift), (1, 2)) if shift else x, size)  # [B, windows, size², D]
        q, k, v = self.qkv(windows).unflatten(-1, (3, self.heads, -1)).permute(3, 0, 1, 4, 2, 5)
        bias = self._bias(size) + _seams(frame, size, shift, x.device) if shift else self._bias(size)
        x = self.out(attend_in_groups(q, k, v, bias.to(q.dtype)).transpose(2, 3).flatten(3))
        x = x.view(-1, frame[0] // size, frame[1] // size, size, size, x.shape[-1]).transpose(2, 3)
        x = x.flatten(3, 4).flatten(1, 2)
        return (x.roll((shift, shift), (1, 2)) if shift else x)[:, :height, :width].flatten(1, 2)

    def _bias(self, size: int) -> Tensor:
        """[1, heads, size², size²]"""
        steps, side = torch.arange(size, device=self.offsets.device), 2 * self.window - 1
        cells = (steps[:, None] * side + steps).flatten()
        return self.offsets.T[None, :, cells[:, None] - cells + side**2 // 2]

    def adapt(self, tensors: dict[str, Tensor], prefix: str) -> str | None:
        """Resize a bias that was trained for another window."""
        stored, side = tensors.get(prefix + "offsets"), 2 * self.window - 1
        if stored is None or len(stored) == side**2 or (before := round(len(stored) ** 0.5)) ** 2 != len(stored):
            return None
        planes = F.interpolate(stored.float().T.unflatten(1, (before, before))[None], side, mode="bicubic")
        tensors[prefix + "offsets"] = planes[0].flatten(1).T
        return f"windows resized from {(before + 1) // 2} to {self.window}"


def _windows(x: Tensor, size: int) -> Tensor:
    """[B, H, W, D] → [B, windows, size², D]"""
    return x.unflatten(2, (-1, size)).unflatten(1, (-1, size)).transpose(2, 3).flatten(3, 4).flatten(1, 2)


def _seams(frame: torch.Size, size: int, shift: int, device: torch.device) -> Tensor:
    """[windows, 1, size², size²]. The last `shift` rows and columns have come round from the other side."""
    rows, columns = (torch.arange(side, device=device) >= side - shift for side in frame)
    regions = _windows((2 * rows[:, None] + columns)[None, :, :, None], size)[0]
    return APART * (regions != regions.mT)[:, None]


class PatchMerging(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.reduction = nn.LayerNorm(4 * width), nn.Linear(4 * width, 2 * width, bias=False)

    def forward(self, maps: Tensor) -> Tensor:
        """[B, D, H, W] → [B, H/2, W/2, 2D]. A cell's four parts are joined column by column."""
        cells = padded_to(maps, rounded_frame(maps, 2)).unflatten(3, (-1, 2)).unflatten(2, (-1, 2))
        return self.reduction(self.norm(cells.permute(0, 2, 4, 5, 3, 1).flatten(3)))


class Swin(Backbone):
    """Only the last map's norm has a scale and shift, so a classifier's weights fill all of it."""

    SET_BY_WEIGHTS = ADAPTABLE = ("window",)

    def __init__(
        self,
        width: int = 96,
        depths: tuple[int, ...] = (2, 2, 6, 2),
        heads: tuple[int, ...] = (3, 6, 12, 24),
        patch_size: int = 4,
        window: int = 7,
        drop_path: float = 0.0,
    ) -> None:
        super().__init__()
        require(len(depths) == len(heads) > 0, "depths and heads need one number for each stage")
        require(min(width, patch_size, window, *depths) > 0, "width, patch_size, window and depths must be positive")
        self.widths = tuple(width * 2**stage for stage in range(len(depths)))
        self.patches, self.patch_norm = PatchEmbedding(width, patch_size), nn.LayerNorm(width)
        self.merges = nn.ModuleList(map(PatchMerging, self.widths[:-1]))
        specs = [LayerSpec(each, count, 4 * each) for each, count in zip(self.widths, heads, strict=True)]
        rates = iter(drop_rates(drop_path, sum(depths)))
        self.stages = nn.ModuleList(
            nn.ModuleList(
                EncoderLayer(spec, next(rates), WindowAttention(spec, window, place % 2 == 1)) for place in range(depth)
            )
            for spec, depth in zip(specs, depths, strict=True)
        )
        self.norm = nn.LayerNorm(self.widths[-1])

    def forward(self, images: Tensor, levels: int = 4) -> list[Tensor]:
        x = self.patch_norm(self.patches(padded_to(images, rounded_frame(images, self.patches.stride[0]))))
        maps = []
        for number, stage in enumerate(self.stages):
            grid, x, last = x.shape[1:3], x.flatten(1, 2), number == len(self.merges)
            for layer in stage.children():
                x = layer(x, grid=grid)
            if number >= len(self.stages) - levels:
                maps.append(as_map(self.norm(x) if last else F.layer_norm(x, x.shape[-1:]), grid))
            x = x if last else self.merges[number](as_map(x, grid))
        return maps
