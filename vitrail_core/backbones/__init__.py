"""Feature extractors that several papers build on."""

from vitrail_core.backbones.backbone import Backbone
from vitrail_core.backbones.feature_pyramid import FeaturePyramid
from vitrail_core.backbones.ibn_resnet import IbnResNet
from vitrail_core.backbones.reduced_resnet import ReducedResNet
from vitrail_core.backbones.resnet import ResNet
from vitrail_core.backbones.upernet import UPerNet
from vitrail_core.backbones.vision_transformer import VisionTransformer

__all__ = ["Backbone", "FeaturePyramid", "IbnResNet", "ReducedResNet", "ResNet", "UPerNet", "VisionTransformer"]
