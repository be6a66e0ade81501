"""LSTR's backbone."""

from timm.models.resnet import BasicBlock
from torch import nn
from torchvision.ops import FrozenBatchNorm2d

from vitrail_core.backbones.resnet import ResNet


class ReducedResNet(ResNet):
    """ResNet-18 at a quarter of its width, less one block. It starts from PyTorch's default initialisation.

    Only the stem's norm is frozen, where it does nothing.
    """

    def __init__(
        self, blocks: tuple[int, int, int, int] = (1, 2, 2, 2), channels: tuple[int, int, int, int] = (16, 32, 64, 128)
    ) -> None:
        super().__init__(blocks, "basic", channels, frozen_norms=False, frozen_stages=0)
        width = channels[0]
        self.conv1, self.bn1 = nn.Conv2d(3, width, 7, stride=2, padding=3, bias=False), FrozenBatchNorm2d(width)
        self.stages[0] = nn.Sequential(*(BasicBlock(width, width) for _ in range(blocks[0])))
        for module in self.modules():
            if isinstance(module, nn.Conv2d | nn.BatchNorm2d):
                module.reset_parameters()
