"""Putting weights into a network: whole, or not at all."""

from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from torch import Tensor, nn

from vitrail_core import backbones, models
from vitrail_core.classes import Classes, same_classes
from vitrail_core.errors import InputError, one_line
from vitrail_core.weights.format import Weights
from vitrail_core.weights.resnets import resnet_tensors

CLASSIFICATION = "classification"


def task_of(network: object) -> str:
    """Of a network or its class."""
    return getattr(network, "TASK", CLASSIFICATION)


def task_of_weights(weights: Weights) -> str | None:
    """None for a network that is not one of ours."""
    known = _known_classes().get(weights.class_path)
    return known and task_of(known)


def build_network(weights: Weights, also_allow: Iterable[type[nn.Module]] = ()) -> nn.Module:
    """The network that the weights describe, loaded and in eval mode. Nothing is imported on their word."""
    allowed = _known_classes(*also_allow)

    def build(class_path: str, **arguments: Any) -> nn.Module:
        if class_path not in allowed:
            raise InputError(f"The weights {weights.source} name {class_path}, which is not one of Vitrail's networks.")
        parts = {
            key: build(**part) for key, part in arguments.items() if isinstance(part, dict) and "class_path" in part
        }
        return allowed[class_path](**arguments | parts)

    try:
        network = build(weights.class_path, **weights.arguments)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"The weights {weights.source} do not describe their network: {one_line(error)}.") from None
    load_exactly(network, weights)
    return network.eval()


def _known_classes(*others: type[nn.Module]) -> dict[str, Any]:
    known = {f"{each.__name__}.{name}": getattr(each, name) for each in (models, backbones) for name in each.__all__}
    return known | {f"{each.__module__}.{each.__qualname__}": each for each in (*known.values(), *others)}


def load_exactly(network: nn.Module, weights: Weights) -> list[str]:
    """For evaluation: the weights supply every tensor, heads included. Returns what had to be adapted."""
    return _load(network, _spelt_for(network, weights), new=[])


def start_from(network: nn.Module, weights: Weights, classes: Classes) -> list[str]:
    """For training. A classifier or an MAE starts only the backbone of another task's network.

    A head is kept only if it was trained on these very classes. A new one starts at zero, since random logits
    would push trained features about for no reason.
    """
    weights = _spelt_for(network, weights)
    from_classifier = task_of_weights(weights) in {CLASSIFICATION, "reconstruction"} - {task_of(network)}
    if from_classifier or not same_classes(weights.classes, classes):
        require_no_frozen_start(
            network, f"the weights {weights.source} were not trained on this data's {len(classes)} classes"
        )
    if from_classifier:
        loaded, *notes = _load(network.get_submodule("backbone"), _backbone_of(weights), new=[])
        return [f"{loaded} into the backbone", *notes]
    new = [
        head
        for head in getattr(network, "HEADS", ())
        if not same_classes(weights.classes, classes) or not _within(weights.tensors, [head])
    ]
    added = [part for part in getattr(network, "ADDED", ()) if not _within(weights.tensors, [part])]
    notes = _load(network, weights, new + added) + [f"new {part}" for part in added]
    for parameter in _within(dict(network.named_parameters()), new).values():
        if parameter.ndim > 1:
            nn.init.zeros_(parameter)
    used = [head for head in new if _within(network.state_dict(), [head])]
    return notes + ([f"new {' and '.join(used)} for {len(classes)} classes"] if used else [])


def require_no_frozen_start(network: nn.Module, why: str) -> None:
    """For a network whose heads are about to start untrained."""
    heads = _within(dict(network.named_parameters()), list(getattr(network, "HEADS", ())))
    if frozen := [name for name, parameter in heads.items() if not parameter.requires_grad]:
        raise InputError(
            f"This stage does not train {frozen[0]}, and {why}. Keep the stage that trains it, or give such weights."
        )


def require_no_frozen_backbone(network: nn.Module) -> None:
    """For a network that starts from nothing. A ResNet's defaults are meant for a detector's starting weights."""
    if isinstance(network, models.Classifier | models.Dmt) and not all(
        each.requires_grad for each in network.backbone.parameters()
    ):
        raise InputError(
            "Part of the backbone is frozen, and there are no starting weights. Give --weights, or set "
            "network.backbone.frozen_stages 0 and network.backbone.frozen_norms false."
        )


def _spelt_for(network: nn.Module, weights: Weights) -> Weights:
    return weights.as_timm if weights.as_timm and isinstance(network, models.TimmClassifier) else weights


def _backbone_of(classifier: Weights) -> Weights:
    inner = {
        name.partition(".")[2]: tensor
        for name, tensor in _within(classifier.tensors, ["backbone", "model"]).items()
        if ".distillation." not in name
    }
    return replace(classifier, tensors=resnet_tensors(inner))


def _within(tensors: dict[str, Any], modules: list[str]) -> dict[str, Tensor]:
    return {name: each for name, each in tensors.items() if any(fnmatchcase(name, f"{module}.*") for module in modules)}


def _load(network: nn.Module, weights: Weights, new: list[str]) -> list[str]:
    def needed(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """A norm's step count changes no result, and a frozen norm has none."""
        skipped = _within(tensors, new)
        return {
            name: each for name, each in tensors.items() if name not in skipped and "num_batches_tracked" not in name
        }

    tensors = needed(weights.tensors)
    notes = [
        note
        for name, module in network.named_modules()
        if callable(adapt := getattr(module, "adapt", None)) and (note := adapt(tensors, f"{name}." if name else ""))
    ]
    if misfit := _misfit(needed(network.state_dict()), tensors):
        raise InputError(
            f"The weights {weights.source} do not fit this {type(network).__name__}: {misfit}. "
            "Choose the recipe that they were made for, or other weights."
        )
    network.load_state_dict(tensors, strict=False)
    return [f"{len(tensors)} tensors loaded", *dict.fromkeys(notes)]


def _misfit(wanted: dict[str, Tensor], given: dict[str, Tensor]) -> str | None:
    if reshaped := [name for name in wanted if name in given and wanted[name].shape != given[name].shape]:
        name = reshaped[0]
        shapes = f"{name} is {list(given[name].shape)} where {list(wanted[name].shape)} is needed"
        return f"{len(reshaped)} tensor(s) have another shape ({shapes})"
    if missing := [name for name in wanted if name not in given]:
        return f"{len(missing)} of its {len(wanted)} tensors are missing, such as {missing[0]}"
    if surplus := [name for name in given if name not in wanted]:
        return f"it has no place for {len(surplus)} of their tensors, such as {surplus[0]}"
    return None
