"""Whole epochs of `run.py reproduce`, against a bare loop over the same network, loader and optimiser.

Ours includes Lightning, progress, W&B, the history, and a checkpoint when one is due. Both must move the weights alike.
"""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, ClassVar

import torch
from lightning import Callback, Trainer

from benchmarks.contest import Contest
from benchmarks.setting import Setting, total
from benchmarks.tasks import TASKS
from benchmarks.turns import Form, Turns
from datamodules.demo import WRITERS
from vitrail import cli
from vitrail.config import Config, layer, to_yaml
from vitrail.plan import Plan
from vitrail.recipes import load_recipe
from vitrail.stage import Stage, complete_plan
from vitrail_core.files import write_text
from vitrail_core.weights import save_weights

EPOCHS = 1000  # more than any contest has rounds


def epoch_contest(task: str, setting: Setting) -> Contest:
    """The task's recipe at full size."""
    return _contest(TASKS[task].recipe_on(setting, TASKS[task].epoch * setting.scale), setting)


def demo_epoch_contest(name: str, setting: Setting) -> Contest:
    """The recipe's demo, whose steps take milliseconds."""
    recipe = load_recipe(name)
    WRITERS[recipe["demo"]["data"]](root := Path(mkdtemp(dir=setting.scratch)))
    return _contest(layer(recipe, recipe["demo"]["changes"], {"data": {"root": str(root)}}), setting)


def _contest(recipe: Config, setting: Setting) -> Contest:
    precision = "bf16-mixed" if setting.trains_in_bf16 else "32-true"
    trainer = {"max_epochs": EPOCHS, "check_val_every_n_epoch": EPOCHS, "devices": 1, "precision": precision}
    plan = complete_plan(Plan.of(recipe, {"trainer": trainer}))
    stage, folder = Stage.build("train", plan.first), Path(mkdtemp(dir=setting.scratch))
    save_weights(stage.weights(), weights := folder / "weights.safetensors")
    write_text(folder / "recipe.yaml", to_yaml(plan.as_recipe() | {"weights": str(weights)}))
    images = stage.data.order().steps_per_epoch * stage.data.batch_size
    contender = partial(_contend, plan.first, folder, setting)
    tolerance = 1e-3 if setting.device.type == "cpu" else 5e-2  # a GPU's sums have no fixed order
    return Contest("a bare loop", images, contender, (Form.TUNED,), setting.trains_in_bf16, tolerance, more_rounds=3)


class TakeTurns(Callback):
    turns: ClassVar[Turns]

    def __init__(self) -> None:
        self.numbers: Iterator[int] | None = None
        self.moved: Callable[[], float]

    def on_train_epoch_start(self, trainer: Trainer, pl_module: Any) -> None:
        if self.numbers:
            self.turns.answer = self.moved()
        else:
            self.numbers, self.moved = iter(self.turns), _movement(pl_module)
        next(self.numbers)


def _movement(task: Any) -> Callable[[], float]:
    """The logarithm of how far every tenth matrix has moved since now."""
    matrices = [each.detach() for each in task.parameters() if each.requires_grad and each.ndim > 1][::-10]
    starts = [each.clone() for each in matrices]
    return lambda: math.log(torch.nn.utils.get_total_norm(torch._foreach_sub(matrices, starts)))


def _contend(config: Config, folder: Path, setting: Setting, form: Form, turns: Turns) -> None:
    if form is not Form.OURS:
        return _bare_loop(config, setting, turns)
    TakeTurns.turns = turns
    words = ["reproduce", str(folder / "recipe.yaml"), "--callbacks.turns.class_path", f"{__name__}.TakeTurns"]
    with (folder / "log").open("w") as log, redirect_stdout(log):
        sys.exit(cli.main([*words, "--out", str(folder / "run")]))


def _bare_loop(config: Config, setting: Setting, turns: Turns) -> None:
    stage, step = Stage.build("train", config), 0
    task, data, clip = stage.task.to(setting.device), stage.data, config["trainer"].get("gradient_clip_val")
    data._step, data._device = lambda: step, lambda: setting.device  # type: ignore[method-assign]  # it has no trainer
    optimizer, loader, accumulation = (
        task.optimizer.build(task.network),
        data.train_dataloader(),
        data.plan(1).accumulation,
    )
    steps, moved = EPOCHS * data.order().steps_per_epoch, _movement(task)
    # The order, and autocast's cache, are as in Lightning: set matching soon magnifies any change of rounding.
    trained = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    torch.backends.cudnn.benchmark = bool(config["trainer"].get("benchmark"))
    for _ in turns:
        for number, raw in enumerate(loader, start=1):
            batch = data.finished(raw, setting.device)
            torch.default_generator.manual_seed(batch.seed)
            if setting.device.type == "cuda":
                torch.cuda.manual_seed(batch.seed)
            with torch.autocast(setting.device.type, torch.bfloat16, setting.trains_in_bf16, cache_enabled=False):
                loss = total(task.loss_terms(batch)[0]) * batch.share
            (loss / accumulation).backward()
            if number % accumulation == 0:
                if clip:
                    torch.nn.utils.clip_grad_norm_(trained, clip)
                for group in optimizer.param_groups:
                    group["lr"] = task.schedule.scaled_lr(task.optimizer.lr, group["lr_scale"], step, steps)
                optimizer.step()
                optimizer.zero_grad()
                step += 1
        turns.answer = moved()
