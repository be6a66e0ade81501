"""DMT: "An Empirical Study of Vehicle Re-Identification on the AI City Challenge" (Luo et al., 2021)."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from vitrail_core.backbones import Backbone, VisionTransformer
from vitrail_core.blocks import LayerSpec
from vitrail_core.exchange import Embeddings
from vitrail_core.models.deit import initialise_linears


class Dmt(nn.Module, ABC):
    """A pooled feature, the BNNeck, and a classifier that only training uses.

    `adapted` records that it has trained on a test set's images, so that its figures are never taken for plain ones.
    """

    TASK = "re-identification"
    HEADS = ("classifier",)
    adapted: Tensor

    def __init__(self, backbone: nn.Module, width: int, num_classes: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.neck = nn.BatchNorm1d(width)
        self.neck.bias.requires_grad_(False)
        self.classifier = nn.Linear(width, num_classes, bias=False)
        nn.init.normal_(self.classifier.weight, std=0.001)
        self.register_buffer("adapted", torch.tensor(0))

    @abstractmethod
    def pooled(self, images: Tensor) -> Tensor:
        """[B, 3, H, W] → [B, D]"""

    def forward(self, images: Tensor) -> Embeddings:
        pooled = self.pooled(images)
        features = self.neck(pooled)
        return Embeddings(pooled, features, self.classifier(features) if self.training else None)


class DmtViT(Dmt):
    """The class token of a ViT whose patches overlap."""

    SET_BY_WEIGHTS = ("heads", "norm_eps", "stride")

    def __init__(
        self,
        num_classes: int,
        image_size: tuple[int, int],
        patch_size: int = 16,
        stride: int = 14,
        width: int = 768,
        depth: int = 12,
        heads: int = 12,
        mlp_width: int = 3072,
        drop_path: float = 0.1,
        norm_eps: float = 1e-6,
    ) -> None:
        layer = LayerSpec(width, heads, mlp_width, norm_eps=norm_eps)
        backbone = VisionTransformer(
            image_size, patch_size, depth, layer, drop_path=drop_path, grid_resize="bilinear", stride=stride
        )
        initialise_linears(backbone)
        super().__init__(backbone, width, num_classes)

    def pooled(self, images: Tensor) -> Tensor:
        return self.backbone(images)[:, 0]


class DmtResNet(Dmt):
    """The mean of a backbone's last map."""

    def __init__(self, num_classes: int, backbone: Backbone) -> None:
        super().__init__(backbone, backbone.widths[-1], num_classes)

    def pooled(self, images: Tensor) -> Tensor:
        return self.backbone(images, levels=1)[0].mean((2, 3))
