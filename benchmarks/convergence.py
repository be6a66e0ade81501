"""Each fast recipe against its paper recipe, both scaled down alike: the held-out score and the wall time.

Both sides try as many learning rates, on a fifth of the training images that is held out. Each then trains on all of
them at its best rate, with three seeds, and is scored on the test images. Every run has one core to itself.
"""

import argparse
import json
import multiprocessing
import os
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, NamedTuple

import torch
from lightning import Callback, Trainer
from matplotlib.figure import Figure

from benchmarks.pages import DOCS, hardware, table, write_between_marks
from datamodules.demo.roads import write_roads
from datamodules.demo.scenes import write_scenes
from vitrail import running
from vitrail.commands import Job
from vitrail.config import Config, layer
from vitrail.plan import Plan
from vitrail.process import tune_process
from vitrail.recipes import load_recipe
from vitrail.report.curves import save_figure
from vitrail_core.digests import digest_of
from vitrail_core.files import write_json
from vitrail_core.precision import has_native_bf16

SEEDS, HELD_OUT = (1, 2, 3), 0.2  # the rates are tried with seed 0
Curve = list[tuple[float, float]]
"""Seconds and score, at each validation. The last is the run's final figure."""


class Side(NamedTuple):
    recipe: str
    length: Config
    rates: tuple[float, ...]
    remark: str = ""

    @property
    def name(self) -> str:
        return self.recipe + self.remark


@dataclass(frozen=True)
class Study:
    """Each side is its recipe's demo, with the `changes` that both share."""

    metric: str
    paper: Side
    fast: Side
    short: Config  # the fast side's length, for the paper's recipe: a control
    changes: Config
    write: Callable[[Path, bool], None]  # the dataset, with its test split or without

    @property
    def sides(self) -> tuple[Side, ...]:
        return self.paper, self.fast, self.paper._replace(length=self.short, remark=", cut short")


def _around(rate: float) -> tuple[float, ...]:
    return rate / 2, rate, rate * 2


def _link_cifar(source: Path, root: Path, whole: bool) -> None:
    root.mkdir()
    for name, split in {"train": "train", "val": "test"}.items() if whole else [("train", "train")]:
        (root / name).symlink_to(source.resolve() / split)


def _write_scenes(root: Path, whole: bool) -> None:
    write_scenes(root, {"train": 1600} | ({"val": 800} if whole else {}))


def _write_roads(root: Path, whole: bool) -> None:
    write_roads(root, {"label_data_roads.json": 640} | ({"test_label.json": 320} if whole else {}))


def studies(cifar: Path) -> dict[str, Study]:
    coarse = {"data": {"preprocessing": {"size": 24}}, "trainer": {"max_epochs": 4}}
    small_vit = {
        "network": {"patch_size": 4, "width": 64, "depth": 4, "heads": 2, "mlp_width": 256},
        "data": {"batch_size": 128, "augmentation": {"crop_area": [0.6, 1.0], "flip": 0.5, "erase": 0, "mixup": 0}},
        "trainer": {"check_val_every_n_epoch": 2},
    }
    return {
        "deit": Study(
            "top1",
            Side("deit-s", {"trainer": {"max_epochs": 15}}, _around(2e-3)),
            Side(
                "deit-s-fast", {"stages": {"coarse": coarse, "fine": {"trainer": {"max_epochs": 2}}}}, _around(1.6e-2)
            ),
            {"trainer": {"max_epochs": 6}},
            layer(small_vit, {"data": {"preprocessing": {"size": 32}}}),
            partial(_link_cifar, cifar),
        ),
        "detr": Study(
            "AP",
            Side("detr-r50", {"trainer": {"max_epochs": 20}}, _around(1e-3)),
            Side("detr-r50-fast", {"trainer": {"max_epochs": 6}}, _around(1e-2)),
            {"trainer": {"max_epochs": 6}},
            {},
            _write_scenes,
        ),
        "lstr": Study(
            "accuracy",
            Side("lstr", {"trainer": {"max_steps": 2000}}, _around(1e-3)),
            Side("lstr-fast", {"trainer": {"max_steps": 700}}, _around(6e-3)),
            {"trainer": {"max_steps": 700}},
            {"trainer": {"check_val_every_n_epoch": 7}},
            _write_roads,
        ),
    }


class Clock(Callback):
    marks: ClassVar[list[tuple[float, dict[str, float]]]] = []

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        self.marks.append((time.perf_counter(), pl_module.scores))


def train(study: Study, root: Path, side: Side, rate: float, seed: int) -> Curve:
    """A finished run's curve is kept, so that a study can go on after a break."""
    recipe = load_recipe(side.recipe)
    recipe = layer(recipe, recipe["demo"]["changes"], study.changes, side.length)
    options = {
        "seed": seed,
        "optimizer": {"lr": rate},
        "data": {"root": str(root), "num_workers": 0, "hold_out": {"share": 0 if seed in SEEDS else HELD_OUT}},
        "trainer": {"precision": "auto", "accelerator": "cpu", "devices": 1},
        "callbacks": {"pictures": None, "clock": {"class_path": f"{__name__}.Clock"}},
    }
    kept = root.with_name(f"{side.recipe}-{digest_of(Plan.of(recipe, options).essentials())}.json")
    if not kept.exists():
        Clock.marks.clear()
        with TemporaryDirectory() as folder, Path(folder, "log").open("w") as log, redirect_stdout(log):
            started = time.perf_counter()
            running.reproduce(Job("reproduce", recipe, options, Path(folder, "run"), ""))
        write_json(kept, [(at - started, scores[study.metric]) for at, scores in Clock.marks])
    curve = [(seconds, score) for seconds, score in json.loads(kept.read_text())]
    print(
        f"{side.name}, rate {rate:g}, seed {seed}: {study.metric} {curve[-1][1]:.4f} in {curve[-1][0]:.0f} s",
        flush=True,
    )
    return curve


