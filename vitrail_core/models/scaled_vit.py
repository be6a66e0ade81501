"""ViT-g and ViT-G: "Scaling Vision Transformers" (Zhai et al., 2022)."""

import torch
from torch import Tensor, nn

from vitrail_core.backbones import VisionTransformer
from vitrail_core.blocks import LayerSpec
from vitrail_core.exchange import ClassLogits
from vitrail_core.models.vit import initialise_as_flax


class AttentionPool(nn.Module):
    """One learned query reads all tokens. It is not added back, and no norm follows."""

    def __init__(self, spec: LayerSpec) -> None:
        super().__init__()
        self.query = nn.Parameter(nn.init.xavier_uniform_(torch.empty(1, spec.width)))
        self.attention, self.norm, self.feed_forward = spec.attention(), spec.norm(), spec.feed_forward()

    def forward(self, tokens: Tensor) -> Tensor:
        """[B, N, D] → [B, D]"""
        x = self.attention(self.query.expand(tokens.shape[0], -1, -1), memory=tokens)
        return (x + self.feed_forward(self.norm(x)))[:, 0]


class ScaledViT(nn.Module):
    """A ViT with no class token. Every class starts out very rare, as the sigmoid loss needs."""

    HEADS = ("head",)
    SET_BY_WEIGHTS = ("heads",)

    def __init__(
        self,
        num_classes: int,
        image_size: int,
        patch_size: int,
        width: int,
        depth: int,
        heads: int,
        mlp_width: int,
        head_bias: float = -10.0,
        checkpointing: bool = False,
    ) -> None:
        super().__init__()
        self.backbone = VisionTransformer(
            image_size,
            patch_size,
            width,
            depth,
            heads,
            mlp_width,
            tokens=(),
            grid_resize="bilinear-corners",
            checkpointing=checkpointing,
        )
        self.pool, self.head = AttentionPool(self.backbone.spec), nn.Linear(width, num_classes)
        initialise_as_flax(self)
        nn.init.normal_(self.backbone.positions.grid, std=width**-0.5)
        nn.init.constant_(self.head.bias, head_bias)

    def forward(self, images: Tensor) -> ClassLogits:
        logits = self.head(self.pool(self.backbone.encode(images)))
        return ClassLogits(logits, (logits,))
