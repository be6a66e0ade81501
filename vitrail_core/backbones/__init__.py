"""Feature extractors that several papers build on."""

from vitrail_core.backbones.backbone import Backbone
from vitrail_core.backbones.feature_pyramid import FeaturePyramid
from vitrail_core.backbones.hybrid import HybridViT
from vitrail_core.backbones.ibn_resnet import IbnResNet
from vitrail_core.backbones.pvt import Pvt
from vitrail_core.backbones.reduced_resnet import ReducedResNet
from vitrail_core.backbones.resnet import ResNet
from vitrail_core.backbones.swin import Swin
from vitrail_core.backbones.tnt import Tnt
from vitrail_core.backbones.upernet import UPerNet
from vitrail_core.backbones.vision_transformer import VisionTransformer

__all__ = [
    "Backbone",
    "FeaturePyramid",
    "HybridViT",
    "IbnResNet",
    "Pvt",
    "ReducedResNet",
    "ResNet",
    "Swin",
    "Tnt",
    "UPerNet",
    "VisionTransformer",
]
