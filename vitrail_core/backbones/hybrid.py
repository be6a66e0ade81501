"""The hybrid of "An Image is Worth 16x16 Words": a ResNet's map in place of the patches."""

import math
from functools import partial
from typing import Any

from timm.layers import StdConv2dSame
from timm.models.resnetv2 import ResNetV2
from torch import Tensor, nn

from vitrail_core.backbones.vision_transformer import VisionTransformer
from vitrail_core.blocks import PatchEmbedding
from vitrail_core.errors import require


class ResNetPatches(nn.Module):
    """Standardised kernels, group norms and TensorFlow's padding. timm builds this post-activation ResNet as a "V2"."""

    def __init__(self, width: int, blocks: tuple[int, ...], stride: int) -> None:
        super().__init__()
        convolution: Any = partial(StdConv2dSame, eps=1e-8)
        self.resnet = ResNetV2(
            list(blocks), num_classes=0, global_pool="", preact=False, stem_type="same", conv_layer=convolution
        )
        self.projection, self.stride = PatchEmbedding(width, 1, channels=self.resnet.num_features), stride

    def grid_side(self, image_side: int) -> int:
        return math.ceil(image_side / self.stride)

    def forward(self, images: Tensor) -> Tensor:
        return self.projection(self.resnet(images))


class HybridViT(VisionTransformer):
    """`blocks` has the depth of each of the ResNet's stages. Three stages give a token for every 16 px."""

    SET_BY_WEIGHTS = ("heads", "norm_eps")

    def __init__(
        self,
        image_size: int | tuple[int, int],
        blocks: tuple[int, ...] = (3, 4, 9),
        width: int = 768,
        depth: int = 12,
        heads: int = 12,
        mlp_width: int = 3072,
        dropout: float = 0.0,
        norm_eps: float = 1e-6,
    ) -> None:
        require(0 < len(blocks) <= 4 and min(blocks) > 0, "blocks needs one to four positive depths")
        stride = 2 ** (len(blocks) + 1)
        super().__init__(
            image_size,
            stride,
            width,
            depth,
            heads,
            mlp_width,
            dropout=dropout,
            norm_eps=norm_eps,
            grid_resize="bilinear-corners",
        )
        self.patches = ResNetPatches(width, blocks, stride)
