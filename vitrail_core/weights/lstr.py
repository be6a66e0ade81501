"""The checkpoint of LSTR's authors."""

from torch import Tensor

from vitrail_core.lanes.labels import CLASSES
from vitrail_core.preprocessing import LSTR_STRETCHING
from vitrail_core.weights.detectors import detr_family
from vitrail_core.weights.format import Weights
from vitrail_core.weights.renaming import renamed

NAMES = {
    r"(?=conv1\.|bn1\.|layer\d\.)": "backbone.",
    r"specific_embed\.": "lane_head.",
    r"shared_embed\.": "road_head.",
}
PROFILER_COUNTS = ("total_ops", "total_params")


def from_lstr_release(source: str, tensors: dict[str, Tensor]) -> Weights:
    """Theirs takes BGR images, and its first class is the background."""
    theirs = {name: tensor for name, tensor in tensors.items() if not name.endswith(PROFILER_COUNTS)}
    ours, arguments = detr_family("detr", {}, renamed(theirs, NAMES))
    ours["backbone.conv1.weight"] = ours["backbone.conv1.weight"].flip(1)
    for name in ("class_head.weight", "class_head.bias"):
        ours[name] = ours[name][[1, 0]]  # their first release has a third class, which nothing is labelled with
    del arguments["num_classes"], arguments["backbone"]["block"]
    arguments["backbone"]["class_path"] = "vitrail_core.backbones.ReducedResNet"
    return Weights(source, "vitrail_core.models.Lstr", arguments, CLASSES, LSTR_STRETCHING, ours)
