"""What each command does before its processes start: find the recipe, choose the folder, launch."""

import glob
import hashlib
import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import FileLock
from rich.table import Table

from vitrail import download as downloading
from vitrail.config import Config, flat, layer, nested, without
from vitrail.launch import launch
from vitrail.plan import Plan
from vitrail.process import long_imports
from vitrail.recipes import load_recipe, recipe_names
from vitrail.report.results import percent
from vitrail.report.terminal import say, show
from vitrail.run_folder import CONFIG, RUNS, WEIGHTS, RunFolder, unused_folder
from vitrail_core.errors import InputError

DEFAULT_DEMO, SCALE = "deit-ti-distilled", "_scale"


@dataclass(frozen=True)
class Job:
    """A command as every process receives it."""

    kind: Literal["reproduce", "evaluate"]
    recipe: Config
    overrides: Config
    folder: Path
    command_line: str

    def __call__(self) -> None:
        with long_imports():
            from vitrail import running

        {"reproduce": running.reproduce, "evaluate": running.evaluate}[self.kind](self)

    def launch(self) -> None:
        plan = Plan.of(self.recipe, self.overrides)
        if len({str(stage["trainer"]["devices"]) for stage in plan.stages.values()}) > 1:
            raise InputError("All stages run on the same trainer.devices. Set it once, outside 'stages'.")
        launch(self, plan.first["trainer"])


def list_recipes(as_json: bool) -> None:
    recipes = [{"published": {}} | load_recipe(name)["about"] for name in recipe_names()]
    if as_json:
        print(json.dumps(recipes, indent=2))
        return
    table = Table("recipe", "task", "parameters", "published", box=None)
    table.columns[2].justify = "right"
    for about in recipes:
        stages = [
            ", ".join(f"{key} {percent(value)}" for key, value in figures.items())
            for figures in about["published"].values()
        ]
        absent = f"not reproducible: {about['not_reproducible']}" if "not_reproducible" in about else "–"
        figures = "\nthen ".join(stages) + (f" ({about['published_by']})" if "published_by" in about else "")
        table.add_row(about["name"], about["task"], f"{about['parameters']:,}", figures or absent)
    show(table)


def reproduce(name: str, overrides: Config, out: Path | None, command_line: str) -> None:
    recipe = load_recipe(name)
    Job("reproduce", recipe, overrides, out or _folder_for(recipe, overrides), command_line).launch()


def finetune(name: str, overrides: Config, out: Path | None, command_line: str) -> None:
    recipe = load_recipe(name, finetune=True)
    if "weights" not in recipe | overrides:
        raise InputError(f"{name} has no published weights. Give some with --weights, or '--weights null' for none.")
    Job("reproduce", recipe, overrides, out or _folder_for(recipe, overrides, "finetune-"), command_line).launch()


def evaluate(name: str, overrides: Config, out: Path | None, command_line: str) -> None:
    if "post_processing" in overrides:
        raise InputError("'evaluate' gives the plain figures. Post-process its run folder with 'score'.")
    _with_trained_weights(name, overrides, out, "evaluation", command_line).launch()


def predict(
    name: str, inputs: list[Path], overrides: Config, out: Path | None, attention: bool, threshold: float
) -> None:
    if not 0 <= threshold <= 1:
        raise InputError(f"--threshold should be a score from 0 to 1, not {threshold}.")
    job = without_data(name, overrides, out)
    with long_imports():
        from vitrail import predicting

    predicting.predict(job, inputs, attention, threshold)


def export(name: str, overrides: Config, out: Path, size: tuple[int, int] | None) -> None:
    job = without_data(name, overrides)
    with long_imports():
        from vitrail import exporting
    from vitrail.trained import Trained

    exporting.export(Trained.of(job), out, size)


def check(dataset: str, overrides: Config, out: Path | None) -> None:
    with long_imports():
        from vitrail.checking import command

    command.check(dataset, overrides, out)


def download(dataset: str, overrides: Config, mirror: str | None) -> None:
    options = flat(overrides)
    for option in options.keys() - {"data.root"}:
        raise InputError(f"'download' has no option --{option}. It takes --data.root and --mirror.")
    downloading.download(dataset, Path(root) if (root := options.get("data.root")) else None, mirror)


def compare(runs: list[Path], out: Path | None) -> None:
    from vitrail import comparing

    comparing.compare(runs, out)


def without_data(name: str, overrides: Config, out: Path | None = None) -> Job:
    """For predicting and exporting. A plan needs a root, though nothing is read there."""
    return _with_trained_weights(name, layer({"data": {"root": "."}}, overrides), out, "predictions", "")


