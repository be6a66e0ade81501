"""The steps that importing a network takes, whichever library saved it."""

import math
import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from vitrail_core.errors import require


def renamed(tensors: Mapping[str, Tensor], rules: Mapping[str, str]) -> dict[str, Tensor]:
    """Replace the start of each name by the first rule that matches. Other names stay, to be reported later."""

    def rename(name: str) -> str:
        for pattern, replacement in rules.items():
            if match := re.match(pattern, name):
                return match.expand(replacement) + name[match.end() :]
        return name

    return {rename(name): tensor for name, tensor in tensors.items()}


def respelt(tensors: Mapping[str, Tensor], rules: Mapping[str, str]) -> dict[str, Tensor]:
    """Apply every rule in turn, wherever in a name it matches."""

    def respell(name: str) -> str:
        for pattern, replacement in rules.items():
            name = re.sub(pattern, replacement, name)
        return name

    return {respell(name): tensor for name, tensor in tensors.items()}


def join_qkv(tensors: dict[str, Tensor]) -> None:
    """Make one `qkv` of each attention's `query`, `key` and `value`."""
    for name in [name for name in tensors if "attention.query." in name]:
        parts = [tensors.pop(name.replace(".query.", f".{part}.")) for part in ("query", "key", "value")]
        tensors[name.replace(".query.", ".qkv.")] = torch.cat(parts)


def count_of(tensors: Mapping[str, Tensor], prefix: str) -> int:
    """How many numbered modules lie under `prefix`."""
    return len({name.removeprefix(prefix).partition(".")[0] for name in tensors if name.startswith(prefix)})


def split_tokens_and_positions(tensors: dict[str, Tensor]) -> None:
    """Turn [1, 1, D] `class` and `distillation` tokens and a [1, T + N, D] `positions` table into ours."""
    table = tensors.pop("positions")[0]
    names = [name for name in ("class", "distillation") if name in tensors]
    for row, name in enumerate(names):
        tensors[f"backbone.tokens.{name}.content"] = tensors.pop(name)[0]
        tensors[f"backbone.tokens.{name}.position"] = table[row : row + 1]
    cells = table[len(names) :]
    side = math.isqrt(len(cells))
    require(side * side == len(cells), f"{len(cells)} patch positions do not form a square grid")
    tensors["backbone.positions.grid"] = cells.unflatten(0, (side, side))


def vit_description(tensors: Mapping[str, Tensor], **unseen: Any) -> tuple[str, dict[str, Any]]:
    """The class and arguments of the network that our tensors belong to; `unseen` adds what shapes lack."""
    width, _, patch_size, _ = tensors["backbone.patches.weight"].shape
    arguments = {
        "num_classes": len(tensors["head.weight"]) if "head.weight" in tensors else 0,
        "image_size": len(tensors["backbone.positions.grid"]) * patch_size,
        "patch_size": patch_size,
        "width": width,
        "depth": count_of(tensors, "backbone.layers."),
        "mlp_width": len(tensors["backbone.layers.0.feed_forward.expand.weight"]),
        **unseen,
    }
    if "backbone.tokens.distillation.content" in tensors:
        return "vitrail_core.models.DeiT", arguments | {"distillation_token": True}
    return "vitrail_core.models.ViT", arguments
