"""LSTR: "End-to-end Lane Shape Prediction with Transformers" (Liu et al., 2021)."""

import torch
from torch import Tensor, nn

from vitrail_core.backbones import Backbone
from vitrail_core.blocks import MLP, Decoder, Encoder, LayerSpec, Memory
from vitrail_core.exchange import Curves, LaneOutputs


class Lstr(nn.Module):
    TASK = "lanes"
    SET_BY_WEIGHTS = ("heads",)

    def __init__(
        self,
        backbone: Backbone,
        width: int = 32,
        heads: int = 2,
        mlp_width: int = 128,
        encoder_depth: int = 2,
        decoder_depth: int = 2,
        queries: int = 7,
        dropout: float = 0.1,
        query_groups: int = 1,
    ) -> None:
        super().__init__()
        layer = LayerSpec.of_detr(width, heads, mlp_width, dropout)
        self.backbone = backbone
        self.projection = nn.Conv2d(backbone.widths[-1], width, 1)
        self.encoder = Encoder(layer, encoder_depth)
        self.decoder = Decoder(layer, decoder_depth, queries, query_groups)
        self.class_head = nn.Linear(width, 2)  # lane, no lane
        self.lane_head = MLP(width, width, width, 4)  # α, β, b, b′
        self.road_head = MLP(width, width, width, 4)  # k, f, m, n
        self.queries = queries

    def forward(self, images: Tensor, spans: Tensor | None = None) -> LaneOutputs:
        [features] = self.backbone(images, levels=1)
        # A step of bf16 is 5 px of a 720p frame, and so narrow a transformer gains nothing from it.
        with torch.autocast(images.device.type, enabled=False):
            memory = Memory.within(self.projection(features.to(self.projection.weight.dtype)), images, spans)
            lanes = self.decoder(self.encoder(memory))  # [L, B, Q, D]
            ends, offsets = self.lane_head(lanes).chunk(2, dim=-1)
            road = self.road_head(lanes).mean(2, keepdim=True).expand(-1, -1, self.queries, -1)
            return LaneOutputs(self.class_head(lanes), torch.cat([ends, road, offsets], dim=-1).float())

    def select(self, outputs: LaneOutputs) -> Curves:
        return Curves(outputs.curves[-1], outputs.logits[-1].float().softmax(-1)[..., 0])
