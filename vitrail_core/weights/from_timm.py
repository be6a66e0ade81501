"""timm's checkpoints. Those of our papers move onto our blocks; any other architecture stays timm's."""

import re
from typing import Any

import torch
from torch import Tensor

from vitrail_core.classes import assumed_classes
from vitrail_core.errors import InputError
from vitrail_core.models import TimmClassifier
from vitrail_core.preprocessing import Preprocessing
from vitrail_core.weights import backbones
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
    wrapped = {f"model.{name}": tensor for name, tensor in tensors.items()}
    as_timm = Weights(source, "vitrail_core.models.TimmClassifier", arguments, classes, preprocessing, wrapped)
    if (imported := _on_our_blocks(arguments, tensors)) is None:
        return as_timm
    ours, class_path, described = imported
    return Weights(
        source, class_path, described, classes if "head.weight" in ours else (), preprocessing, ours, (), as_timm
    )


def _on_our_blocks(arguments: dict[str, Any], tensors: dict[str, Tensor]) -> backbones.Imported | None:
    architecture = arguments["architecture"]
    if not architecture.startswith(("vit_", "deit_", "swin_", "tnt_")):
        return None
    with torch.device("meta"):
        twin: Any = TimmClassifier(**arguments).model
    if architecture.startswith("swin_"):  # later forms have windows of several sizes
        windows = {block.window_size for stage in twin.layers for block in stage.blocks}
        return backbones.swin(tensors) if len(windows) == 1 and twin.global_pool == "avg" else None
    if architecture.startswith("tnt_"):
        return None if twin.pixel_embed.legacy or twin.global_pool != "token" else backbones.tnt(tensors, twin)
    if not _is_plain_vit(twin):
        return None
    ours = _vit_tensors(tensors)
    if "patch_embed.backbone.stem.conv.weight" in ours:
        return backbones.hybrid(ours, twin)
    return ours, *vit_description(ours, heads=twin.blocks[0].attn.num_heads, norm_eps=twin.norm.eps)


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
    """Whether timm's model is the paper's ViT or its hybrid, without any of the later additions."""
    names = set(model.state_dict())
    if "patch_embed.backbone.stages.0.blocks.0.norm3.weight" in names and model.patch_embed.proj.kernel_size == (1, 1):
        names = {name for name in names if not name.startswith("patch_embed.backbone.")}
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
