"""Generated scenes of discs, squares and triangles, in COCO's formats and in ADE20K's."""

import math
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import numpy as np
from hotcoco import mask as rle
from numpy.typing import NDArray
from PIL import Image, ImageColor

from vitrail_core.files import write_files, write_json, write_text
from vitrail_core.images import encode_mask

THINGS = {1: "disc", 2: "square", 4: "triangle"}  # with a gap, as COCO's ids have
STUFF = {7: "sky", 9: "ground"}
HUES = {1: 0, 2: 120, 4: 230}
TINTS = {7: (0.7, 1.0, 1.1), 9: (1.0, 0.8, 0.5)}
COUNTS = {"train": 1600, "val": 128}
SIDE, SMALLEST, LARGEST, MOST_OBJECTS = 64, 14, 30, 3


class Scene(NamedTuple):
    name: str
    numbers: NDArray[np.uint8]  # [H, W]: each pixel's segment, counted from 1; 0 is the background
    segments: list[dict[str, Any]]


def write_scenes(root: Path, counts: dict[str, int] | None = None) -> None:
    """With boxes and polygons."""
    for split, count in (counts or COUNTS).items():
        scenes = list(_scenes(root / f"{split}2017", split, count, stuff=False))
        objects = [each | {"image_id": number} for number, scene in enumerate(scenes) for each in scene.segments]
        annotations = [each | {"id": number} for number, each in enumerate(objects, start=1)]
        _write_coco(root / "annotations" / f"instances_{split}2017.json", scenes, annotations, THINGS)


def write_panoptic_scenes(root: Path) -> None:
    for split in COUNTS:
        scenes, path = (
            list(_scenes(root / f"{split}2017", split, COUNTS[split], stuff=True)),
            root / f"annotations/panoptic_{split}2017",
        )
        write_files(path, {f"{scene.name}.png": encode_mask(scene.numbers, coloured=True) for scene in scenes})
        annotations = [
            {"image_id": number, "file_name": f"{scene.name}.png", "segments_info": scene.segments}
            for number, scene in enumerate(scenes)
        ]
        _write_coco(path.with_suffix(".json"), scenes, annotations, THINGS | STUFF)


def write_semantic_scenes(root: Path) -> None:
    values = {category: value for value, category in enumerate(THINGS | STUFF, start=1)}
    for split, folder in (("train", "training"), ("val", "validation")):
        for name, numbers, segments in _scenes(root / "images" / folder, split, COUNTS[split], stuff=True):
            mask = np.array([0, *(values[each["category_id"]] for each in segments)])[numbers]
            write_files(root / "annotations" / folder, {f"{name}.png": encode_mask(mask, coloured=False)})
    rows = (f"{values[category]}\t0\t0\t0\t{name}\n" for category, name in (THINGS | STUFF).items())
    write_text(root / "objectInfo150.txt", "Idx\tRatio\tTrain\tVal\tName\n" + "".join(rows))


def _write_coco(path: Path, scenes: list[Scene], annotations: list[dict[str, Any]], names: dict[int, str]) -> None:
    images = [
        {"id": number, "file_name": f"{scene.name}.jpg", "width": SIDE, "height": SIDE}
        for number, scene in enumerate(scenes)
    ]
    categories = [{"id": number, "name": name, "isthing": int(number in THINGS)} for number, name in names.items()]
    write_json(path, {"images": images, "annotations": annotations, "categories": categories})


def _scenes(folder: Path, split: str, count: int, stuff: bool) -> Iterator[Scene]:
    """Grey clouds, and shapes that do not touch. Each kind has its own range of hues. `stuff` adds a horizon."""
    rng = Random(split)
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        clouds = Image.frombytes("L", (4, 4), bytes(rng.randint(40, 140) for _ in range(16)))
        pixels = np.array(clouds.resize((SIDE, SIDE), Image.Resampling.BICUBIC).convert("RGB"))
        numbers, outlines = np.zeros((SIDE, SIDE), np.uint8), [*(_horizon(rng) if stuff else ()), *_shapes(rng)]
        for place, (category, outline) in enumerate(outlines, start=1):
            inside = rle.decode(rle.fr_poly(outline, SIDE, SIDE)).view(bool)
            pixels[inside] = pixels[inside] * TINTS[category] if category in STUFF else _colour(rng, category)
            numbers[inside] = place
        Image.fromarray(pixels).save(folder / f"{number:012d}.jpg", quality=92)
        masks: Any = rle.encode(numbers[..., None] == np.arange(1, len(outlines) + 1))
        segments = [
            {
                "id": place,
                "category_id": category,
                "bbox": rle.to_bbox(mask).tolist(),
                "area": rle.area(mask),
                "iscrowd": 0,
            }
            | ({} if stuff else {"segmentation": [outline]})
            for place, ((category, outline), mask) in enumerate(zip(outlines, masks, strict=True), start=1)
        ]
        yield Scene(f"{number:012d}", numbers, segments)


def _horizon(rng: Random) -> list[tuple[int, list[float]]]:
    line = [0, rng.randint(SIDE // 3, 2 * SIDE // 3), SIDE, rng.randint(SIDE // 3, 2 * SIDE // 3)]
    return [(category, [*line, SIDE, edge, 0, edge]) for category, edge in zip(STUFF, (0, SIDE), strict=True)]


def _shapes(rng: Random) -> Iterator[tuple[int, list[float]]]:
    wanted, placed = rng.randint(1, MOST_OBJECTS), list[tuple[int, int, int]]()
    for _ in range(20):
        category, side = rng.choice(list(THINGS)), rng.randint(SMALLEST, LARGEST)
        x, y = rng.randint(0, SIDE - side), rng.randint(0, SIDE - side)
        if len(placed) == wanted or any(
            -other <= left - x <= side and -other <= top - y <= side for left, top, other in placed
        ):
            continue
        placed.append((x, y, side))
        outlines: dict[str, list[tuple[float, float]]] = {
            "disc": [
                ((1 + math.cos(turn * math.pi / 12)) / 2, (1 + math.sin(turn * math.pi / 12)) / 2) for turn in range(24)
            ],
            "square": [(0, 0), (1, 0), (1, 1), (0, 1)],
            "triangle": [(0, 1), (1, 1), (rng.random(), 0)],
        }
        corners = outlines[THINGS[category]]
        yield (
            category,
            [round(start + side * share, 1) for corner in corners for start, share in zip((x, y), corner, strict=True)],
        )


def _colour(rng: Random, category: int) -> tuple[int, ...]:
    hue = (HUES[category] + rng.randint(-40, 40)) % 360
    return ImageColor.getrgb(f"hsv({hue},{rng.randint(50, 100)}%,{rng.randint(70, 100)}%)")
