"""PVT: "Pyramid Vision Transformer" (Wang et al., 2021)."""

from typing import Any

import torch
from torch import Tensor, nn

from vitrail_core.backbones.backbone import Backbone, as_map
from vitrail_core.blocks import (
    EncoderLayer,
    LayerSpec,
    LearnedPositions,
    LearnedTokens,
    MultiHeadAttention,
    PatchEmbedding,
    drop_rates,
)
from vitrail_core.errors import require
from vitrail_core.resizing import padded_to


class ReducedAttention(MultiHeadAttention):
    """Every cell attends to a map that is `reduction` times coarser."""

    def __init__(self, spec: LayerSpec, reduction: int) -> None:
        super().__init__(spec.width, spec.heads)
        self.reduction, self.norm = PatchEmbedding(spec.width, reduction, channels=spec.width), nn.LayerNorm(spec.width)

    def forward(self, x: Tensor, *_: Any, grid: tuple[int, int], **__: Any) -> Tensor:  # type: ignore[override]
        return super().forward(
            x, memory=self.norm(self.reduction(_at_least(as_map(x, grid), self.reduction))).flatten(1, 2)
        )


def _at_least(maps: Tensor, patches: PatchEmbedding) -> Tensor:
    """A thin image still gives one patch."""
    return padded_to(maps, (max(maps.shape[2], patches.stride[0]), max(maps.shape[3], patches.stride[0])))


class Stage(nn.Module):
    def __init__(
        self, patches: PatchEmbedding, grid: list[int], spec: LayerSpec, reduction: int, drop_paths: list[float]
    ) -> None:
        super().__init__()
        self.patches, self.patch_norm, self.reduces = patches, nn.LayerNorm(spec.width), reduction > 1
        self.positions = LearnedPositions(grid[0], grid[1], spec.width, "bilinear")
        self.layers = nn.ModuleList(
            EncoderLayer(spec, rate, ReducedAttention(spec, reduction) if self.reduces else None) for rate in drop_paths
        )

    def forward(self, maps: Tensor, token: Tensor | None = None, first: int | None = None) -> tuple[Tensor, Any]:
        """The sequence, which starts with the `token` if there is one, and its grid."""
        x = self.patch_norm(self.patches(_at_least(maps, self.patches)))
        grid = x.shape[1:3]
        x = (x + self.positions(*grid)).flatten(1, 2)
        x = x if token is None else torch.cat([token.expand(x.shape[0], -1, -1), x], dim=1)
        for layer in self.layers:
            x = layer(x, grid=grid) if self.reduces else layer(x, first=first if layer is self.layers[-1] else None)
        return x, grid


class Pvt(Backbone):
    """Stages of attention at falling resolution. The class token joins in the last, which has no reduction."""

    SET_BY_WEIGHTS = ("heads",)

    def __init__(
        self,
        image_size: int | tuple[int, int],
        widths: tuple[int, ...] = (64, 128, 320, 512),
        depths: tuple[int, ...] = (3, 4, 6, 3),
        heads: tuple[int, ...] = (1, 2, 5, 8),
        mlp_ratios: tuple[int, ...] = (8, 8, 4, 4),
        reductions: tuple[int, ...] = (8, 4, 2, 1),
        patch_size: int = 4,
        drop_path: float = 0.0,
    ) -> None:
        super().__init__()
        lists = (widths, depths, heads, mlp_ratios, reductions)
        require(len(set(map(len, lists))) == 1 and widths, "each list needs one number for each stage")
        require(
            min(patch_size, *map(min, lists)) > 0 and reductions[-1] == 1,
            "sizes must be positive, and the last reduction 1",
        )
        self.widths, self.stages = tuple(widths), nn.ModuleList()
        grid = [image_size, image_size] if isinstance(image_size, int) else list(image_size)
        rates, channels = drop_rates(drop_path, sum(depths)), 3
        for width, depth, count, ratio, reduction in zip(*lists, strict=True):
            patches = PatchEmbedding(width, 2 if self.stages else patch_size, channels=channels)
            grid = [max(patches.grid_side(side), 1) for side in grid]
            spec = LayerSpec(width, count, ratio * width, norm_eps=1e-6)
            self.stages.append(Stage(patches, grid, spec, reduction, rates[:depth]))
            rates, channels = rates[depth:], width
        self.token, self.norm = LearnedTokens(channels), nn.LayerNorm(channels, 1e-6)

    def forward(self, images: Tensor, levels: int = 4) -> list[Tensor]:
        maps = self._early_maps(images)
        x, grid = self.stages[-1](maps[-1], self.token())
        return [*maps[1:], as_map(self.norm(x), grid)][-levels:]

    def pooled(self, images: Tensor) -> Tensor:
        return self.norm(self.stages[-1](self._early_maps(images)[-1], self.token(), first=1)[0][:, 0])

    def _early_maps(self, images: Tensor) -> list[Tensor]:
        """The images, then the map of each stage but the last."""
        maps = [images]
        for stage in list(self.stages)[:-1]:
            maps.append(as_map(*stage(maps[-1])))
        return maps
