"""Class lists, and matching one against another by name."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitrail_core.errors import InputError

Classes = tuple[str, ...]
"""The name of each column of a head. ImageNet classes go by their WordNet id; unnamed ones are empty."""

PANOPTIC_COLUMNS = 250
# The ids and names of COCO's panoptic stuff (Kirillov et al., 2019).
COCO_STUFF = """
92:banner 93:blanket 95:bridge 100:cardboard 107:counter 109:curtain 112:door-stuff 118:floor-wood 119:flower
122:fruit 125:gravel 128:house 130:light 133:mirror-stuff 138:net 141:pillow 144:platform 145:playingfield
147:railroad 148:river 149:road 151:roof 154:sand 155:sea 156:shelf 159:snow 161:stairs 166:tent 168:towel
171:wall-brick 175:wall-stone 176:wall-tile 177:wall-wood 178:water-other 180:window-blind 181:window-other
184:tree-merged 185:fence-merged 186:ceiling-merged 187:sky-other-merged 188:cabinet-merged 189:table-merged
190:floor-other-merged 191:pavement-merged 192:mountain-merged 193:grass-merged 194:dirt-merged 195:paper-merged
196:food-other-merged 197:building-other-merged 198:rock-merged 199:wall-other-merged 200:rug-merged
"""


@cache
def imagenet_descriptions() -> dict[str, str]:
    """WordNet id to description, in the column order of every ImageNet-1k head."""
    from timm.data import ImageNetInfo

    info = ImageNetInfo("imagenet-1k")
    return {wnid: info.label_name_to_description(wnid, detailed=False) for wnid in info.label_names()}


@cache
def coco_classes() -> Classes:
    """COCO's 80 classes in the 91 columns that their ids index."""
    from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights

    names = FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"]
    return tuple("" if name in ("__background__", "N/A") else name for name in names)


@cache
def coco_panoptic_classes() -> Classes:
    """COCO's 133 panoptic classes in the 250 columns that DETR gives their ids."""
    names = dict(enumerate(coco_classes())) | {
        int(each.split(":")[0]): each.split(":")[1] for each in COCO_STUFF.split()
    }
    return tuple(names.get(column, "") for column in range(PANOPTIC_COLUMNS))


def presumed_things(classes: Classes) -> tuple[bool, ...]:
    """For weights that do not say: all but COCO's stuff."""
    stuff = {each.partition(":")[2] for each in COCO_STUFF.split()}
    return tuple(name not in stuff for name in classes)


def presumed_ids(classes: Classes) -> tuple[int, ...]:
    """For weights that do not say: ADE20K's masks count its classes from 1."""
    return tuple(range(1, 151)) if len(classes) == 150 and classes[0] == "wall" else ()


def same_classes(a: Classes, b: Classes) -> bool:
    """ADE20K's 150 names are lists of synonyms, and published weights keep only some of each."""
    if len(a) == len(b) == 150:
        words = ([set(re.split(r"\s*[,;]\s*", name.strip())) for name in names] for names in (a, b))
        return a == b or (
            any("," in name for name in a + b) and sum(map(bool, map(set.intersection, *words, strict=True))) >= 135
        )
    return a == b


def assumed_classes(count: int) -> Classes:
    """The classes of a head that comes without names: 1000 columns mean ImageNet, as they do in timm."""
    return tuple(imagenet_descriptions()) if count == 1000 else ("",) * count


def display_name(name: str) -> str:
    """For a WordNet id, the first of its synonyms."""
    known = re.fullmatch(r"n\d{8}", name) and imagenet_descriptions().get(name)
    return known.split(",")[0] if known else name


def table_names(classes: Classes) -> list[str]:
    """A distinct name for each column, which a reader can understand."""
    return [
        f"{name} {display_name(name)}" if display_name(name) not in name else name or f"class {column}"
        for column, name in enumerate(classes)
    ]


def columns_of(names: Sequence[str], classes: Classes, *, names_of: str, classes_of: str) -> list[int]:
    """The column of each name in `classes`. Unnamed columns stand for the same number of names, in order."""
    if not any(classes):
        if len(names) == len(classes):
            return list(range(len(names)))
        raise InputError(
            f"{names_of} has {len(names)} classes, but {classes_of} has {len(classes)} and no class names."
        )
    if same_classes(tuple(names), classes):
        return list(range(len(names)))
    column = {name: index for index, name in enumerate(classes)}
    if unknown := [name for name in names if name not in column]:
        raise InputError(
            f"{names_of} has {len(unknown)} class(es) that {classes_of} lacks: {_some(unknown)}. "
            f"Classes are matched by name, against {_some([name for name in classes if name])}."
        )
    return [column[name] for name in names]


def turns_within_class(labels: NDArray[np.int64], seed: int) -> NDArray[np.int64]:
    """Each image's place among those of its class, once they are shuffled."""
    return turns_by_key(labels, np.random.default_rng(seed).random(len(labels)))


def turns_by_key(labels: NDArray[np.int64], keys: NDArray[Any]) -> NDArray[np.int64]:
    order = np.lexsort([keys, labels])
    return (np.arange(len(labels)) - labels[order].searchsorted(labels[order]))[order.argsort()]


def _some(names: Sequence[str]) -> str:
    return ", ".join(repr(name) for name in names[:4]) + (", …" if len(names) > 4 else "")
