"""When training is saved, and a checkpoint that resumes on any number of devices."""

import signal
import time
from pathlib import Path
from types import FrameType
from typing import Any

from lightning import Callback, LightningModule, Trainer

from vitrail_core.errors import Preempted, require

SECONDS_FOR_A_MILLION_PARAMETERS = 2  # between two saves. A disk writes their 12 MB in about a fiftieth of that


class Checkpoints(Callback):
    """Save to `path` after each epoch, every so many `minutes`, and at the first step after a SIGTERM or a Ctrl-C.

    A second Ctrl-C stops at once. Very short epochs of a large network are not each saved, or saving would take much
    of the time.
    """

    def __init__(self, path: Path, minutes: float = 15.0) -> None:
        require(minutes >= 0, "minutes cannot be negative")
        self.path, self.minutes = path, minutes
        self._signals: set[int] = set()
        self._handlers: dict[int, Any] = {}

    @property
    def _told_to_stop(self) -> bool:
        return bool(self._signals)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._saved_at = time.monotonic()
        millions = sum(parameter.numel() for parameter in pl_module.parameters()) // 10**6
        self._least_seconds = min(SECONDS_FOR_A_MILLION_PARAMETERS * millions, 60 * self.minutes)
        # Lightning's handler exits with status 0, and hangs if the signal misses the first process.
        self._handlers = {number: signal.signal(number, self._on_signal) for number in (signal.SIGTERM, signal.SIGINT)}

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in self._signals:
            raise KeyboardInterrupt
        self._signals.add(number)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._restore_handlers()
        if self._told_to_stop:
            raise Preempted(f"Stopped at step {trainer.global_step}, which is saved.")

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if not self._told_to_stop:  # or the same order, arriving again, would cut the way out short
            self._restore_handlers()

    def _restore_handlers(self) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        """Only now is all of the previous step done, with its logging and any validation."""
        steps, partial = divmod(batch_idx, trainer.accumulate_grad_batches)
        due = time.monotonic() - self._saved_at >= 60 * self.minutes
        if steps and not partial and _anywhere(trainer, due or self._told_to_stop):
            self._save(trainer, trainer.current_epoch, steps)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        last = trainer.should_stop or trainer.global_step >= trainer.estimated_stepping_batches
        due = time.monotonic() - self._saved_at >= self._least_seconds
        if _anywhere(trainer, last or due or self._told_to_stop):
            self._save(trainer, trainer.current_epoch + 1, 0)

    def _save(self, trainer: Trainer, epoch: int, steps_into_epoch: int) -> None:
        self._position = epoch, steps_into_epoch
        trainer.save_checkpoint(self.path, weights_only=False)
        self._saved_at = time.monotonic()
        if _anywhere(trainer, self._told_to_stop):
            raise Preempted(f"Stopped at step {trainer.global_step}, which is saved.")

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["position"] = self._position

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        """Lightning counts in micro-batches, which change with the devices. Recount from whole steps."""
        epoch, steps_into_epoch = checkpoint["position"]
        step, accumulation = checkpoint["global_step"], trainer.accumulate_grad_batches
        loop = checkpoint["loops"]["fit_loop"]
        epochs = _counted(epoch) | dict.fromkeys(("ready", "started"), epoch + (steps_into_epoch > 0))
        loop["epoch_progress"] = {"total": epochs, "current": epochs}
        loop["epoch_loop.batch_progress"] = _batches(step * accumulation, steps_into_epoch * accumulation)
        loop["epoch_loop.val_loop.batch_progress"] = _batches(0, 0)
        loop["epoch_loop.state_dict"] = {"_batches_that_stepped": step}


def _anywhere(trainer: Trainer, flag: bool) -> bool:
    return trainer.strategy.reduce_boolean_decision(flag, all=False)


def _counted(count: int) -> dict[str, int]:
    return dict.fromkeys(("ready", "started", "processed", "completed"), count)


def _batches(total: int, in_epoch: int) -> dict[str, Any]:
    return {"total": _counted(total), "current": _counted(in_epoch), "is_last_batch": False}