def _with_trained_weights(name: str, overrides: Config, out: Path | None, what: str, command_line: str) -> Job:
    is_run = Path(name, CONFIG).is_file()
    recipe = load_recipe(str(Path(name, CONFIG)) if is_run else name)
    was_evaluation = (recipe.get("resolved") or {}).get("command") == "evaluate"
    if not was_evaluation:
        # The recipe's weights are where training starts, and its devices and precision are training's too.
        recipe = recipe | {"weights": str(Path(name, WEIGHTS)) if is_run else None}
        overrides = layer({"trainer": {"precision": "32-true"}}, overrides)
        if is_run and "weights" not in overrides and not Path(name, WEIGHTS).is_file():
            raise InputError(f"The run {name} has no weights yet. Finish it by running its command again.")
    if is_run:
        machine = {"trainer": {"accelerator": "auto", "devices": "auto", "num_nodes": 1, "limit_val_batches": None}}
        overrides = layer(machine | {"compile": False, "wandb": {"project": None, "name": None}}, overrides)
    if not (overrides.get("weights") or recipe.get("weights")):
        raise InputError("Say which weights to use, with --weights and a hub id, a file, a folder or a run.")
    return Job("evaluate", recipe, overrides, out or unused_folder(f"{recipe['about']['name']}-{what}"), command_line)


def scale(name: str, overrides: Config, out: Path | None, command_line: str) -> None:
    recipe = load_recipe(SCALE if name == "scale" else name)
    with long_imports():
        from vitrail import scaling

    scaling.scale(recipe, overrides, out or _study_folder(recipe, overrides), command_line)


def _study_folder(recipe: Config, overrides: Config, prefix: str = "") -> Path:
    """The grid has no part in the name, so that a wider one keeps the runs that are done."""
    recipe, overrides = without(recipe, "grid"), without(overrides, "grid")
    return _folder_for(recipe | {"about": {"name": "scale"}}, overrides, prefix)


def demo(name: str, overrides: Config, out: Path | None, command_line: str) -> None:
    if name == "all":
        for each in recipe_names():
            demo(each, overrides, out and out / each, command_line)
        return
    with long_imports():
        from vitrail.stage import complete_plan

    recipe = load_recipe(SCALE if name == "scale" else name)
    if not (miniature := recipe.get("demo")):
        raise InputError(f"The recipe {name} has no 'demo' section.")
    recipe = layer(recipe, miniature["changes"]) | {"about": recipe["about"] | {"published": {}, "demo": True}}
    folder = RunFolder(out or (_study_folder if "grid" in recipe else _folder_for)(recipe, overrides, "demo-"))
    root = folder.path / miniature["data"]
    if "grid" in recipe:
        with long_imports():
            from vitrail import scaling

        folder.make()
        _write_once(miniature["data"], root)
        scaling.scale(recipe, layer({"data": {"root": str(root)}}, overrides), folder.path, command_line)
        return
    complete_plan(Plan.of(recipe, layer({"data": {"root": str(root)}}, overrides)))  # refuse before training anything
    folder.make()
    _write_once(miniature["data"], root)
    shared = layer(
        {"data": {"root": str(root)}}, {key: overrides[key] for key in ("seed", "trainer", "wandb") if key in overrides}
    )
    for option, helper in miniature.get("train_first", {}).items():
        helper_folder = folder.path / helper.removeprefix("_")
        Job("reproduce", load_recipe(helper), shared, helper_folder, command_line).launch()
        recipe = layer(recipe, nested(option, str(helper_folder)))
    Job("reproduce", recipe, layer(shared, overrides), folder.path, command_line).launch()
    if folder.finished:
        for metric, least in miniature["expect"].items():
            verdict = "reached" if folder.metrics()[metric] >= least else "not reached"
            say(f"At its full length this demo should reach {metric} {percent(least)}: {verdict}.")


def _write_once(data: str, root: Path) -> None:
    """Whole or not at all, since several processes may come for it."""
    from datamodules.demo import WRITERS

    with FileLock(root.with_name(".data.lock")):
        if not root.exists():
            shutil.rmtree(draft := root.with_name(f".draft-{root.name}"), ignore_errors=True)
            WRITERS[data](draft)
            draft.rename(root)


def _folder_for(recipe: Config, overrides: Config, prefix: str = "") -> Path:
    """The same experiment on the same data always gets the same folder, and so resumes."""
    plan = Plan.of(recipe, overrides)
    experiment = f"{prefix}{plan.about['name']}-{_digest(plan.essentials(), 6)}"
    if not (root := plan.first["data"].get("root")):
        return RUNS / experiment
    folder = RUNS / f"{experiment}-{_digest(root, 4)}"
    for other in map(RunFolder, [] if folder.exists() else sorted(RUNS.glob(f"{glob.escape(experiment)}-*"))):
        if other.started and not other.finished:
            its_root = other.stored_plan("reproduce").first["data"]["root"]
            if its_root == root or not Path(its_root).exists():  # the data has moved here
                return other.path
    return folder


def _digest(value: object, length: int) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]
