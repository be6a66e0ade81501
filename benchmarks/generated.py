"""Datasets in the real formats, with images of the real sets' usual sizes."""

import shutil
from collections.abc import Callable, Iterator
from itertools import cycle
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from datamodules.demo.roads import write_roads
from vitrail_core.classes import coco_classes
from vitrail_core.files import write_files, write_json, write_text
from vitrail_core.images import encode_mask

COCO_SHAPES = [(480, 640), (427, 640), (640, 480), (426, 640), (375, 500), (640, 427), (612, 612), (480, 640)]
ADE20K_SHAPES = [(512, 683), (256, 256), (683, 512), (375, 500), (512, 768), (300, 400)]
ADE20K_CLASSES = 150


def _photographs(folder: Path, count: int, shapes: list[tuple[int, int]]) -> Iterator[tuple[Any, int, int, int]]:
    """Smooth colours with grain, whose JPEGs are as large as real ones. Yields a generator, a number and a shape."""
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    for number, (height, width) in zip(range(count), cycle(shapes)):
        colours = cv2.resize(rng.uniform(0, 255, (12, 16, 3)), (width, height), interpolation=cv2.INTER_CUBIC)
        _save(folder / f"{number}.jpg", colours + rng.normal(0, 12, (height, width, 1)))
        yield rng, number, height, width


def _save(path: Path, pixels: Any) -> None:
    cv2.imwrite(str(path), pixels.clip(0, 255).astype(np.uint8), (cv2.IMWRITE_JPEG_QUALITY, 92))


def _twin(folder: Path, name: str) -> None:
    """The other split has the same labels, and the negatives of the images: `check` would refuse copies."""
    for path in shutil.copytree(folder, folder.with_name(name)).rglob("*.jpg"):
        _save(path, 255 - np.asarray(cv2.imread(str(path))))


def _imagenet(root: Path, count: int) -> None:
    for _, number, _, _ in _photographs(root / "train", count, [(375, 500)]):
        (folder := root / "train" / f"class{number % 4}").mkdir(exist_ok=True)
        (root / "train" / f"{number}.jpg").rename(folder / f"{number}.jpg")
    _twin(root / "train", "val")


def _coco(root: Path, count: int) -> None:
    """With COCO's mean of 7 objects an image, as boxes, as polygons and as panoptic segments."""
    images, objects, segmented, maps = [], list[Any](), [], {}
    for rng, number, height, width in _photographs(root / "train2017", count, COCO_SHAPES):
        images.append({"id": number, "file_name": f"{number}.jpg", "height": height, "width": width})
        numbers = np.zeros((height, width), np.uint8)
        boxes = (rng.uniform(0.05, 0.5, (1 + rng.poisson(6), 4)) * (width, height, width, height)).astype(int)
        for place, (x, y, w, h) in enumerate(boxes.tolist(), start=1):
            outline = cv2.ellipse2Poly((x + w // 2, y + h // 2), (w // 2, h // 2), 0, 0, 345, 15)
            cv2.fillPoly(numbers, [np.asarray(outline)], (place,))
            found = {"id": len(objects) + 1, "image_id": number, "category_id": 1, "iscrowd": 0}
            objects.append(found | {"bbox": [x, y, w, h], "segmentation": [np.ravel(outline).tolist()]})
        areas = np.bincount(numbers.ravel()).tolist()
        segments = [
            {"id": at, "category_id": 1, "iscrowd": 0, "area": area, "bbox": boxes[at - 1].tolist()}
            for at, area in enumerate(areas)
            if at and area
        ]
        segmented.append({"image_id": number, "file_name": f"{number}.png", "segments_info": segments})
        maps[f"{number}.png"] = encode_mask(numbers, coloured=True)
    _twin(root / "train2017", "val2017")
    categories = [{"id": number, "name": name, "isthing": 1} for number, name in enumerate(coco_classes()) if name]
    for split in ("train2017", "val2017"):
        write_files(root / "annotations" / f"panoptic_{split}", maps)
        for kind, annotations in (("instances", objects), ("panoptic", segmented)):
            content = {"images": images, "annotations": annotations, "categories": categories}
            write_json(root / "annotations" / f"{kind}_{split}.json", content)


def _ade20k(root: Path, count: int) -> None:
    """With ADE20K's mean of 9 classes an image."""
    for rng, number, height, width in _photographs(root / "images/training", count, ADE20K_SHAPES):
        cells = rng.choice(rng.integers(ADE20K_CLASSES, size=9, dtype=np.uint8), (6, 6))
        mask = cv2.resize(cells, (width, height), interpolation=cv2.INTER_NEAREST)
        write_files(root / "annotations/training", {f"{number}.png": encode_mask(mask, coloured=False)})
    for kind in ("images", "annotations"):
        _twin(root / kind / "training", "validation")
    write_text(root / "classes.txt", "".join(f"class{number}\n" for number in range(ADE20K_CLASSES)))


def _tusimple(root: Path, count: int) -> None:
    write_roads(root, dict.fromkeys(("label_data_roads.json", "test_label.json"), count))
    grain = np.random.default_rng(0).normal(0, 4, (720, 1280, 1))
    for path in root.glob("clips/*/20.jpg"):
        _save(path, grain + np.asarray(cv2.imread(str(path))))


def _veri776(root: Path, count: int) -> None:
    """Four images of each vehicle, from four cameras. The first is also its query."""
    (root / "image_query").mkdir(parents=True)
    for _, number, _, _ in _photographs(folder := root / "image_train", count, [(214, 244), (120, 150), (330, 360)]):
        vehicle, camera = divmod(number, 4)
        (folder / f"{number}.jpg").rename(folder / f"{1 + vehicle:04d}_c00{1 + camera}_{number:08d}_0.jpg")
    _twin(folder, "image_test")
    for path in root.glob("image_test/*_c001_*"):
        shutil.copy(path, root / "image_query")


WRITERS: dict[str, Callable[[Path, int], None]] = {
    "imagenet": _imagenet,
    **dict.fromkeys(("coco", "coco-masks", "coco-panoptic"), _coco),
    "ade20k": _ade20k,
    "tusimple": _tusimple,
    "veri776": _veri776,
}
