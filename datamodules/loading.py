"""What all our DataModules share: a fixed global batch, our samplers, and errors that name their file."""

import os
import signal
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np
import torch
from lightning import LightningDataModule
from lightning.fabric.utilities import move_data_to_device
from lightning.fabric.utilities.data import suggested_max_num_workers
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset, Sampler

from datamodules.holding_out import Division, HoldOut, TrainedOn
from datamodules.samplers import (
    BatchPlan,
    EvalOrder,
    EvalSampler,
    Indices,
    Order,
    ShuffledOrder,
    TrainOrder,
    TrainSampler,
    eval_order,
)
from vitrail_core.errors import InputError, require
from vitrail_core.exchange import DatasetFacts
from vitrail_core.resizing import Shape

MOST_WORKERS, LONGEST_STRETCH = 16, 1_000_000
MicroBatch = int | Literal["auto"]


class Samples(NamedTuple):
    """A split's images, for looking at one by one."""

    paths: Sequence[Path]
    labels: Callable[[int, Shape], Iterable[str]]  # checks an image's labels against its size, and names their classes


class Loading(LightningDataModule, ABC):
    """`batch_size` is the global batch. Accumulation follows from the devices and `micro_batch_size`.

    A run lowers a `micro_batch_size` of "auto" until it fits the memory. An epoch has at least `shortest_epoch` steps,
    for which a small set is gone through several times.

    A subclass makes whole micro-batches of uint8 pixels in the workers, and finishes them on the device
    in `on_after_batch_transfer`.
    """

    def __init__(
        self,
        batch_size: int,
        micro_batch_size: MicroBatch,
        eval_batch_size: int,
        num_workers: int | None,
        seed: int,
        repeats: int = 1,
        hold_out: HoldOut = HoldOut(),
        shortest_epoch: int = 1,
    ) -> None:
        super().__init__()
        micro_batch_size = batch_size if micro_batch_size == "auto" else micro_batch_size
        require(0 < shortest_epoch <= LONGEST_STRETCH, f"shortest_epoch must be from 1 to {LONGEST_STRETCH:,}")
        require(min(batch_size, micro_batch_size, eval_batch_size) > 0, "batch sizes must be positive")
        require(num_workers is None or num_workers >= 0, "num_workers cannot be negative")
        self.batch_size, self.micro_batch_size, self.eval_batch_size = (batch_size, micro_batch_size, eval_batch_size)
        self.num_workers, self.seed, self.repeats = num_workers, seed, repeats
        self.hold_out, self.shortest_epoch = hold_out, shortest_epoch
        self.trained_on: TrainedOn | None = (
            None  # set before anything is read, it takes the place of the hold-out's choice
        )
        self._division: Division | None = None

    @property
    @abstractmethod
    def facts(self) -> DatasetFacts: ...

    @property
    @abstractmethod
    def train_count(self) -> int: ...

    @property
    @abstractmethod
    def eval_count(self) -> int: ...

    @abstractmethod
    def train_batch_maker(self) -> Callable[[TrainOrder], Any]: ...

    @abstractmethod
    def eval_batch_maker(self) -> Callable[[EvalOrder], Any]: ...

    def samples(self, split: str) -> Samples:
        """Of "train" or "val"."""
        raise InputError(f"{type(self).__name__} does not list its images, so they cannot be checked.")

    def files_at(self, step: int, rank: int, turn: int) -> list[Path]:
        """The images of one micro-batch, to name when its loss is not finite."""
        plan, maker = self.plan(self._place()[1]), self.train_batch_maker()
        order = TrainOrder(step, self.order()[step], plan, plan.slots(rank)[turn])
        return maker.files(order) if hasattr(maker, "files") else []

    @property
    def division(self) -> Division | None:
        """How the data was divided, for lack of a validation split."""
        return self._division if self.eval_count else None

    def divide(self, source: Path, names: Sequence[str], paths: Sequence[Path], **together: Any) -> NDArray[np.bool_]:
        """Which images are held out."""
        self._division = Division.of(source, self.trained_on or self.hold_out, names, paths, **together)
        return self._division.held

    def eval_batch(self, index: int) -> Any:
        """One evaluation image, finished on the trainer's device."""
        return self.finished(self.eval_batch_maker()(EvalOrder(np.array([index]), True)), self._device())

    def train_batch(self, indices: Indices, device: torch.device, step: int = 0) -> Any:
        """These samples alone, augmented as at that `step`."""
        return self.finished(self.train_batch_maker()(TrainOrder.of(indices)._replace(step=step)), device)

    def costliest_batch(self, device: torch.device) -> Any:
        """Two training images that need as much memory as any."""
        return self.train_batch(np.arange(2) % self.train_count, device)

    def finished(self, raw: Any, device: torch.device) -> Any:
        return self.on_after_batch_transfer(move_data_to_device(self.on_before_batch_transfer(raw, 0), device), 0)

    def plan(self, processes: int) -> BatchPlan:
        return BatchPlan.within(self.micro_batch_size, self.batch_size, processes)

    def order(self) -> Order:
        return ShuffledOrder(self.train_count, self.batch_size, self.seed, self.repeats, self.shortest_epoch)

    def eval_batches(self) -> list[Indices]:
        order, size = eval_order(self.eval_count), self.eval_batch_size
        return [order[start : start + size] for start in range(0, len(order), size)]

    def training_warnings(self, processes: int) -> list[str]:
        """What the user should know before training, though it can go ahead."""
        return []

    def setup(self, stage: str) -> None:
        if stage == "fit" and self.trainer:
            accumulation = self.plan(self.trainer.world_size).accumulation
            require(
                self.trainer.accumulate_grad_batches in (1, accumulation),
                "leave accumulate_grad_batches out: it follows from batch_size and micro_batch_size",
            )
            self.trainer.accumulate_grad_batches = accumulation

    def train_dataloader(self) -> DataLoader[Any]:
        rank, processes = self._place()
        sampler = TrainSampler(self.order(), self.plan(processes), rank, self._step)
        return self._loader(self.train_batch_maker(), sampler)

    def val_dataloader(self) -> DataLoader[Any]:
        return self._loader(self.eval_batch_maker(), EvalSampler(self.eval_batches(), *self._place()))

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        if isinstance(batch, InputError):
            raise batch
        return batch

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        return batch.finish(self.facts)

    def extra_batches(self, make: Callable[[EvalOrder], Any], count: int) -> Iterator[Any]:
        """This process's share of `count` images, finished on its device, for a callback that needs its own pass."""
        batches = np.split(np.arange(count), range(self.eval_batch_size, count, self.eval_batch_size))
        for raw in self._loader(make, EvalSampler(batches, *self._place())):
            yield self.finished(raw, self._device())

    def _place(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

    def _step(self) -> int:
        return self.trainer.global_step if self.trainer else 0

    def _device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")

    def _loader(self, make: Callable[[Any], Any], sampler: Sampler[Any]) -> DataLoader[Any]:
        device, workers = self._device(), self.num_workers
        if workers is None:
            spare_cores = suggested_max_num_workers(self.trainer.num_devices if self.trainer else 1)
            # On a CPU the network needs the cores far more than the loader does.
            workers = min(spare_cores // 8 if device.type == "cpu" else spare_cores, MOST_WORKERS)
        return DataLoader(
            _Batches(make),
            batch_size=None,
            sampler=sampler,
            num_workers=workers,
            collate_fn=_unchanged,
            pin_memory=device.type == "cuda",
            persistent_workers=workers > 0,
            worker_init_fn=_start_worker,
            # Forked workers share the dataset's index. Python's default would import torch and copy that for each.
            multiprocessing_context="fork" if workers and sys.platform == "linux" else None,
        )


class _Batches(Dataset[Any]):
    def __init__(self, make: Callable[[Any], Any]) -> None:
        self.make = make

    def __getitem__(self, order: Any) -> Any:
        try:
            return self.make(order)
        except InputError as error:
            return error  # raised in a worker, it would arrive with a traceback pasted into its message


def _unchanged(batch: Any) -> Any:
    return batch


def _start_worker(worker: int) -> None:
    """A scheduler or a terminal signals every process of a job, but training needs its loader until it has saved."""
    cv2.setNumThreads(0)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        threading.Thread(target=_live_as_long_as_wanted, args=(os.getppid(),), daemon=True).start()


def _live_as_long_as_wanted(parent: int) -> None:
    """Until the parent's own SIGTERM, or its death: an orphan would keep the run folder locked."""
    while os.getppid() == parent and not (
        (sent := signal.sigtimedwait({signal.SIGTERM}, 0.5)) and sent.si_pid == parent
    ):
        pass
    os._exit(0)
