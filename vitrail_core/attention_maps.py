"""Where a network looks, for one image. Each map is [rows, columns], and its largest value is 1."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vitrail_core.backbones import VisionTransformer
from vitrail_core.blocks import Decoder, recorded_attention


def has_rollout(network: nn.Module) -> bool:
    return isinstance(getattr(network, "backbone", None), VisionTransformer)


def has_query_maps(network: nn.Module) -> bool:
    return isinstance(getattr(network, "decoder", None), Decoder)


@torch.no_grad()
def rollout(network: Any, image: Tensor) -> Tensor:
    """Abnar and Zuidema (2020): each layer passes on half by its attention, and half by its skip connection.

    It starts from what the head reads: the class token, an attention pool, or else all tokens alike.
    """
    backbone = network.backbone
    with (
        recorded_attention(backbone.layers) as layers,
        recorded_attention(getattr(network, "pool", nn.Identity())) as pool,
    ):
        network(image[None])
    queries, keys = layers[-1].shape[2:]
    if pool:
        flow = pool[0][0].mean(0)[0]
    else:
        flow = torch.eye(queries, device=image.device)[0] if queries < keys else layers[-1].new_ones(keys)
    for weights in reversed(layers):
        flow = (flow @ weights[0].mean(0) + F.pad(flow, (0, keys - len(flow)))) / 2
    rows, columns = backbone.grid(image[None])
    patches = flow[-rows * columns :]
    return (patches / patches.max()).view(rows, columns)


@torch.no_grad()
def query_maps(network: Any, image: Tensor) -> Tensor:
    """[Q, rows, columns]: each query's attention to the image in the last decoder layer, averaged over the heads."""
    grids = []
    with (
        network.projection.register_forward_hook(lambda _, __, features: grids.append(features.shape[2:])),
        recorded_attention(network.decoder.layers[-1].cross_attention) as recorded,
    ):
        network(image[None])
    weights = recorded[0][0].mean(0)
    return (weights / weights.amax(1, keepdim=True)).unflatten(1, grids[0])
