"""`scale`: a grid of model sizes, data sizes and durations, and the law that their best runs follow."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from vitrail.building import build
from vitrail.commands import Job
from vitrail.config import Config, flat, layer, without
from vitrail.launch import is_first_process
from vitrail.plan import Plan
from vitrail.report.scaling import Point, draw_scaling, show_scaling
from vitrail.report.terminal import say
from vitrail.run_folder import STATE, RunFolder, RunState
from vitrail.stage import Stage, complete_plan
from vitrail_core.errors import InputError, suggest
from vitrail_core.files import write_json
from vitrail_core.scaling_law import ScalingLaw, frontier

GRID = {"models": {}, "fractions": [1.0], "steps": [], "metric": "top1"}
SET_BY_GRID = {"trainer.max_steps": "steps", "trainer.max_epochs": "steps", "data.train_fraction": "fractions"}
MOST_RUNS = 1000
PASSES = 3  # the backward pass costs twice the forward


class Cell(NamedTuple):
    model: str
    job: Job


def scale(recipe: Config, overrides: Config, folder: Path, command_line: str) -> None:
    """Each cell is a run of its own, so the same command goes on where it stopped."""
    grid = _checked(layer(GRID, *(_grid_of(each) for each in (recipe, overrides))))
    recipe, overrides = without(recipe, "grid"), without(overrides, "grid")
    cells = list(_cells(grid, recipe, overrides, folder, command_line))
    for option in SET_BY_GRID.keys() & flat(overrides).keys():
        raise InputError(f"--{option} would make the runs alike. Set --grid.{SET_BY_GRID[option]}.")
    tried = set()
    for cell in cells:  # refuse before training anything
        plan = complete_plan(Plan.of(cell.job.recipe, overrides))
        if len(plan.stages) > 1 or "train_fraction" not in plan.first["data"]:
            raise InputError("'scale' needs a classification recipe with one stage.")
        if cell.model not in tried:
            tried.add(cell.model)
            with torch.device("meta"):
                Stage.build(*next(iter(plan.stages.items())))
    points = []
    for number, cell in enumerate(cells, 1):
        say(f"Run {number} of {len(cells)}")
        cell.job.launch()
        points += [_point(cell, grid["metric"])] if is_first_process() else []
    if is_first_process():
        _conclude(points, grid["metric"], folder)


def _grid_of(config: Config) -> Config:
    if not isinstance(grid := config.get("grid", {}), dict):
        raise InputError(f"grid should be a section of options, not {grid!r}.")
    return grid


def _checked(grid: Config) -> Config:
    def all_are(values: Any, kinds: tuple[type, ...], most: float) -> bool:
        return (
            isinstance(values, list)
            and bool(values)
            and all(type(each) in kinds and 0 < each <= most for each in values)
        )

    for key in grid.keys() - GRID.keys():
        raise InputError(f"Unknown option 'grid.{key}'. {suggest(key, GRID, 'grid.')}")
    models = grid["models"] if isinstance(grid["models"], dict) else {}
    models = {name: changes for name, changes in models.items() if changes is not None}
    if not models or not all(
        re.fullmatch(r"\w[\w-]*", name) and isinstance(each, dict) for name, each in models.items()
    ):
        raise InputError("grid.models should hold the options of each model, under a name of letters, digits and '-'.")
    if not all_are(grid["fractions"], (int, float), 1):
        raise InputError("grid.fractions should be a list of shares of the training images, such as [0.1, 1].")
    if not all_are(grid["steps"], (int,), 2**40):
        raise InputError("grid.steps should be a list of durations, such as [1000, 4000].")
    if not re.fullmatch(r"top[15]|top1_\d+shot", str(grid["metric"])):
        raise InputError(f"grid.metric should be top1, top5 or a probe's, such as top1_10shot, not {grid['metric']!r}.")
    grid = grid | {"models": models, "fractions": sorted(set(grid["fractions"])), "steps": sorted(set(grid["steps"]))}
    if len(models) * len(grid["fractions"]) * len(grid["steps"]) > MOST_RUNS:
        raise InputError(f"The grid is past the limit of {MOST_RUNS:,} runs.")
    return grid


def _cells(grid: Config, recipe: Config, overrides: Config, folder: Path, command_line: str) -> Iterator[Cell]:
    group = (recipe.get("wandb") or {}).get("group") or folder.resolve().name
    for (model, changes), fraction, steps in itertools.product(
        grid["models"].items(), grid["fractions"], grid["steps"]
    ):
        name = f"{model}-data{fraction:g}-steps{steps}"
        own = {"data": {"train_fraction": float(fraction)}, "trainer": {"max_steps": steps}, "wandb": {"group": group}}
        cell = layer(recipe, changes, own) | {"about": {"name": name}}
        yield Cell(model, Job("reproduce", cell, overrides, folder / "runs" / name, command_line))


def _point(cell: Cell, metric: str) -> Point:
    folder = RunFolder(cell.job.folder)
    if metric not in (metrics := folder.metrics()):
        raise InputError(f"grid.metric cannot be '{metric}'. {suggest(str(metric), metrics)}")
    [result], config = RunState.read(folder.path / STATE).stages.values(), folder.stored_plan().first
    flops = forward_flops(config["network"], result.setup["classes"], config["data"]["preprocessing"]["size"])
    compute = float(PASSES * flops * result.steps * result.setup["batch_size"])
    return Point(cell.model, result.setup["train_images"], result.steps, compute, 1 - metrics[metric])


def forward_flops(spec: Config, num_classes: int, image_size: int) -> int:
    """For one image: twice the multiply-accumulates of its matrix products and convolutions."""
    with torch.device("meta"):
        network = build("network", spec, nn.Module, num_classes=num_classes, image_size=image_size).eval()
        with FlopCounterMode(display=False) as counter:
            network.requires_grad_(False)(torch.empty(1, 3, image_size, image_size))
    return counter.get_total_flops()


def _conclude(points: list[Point], metric: str, folder: Path) -> None:
    compute, errors = np.array([(point.compute, point.error) for point in points]).T
    best = frontier(compute, errors)
    law = ScalingLaw.fit(compute[best], errors[best]) if len(best) >= len(ScalingLaw._fields) else None
    runs = [point._asdict() | {"on_frontier": place in best} for place, point in enumerate(points)]
    write_json(folder / "scaling.json", {"metric": metric, "law": law and law._asdict(), "runs": runs})
    draw_scaling(points, best.tolist(), law, metric, folder / "scaling.png")
    show_scaling(points, best.tolist(), law)
    say(f"Figures: {folder / 'scaling.json'}, and drawn in {folder / 'scaling.png'}")
