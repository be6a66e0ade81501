"""COCO AP against torchmetrics, from each image's tensors to the figures. Tuned, it uses faster-coco-eval."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics.detection import MeanAveragePrecision

from benchmarks.contest import EAGER, Contest
from benchmarks.setting import Setting
from benchmarks.turns import Form, Turns
from vitrail_core.coco.annotations import Annotations
from vitrail_core.exchange import Detections
from vitrail_core.metrics import BoxAP

IMAGES, BOXES, OBJECTS, CLASSES, SIDE = 5000, 100, 36_781, 80, 512  # val2017 has that many objects


def box_ap_contest(setting: Setting) -> Contest:
    return Contest("torchmetrics", IMAGES, _contend, EAGER, tolerance=1e-5)


def _contend(form: Form, turns: Turns) -> None:
    truth, detections = _generated()
    score = partial(_ours, truth, detections) if form is Form.OURS else _theirs(truth, detections, form)
    for _ in turns:
        turns.answer = score()


def _ours(truth: Annotations, detections: Detections) -> Tensor:
    metric = BoxAP(truth, truth.category_ids)
    for image in torch.arange(IMAGES).split(1):
        metric.update(Detections(*(part[image] for part in detections)), image)
    return metric.compute()["AP"]


def _theirs(truth: Annotations, detections: Detections, form: Form) -> Callable[[], Tensor]:
    found = [
        {"boxes": boxes * SIDE, "scores": scores, "labels": labels}
        for boxes, scores, labels in zip(*detections, strict=True)
    ]
    corners = torch.from_numpy(truth.boxes.reshape(-1, 2, 2).cumsum(1).reshape(-1, 4))
    owns = map(truth.objects_of, range(IMAGES))
    targets = [{"boxes": corners[own], "labels": torch.from_numpy(truth.categories[own])} for own in owns]
    # torchmetrics makes these in fp32, which moves AP by about 1e-5 from COCO's own.
    options: dict[str, Any] = {
        "iou_thresholds": np.linspace(0.5, 0.95, 10).tolist(),
        "rec_thresholds": np.linspace(0, 1, 101).tolist(),
    }

    def score() -> Tensor:
        metric = MeanAveragePrecision(**options, backend="pycocotools" if form is Form.SHIPPED else "faster_coco_eval")
        for image in range(IMAGES):
            metric.update(found[image : image + 1], targets[image : image + 1])
        return metric.compute()["map"]

    return score


def _generated() -> tuple[Annotations, Detections]:
    """Half of an image's detections are its objects, shaken, and half are anywhere."""
    rng = np.random.default_rng(0)
    images = np.sort(np.concatenate([np.arange(IMAGES), rng.integers(IMAGES, size=OBJECTS - IMAGES)]))
    boxes, labels = rng.uniform(4, SIDE / 2, (OBJECTS, 4)), rng.integers(CLASSES, size=OBJECTS)
    truth = Annotations(
        path=Path("generated"),
        category_ids=tuple(range(CLASSES)),
        category_names=tuple(map(str, range(CLASSES))),
        image_ids=np.arange(IMAGES),
        file_names=np.full(IMAGES, ""),
        sizes=np.full((IMAGES, 2), SIDE),
        images=images,
        categories=labels,
        boxes=boxes,
        areas=boxes[:, 2] * boxes[:, 3],
        crowd=np.zeros(OBJECTS, bool),
        places=np.arange(OBJECTS),
    )
    starts = images.searchsorted(np.arange(IMAGES + 1))[:, None]
    near = rng.random((IMAGES, BOXES)) < 0.5
    sources = np.where(near, rng.integers(starts[:-1], starts[1:], near.shape), rng.integers(OBJECTS, size=near.shape))
    shaken = boxes[sources] * rng.uniform(0.9, 1.1, (*near.shape, 4))
    corners = shaken.reshape(IMAGES, BOXES, 2, 2).cumsum(2).reshape(IMAGES, BOXES, 4) / SIDE
    scores = rng.random(near.shape) * np.where(near, 1, 0.6)
    return truth, Detections(torch.tensor(corners).float(), torch.tensor(scores).float(), torch.tensor(labels[sources]))
