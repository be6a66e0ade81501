"""The ViT body: patches and learned tokens through a pre-norm encoder."""

import math
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from vitrail_core.backbones.backbone import Backbone, as_map
from vitrail_core.blocks import EncoderLayer, LayerSpec, LearnedPositions, LearnedTokens, PatchEmbedding, drop_rates
from vitrail_core.blocks.positions import GridResize
from vitrail_core.errors import require

STRIDES = (4, 8, 16, 32)


class VisionTransformer(Backbone):
    """The sequence is the named `tokens`, then the patches row by row. Any image size is accepted.

    With `checkpointing`, a layer's activations are computed again for the backward pass, and not kept.
    """

    SET_BY_WEIGHTS: tuple[str, ...] = ("heads", "norm_eps", "stride")
    ADAPTABLE = ("stride",)
    patches: Any

    def __init__(
        self,
        image_size: int | tuple[int, int],
        patch_size: int = 16,
        width: int = 768,
        depth: int = 12,
        heads: int = 12,
        mlp_width: int = 3072,
        stride: int | None = None,
        tokens: tuple[str, ...] = ("class",),
        dropout: float = 0.0,
        drop_path: float = 0.0,
        qkv_bias: bool = True,
        norm_eps: float = 1e-6,
        grid_resize: GridResize = "bicubic",
        final_norm: bool = True,
        checkpointing: bool = False,
    ) -> None:
        super().__init__()
        require(min(depth, width, mlp_width) > 0, "depth and widths must be positive")
        sides = (image_size, image_size) if isinstance(image_size, int) else image_size
        require(0 < patch_size <= min(sides), f"patches of {patch_size} px do not fit images of {min(sides)} px")
        require(stride is None or 0 < stride <= patch_size, "stride must be from 1 to the patch size")
        self.spec = LayerSpec(width, heads, mlp_width, dropout=dropout, qkv_bias=qkv_bias, norm_eps=norm_eps)
        self.widths, self.stride, self.checkpointing = (width,) * len(STRIDES), stride or patch_size, checkpointing
        self.patches = PatchEmbedding(width, patch_size, stride)
        rows, columns = map(self.patches.grid_side, sides)
        self.positions = LearnedPositions(rows, columns, width, grid_resize)
        self.tokens = nn.ModuleDict({name: LearnedTokens(width) for name in tokens})
        self.dropout = nn.Dropout(dropout)
        self.layers = nn.ModuleList(EncoderLayer(self.spec, rate) for rate in drop_rates(drop_path, depth))
        self.norm = self.spec.norm() if final_norm else nn.Identity()

    def adapt(self, tensors: dict[str, Tensor], prefix: str) -> None:
        """A classifier's final norm has no place in a body that lacks one."""
        for name in ("weight", "bias") if isinstance(self.norm, nn.Identity) else ():
            tensors.pop(f"{prefix}norm.{name}", None)

    def grid(self, images: Tensor) -> tuple[int, ...]:
        return tuple(map(self.patches.grid_side, images.shape[2:]))

    def embed(self, images: Tensor) -> Tensor:
        """[B, 3, H, W] → [B, T + patches, D]"""
        return self.sequence(self.patches(images))

    def sequence(self, grid: Tensor, tokens: bool = True) -> Tensor:
        """[B, rows, columns, D] → [B, T + patches, D]"""
        patches = (grid + self.positions(*grid.shape[1:3])).flatten(1, 2)
        learned = [token().expand(patches.shape[0], -1, -1) for token in self.tokens.values() if tokens]
        return self.dropout(torch.cat([*learned, patches], dim=1))

    def layer_outputs(self, images: Tensor, first: int | None = None, tokens: bool = True) -> Iterator[Tensor]:
        """The sequence after each layer, without the final norm. The last layer gives only the `first` tokens."""
        x = self.sequence(self.patches(images), tokens)
        for layer in self.layers:
            x = self.run(layer, x, first if layer is self.layers[-1] else None)
            yield x

    def run(self, layer: nn.Module, x: Tensor, first: int | None = None) -> Tensor:
        if self.checkpointing and torch.is_grad_enabled():
            return checkpoint(layer, x, first=first, use_reentrant=False)
        return layer(x, first=first)

    def encode(self, images: Tensor, first: int | None = None) -> Tensor:
        """The normalised outputs of all tokens, or of the `first`, which saves most of the last layer."""
        return self.norm(deque(self.layer_outputs(images, first), maxlen=1)[0])

    def pooled(self, images: Tensor) -> Tensor:
        """The class token, or else the patches' mean."""
        return self.encode(images, first=1)[:, 0] if self.tokens else self.encode(images).mean(1)

    def forward(self, images: Tensor, levels: int = 4) -> list[Tensor]:
        """A ViT has one scale. That is its only map, or else is resampled to each stride."""
        last = as_map(self.encode(images), self.grid(images))
        sizes = ([math.ceil(side / stride) for side in images.shape[2:]] for stride in STRIDES[-levels:])
        return [last] if levels == 1 else [F.interpolate(last, size, mode="bilinear") for size in sizes]
