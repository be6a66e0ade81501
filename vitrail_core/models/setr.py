"""SETR: "Rethinking Semantic Segmentation from a Sequence-to-Sequence Perspective" (Zheng et al., 2021).

The last upsampling of every head is left to the loss or to inference, which stretch logits to the image's size.
"""

from itertools import accumulate
from typing import Literal

import torch
from torch import Tensor, nn

from vitrail_core.backbones import VisionTransformer
from vitrail_core.blocks import ConvBlock, LayerSpec
from vitrail_core.errors import require
from vitrail_core.exchange import PixelLogits
from vitrail_core.models.deit import initialise_linears
from vitrail_core.resizing import padded_to, rounded_frame


class Head(nn.Module):
    """A layer's tokens, normalised and seen as a map, through `blocks`, a classifier and an upsampling by `then`."""

    def __init__(self, norm: nn.Module, blocks: list[nn.Module], classifier: nn.Module, then: int = 1) -> None:
        super().__init__()
        self.norm, self.blocks, self.classifier = norm, nn.Sequential(*blocks), classifier
        self.upsample = _up(then) if then > 1 else nn.Identity()

    def forward(self, grid: Tensor) -> Tensor:
        """[B, rows, columns, D] → [B, K, h, w]"""
        return self.upsample(self.classifier(self.blocks(self.norm(grid).permute(0, 3, 1, 2))))


class MultiLevelHead(nn.Module):
    """Several layers' maps, summed from the deepest down, then decoded side by side."""

    def __init__(self, layer: LayerSpec, width: int, num_classes: int, streams: int) -> None:
        super().__init__()
        half = width // 2
        self.lateral = nn.ModuleList(
            Head(layer.norm(), [ConvBlock(layer.width, width, 1)], nn.Identity()) for _ in range(streams)
        )
        self.output = nn.ModuleList(ConvBlock(width, width) for _ in range(streams))
        self.decode = nn.ModuleList(
            nn.Sequential(ConvBlock(width, half), ConvBlock(half, half), _up(4, corners=True)) for _ in range(streams)
        )
        self.classifier = nn.Conv2d(streams * half, num_classes, 3, padding=1)

    def forward(self, grids: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """The logits, and the maps that the auxiliary heads read."""
        lateral = [each(grid) for each, grid in zip(self.lateral, grids, strict=True)]
        sums = list(accumulate(reversed(lateral)))[::-1]
        maps = [output(each) for output, each in zip(self.output, sums, strict=True)]
        decoded = [decode(each) for decode, each in zip(self.decode, maps, strict=True)]
        return self.classifier(torch.cat(decoded, dim=1)), maps


class Setr(nn.Module):
    """`taps` counts layers from 1. The auxiliary heads read those, and so does the "mla" decoder.

    Any ViT can be given as the `backbone`, in place of the plain one that `patch_size` to `mlp_width` describe.
    """

    TASK = "segmentation"
    HEADS = ("*.classifier", "stream_classifiers")
    SET_BY_WEIGHTS = ("heads", "norm_eps")

    def __init__(
        self,
        num_classes: int,
        image_size: int,
        decoder: Literal["naive", "pup", "mla"],
        taps: tuple[int, ...],
        patch_size: int = 16,
        width: int = 1024,
        depth: int = 24,
        heads: int = 16,
        mlp_width: int = 4096,
        decoder_width: int = 256,
        norm_eps: float = 1e-6,
        backbone: VisionTransformer | None = None,
    ) -> None:
        super().__init__()
        require(isinstance(backbone, VisionTransformer | None), "SETR's backbone must be a ViT")
        self.backbone = backbone or VisionTransformer(
            image_size, patch_size, width, depth, heads, mlp_width, norm_eps=norm_eps, grid_resize="bilinear"
        )
        self.backbone.norm = nn.Identity()  # each head has its own
        layer, width, depth = self.backbone.spec, self.backbone.spec.width, len(self.backbone.layers)
        require(all(0 < tap <= depth for tap in taps), f"taps must be layers from 1 to the depth, {depth}")
        require(decoder != "mla" or depth in taps, f"for mla, taps must include the last layer, {depth}")
        require(image_size % self.backbone.stride == 0, f"{image_size} px is not a whole number of patches")
        initialise_linears(self.backbone)
        self.taps, self.multi_level = tuple(taps), decoder == "mla"

        def head(kernel: int, doublings: int = 0, then: int = 1) -> Head:
            blocks: list[nn.Module] = [ConvBlock(width, decoder_width, kernel, bias=True)]
            for _ in range(doublings):
                blocks += [_up(2), ConvBlock(decoder_width, decoder_width, bias=True)]
            return Head(layer.norm(), blocks, nn.Conv2d(decoder_width, num_classes, 1), then)

        self.head: nn.Module
        if decoder == "mla":
            self.backbone.tokens.requires_grad_(False)  # the class token is dropped before the first layer
            self.head = MultiLevelHead(layer, decoder_width, num_classes, len(taps))
            self.stream_classifiers = nn.ModuleList(nn.Conv2d(decoder_width, num_classes, 1, bias=False) for _ in taps)
        else:
            self.head = head(1) if decoder == "naive" else head(3, doublings=3)
            # PUP's upsample before their 1×1 classifier, which is the same as after it.
            self.auxiliary = nn.ModuleList(head(1) if decoder == "naive" else head(3, then=4) for _ in taps)

    def forward(self, images: Tensor, sizes: Tensor | None = None) -> PixelLogits:
        """Padding is not masked, so `sizes` plays no part."""
        frame = rounded_frame(images, self.backbone.stride)
        images = padded_to(images, frame)
        shape, grids = self.backbone.grid(images), {}
        patches = slice(-shape[0] * shape[1], None)
        for number, x in enumerate(self.backbone.layer_outputs(images, tokens=not self.multi_level), start=1):
            if number in self.taps:
                grids[number] = x[:, patches].unflatten(1, shape)
        tapped = [grids[tap] for tap in self.taps]
        if self.multi_level:
            (logits, tapped), auxiliary = self.head(tapped), self.stream_classifiers
        else:
            logits, auxiliary = self.head(x[:, patches].unflatten(1, shape)), self.auxiliary
        others = tuple(head(each) for head, each in zip(auxiliary, tapped, strict=True) if self.training)
        return PixelLogits((logits,), others, frame)


def _up(factor: int, corners: bool = False) -> nn.Module:
    return nn.Upsample(scale_factor=factor, mode="bilinear", align_corners=corners)
