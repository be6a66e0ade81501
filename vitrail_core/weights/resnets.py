"""ResNet weights, in timm's and torchvision's spelling or in transformers', for `backbones.ResNet`."""

from typing import Any

from torch import Tensor

from vitrail_core.errors import require
from vitrail_core.weights.format import Weights
from vitrail_core.weights.renaming import count_of, renamed

BLOCK = r"encoder\.stages\.(\d)\.layers\.(\d+)\."
RESNET_NAMES = {
    **{rf"layer{stage + 1}\.": f"stages.{stage}." for stage in range(4)},
    r"embedder\.embedder\.convolution\.": "conv1.",
    r"embedder\.embedder\.normalization\.": "bn1.",
    **{rf"{BLOCK}layer\.{place}\.convolution\.": rf"stages.\1.\2.conv{place + 1}." for place in range(3)},
    **{rf"{BLOCK}layer\.{place}\.normalization\.": rf"stages.\1.\2.bn{place + 1}." for place in range(3)},
    rf"{BLOCK}shortcut\.convolution\.": r"stages.\1.\2.downsample.0.",
    rf"{BLOCK}shortcut\.normalization\.": r"stages.\1.\2.downsample.1.",
}


def resnet_tensors(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in renamed(tensors, RESNET_NAMES).items() if not name.startswith("fc.")}


def resnet_description(tensors: dict[str, Tensor]) -> dict[str, Any]:
    require({"conv1.weight", "stages.3.0.conv1.weight"} <= tensors.keys(), "its backbone is not a plain ResNet")
    return {
        "class_path": "vitrail_core.backbones.ResNet",
        "blocks": [count_of(tensors, f"stages.{stage}.") for stage in range(4)],
        "block": "bottleneck" if "stages.0.0.conv3.weight" in tensors else "basic",
        "channels": [len(tensors[f"stages.{stage}.0.conv1.weight"]) for stage in range(4)],
    }


def from_ibn_release(source: str, tensors: dict[str, Tensor]) -> Weights:
    """IBN-Net's ImageNet classifiers, of which only the backbone is kept."""
    ours = {
        f"backbone.{name.replace('.IN.', '.instance.').replace('.BN.', '.batch.')}": tensor
        for name, tensor in resnet_tensors(tensors).items()
    }
    return Weights(source, "vitrail_core.backbones.IbnResNet", {}, (), None, ours)
