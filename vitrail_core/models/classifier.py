"""A linear head on any backbone: TNT, Swin, PVT and the hybrid ViT."""

from torch import Tensor, nn

from vitrail_core.backbones import Backbone
from vitrail_core.exchange import ClassLogits
from vitrail_core.models.deit import initialise_linears


class Classifier(nn.Module):
    HEADS = ("head",)

    def __init__(self, num_classes: int, backbone: Backbone) -> None:
        super().__init__()
        self.backbone, self.head = backbone, nn.Linear(backbone.widths[-1], num_classes)
        initialise_linears(self)

    def forward(self, images: Tensor) -> ClassLogits:
        logits = self.head(self.backbone.pooled(images))
        return ClassLogits(logits, (logits,))
