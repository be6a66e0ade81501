"""What a command prints. Of several processes, only the first does."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column, Table

from vitrail.config import Config
from vitrail.launch import is_first_process
from vitrail.report.results import ABLATION_NOTE, Row, ablation_cells, columns, percent
from vitrail.run_folder import REPORT, Ablation


def _console() -> Console:
    return Console(markup=False, highlight=False, emoji=False, quiet=not is_first_process())


def say(text: str) -> None:
    _console().print(text, soft_wrap=True)


def counted[T](work: Iterable[T], title: str, total: int | None = None) -> Iterator[T]:
    """The `work`, under a progress bar in a terminal."""
    columns = TextColumn(title), BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=(console := _console()), transient=True, disable=not console.is_terminal) as bars:
        task = bars.add_task(title, total=total)
        for each in work:
            yield each
            bars.advance(task)


def show(table: Table) -> None:
    _console().print(table)


def show_scores(metrics: dict[str, float]) -> None:
    if len(metrics) > 6:  # too many for one line
        show_figures(("metric", "measured"), [(name, percent(value)) for name, value in metrics.items()], labels=1)
    else:
        show_figures(list(metrics), [list(map(percent, metrics.values()))], labels=0)


def show_ablation(ablation: Ablation) -> None:
    if ablation.rows:
        header, *rows = ablation_cells(ablation)
        show_figures(header, rows, labels=1)
        say(ABLATION_NOTE + "".join(f"\nLeft out, {line}." for line in ablation.left_out))


def show_figures(header: Sequence[str], rows: Sequence[Sequence[str]], labels: int) -> None:
    table = Table(*header[:labels], *(Column(name, justify="right") for name in header[labels:]), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row)
    show(table)


def show_results(rows: list[Row], about: Config, ablation: Ablation, deviations: list[str], folder: Path) -> None:
    show_figures(columns(about), [row.cells(about) for row in rows], labels=2)
    show_ablation(ablation)
    if deviations:
        say("This run differs from the paper's:" + "".join(f"\n  - {line}" for line in deviations))
    say(f"Report: {folder / REPORT}")
