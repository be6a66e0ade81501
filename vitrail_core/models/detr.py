"""DETR: "End-to-End Object Detection with Transformers" (Carion et al., 2020)."""

from torch import Tensor, nn

from vitrail_core.backbones import Backbone
from vitrail_core.blocks import MLP, Decoder, Encoder, LayerSpec, Memory
from vitrail_core.exchange import BoxOutputs, Detections
from vitrail_core.selection import best_class_of_each_query


class Detr(nn.Module):
    TASK = "detection"
    HEADS = ("class_head",)
    SET_BY_WEIGHTS = ("heads",)

    def __init__(
        self,
        num_classes: int,
        backbone: Backbone,
        width: int = 256,
        heads: int = 8,
        mlp_width: int = 2048,
        encoder_depth: int = 6,
        decoder_depth: int = 6,
        queries: int = 100,
        dropout: float = 0.1,
        query_groups: int = 1,
    ) -> None:
        super().__init__()
        layer = LayerSpec.of_detr(width, heads, mlp_width, dropout)
        self.backbone = backbone
        self.projection = nn.Conv2d(backbone.widths[-1], width, 1)
        self.encoder = Encoder(layer, encoder_depth)
        self.decoder = Decoder(layer, decoder_depth, queries, query_groups)
        self.class_head = nn.Linear(width, num_classes + 1)
        self.box_head = MLP(width, width, width, 4)
        self.queries = queries

    def forward(self, images: Tensor, sizes: Tensor | None = None) -> BoxOutputs:
        [features] = self.backbone(images, levels=1)
        memory = self.encoder(Memory.of(self.projection(features), images, sizes))
        objects = self.decoder(memory)  # [L, B, Q, D]
        return BoxOutputs(self.class_head(objects), self.box_head(objects).float().sigmoid())

    def select(self, outputs: BoxOutputs) -> Detections:
        return best_class_of_each_query(outputs)
