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


def update_table(page: Path, name: str, caption: str, columns: Sequence[str], order: list[str], row: list[str]) -> None:
    """The table's other rows stay, if they were measured as the `caption` says. Rows are named in their first cell."""
    lines = _parts(page, name)[1].splitlines()
    kept = [line[2:-2].split(" | ") for line in lines[4:]] if lines[:1] == [caption] else []
    rows = {cells[0].strip("`"): cells for cells in (*kept, row)}
    write_between_marks(page, name, f"{caption}\n\n{table(columns, [rows[each] for each in order if each in rows])}")


def _parts(page: Path, name: str) -> tuple[str, ...]:
    """What comes before, between and after the lines <!-- NAME --> and <!-- end -->."""
    if not (found := re.fullmatch(rf"(.*<!-- {name} -->\n)(.*?)(<!-- end -->.*)", read_text(page), re.DOTALL)):
        raise SystemExit(f"{page} has no place marked <!-- {name} -->.")
    return found.groups()
