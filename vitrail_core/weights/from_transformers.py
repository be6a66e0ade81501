"""transformers' classifiers and its MAE, read without that library."""

import re
from typing import Any

from torch import Tensor

from vitrail_core.classes import Classes, assumed_classes, imagenet_descriptions
from vitrail_core.errors import require
from vitrail_core.preprocessing import Preprocessing
from vitrail_core.weights import backbones
from vitrail_core.weights.format import Weights
from vitrail_core.weights.renaming import join_qkv, renamed, split_tokens_and_positions, vit_description

LAYER = r"encoder\.layer\.(\d+)\."
VIT_NAMES = {
    r"embeddings\.cls_token$": "class",
    r"embeddings\.distillation_token$": "distillation",
    r"embeddings\.position_embeddings$": "positions",
    r"embeddings\.patch_embeddings\.projection\.": "backbone.patches.",
    LAYER + r"layernorm_before\.": r"backbone.layers.\1.attention_norm.",
    LAYER + r"attention\.attention\.": r"backbone.layers.\1.attention.",
    LAYER + r"attention\.output\.dense\.": r"backbone.layers.\1.attention.out.",
    LAYER + r"layernorm_after\.": r"backbone.layers.\1.feed_forward_norm.",
    LAYER + r"intermediate\.dense\.": r"backbone.layers.\1.feed_forward.expand.",
    LAYER + r"output\.dense\.": r"backbone.layers.\1.feed_forward.contract.",
    r"layernorm\.": "backbone.norm.",
    r"(cls_)?classifier\.": "head.",
    r"distillation_classifier\.": "distillation_head.",
}
PILLOW_BILINEAR, PILLOW_BICUBIC = 2, 3
PROCESSOR_DEFAULTS: dict[str, dict[str, Any]] = {
    **{
        kind: {"size": 224, "resample": PILLOW_BILINEAR, "do_center_crop": False} for kind in ("vit", "vit_mae", "swin")
    },
    "pvt": {"size": 224, "resample": PILLOW_BICUBIC, "do_center_crop": False},
    "deit": {"size": 256, "resample": PILLOW_BICUBIC, "do_center_crop": True, "crop_size": 224},
}


def from_transformers(
    source: str, config: dict[str, Any], processor: dict[str, Any] | None, tensors: dict[str, Tensor]
) -> Weights:
    kind = config["model_type"]
    require(kind in PROCESSOR_DEFAULTS, f"transformers' '{kind}' is not among the models that Vitrail has")
    require(config.get("hidden_act", "gelu") == "gelu", f"its activation is '{config.get('hidden_act')}', not GELU")
    ours, class_path, arguments = _imported(kind, config, renamed(tensors, {r"(vit|deit|swin|pvt)\.": ""}))
    classes = _classes(label_names(config, arguments.get("num_classes", 0)))
    preprocessing = None if processor is None else _preprocessing(PROCESSOR_DEFAULTS[kind] | processor)
    return Weights(source, class_path, arguments, classes, preprocessing, ours)


def _imported(kind: str, config: dict[str, Any], tensors: dict[str, Tensor]) -> backbones.Imported:
    if kind == "swin":
        require(config.get("layer_norm_eps", 1e-5) == 1e-5, "its norms do not have Swin's epsilon")
        return backbones.swin(tensors)
    if kind == "pvt":
        return backbones.pvt(tensors, config)
    decoder = {name: tensor for name, tensor in tensors.items() if name.startswith("decoder.")}
    ours = renamed(
        {name: each for name, each in tensors.items() if not name.startswith(("pooler.", "decoder."))}, VIT_NAMES
    )
    join_qkv(ours)
    split_tokens_and_positions(ours)
    class_path, arguments = vit_description(
        ours, heads=config.get("num_attention_heads", 12), norm_eps=config.get("layer_norm_eps", 1e-12)
    )
    if kind == "vit_mae" and decoder:
        return backbones.mae(ours | decoder, arguments, config)
    return ours | decoder, class_path, arguments


def label_names(config: dict[str, Any], count: int) -> Classes:
    """Empty if all are the library's placeholders."""
    names = tuple((config.get("id2label") or {}).get(str(column), f"LABEL_{column}") for column in range(count))
    return ("",) * count if all(re.fullmatch(r"LABEL_\d+", name) for name in names) else names


def normalisation(processor: dict[str, Any], mean: tuple[float, ...], std: tuple[float, ...]) -> dict[str, Any]:
    if not processor.get("do_normalize", True):
        return {"mean": (0.0, 0.0, 0.0), "std": (1.0, 1.0, 1.0)}
    return {"mean": processor.get("image_mean", mean), "std": processor.get("image_std", std)}


def _classes(names: Classes) -> Classes:
    if not any(names):
        return assumed_classes(len(names))
    return tuple(imagenet_descriptions()) if _describes_imagenet(names) else names


def _describes_imagenet(names: Classes) -> bool:
    """Published label lists differ in a few spellings, so nearly all names, not all, must agree."""
    if len(names) != 1000:
        return False
    pairs = zip(names, imagenet_descriptions().values(), strict=True)
    return sum(theirs.split(",")[0] == ours.split(",")[0] for theirs, ours in pairs) >= 950


def _preprocessing(processor: dict[str, Any]) -> Preprocessing:
    def side(size: int | dict[str, int]) -> int:
        return size if isinstance(size, int) else size.get("shortest_edge") or size["height"]

    size = processor["size"]
    crop = side(processor["crop_size"] if processor["do_center_crop"] else size)
    return Preprocessing(
        size=crop,
        crop_fraction=crop / side(size),
        squash=isinstance(size, int) or not size.get("shortest_edge"),
        interpolation="bilinear" if processor["resample"] == PILLOW_BILINEAR else "bicubic",
        **normalisation(processor, (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
    )
