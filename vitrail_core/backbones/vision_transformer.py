"""The ViT body: patches and learned tokens through a pre-norm encoder."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from vitrail_core.blocks import EncoderLayer, LayerSpec, LearnedPositions, LearnedTokens, PatchEmbedding, drop_rates
from vitrail_core.blocks.positions import GridResize
from vitrail_core.errors import require


class VisionTransformer(nn.Module):
    """The sequence is the named `tokens`, then the patches row by row. Any image size is accepted."""

    def __init__(
        self,
        image_size: int | tuple[int, int],
        patch_size: int,
        depth: int,
        layer: LayerSpec,
        tokens: Sequence[str] = ("class",),
        drop_path: float = 0.0,
        grid_resize: GridResize = "bicubic",
        final_norm: bool = True,
        stride: int | None = None,
    ) -> None:
        super().__init__()
        require(min(depth, layer.width, layer.mlp_width) > 0, "depth and widths must be positive")
        sides = (image_size, image_size) if isinstance(image_size, int) else image_size
        require(0 < patch_size <= min(sides), f"patches of {patch_size} px do not fit images of {min(sides)} px")
        require(stride is None or 0 < stride <= patch_size, "stride must be from 1 to the patch size")
        self.patches = PatchEmbedding(layer.width, patch_size, stride)
        rows, columns = map(self.patches.grid_side, sides)
        self.positions = LearnedPositions(rows, columns, layer.width, grid_resize)
        self.tokens = nn.ModuleDict({name: LearnedTokens(layer.width) for name in tokens})
        self.dropout = nn.Dropout(layer.dropout)
        self.layers = nn.ModuleList(EncoderLayer(layer, rate) for rate in drop_rates(drop_path, depth))
        self.norm = layer.norm() if final_norm else nn.Identity()

    def adapt(self, tensors: dict[str, Tensor], prefix: str) -> None:
        """A classifier's final norm has no place in a body that lacks one."""
        for name in ("weight", "bias") if isinstance(self.norm, nn.Identity) else ():
            tensors.pop(f"{prefix}norm.{name}", None)

    def embed(self, images: Tensor) -> Tensor:
        """[B, 3, H, W] → [B, T + patches, D]"""
        grid = self.patches(images)
        patches = (grid + self.positions(*grid.shape[1:3])).flatten(1, 2)
        tokens = [token().expand(patches.shape[0], -1, -1) for token in self.tokens.values()]
        return self.dropout(torch.cat([*tokens, patches], dim=1))

    def forward(self, images: Tensor) -> Tensor:
        """The learned tokens' normalised outputs, [B, T, D]. The last layer skips the patches' outputs."""
        x = self.embed(images)
        *layers, last = self.layers
        for layer in layers:
            x = layer(x)
        return self.norm(last(x, first=len(self.tokens)))

    def layer_outputs(self, images: Tensor) -> Iterator[Tensor]:
        """The whole sequence after each layer, [B, T + patches, D], without the final norm."""
        x = self.embed(images)
        for layer in self.layers:
            x = layer(x)
            yield x
