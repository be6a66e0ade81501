"""DMT: "An Empirical Study of Vehicle Re-Identification on the AI City Challenge" (Luo et al., 2021)."""

import torch
from torch import Tensor, nn

from vitrail_core.backbones import Backbone
from vitrail_core.exchange import Embeddings
from vitrail_core.models.deit import initialise_linears


class Dmt(nn.Module):
    """A backbone's pooled feature, the BNNeck, and a classifier that only training uses.

    `adapted` records that it has trained on a test set's images, so that its figures are never taken for plain ones.
    """

    TASK = "re-identification"
    HEADS = ("classifier",)
    adapted: Tensor

    def __init__(self, num_classes: int, backbone: Backbone) -> None:
        super().__init__()
        initialise_linears(backbone)
        self.backbone = backbone
        self.neck = nn.BatchNorm1d(backbone.widths[-1])
        self.neck.bias.requires_grad_(False)
        self.classifier = nn.Linear(backbone.widths[-1], num_classes, bias=False)
        nn.init.normal_(self.classifier.weight, std=0.001)
        self.register_buffer("adapted", torch.tensor(0))

    def forward(self, images: Tensor) -> Embeddings:
        pooled = self.backbone.pooled(images)
        features = self.neck(pooled)
        return Embeddings(pooled, features, self.classifier(features) if self.training else None)
