"""Lightning Trainers, set up as every run needs them."""

import logging
import math
import os
import warnings
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment
from lightning.pytorch.strategies import DDPStrategy

from callbacks.checkpoint_files import AtomicCheckpointIO
from vitrail.building import parse
from vitrail.config import Config
from vitrail.launch import cluster_layout, is_our_process, local_processes, slurm_tasks
from vitrail.sharded import Sharded
from vitrail_core.errors import InputError, one_line
from vitrail_core.precision import has_native_bf16

FULL_PRECISION, SHARDED = "32-true", "sharded"
MANAGED = {
    "accumulate_grad_batches": "It follows from data.batch_size (global), data.micro_batch_size and the devices.",
    "callbacks": "Add callbacks under the recipe's own 'callbacks'.",
    "default_root_dir": "Use --out.",
    "logger": "W&B is set up under 'wandb'.",
    **dict.fromkeys(("fast_dev_run", "overfit_batches", "barebones"), "Shorten the run with trainer.max_steps."),
    "max_time": "A run cut short would count as finished. Send SIGTERM: the run saves, and resumes when run again.",
    **dict.fromkeys(("enable_checkpointing", "plugins", "use_distributed_sampler"), "Vitrail manages it."),
}


def complete_trainer(options: Config) -> Config:
    """The options, checked, and with the precision chosen."""
    for key in MANAGED.keys() & options.keys():
        raise InputError(f"trainer.{key} cannot be set. {MANAGED[key]}")
    if options["precision"] == "auto":
        native = has_native_bf16(_device_type(options["accelerator"]))
        options = options | {"precision": "bf16-mixed" if native else FULL_PRECISION}
    parsed = parse("trainer", Trainer, options, tuple(MANAGED))
    # jsonargparse may make a float of an int, but a limit of 1 is one batch, and 1.0 is all of them.
    options = {key: value if type(value) is int else parsed[key] for key, value in options.items()}
    for key in ("limit_train_batches", "limit_val_batches", "val_check_interval"):
        limit = options.get(key) or 0
        if not (isinstance(limit, int) and limit >= 0) and not (isinstance(limit, float) and 0 < limit <= 1):
            raise InputError(f"trainer.{key} should be a number of batches, or a fraction such as 0.25.")
    lengths = [options[key] for key in ("max_steps", "max_epochs") if options.get(key) not in (None, -1)]
    if min(lengths, default=0) <= 0 or options.get("limit_train_batches") == 0:
        raise InputError("The run needs a length: set trainer.max_epochs or trainer.max_steps to 1 or more.")
    return options


def in_micro_batches(options: Config, steps_per_epoch: int, accumulation: int) -> Config:
    """Users count global batches, which are the same on any devices. Lightning counts micro-batches."""
    epoch = min(batch_count(options.get("limit_train_batches"), steps_per_epoch), steps_per_epoch)
    interval = max(batch_count(options.get("val_check_interval"), epoch), 1)
    counted = {"limit_train_batches": epoch * accumulation, "val_check_interval": interval * accumulation}
    return options | counted | ({"check_val_every_n_epoch": None} if interval > epoch else {})


def batch_count(limit: float | None, whole: int) -> int:
    """A limit in Lightning's form: a count, a fraction of the `whole`, or none."""
    if limit is None:
        return whole
    return limit if isinstance(limit, int) else math.ceil(limit * whole)


def evaluation_options(options: Config, batches: int, precision: str) -> Config:
    if options.get("strategy") == SHARDED:  # without gradients and an optimiser, the network fits on one device
        options = options | {"strategy": "auto"}
    # Tensors made in inference mode could not be used by training afterwards.
    return options | {"precision": precision, "limit_val_batches": batches, "inference_mode": False}


def make_trainer(
    options: Config, folder: Path, callbacks: list[Callback], logger: Logger | None, sync_buffers: bool = True
) -> Trainer:
    settings: dict[str, Any] = {"enable_model_summary": False} | options
    settings |= cluster_layout(options)
    processes, strategy = local_processes(settings) * settings.get("num_nodes", 1), settings.get("strategy", "auto")
    if strategy == SHARDED:
        settings |= {"strategy": Sharded(processes) if processes > 1 else "auto", "inference_mode": False}
    elif strategy == "auto" and processes > 1:
        settings["strategy"] = DDPStrategy(gradient_as_bucket_view=True, broadcast_buffers=sync_buffers)
    settings |= {"enable_progress_bar": False, "enable_checkpointing": False, "use_distributed_sampler": False}
    if settings.get("accelerator") == "cpu" or not torch.cuda.is_available():
        settings["sync_batchnorm"] = False  # torch has it only for GPUs
    try:
        trainer = Trainer(
            **settings,
            default_root_dir=folder,
            callbacks=callbacks,
            logger=logger or False,
            plugins=[AtomicCheckpointIO(), *_environment()],
        )
    except (MisconfigurationException, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"trainer: {one_line(error)}.") from None
    # Its SIGTERM handler starts a collective, which hangs unless every process is signalled at the same point.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    return trainer


def _environment() -> list[Any]:
    """Lightning's own guess goes by the job's name, and would take each of our processes for SLURM's one task."""
    if "LOCAL_RANK" in os.environ and not is_our_process():
        return []
    return [
        SLURMEnvironment(auto_requeue=False) if slurm_tasks() > 1 and not is_our_process() else LightningEnvironment()
    ]


def quieten_lightning() -> None:
    """Drop its banners, and its advice on matters that the samplers and loaders already settle."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", "Grad strides do not match")  # a 1×1 kernel is the same in either layout
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    warnings.filterwarnings("ignore", category=FutureWarning, module=r"lightning\.")


def _device_type(accelerator: str) -> str:
    if accelerator == "cpu":
        return accelerator
    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
