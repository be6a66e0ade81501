"""Tables, and their places in the docs."""

import re
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

import torch

from vitrail_core.files import read_text, write_text

DOCS = Path(__file__).parents[1] / "docs"


def hardware(*packages: str, gpu: bool = True) -> str:
    threads, name = torch.get_num_threads(), torch.cpu.get_capabilities()["cpu_name"]
    processor = f"{threads} thread{'s' * (threads > 1)} of an {name} ({torch.backends.cpu.get_cpu_capability()})"
    if gpu and torch.cuda.is_available():
        processor = f"one {torch.cuda.get_device_name()}, beside {processor}"
    return f"Measured on {processor}, with " + ", ".join(f"{name} {version(name)}" for name in ("torch", *packages))


def table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(map(table_row, (columns, ["---"] * len(columns), *rows)))


def table_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def write_between_marks(page: Path, name: str, text: str) -> None:
    before, _, after = _parts(page, name)
    write_text(page, f"{before}{text}\n{after}")


def update_table(page: Path, name: str, setup: str, columns: Sequence[str], order: list[str], row: list[str]) -> None:
    """The `row` replaces the one of its name. Every row ends in the number of its setup, and those are listed below."""
    text = _parts(page, name)[1]
    stated = dict(re.findall(r"^(\d+)\. (.*)", text, re.MULTILINE))
    kept = [line[2:-2].split(" | ") for line in text.splitlines() if line.startswith("| `")]
    newest = {cells[0]: (cells[:-1], stated[cells[-1]]) for cells in kept} | {row[0]: (row, setup)}
    rows = [newest[key] for each in order if (key := f"`{each}`") in newest]
    numbers = {each: str(number) for number, each in enumerate(dict.fromkeys(own for _, own in rows), start=1)}
    listed = "\n".join(f"{number}. {each}" for each, number in numbers.items())
    body = table([*columns, "Setup"], [[*cells, numbers[own]] for cells, own in rows])
    write_between_marks(page, name, f"{body}\n\n{listed}")


def _parts(page: Path, name: str) -> tuple[str, ...]:
    """What comes before, between and after the lines <!-- NAME --> and <!-- end -->."""
    if not (found := re.fullmatch(rf"(.*<!-- {name} -->\n)(.*?)(<!-- end -->.*)", read_text(page), re.DOTALL)):
        raise SystemExit(f"{page} has no place marked <!-- {name} -->.")
    return found.groups()
