"""ResNet-IBN-a: "Two at Once: Enhancing Learning and Generalization Capacities via IBN-Net" (Pan et al., 2018)."""

from typing import Any

import torch
from torch import Tensor, nn

from vitrail_core.backbones.resnet import ResNet


class InstanceBatchNorm(nn.Module):
    """Half of the channels lose an image's own style, and the other half keep it."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.halves = [channels // 2, channels - channels // 2]
        self.instance, self.batch = nn.InstanceNorm2d(self.halves[0], affine=True), nn.BatchNorm2d(self.halves[1])

    def forward(self, x: Tensor) -> Tensor:
        first, second = x.split(self.halves, dim=1)
        joined = torch.cat([self.instance(first), self.batch(second)], dim=1)
        return joined.contiguous(memory_format=torch.channels_last)


class IbnResNet(ResNet):
    """As re-identification uses it: everything trains, and the last stage stays at stride 16."""

    def __init__(
        self,
        blocks: tuple[int, int, int, int] = (3, 4, 23, 3),
        channels: tuple[int, int, int, int] = (64, 128, 256, 512),
    ) -> None:
        super().__init__(blocks, "bottleneck", channels, frozen_norms=False, frozen_stages=0)
        stages: Any = self.stages
        for stage in stages[:3]:
            for block in stage:
                block.bn1 = InstanceBatchNorm(block.bn1.num_features)
        stages[3][0].conv2.stride = stages[3][0].downsample[0].stride = (1, 1)
