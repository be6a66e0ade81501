"""Detectors' checkpoints: transformers' DETR, Conditional DETR, Deformable DETR and YOLOS, and DETR's own release.

A DETR may have its panoptic head.
"""

from typing import Any

from torch import Tensor

from vitrail_core.classes import Classes, coco_classes, coco_panoptic_classes
from vitrail_core.errors import require
from vitrail_core.preprocessing import Rescaling
from vitrail_core.weights.format import Weights
from vitrail_core.weights.from_transformers import VIT_NAMES, label_names, normalisation
from vitrail_core.weights.renaming import count_of, join_qkv, renamed, respelt
from vitrail_core.weights.resnets import resnet_description, resnet_tensors

DETECTORS = {
    "detr": "Detr",
    "conditional_detr": "ConditionalDetr",
    "deformable_detr": "DeformableDetr",
    "yolos": "Yolos",
}
CONDITIONAL_PARTS = {
    **{"qcontent": "query_content", "qpos": "query_position", "qpos_sine": "query_spatial"},
    **{"kcontent": "key_content", "kpos": "key_position", "v": "value"},
}
# Each part of a name is replaced wherever it stands. transformers' spelling comes first, then the release's.
PARTS = {
    r"^(detr\.)?(model\.|transformer\.)?": "",
    r"^(backbone\.conv_encoder\.model|backbone\.model|backbone\.0\.body)\.": "backbone.",
    r"^(input_projection|input_proj(?!\.\d))\.": "projection.",
    r"^(query_position_embeddings|query_embed)\.weight": "decoder.queries",
    r"^decoder\.layernorm\.": "decoder.norm.",
    r"^(class_labels_classifier|class_embed(?!\.\d))\.": "class_head.",
    r"^(bbox_predictor|bbox_embed(?!\.\d))\.": "box_head.",
    r"\.(self_attn_layer_norm|norm1)\.": ".attention_norm.",
    r"\.encoder_attn_layer_norm\.": ".cross_attention_norm.",
    r"^(decoder\.layers\.\d+)\.norm2\.": r"\1.cross_attention_norm.",
    r"\.(final_layer_norm|norm2|norm3)\.": ".feed_forward_norm.",
    r"\.(fc1|linear1)\.": ".feed_forward.expand.",
    r"\.(fc2|linear2)\.": ".feed_forward.contract.",
    r"\.self_attn\.": ".attention.",
    r"\.(encoder_attn|multihead_attn)\.": ".cross_attention.",
    r"\.in_proj_(weight|bias)": r".qkv.\1",
    r"\.(out_proj|output_proj)\.": ".out.",
    **{rf"\.{part[0]}_proj\.": f".{part}." for part in ("query", "key", "value")},
    **{rf"\.sa_{theirs}_proj\.": f".attention.{ours}." for theirs, ours in CONDITIONAL_PARTS.items()},
    **{rf"\.ca_{theirs}_proj\.": f".cross_attention.{ours}." for theirs, ours in CONDITIONAL_PARTS.items()},
    r"^decoder\.ref_point_head\.layers\.0\.": "decoder.reference.hidden.0.",
    r"^decoder\.ref_point_head\.layers\.1\.": "decoder.reference.last.",
    r"^decoder\.query_scale\.layers\.0\.": "decoder.scale.hidden.0.",
    r"^decoder\.query_scale\.layers\.1\.": "decoder.scale.last.",
    r"(_head|bbox_embed\.\d+)\.layers\.2\.": r"\1.last.",
    r"(_head|bbox_embed\.\d+)\.layers\.": r"\1.hidden.",
    r"\.value_proj\.": ".value.",
    r"\.sampling_offsets\.": ".offsets.",
    r"\.attention_weights\.": ".weights.",
    **{rf"^bbox_attention\.{part[0]}_linear\.": f"mask_head.{part}." for part in ("query", "key")},
    **{rf"^mask_head\.lay{place + 1}\.": f"mask_head.blocks.{place}.conv." for place in range(5)},
    **{rf"^mask_head\.gn{place + 1}\.": f"mask_head.blocks.{place}.norm." for place in range(5)},
    **{rf"^mask_head\.adapter{place + 1}\.": f"mask_head.lateral.{place}." for place in range(3)},
    r"^mask_head\.out_lay\.": "mask_head.last.",
}
DEFORMABLE_NAMES = {
    r"(encoder|decoder)\.layers\.": r"\1.",
    r"input_proj\.": "levels.projections.",
    r"level_embed$": "levels.codes",
    r"decoder\.queries$": "first_queries.table",
    r"reference_points\.": "first_queries.reference.",
    r"enc_output\.": "first_queries.from_memory.0.",
    r"enc_output_norm\.": "first_queries.from_memory.1.",
    r"pos_trans\.": "first_queries.from_box.0.",
    r"pos_trans_norm\.": "first_queries.from_box.1.",
    r"(decoder\.)?class_embed\.": "class_heads.",
    r"(decoder\.)?bbox_embed\.": "box_heads.",
}


