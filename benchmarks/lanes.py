"""LSTR's training loader and its inference. No maintained package has either, so the baselines are stated here."""

import copy
import itertools
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

import cv2
import numpy as np
import torch

from benchmarks.loader import BATCHES_A_ROUND, a_round_of, our_batches
from benchmarks.plain_lstr import PlainLstr
from benchmarks.timing import Contest, Setting, Work, recipe_stage
from datamodules import TuSimple
from datamodules.demo.roads import write_roads
from datamodules.transforms.colour_maps import LIGHTING
from datamodules.tusimple.split import LaneSplit
from vitrail.building import build
from vitrail_core.preprocessing import LSTR_STRETCHING
from vitrail_core.weights import build_network
from vitrail_core.weights.lstr import from_lstr_release

FRAMES_A_ROUND = 64


def lane_loader_contest(finished: bool, setting: Setting) -> Contest:
    """On one core: a loader worker's share or, if `finished`, also the colour work that a GPU would take over."""
    config = recipe_stage("lstr", setting.tusimple, {})["data"]
    data = build("data", config, TuSimple, classes=("lane",))
    data.train_split = data.eval_split
    ours, theirs = our_batches(data, finished), _step_by_step_batches(data.train_split, data.batch_size)
    return Contest("step by step", data.batch_size * BATCHES_A_ROUND, a_round_of(ours), a_round_of(theirs))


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
    """From normalised frames on the device to curves. Tuned, the plain form is channels-last."""
    plain = PlainLstr().eval().to(setting.device)
    ours = build_network(from_lstr_release("random", plain.state_dict())).to(setting.device)
    tuned = copy.deepcopy(plain).to(memory_format=torch.channels_last)
    images = torch.randn(batch, 3, 360, 640, device=setting.device)
    rgb, bgr = (each.contiguous(memory_format=torch.channels_last) for each in (images.flip(1), images))
    with torch.no_grad():
        torch.testing.assert_close(ours(rgb).curves[0], plain(images)[1], atol=2e-3, rtol=0)  # a GPU's TF32 needs that

    def work(network: Any, images: torch.Tensor) -> Work:
        def run() -> None:
            with torch.inference_mode(), setting.autocast():
                for _ in range(FRAMES_A_ROUND // batch):
                    network(images)

        return run

    return Contest("plain eager", FRAMES_A_ROUND, work(ours, rgb), work(plain, images), work(tuned, bgr))


def write_generated_roads(root: Path) -> Path:
    """With grain, which brings the files to about the 200 kB of real frames."""
    write_roads(root, {"test_label.json": 48})
    rng = np.random.default_rng(0)
    for path in map(str, root.glob("clips/*/20.jpg")):
        grainy = rng.normal(0, 4, (720, 1280, 1)) + np.asarray(cv2.imread(path))
        cv2.imwrite(path, grainy.clip(0, 255).astype(np.uint8), (cv2.IMWRITE_JPEG_QUALITY, 92))
    return root
