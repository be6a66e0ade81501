"""Weights that describe themselves, and the safetensors file that holds them."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import Tensor

from vitrail_core.classes import Classes
from vitrail_core.errors import InputError
from vitrail_core.files import replacing
from vitrail_core.preprocessing import AnyPreprocessing, Preprocessing, Rescaling, Stretching

WEIGHTS_FILE = "weights.safetensors"
METADATA_KEY = "vitrail"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Weights:
    source: str  # as the user named it
    class_path: str
    arguments: dict[str, Any]
    classes: Classes  # empty if there is no head
    preprocessing: AnyPreprocessing | None  # a bare state dict brings none
    tensors: dict[str, Tensor]
    class_ids: tuple[int | None, ...] = ()  # the dataset's own id for each column, if it has such ids
    as_timm: Weights | None = None  # of a timm model that has moved onto our blocks: the same, for a TimmClassifier
    things: tuple[bool, ...] = ()  # for panoptic weights: whether each column is a thing


def save_weights(weights: Weights, path: Path) -> None:
    description = {
        "format": FORMAT_VERSION,
        "class_path": weights.class_path,
        "arguments": weights.arguments,
        "classes": weights.classes,
        "class_ids": weights.class_ids,
        "things": weights.things,
        "preprocessing": weights.preprocessing and asdict(weights.preprocessing),
    }
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in weights.tensors.items()}
    with replacing(path) as draft:
        save_file(tensors, draft, {METADATA_KEY: json.dumps(description)})


def from_description(source: str, text: str, tensors: dict[str, Tensor]) -> Weights:
    description = json.loads(text)
    if description["format"] > FORMAT_VERSION:
        raise InputError(f"{source} was saved by a newer Vitrail (format {description['format']}). Upgrade to read it.")
    settings = description["preprocessing"]
    preprocessing = settings and preprocessing_of(settings)
    return Weights(
        source,
        str(description["class_path"]),
        dict(description["arguments"]),
        tuple(description["classes"]),
        preprocessing,
        tensors,
        tuple(description.get("class_ids", ())),
        things=tuple(description.get("things", ())),
    )


def preprocessing_of(settings: dict[str, Any]) -> AnyPreprocessing:
    if "longest" in settings:
        return Rescaling(**settings)
    return Stretching(**settings) if isinstance(settings["size"], list) else Preprocessing(**settings)
