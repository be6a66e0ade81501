"""The objects of one stage: one network, one dataset, one `fit`."""

import fnmatch
import math
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from lightning import Callback
from torch import nn

from datamodules import Loading
from datamodules.holding_out import TrainedOn
from lit_modules import Task
from vitrail.building import arguments_of, build, complete
from vitrail.config import Config
from vitrail.plan import Plan
from vitrail.run_folder import HELD_OUT
from vitrail.trainers import batch_count, complete_trainer, make_trainer
from vitrail_core.backbones import VisionTransformer
from vitrail_core.classes import Classes
from vitrail_core.compiling import compile_network
from vitrail_core.errors import InputError
from vitrail_core.optim import Optimizer, Schedule
from vitrail_core.weights import Weights

# Each section's base class, and the arguments that come from elsewhere so that nothing is typed twice.
SECTIONS: dict[str, tuple[type, tuple[str, ...]]] = {
    "data": (Loading, ("seed", "classes")),
    "network": (nn.Module, ("num_classes", "image_size", "things")),
    "loss": (nn.Module, ()),
    "optimizer": (Optimizer, ()),
    "schedule": (Schedule, ()),
    "model": (Task, ("network", "loss", "optimizer", "schedule", "facts")),
}
GIVEN_TO_CALLBACKS = ("facts", "compile", "blank_weights")


def complete_plan(plan: Plan) -> Plan:
    """The plan with every value checked and every default written out."""
    return Plan(plan.run, {name: _complete_stage(stage) for name, stage in plan.stages.items()})


def _complete_stage(config: Config) -> Config:
    if not config["data"].get("root"):
        raise InputError("Say where the dataset is, with --data.root DIR.")
    return config | {
        **{section: complete(section, config[section], *details) for section, details in SECTIONS.items()},
        "callbacks": {
            name: complete(f"callbacks.{name}", spec, Callback, GIVEN_TO_CALLBACKS)
            for name, spec in config["callbacks"].items()
        },
        "trainer": complete_trainer(config["trainer"]),
    }


def build_data(config: Config, seed: int, classes: Classes | None = None) -> Loading:
    return build("data", config["data"], Loading, seed=seed, classes=classes)  # type: ignore[type-abstract]


@dataclass(frozen=True)
class Stage:
    name: str
    config: Config
    data: Loading
    task: Task
    callbacks: list[Callback]
    blank_weights: Weights  # all but the tensors

    @classmethod
    def build(
        cls,
        name: str,
        config: Config,
        number: int = 0,
        classes: Classes | None = None,
        trained_on: TrainedOn | None = None,
    ) -> Stage:
        seed = config["seed"] + number * 1_000_003  # or a second stage would replay the first one's batches

        def part(section: str, **offered: object) -> object:
            return build(section, config[section], SECTIONS[section][0], **offered)

        data = build_data(config, seed, classes)
        data.trained_on = trained_on
        if classes is None and data.hold_out.share == 1:
            raise InputError("data.hold_out.share is 1, which leaves nothing to train on.")
        facts = data.facts
        from_data = {"num_classes": len(facts.classes), "image_size": facts.preprocessing.size, "things": facts.things}
        torch.manual_seed(seed)
        network = build("network", config["network"], nn.Module, **from_data)
        if config["compile"]:
            compile_network(network, facts.preprocessing)
        task = part(
            "model", network=network, facts=facts, **{each: part(each) for each in ("loss", "optimizer", "schedule")}
        )
        assert isinstance(task, Task)
        if task.NEEDS_FP32 and str(config["trainer"]["precision"]) in ("bf16-true", "16-true", "64-true", "64"):
            raise InputError("This task keeps its coordinates in fp32. Set trainer.precision to 32-true or bf16-mixed.")
        if task.optimizer.layer_decay < 1 and not isinstance(getattr(network, "backbone", None), VisionTransformer):
            raise InputError("optimizer.layer_decay is for a ViT's layers. Use optimizer.lr_scale for this backbone.")
        limit = config["trainer"].get("limit_val_batches")
        if task.NEEDS_ALL_IMAGES and limit and not (isinstance(limit, float) and limit == 1):
            raise InputError("A query is ranked against the whole gallery, so trainer.limit_val_batches can only be 0.")
        scaled = (
            (option, each) for option in ("lr_scale", "decay_scale") for each, _ in getattr(task.optimizer, option)
        )
        for option, pattern in scaled:
            if not fnmatch.filter((name for name, _ in network.named_parameters()), pattern):
                raise InputError(
                    f"optimizer.{option}: no parameter's name matches '{pattern}'. Try a form like 'head.*'."
                )
        arguments = arguments_of(config["network"], from_data)
        described = config["network"]["class_path"], arguments, facts.classes, facts.preprocessing
        blank = Weights(f"of stage '{name}'", *described, {}, facts.lasting_ids, things=facts.things)
        callbacks = [
            build(f"callbacks.{name}", spec, Callback, facts=facts, compile=config["compile"], blank_weights=blank)
            for name, spec in config["callbacks"].items()
        ]
        return cls(name, config, data, task, callbacks, blank)

    def setup(self, training: bool) -> Config:
        """What the configuration comes to on this machine and this data."""
        trainer = make_trainer(self.config["trainer"], Path(), [], None)
        device, data = trainer.strategy.root_device, self.data
        batches = data.eval_batches()
        # A limit of 0 turns validation off during training; the final figures are still wanted.
        limit = self.config["trainer"].get("limit_val_batches") or None
        eval_batches = batch_count(limit, math.ceil(len(batches) / trainer.world_size))
        setup = {
            "classes": len(data.facts.classes),
            "eval_images": sum(map(len, batches[: eval_batches * trainer.world_size])),
            "eval_batches": eval_batches,
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
            "processes": trainer.world_size,
            "precision": trainer.precision,
        } | self.task.protocol
        if not training:
            return setup
        plan = data.plan(trainer.world_size)
        return setup | {
            "train_images": data.train_count,
            "steps_per_epoch": data.order().steps_per_epoch,
            "batch_size": plan.batch_size,
            "micro_batch_size": plan.micro_batch_size,
            "accumulation": plan.accumulation,
        }

    def warnings(self, setup: Config) -> list[str]:
        warnings = []
        if division := self.data.division:
            scored = f"{len(division.held_out):,} images are held out: see {HELD_OUT}"
            warnings.append(
                f"There is no validation split, so {scored if division.trained else 'all images are scored'}."
            )
        if "train_images" not in setup:
            return warnings + self.task.warnings()
        warnings += self.data.training_warnings(setup["processes"]) + self.task.warnings()
        together = setup["micro_batch_size"] * (1 if setup["device"] == "cpu" else setup["processes"])
        if self.config["trainer"].get("sync_batchnorm") and together < setup["batch_size"]:
            warnings.append(
                f"Batch norms see {together} images at a time, and the paper's see all {setup['batch_size']}."
                + " Raise data.micro_batch_size if memory allows." * (setup["accumulation"] > 1)
            )
        return warnings

    def weights(self) -> Weights:
        return replace(self.blank_weights, tensors=self.task.network.state_dict())
