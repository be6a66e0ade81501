"""The tensors of Swin, PVT, TNT, the hybrid ViT and MAE, from timm's and transformers' spelling to ours.

Each importer returns our tensors, and the class and arguments of their network.
"""

import math
from typing import Any

import torch
from torch import Tensor

from vitrail_core.errors import require
from vitrail_core.weights.renaming import count_of, join_qkv, renamed, respelt, split_tokens_and_positions

Tensors = dict[str, Tensor]
Imported = tuple[Tensors, str, dict[str, Any]]

LAYER_PARTS = {
    r"\.(norm1|layernorm_before|layer_norm_1)\.": ".attention_norm.",
    r"\.(norm2|layernorm_after|layer_norm_2)\.": ".feed_forward_norm.",
    r"\.(attn\.proj|attention\.output\.dense)\.": ".attention.out.",
    r"\.(attn|attention\.self|attention\.attention)\.": ".attention.",
    r"\.(mlp\.fc1|mlp\.dense1|intermediate\.dense)\.": ".feed_forward.expand.",
    r"\.(mlp\.fc2|mlp\.dense2|output\.dense)\.": ".feed_forward.contract.",
    r"\.relative_position_bias_table$": ".offsets",
    r"\.sequence_reduction\.": ".reduction.",
    r"\.attention\.layer_norm\.": ".attention.norm.",
}
SWIN_NAMES = {
    r"(patch_embed\.proj|embeddings\.patch_embeddings\.projection)\.": "backbone.patches.",
    r"(patch_embed|embeddings)\.norm\.": "backbone.patch_norm.",
    r"(?:encoder\.)?layers\.(\d+)\.blocks\.": r"backbone.stages.\1.",
    r"encoder\.layers\.(\d+)\.downsample\.": r"backbone.merges.\1.",
    **{
        rf"layers\.{stage + 1}\.downsample\.": f"backbone.merges.{stage}." for stage in range(3)
    },  # timm's is a stage late
    r"(norm|layernorm)\.": "backbone.norm.",
    r"(head\.fc|classifier)\.": "head.",
}
PVT_NAMES = {
    r"patch_embeddings\.\d+\.cls_token": "class",
    r"patch_embeddings\.(\d+)\.projection\.": r"backbone.stages.\1.patches.",
    r"patch_embeddings\.(\d+)\.layer_norm\.": r"backbone.stages.\1.patch_norm.",
    r"patch_embeddings\.(\d+)\.position_embeddings": r"backbone.stages.\1.positions.grid",
    r"block\.(\d+)\.": r"backbone.stages.\1.layers.",
    r"layer_norm\.": "backbone.norm.",
    r"classifier\.": "head.",
}
TNT_LAYER = {"norm_in": "norm1", "norm_mlp_in": "norm2", "attn_in": "attn", "mlp_in": "mlp"}
TNT_PROJECTION = {"norm1_proj": 1, "proj": 2, "norm2_proj": 3}
TNT_NAMES = {
    **{rf"blocks\.(\d+)\.{theirs}\.": rf"backbone.word_layers.\1.{ours}." for theirs, ours in TNT_LAYER.items()},
    **{rf"blocks\.(\d+)\.{theirs}\.": rf"backbone.from_words.\1.{ours}." for theirs, ours in TNT_PROJECTION.items()},
    **{rf"{theirs}\.": f"backbone.patches.from_words.{ours}." for theirs, ours in TNT_PROJECTION.items()},
    r"blocks\.(\d+)\.norm_out\.": r"backbone.layers.\1.norm1.",
    r"blocks\.(\d+)\.norm_mlp\.": r"backbone.layers.\1.norm2.",
    r"blocks\.(\d+)\.attn_out\.": r"backbone.layers.\1.attn.",
    r"blocks\.": "backbone.layers.",
    r"pixel_embed\.proj\.": "backbone.patches.convolution.",
    r"cls_token$": "class",
    r"patch_pos$": "positions",
    r"norm\.": "backbone.norm.",
}
MAE_NAMES = {
    r"decoder\.(decoder_encoder\.layer|decoder_layers)\.": "decoder.",
    r"decoder\.decoder_embed\.": "to_decoder.",
    r"decoder\.decoder_pred\.": "to_pixels.",
    r"decoder\.decoder_pos_embed": "decoder_positions",
    r"decoder\.": "",
}


