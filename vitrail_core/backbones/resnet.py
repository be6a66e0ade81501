"""timm's ResNet as the detection papers use it: norms frozen, and the first layers with them."""

from functools import partial
from typing import Any, Literal

import torch
from timm.models import resnet
from torch import Tensor, nn
from torchvision.ops import FrozenBatchNorm2d

from vitrail_core.backbones.backbone import Backbone
from vitrail_core.backbones.conv_norm import ConvNorms
from vitrail_core.errors import require


class ResNet(Backbone):
    """Gives the maps C2 … C5, at strides 4 to 32. `dilate` keeps C5 at stride 16 (DC5).

    With `frozen_norms`, statistics, scale and shift are all fixed, or only the "statistics". `frozen_stages` counts
    the stages that do not train; if there are any, the stem does not either. A `deep_stem` has three 3×3 convolutions.
    """

    SET_BY_WEIGHTS = ("dilate",)

    def __init__(
        self,
        blocks: tuple[int, int, int, int] = (3, 4, 6, 3),
        block: Literal["bottleneck", "basic"] = "bottleneck",
        channels: tuple[int, int, int, int] = (64, 128, 256, 512),
        dilate: bool = False,
        frozen_norms: bool | Literal["statistics"] = True,
        frozen_stages: int = 1,
        deep_stem: bool = False,
    ) -> None:
        super().__init__()
        require(min(blocks) > 0, "blocks must be positive")
        # With fewer, the CPU's backward pass of a strided, channels-last 1×1 convolution corrupts memory (torch 2.14).
        require(min(channels) >= 16, "channels must be at least 16")
        require(0 <= frozen_stages <= 4, "frozen_stages must be from 0 to 4")
        body: Any = resnet.ResNet(
            resnet.Bottleneck if block == "bottleneck" else resnet.BasicBlock,  # type: ignore[arg-type]
            tuple(blocks),
            channels=tuple(channels),
            num_classes=0,
            output_stride=16 if dilate else 32,
            stem_type="deep" if deep_stem else "",
            stem_width=32,
            norm_layer=partial(_frozen_norm, learns_scale=frozen_norms == "statistics")
            if frozen_norms
            else nn.BatchNorm2d,
            zero_init_last=not frozen_norms,
        )
        self.conv1, self.bn1, self.maxpool = body.conv1, body.bn1, body.maxpool
        self.stages = nn.ModuleList([body.layer1, body.layer2, body.layer3, body.layer4])
        self.widths = tuple(stage["num_chs"] for stage in body.feature_info[1:])
        self.conv_norms = ConvNorms()
        for part in (self.conv1, self.bn1, self.stages[:frozen_stages]) if frozen_stages else ():
            part.requires_grad_(False)

    def forward(self, images: Tensor, levels: int = 4) -> list[Tensor]:
        x = images.contiguous(memory_format=torch.channels_last)
        stem = [*(self.conv1 if isinstance(self.conv1, nn.Sequential) else [self.conv1]), self.bn1]
        for conv, norm in zip(stem[::3], stem[1::3], strict=True):
            x = self.conv_norms(x, conv, norm)
        x = self.maxpool(x)
        maps = []
        for number, stage in enumerate(self.stages):
            first, *others = stage.children()
            x = self._block(first, x.clone() if first.downsample is None else x)  # the map before must survive
            for block in others:
                x = self._block(block, x)
            if number >= len(self.stages) - levels:
                maps.append(x)
        return maps

    def _block(self, block: Any, x: Tensor) -> Tensor:
        skip = x if block.downsample is None else self.conv_norms(x, *block.downsample, relu=False)
        x = self.conv_norms(x, block.conv1, block.bn1)
        if isinstance(block, resnet.BasicBlock):
            return self.conv_norms(x, block.conv2, block.bn2, skip)
        return self.conv_norms(self.conv_norms(x, block.conv2, block.bn2), block.conv3, block.bn3, skip)


def _frozen_norm(channels: int, learns_scale: bool, **_: object) -> nn.Module:
    norm = FrozenBatchNorm2d(channels)
    if learns_scale:
        norm.weight, norm.bias = nn.Parameter(norm.weight), nn.Parameter(norm.bias)
    return norm
