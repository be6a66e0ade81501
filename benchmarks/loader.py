"""DeiT's training loader on one core."""

import itertools
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import torch
from timm.data import FastCollateMixup, ImageDataset, Mixup, create_loader
from timm.data.distributed_sampler import RepeatAugSampler
from torch.utils.data import DataLoader

from benchmarks.contest import EAGER, Contest
from benchmarks.setting import Setting, recipe_stage
from benchmarks.turns import Form, Turns
from datamodules import ImageNet, Loading
from vitrail.building import build

BATCH, BATCHES_A_ROUND = 128, 6
AUGMENTATION: dict[str, Any] = {
    "auto_augment": "rand-m9-mstd0.5-inc1",
    "interpolation": "bicubic",
    "re_prob": 0.25,
    "re_mode": "pixel",
}


def loader_contest(finished: bool, setting: Setting) -> Contest:
    """Without `finished`, only the work of a loader worker, which is what can starve a GPU.

    With it, also the batch-level work that a GPU would take over, here done on the same core.
    timm's default has its prefetcher and mixes in the worker. Its tuned form mixes on the device, as we do.
    """
    contender = partial(_contend, finished, setting.dataset("imagenet"))
    return Contest("timm", BATCH * BATCHES_A_ROUND, contender, EAGER)


def _contend(finished: bool, root: Path, form: Form, turns: Turns) -> None:
    data = build("data", recipe_stage("deit-ti", root, {})["data"] | {"batch_size": BATCH}, ImageNet)
    mixing: dict[str, Any] = {"mixup_alpha": 0.8, "cutmix_alpha": 1.0, "num_classes": len(data.facts.classes)}
    mix = Mixup(**mixing)
    batches = {
        Form.OURS: our_batches(data, finished),
        Form.SHIPPED: _timm_batches(root, finished, FastCollateMixup(**mixing)),
        Form.TUNED: (mix(*batch) if finished else batch for batch in _timm_batches(root, finished, None)),
    }
    take_batches(batches[form], turns)


def our_batches(data: Loading, finished: bool) -> Iterator[Any]:
    steps = itertools.count(step=data.order().steps_per_epoch)
    data._step = lambda: next(steps)  # type: ignore[method-assign]  # no trainer is here to move on to the next epoch
    return (data.on_after_batch_transfer(raw, 0) if finished else raw for raw in _endless(data.train_dataloader()))


def _timm_batches(root: Path, finished: bool, collate: Any) -> Iterator[Any]:
    dataset = ImageDataset(str(root / "train"))
    prefetcher = create_loader(
        dataset, 224, BATCH, True, num_workers=0, collate_fn=collate, device=torch.device("cpu"), **AUGMENTATION
    )
    # timm offers repeated augmentation to distributed runs only, so its sampler is put in by hand.
    sampler = RepeatAugSampler(dataset, num_replicas=1, rank=0)
    prefetcher.loader = DataLoader(
        dataset, BATCH, sampler=sampler, collate_fn=prefetcher.loader.collate_fn, drop_last=True
    )
    for epoch in itertools.count():
        sampler.set_epoch(epoch)
        yield from prefetcher if finished else prefetcher.loader


def _endless(loader: Iterable[Any]) -> Iterator[Any]:
    return itertools.chain.from_iterable(itertools.repeat(loader))


def take_batches(batches: Iterator[Any], turns: Turns) -> None:
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    for _ in turns:
        for _ in range(BATCHES_A_ROUND):
            next(batches)