def swin(tensors: Tensors) -> Imported:
    stored = {
        name: each for name, each in tensors.items() if not name.endswith(("relative_position_index", "attn_mask"))
    }
    ours = respelt(renamed(stored, SWIN_NAMES), LAYER_PARTS)
    join_qkv(ours)
    width, _, patch_size, _ = ours["backbone.patches.weight"].shape
    stages = [f"backbone.stages.{stage}." for stage in range(count_of(ours, "backbone.stages."))]
    tables = [ours[f"{stage}0.attention.offsets"] for stage in stages]
    return _classifier(
        ours,
        "Swin",
        width=width,
        depths=[count_of(ours, stage) for stage in stages],
        heads=[table.shape[1] for table in tables],
        patch_size=patch_size,
        window=(math.isqrt(len(tables[0])) + 1) // 2,
    )


def pvt(tensors: Tensors, config: dict[str, Any]) -> Imported:
    ours = respelt(renamed(renamed(tensors, {r"encoder\.": ""}), PVT_NAMES), LAYER_PARTS)
    join_qkv(ours)
    grids = [f"backbone.stages.{stage}.positions.grid" for stage in range(count_of(ours, "backbone.stages."))]
    ours["backbone.token.content"], ours["backbone.token.position"] = ours.pop("class")[0], ours[grids[-1]][0, :1]
    for name in grids:
        side = math.isqrt(ours[name].shape[1])
        ours[name] = ours[name][0, -side * side :].unflatten(0, (side, side))
    patch_size, *later = config["patch_sizes"]
    require(set(later) == {2} and config["strides"] == config["patch_sizes"], "its stages do not halve the map")
    return _classifier(
        ours,
        "Pvt",
        image_size=len(ours[grids[0]]) * patch_size,
        widths=config["hidden_sizes"],
        depths=config["depths"],
        heads=config["num_attention_heads"],
        mlp_ratios=config["mlp_ratios"],
        reductions=config["sequence_reduction_ratios"],
        patch_size=patch_size,
    )


def tnt(tensors: Tensors, twin: Any) -> Imported:
    ours = respelt(renamed(tensors, TNT_NAMES), LAYER_PARTS)
    for name in [name for name in ours if ".qk." in name]:
        ours[name.replace(".qk.", ".qkv.")] = torch.cat([ours.pop(name), ours.pop(name.replace(".qk.", ".v."))])
    ours["backbone.patches.word_positions"] = ours.pop("pixel_pos")[0].flatten(1).T
    split_tokens_and_positions(ours)
    (side, _, width), patch_size = ours["backbone.positions.grid"].shape, twin.pixel_embed.patch_size[0]
    return _classifier(
        ours,
        "Tnt",
        image_size=side * patch_size,
        patch_size=patch_size,
        width=width,
        depth=len(twin.blocks),
        heads=twin.blocks[0].attn_out.num_heads,
        word_width=ours["backbone.patches.word_positions"].shape[1],
        word_heads=twin.blocks[0].attn_in.num_heads,
    )


def hybrid(as_vit: Tensors, twin: Any) -> Imported:
    """From tensors that were renamed as a plain ViT's."""
    names = {
        r"patch_embed\.backbone\.": "backbone.patches.resnet.",
        r"backbone\.patches\.": "backbone.patches.projection.",
    }
    ours, blocks = renamed(as_vit, names), [len(stage.blocks) for stage in twin.patch_embed.backbone.stages]
    side, _, width = ours["backbone.positions.grid"].shape
    return _classifier(
        ours,
        "HybridViT",
        image_size=side * 2 ** (len(blocks) + 1),
        blocks=blocks,
        width=width,
        depth=len(twin.blocks),
        heads=twin.blocks[0].attn.num_heads,
        mlp_width=twin.blocks[0].mlp.fc1.out_features,
        norm_eps=twin.norm.eps,
    )


def mae(as_vit: Tensors, encoder: dict[str, Any], config: dict[str, Any]) -> Imported:
    """From tensors whose encoder was renamed as a plain ViT, and that ViT's arguments."""
    ours = respelt(renamed(as_vit, MAE_NAMES), LAYER_PARTS)
    join_qkv(ours)
    ours["mask_token"], ours["decoder_positions"] = ours["mask_token"][0], ours["decoder_positions"][0, 1:]
    arguments = {key: value for key, value in encoder.items() if key != "num_classes"} | {
        "decoder_width": ours["mask_token"].shape[1],
        "decoder_depth": count_of(ours, "decoder."),
        "decoder_heads": config.get("decoder_num_attention_heads", 16),
        "mask_ratio": config.get("mask_ratio", 0.75),
    }
    return ours, "vitrail_core.models.Mae", arguments


def _classifier(tensors: Tensors, backbone: str, **arguments: Any) -> Imported:
    part = {"class_path": f"vitrail_core.backbones.{backbone}", **arguments}
    return (
        tensors,
        "vitrail_core.models.Classifier",
        {"num_classes": len(tensors.get("head.weight", ())), "backbone": part},
    )