def from_transformers_detector(
    source: str, config: dict[str, Any], processor: dict[str, Any] | None, tensors: dict[str, Tensor]
) -> Weights:
    kind = config["model_type"]
    if kind == "yolos":
        ours, arguments = _yolos(config, tensors)
    else:
        require(config.get("activation_function", "relu") == "relu", "its activation is not ReLU")
        require(config.get("position_embedding_type", "sine") == "sine", "its positions are not the sine code")
        ours, arguments = detr_family(kind, config, tensors)
        arguments.update(heads=config.get("encoder_attention_heads", 8), dropout=config.get("dropout", 0.1))
        require(config.get("decoder_attention_heads", 8) == arguments["heads"], "its stacks differ in their heads")
        stride = (config.get("backbone_config") or {}).get("output_stride")
        arguments["backbone"]["dilate"] = bool(config.get("dilation")) or stride == 16
    rescaling = rescaling_of(processor or {}, arguments.get("patch_size", 1))
    classes = _classes(label_names(config, arguments["num_classes"]))
    return described(source, _name(DETECTORS[kind], ours), arguments, classes, rescaling, ours)


def from_detr_release(source: str, tensors: dict[str, Tensor]) -> Weights:
    """The file does not say whether the backbone is dilated, so that is left to the recipe."""
    ours, arguments = detr_family("detr", {}, tensors)
    return described(
        source, _name("Detr", ours), arguments, _classes(("",) * arguments["num_classes"]), Rescaling(), ours
    )


def _name(detector: str, tensors: dict[str, Tensor]) -> str:
    has_masks = "mask_head.last.bias" in tensors
    require(detector == "Detr" or not has_masks, f"Vitrail has no mask head for {detector}")
    return "PanopticDetr" if has_masks else detector


def described(
    source: str,
    name: str,
    arguments: dict[str, Any],
    classes: Classes,
    rescaling: Rescaling,
    tensors: dict[str, Tensor],
) -> Weights:
    raw = classes in (coco_classes(), coco_panoptic_classes())
    ids = tuple(column if each else None for column, each in enumerate(classes)) if raw else ()
    return Weights(source, f"vitrail_core.models.{name}", arguments, classes, rescaling, tensors, ids)


