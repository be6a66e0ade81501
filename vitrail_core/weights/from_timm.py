"""timm's checkpoints. ViTs and DeiTs move onto our blocks; any other architecture stays timm's."""

import re
from typing import Any

import torch
from torch import Tensor

from vitrail_core.classes import assumed_classes
from vitrail_core.errors import InputError
from vitrail_core.models import TimmClassifier
from vitrail_core.preprocessing import Preprocessing
from vitrail_core.weights.format import Weights
from vitrail_core.weights.renaming import renamed, split_tokens_and_positions, vit_description

VIT_NAMES = {
    r"cls_token$": "class",
    r"dist_token$": "distillation",
    r"pos_embed$": "positions",
    r"patch_embed\.proj\.": "backbone.patches.",
    r"blocks\.(\d+)\.norm1\.": r"backbone.layers.\1.attention_norm.",
    r"blocks\.(\d+)\.attn\.qkv\.": r"backbone.layers.\1.attention.qkv.",
    r"blocks\.(\d+)\.attn\.proj\.": r"backbone.layers.\1.attention.out.",
    r"blocks\.(\d+)\.norm2\.": r"backbone.layers.\1.feed_forward_norm.",
    r"blocks\.(\d+)\.mlp\.fc1\.": r"backbone.layers.\1.feed_forward.expand.",
    r"blocks\.(\d+)\.mlp\.fc2\.": r"backbone.layers.\1.feed_forward.contract.",
    r"norm\.": "backbone.norm.",
    r"head\.": "head.",
    r"head_dist\.": "distillation_head.",
}


def from_timm(source: str, config: dict[str, Any], tensors: dict[str, Tensor]) -> Weights:
    settings = config.get("pretrained_cfg", config)
    count = config.get("num_classes", settings.get("num_classes"))
    classes = tuple(config.get("label_names") or assumed_classes(count))
    preprocessing = Preprocessing(
        size=settings["input_size"][-1],
        crop_fraction=min(settings.get("crop_pct", 0.875), 1.0),
        squash=settings.get("crop_mode") == "squash",
        interpolation="bilinear" if settings.get("interpolation") == "bilinear" else "bicubic",
        mean=settings["mean"],
        std=settings["std"],
    )
    arguments = {"num_classes": count, "architecture": config["architecture"], "options": config.get("model_args", {})}
    if config["architecture"].startswith(("vit_", "deit_")):
        with torch.device("meta"):
            theirs = TimmClassifier(**arguments).model
        if _is_plain_vit(theirs):
            ours = _vit_tensors(tensors)
            description = vit_description(ours, heads=theirs.blocks[0].attn.num_heads, norm_eps=theirs.norm.eps)
            return Weights(source, *description, classes if "head.weight" in ours else (), preprocessing, ours)
    wrapped = {f"model.{name}": tensor for name, tensor in tensors.items()}
    return Weights(source, "vitrail_core.models.TimmClassifier", arguments, classes, preprocessing, wrapped)


def from_bare_state(source: str, tensors: dict[str, Tensor]) -> Weights:
    """A ViT in timm's layout with no config beside it, which is how DeiT's authors publish theirs."""
    if not {"cls_token", "pos_embed"} <= tensors.keys():
        raise InputError(
            f"{source} does not say which network it belongs to, "
            "and is not a ViT in timm's layout, a DETR, an LSTR or a ResNet-IBN-a. "
            "Give a run, a weights.safetensors, or a folder that also holds the model's config.json."
        )
    ours = _vit_tensors(tensors)
    class_path, arguments = vit_description(ours)
    return Weights(source, class_path, arguments, assumed_classes(arguments["num_classes"]), None, ours)


def _is_plain_vit(model: Any) -> bool:
    """Whether timm's model is the paper's ViT, without any of the later additions."""
    names = model.state_dict().keys()
    return (
        {"cls_token", "pos_embed", "patch_embed.proj.bias", "blocks.0.attn.qkv.bias", "norm.bias"} <= names
        and all(re.match("|".join(VIT_NAMES), name) for name in names)
        and model.global_pool == "token"
        and not model.no_embed_class
        and type(model.blocks[0]).__name__ == "Block"
        and type(model.blocks[0].mlp.act).__name__ == "GELU"
    )


def _vit_tensors(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    if any(name.startswith("pre_logits.") for name in tensors):  # the pre-training head, which fine-tuning drops
        tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith(("pre_logits.", "head."))}
    ours = renamed(tensors, VIT_NAMES)
    split_tokens_and_positions(ours)
    return ours
