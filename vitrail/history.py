"""history.csv: one row for each step at which anything was logged."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vitrail_core.errors import InputError
from vitrail_core.files import read_text, write_text


class History:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows: dict[int, dict[str, Any]] = {}
        try:
            for row in csv.DictReader(io.StringIO(read_text(path) if path.is_file() else "")):
                step, stage = int(row.pop("step")), row.pop("stage")
                self.add(stage, step, {name: float(text) for name, text in row.items() if text})
        except KeyError, TypeError, ValueError:
            raise InputError(
                f"{path} is not as the run left it. Restore it, or remove it to go on without it."
            ) from None

    def add(self, stage: str, step: int, values: Mapping[str, float]) -> None:
        self.rows.setdefault(step, {"stage": stage, "step": step}).update(values)

    def forget_after(self, step: int) -> None:
        self.rows = {at: row for at, row in self.rows.items() if at <= step}

    def series(self) -> dict[str, dict[int, float]]:
        """Each logged name's values by step."""
        series: dict[str, dict[int, float]] = {}
        for step in sorted(self.rows):
            for name in self.rows[step].keys() - {"stage", "step"}:
                series.setdefault(name, {})[step] = self.rows[step][name]
        return dict(sorted(series.items()))

    def save(self) -> None:
        names, text = list(self.series()), io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(["stage", "step", *names])
        for step, row in sorted(self.rows.items()):
            writer.writerow([row["stage"], step, *(f"{row[name]:.8g}" if name in row else "" for name in names)])
        write_text(self.path, text.getvalue())