def with_our_parts(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return respelt(tensors, PARTS)


def detr_family(
    kind: str, config: dict[str, Any], tensors: dict[str, Tensor]
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    ours = with_our_parts(tensors)
    join_qkv(ours)
    backbone = resnet_tensors(
        {name.removeprefix("backbone."): ours.pop(name) for name in list(ours) if name.startswith("backbone.")}
    )
    mlp_width, width = ours["decoder.layers.0.feed_forward.expand.weight"].shape
    arguments: dict[str, Any] = {"backbone": resnet_description(backbone), "width": width, "mlp_width": mlp_width}
    arguments |= {f"{stack}_depth": count_of(ours, f"{stack}.layers.") for stack in ("encoder", "decoder")}
    if kind == "deformable_detr":
        ours = _deformable(config, ours, arguments)
    else:
        arguments["queries"] = len(ours["decoder.queries"])
        arguments["num_classes"] = len(ours["class_head.bias"]) - (kind == "detr")
    return ours | {f"backbone.{name}": tensor for name, tensor in backbone.items()}, arguments


def _deformable(config: dict[str, Any], tensors: dict[str, Tensor], arguments: dict[str, Any]) -> dict[str, Tensor]:
    """Completes the `arguments`. Heads that were tied are saved under only one of their names, or under all."""
    ours = renamed(tensors, DEFORMABLE_NAMES)
    for name in [name for name in ours if ".offsets." in name]:  # x and y come first here, and last there
        ours[name] = ours[name].unflatten(0, (-1, 2)).transpose(0, 1).flatten(0, 1)
    depth, refine, two_stage = (
        arguments["decoder_depth"],
        bool(config.get("with_box_refine")),
        bool(config.get("two_stage")),
    )
    for head in ("class_head", "box_head"):
        saved = {tuple(name.split(".", 2)[1:]): ours.pop(name) for name in list(ours) if name.startswith(f"{head}s.")}
        places = [f"{head}s.{layer}" for layer in range(depth if refine else 1)] + [f"first_queries.{head}"] * two_stage
        for part, tied in {part: tensor for (_, part), tensor in saved.items()}.items():
            ours |= {f"{place}.{part}": saved.get((str(layer), part), tied) for layer, place in enumerate(places)}
    arguments.update(
        num_classes=len(ours["class_heads.0.bias"]),
        queries=config.get("two_stage_num_proposals", 300) if two_stage else len(ours["first_queries.table"]),
        levels=len(ours["levels.codes"]),
        points=config.get("decoder_n_points", 4),
        refine=refine,
        two_stage=two_stage,
    )
    return ours


def _yolos(config: dict[str, Any], tensors: dict[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Their position tables run [class, patches, detection tokens]."""
    require(config.get("hidden_act", "gelu") == "gelu", "its activation is not GELU")
    ours = with_our_parts(renamed(renamed(tensors, {r"vit\.": ""}), VIT_NAMES))
    join_qkv(ours)
    width, _, patch_size, _ = ours["backbone.patches.weight"].shape
    grid = [side // patch_size for side in config.get("image_size", (512, 864))]
    tokens = ours.pop("embeddings.detection_tokens")[0]
    parts = [1, grid[0] * grid[1], len(tokens)]
    require(ours["positions"].shape[1] == sum(parts), "its positions do not fit its image_size")
    of_class, of_patches, of_tokens = ours.pop("positions")[0].split(parts)
    ours |= {
        "backbone.tokens.class.content": ours.pop("class")[0],
        "backbone.tokens.class.position": of_class,
        "backbone.positions.grid": of_patches.unflatten(0, grid),
        "detection_tokens.content": tokens,
        "detection_tokens.position": of_tokens,
    }
    for layer, table in enumerate(ours.pop("encoder.mid_position_embeddings", ())):
        ours[f"layer_positions.{layer}.tokens"] = table[0, [*range(-len(tokens), 0), 0]]
        ours[f"layer_positions.{layer}.patches.grid"] = table[0].split(parts)[1].unflatten(0, grid)
    return ours, {
        "num_classes": len(ours["class_head.last.bias"]) - 1,
        "grid": grid,
        "width": width,
        "depth": count_of(ours, "backbone.layers."),
        "heads": config.get("num_attention_heads", 12),
        "mlp_width": len(ours["backbone.layers.0.feed_forward.expand.bias"]),
        "patch_size": patch_size,
        "queries": len(tokens),
        "layer_positions": "layer_positions.0.tokens" in ours,
        "norm_eps": config.get("layer_norm_eps", 1e-12),
    }


def _classes(names: Classes) -> Classes:
    """91 or 250 columns are COCO's ids unless their names say otherwise. Published lists differ in the gaps."""
    agree = all(name in ("", ours) for name, ours in zip(names, coco_classes(), strict=False) if ours)
    return next((raw for raw in (coco_classes(), coco_panoptic_classes()) if agree and len(raw) == len(names)), names)


def rescaling_of(processor: dict[str, Any], multiple: int) -> Rescaling:
    size = processor.get("size", 800)
    if isinstance(size, int):
        size = {"shortest_edge": size, "longest_edge": processor.get("max_size") or 1333}
    require("shortest_edge" in size, f"its images are resized to {size}, and not by their short side")
    colours = normalisation(processor, Rescaling.mean, Rescaling.std)
    return Rescaling(size["shortest_edge"], size.get("longest_edge") or 1333, multiple=multiple, **colours)
