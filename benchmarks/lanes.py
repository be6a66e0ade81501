"""LSTR's training loader and its inference. No maintained package has either, so the baselines are stated here."""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import cv2
import numpy as np
import torch

from benchmarks.contest import Contest
from benchmarks.loader import BATCHES_A_ROUND, our_batches, take_batches
from benchmarks.plain_lstr import PlainLstr
from benchmarks.setting import Setting, recipe_stage
from benchmarks.turns import Form, Turns
from datamodules import TuSimple
from datamodules.transforms.colour_maps import LIGHTING
from datamodules.tusimple.split import LaneSplit
from vitrail.building import build
from vitrail_core.compiling import compile_network
from vitrail_core.preprocessing import LSTR_STRETCHING
from vitrail_core.weights import build_network
from vitrail_core.weights.lstr import from_lstr_release

BATCH, FRAMES_A_ROUND = 16, 64


def lane_loader_contest(finished: bool, setting: Setting) -> Contest:
    """On one core: a loader worker's share or, if `finished`, also the colour work that a GPU would take over."""
    contender = partial(_load, finished, setting.dataset("tusimple"))
    return Contest("step by step", BATCH * BATCHES_A_ROUND, contender, (Form.SHIPPED, Form.TUNED))


def _load(finished: bool, root: Path, form: Form, turns: Turns) -> None:
    data = build("data", recipe_stage("lstr", root, {})["data"] | {"batch_size": BATCH}, TuSimple, classes=("lane",))
    data.train_split = split = data.eval_split
    take_batches(our_batches(data, finished) if form is Form.OURS else _step_by_step_batches(split, BATCH), turns)


def _step_by_step_batches(split: LaneSplit, size: int) -> Iterator[Any]:
    rng, indices = Random(0), itertools.cycle(range(len(split)))
    while True:
        yield torch.utils.data.default_collate([_step_by_step(rng, split.paths[next(indices)]) for _ in range(size)])


def _step_by_step(rng: Random, path: Path) -> tuple[Any, Any]:
    """The paper's steps in its order, each one call of OpenCV or NumPy. Moving the lanes is left out, in its favour."""
    image: Any = cv2.imread(str(path))
    height, width = image.shape[:2]
    mask: Any = np.ones((height, width), np.uint8)
    if rng.random() < 10 / 11:
        rotation = cv2.getRotationMatrix2D((width / 2, height / 2), rng.uniform(-10, 10), 1)
        image, mask = (cv2.warpAffine(each, rotation, (width, height)) for each in (image, mask))
        if rng.random() < 0.5:
            image, mask = cv2.flip(image, 1), cv2.flip(mask, 1)
        top, left = rng.randint(0, height // 10), rng.randint(0, width // 10)
        image, mask = (each[top : top + height * 9 // 10, left : left + width * 9 // 10] for each in (image, mask))
    image = cv2.resize(image, (640, 360), interpolation=cv2.INTER_CUBIC).astype(np.float32) / 255
    mask = cv2.resize(mask, (640, 360), interpolation=cv2.INTER_NEAREST)
    grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    for other in rng.sample([None, grey.mean(), grey[..., None]], 3):
        factor = rng.uniform(0.6, 1.4)
        image *= factor
        if other is not None:
            image += (1 - factor) * other
    image += (LIGHTING[::-1] @ [rng.gauss(0, 0.1) for _ in range(3)]).astype(np.float32)
    image -= np.array(LSTR_STRETCHING.mean[::-1], np.float32)
    image /= np.array(LSTR_STRETCHING.std[::-1], np.float32)
    return image.transpose(2, 0, 1), mask == 0


def lstr_contest(batch: int, setting: Setting) -> Contest:
    """From normalised frames on the device to curves."""
    contender, frames = partial(_predict, batch, setting), FRAMES_A_ROUND * setting.scale
    return Contest(
        "plain `torch.nn`", frames, contender, bf16=setting.predicts_in_bf16, tolerance=setting.tolerance(False)
    )


def _predict(batch: int, setting: Setting, form: Form, turns: Turns) -> None:
    network: Any = PlainLstr().eval()
    images = torch.randn(batch, 3, 360, 640)
    if form is Form.OURS:  # it takes RGB
        network, images = build_network(from_lstr_release("random", network.state_dict())), images.flip(1)
    network = network.to(setting.device) if form is Form.OURS else setting.peer(network, form, training=False)
    if turns.compiles_ours:
        compile_network(network, LSTR_STRETCHING, frozen=True)
    images = setting.placed(images, form)
    for _ in turns:
        with torch.no_grad(), setting.autocast(training=False):
            for _ in range(FRAMES_A_ROUND * setting.scale // batch):
                turns.answer = network(images).curves[0] if form is Form.OURS else network(images)[1]
