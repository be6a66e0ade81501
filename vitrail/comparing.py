"""`compare`: runs side by side."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vitrail.config import flat
from vitrail.history import History
from vitrail.report.curves import draw_panels
from vitrail.report.rendering import embedded, write_page
from vitrail.report.results import percent
from vitrail.report.terminal import say, show_figures
from vitrail.run_folder import HISTORY, STATE, RunFolder, RunState, unused_folder
from vitrail_core.errors import InputError
from vitrail_core.files import write_csv

PAGE, TABLE, CURVES = "comparison.html", "comparison.csv", "curves.png"
MOST_OPTIONS_SHOWN = 12


@dataclass(frozen=True)
class _Run:
    name: str
    metrics: dict[str, float]  # none while it is unfinished
    options: dict[str, Any]
    series: dict[str, dict[int, float]]

    @classmethod
    def read(cls, path: Path) -> _Run:
        if not (folder := RunFolder(path)).started:
            raise InputError(f"{path} is not a run folder.")
        plan, metrics = folder.stored_plan(), folder.metrics() if folder.finished else {}
        options = {"recipe": plan.about.get("name"), "weights": plan.run["weights"]} | flat(plan.stages[plan.main])
        options = {key: value for key, value in options.items() if value is not None and key != "trainer.num_nodes"}
        if metrics:
            options["images scored"] = RunState.read(path / STATE).stages[plan.main].setup["eval_images"]
        return cls(str(path), metrics, options, History(path / HISTORY).series())


def compare(paths: list[Path], out: Path | None) -> None:
    runs, folder = list(map(_Run.read, dict.fromkeys(paths))), RunFolder(out or unused_folder("comparison"))
    folder.require_no_results(PAGE, TABLE, CURVES)
    metrics = list(dict.fromkeys(name for run in runs for name in run.metrics))
    numbered = [f"{number}. {run.name}{'' if run.metrics else ' (unfinished)'}" for number, run in enumerate(runs, 1)]
    figures = [
        (name, *(percent(run.metrics.get(each)) for each in metrics)) for name, run in zip(numbered, runs, strict=True)
    ]
    keys = dict.fromkeys(key for run in runs for key in run.options)
    options = [(key, *(str(run.options.get(key, "–")) for run in runs)) for key in keys]
    options = [
        ("option", *(f"run {number + 1}" for number in range(len(runs)))),
        *(row for row in options if len(set(row[1:])) > 1),
    ]

    folder.make()
    write_csv(folder.path / TABLE, [("run", *metrics), *((run.name, *map(run.metrics.get, metrics)) for run in runs)])
    write_page(
        folder.path / PAGE,
        PAGE,
        title="Runs compared",
        figures=[("run", *metrics), *figures],
        options=options,
        curves=_curves(runs, folder.path / CURVES),
    )
    show_figures(("run", *metrics), figures, labels=1)
    if 1 < len(options) <= MOST_OPTIONS_SHOWN:
        show_figures(options[0], options[1:], labels=len(options[0]))
    say(f"Curves and differences: {folder.path / PAGE}")


def _curves(runs: list[_Run], path: Path) -> str | None:
    """The loss, and the first figure of each task among the runs."""
    firsts = (
        next((f"val/{name}" for name in run.metrics), None)
        or min((name for name in run.series if name.startswith("val/")), default="")
        for run in runs
    )
    panels = {
        name: {f"run {number}": run.series[name] for number, run in enumerate(runs, 1) if name in run.series}
        for name in ("train/loss", *firsts)
    }
    if not (panels := {name: curves for name, curves in panels.items() if curves}):
        return None
    draw_panels(panels, path)
    return embedded(path)