def _one_thread() -> None:
    tune_process()
    torch.set_num_threads(1)


def _dataset(study: Study, root: Path, whole: bool) -> Path:
    if not root.exists():
        study.write(root, whole)
    return root


def _on_all_cores(study: Study, root: Path, runs: list[tuple[Side, float, int]]) -> dict[str, list[Curve]]:
    with multiprocessing.get_context("spawn").Pool(min(os.process_cpu_count() or 1, len(runs)), _one_thread) as pool:
        trained = pool.starmap(partial(train, study, root), runs, chunksize=1)
    curves: dict[str, list[Curve]] = {}
    for (side, *_), curve in zip(runs, trained, strict=True):
        curves.setdefault(side.name, []).append(curve)
    return curves


def tune(study: Study, root: Path) -> dict[str, dict[float, float]]:
    """Each side's score at each rate."""
    curves = _on_all_cores(study, root, [(side, rate, 0) for side in study.sides for rate in side.rates])
    return {
        side.name: {rate: curve[-1][1] for rate, curve in zip(side.rates, curves[side.name], strict=True)}
        for side in study.sides
    }


def race(study: Study, root: Path, scores: dict[str, dict[float, float]]) -> dict[str, list[Curve]]:
    best = {name: max(own, key=own.__getitem__) for name, own in scores.items()}
    return _on_all_cores(study, root, [(side, best[side.name], seed) for side in study.sides for seed in SEEDS])


def _rows(study: Study, scores: dict[str, dict[float, float]], curves: dict[str, list[Curve]]) -> list[list[str]]:
    rows, whole = [], mean(curve[-1][0] for curve in curves[study.paper.recipe])
    for side in study.sides:
        own = curves[side.name]
        seconds, finals = zip(*(curve[-1] for curve in own), strict=True)
        tried, best = scores[side.name], max(scores[side.name].values())
        rates = [f"{rate:g}: {100 * score:.1f}" for rate, score in tried.items()]
        rates = [f"**{text}**" if score == best else text for text, score in zip(rates, tried.values(), strict=True)]
        figure = f"{study.metric} **{100 * mean(finals):.1f}** ({', '.join(f'{100 * each:.1f}' for each in finals)})"
        time_taken = f"{mean(seconds):.0f}", f"{mean(seconds) / whole:.2f}"
        rows.append([f"`{side.recipe}`{side.remark}", ", ".join(rates), figure, *time_taken])
    return rows


def _draw(raced: list[tuple[Study, dict[str, list[Curve]]]], path: Path) -> None:
    figure = Figure(figsize=(4 * len(raced), 3), layout="constrained")
    for axes, (study, curves) in zip(figure.subplots(1, len(raced), squeeze=False)[0], raced, strict=True):
        for colour, (name, own) in enumerate(curves.items()):
            for seed, curve in enumerate(own):
                axes.plot(*zip(*curve, strict=True), ".-", color=f"C{colour}", lw=1, label=None if seed else name)
        axes.set(xlabel="seconds", ylabel=f"{study.metric} on the test images", xlim=0)
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right")
    save_figure(figure, path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.convergence", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="STUDY", help="deit, detr or lstr. All of them write the docs")
    parser.add_argument("--cifar", type=Path, required=True, help="CIFAR-10, as class folders in train/ and test/")
    parser.add_argument("--out", type=Path, default=Path("runs/convergence"), help="keeps the data and the curves")
    parser.add_argument("--tune-only", action="store_true")
    arguments = parser.parse_args()
    known = studies(arguments.cifar)
    if unknown := set(arguments.names) - known.keys():
        parser.error(f"no such study: {', '.join(unknown)}")
    arguments.out.mkdir(parents=True, exist_ok=True)
    rows, raced = [], []
    for name in arguments.names or known:
        study = known[name]
        scores = tune(study, _dataset(study, arguments.out / f"{name}-tuning", whole=False))
        if not arguments.tune_only:
            raced.append((study, race(study, _dataset(study, arguments.out / name, whole=True), scores)))
            rows += _rows(study, scores, raced[-1][1])
    columns = ("Recipe", "Score by rate, on the tuning split", "Test score (seeds)", "Seconds", "Share of the time")
    torch.set_num_threads(1)
    precision = "bf16" if has_native_bf16("cpu") else "fp32"
    print(text := f"{hardware(gpu=False)}, training in {precision}.\n\n{table(columns, rows)}")
    if len(raced) == len(known):
        write_between_marks(DOCS / "fast-recipes.md", "convergence", text)
        _draw(raced, DOCS / "pictures" / "fast-recipes.png")


if __name__ == "__main__":
    main()
