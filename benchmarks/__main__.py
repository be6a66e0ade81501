"""The entry point: measure each row, print it, and put it in the docs."""

import argparse
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from benchmarks import commands, contest
from benchmarks.pages import DOCS, hardware, table, table_row, update_table
from benchmarks.products import product_rate
from benchmarks.rows import ROWS
from benchmarks.setting import USUAL_COUNTS, Setting
from benchmarks.tasks import TASKS
from vitrail_core.precision import has_native_bf16

COMMAND_ROWS = {f"commands-{name}": name for name in TASKS}
PEERS = ("timm", "transformers", "torchmetrics")


def _arguments(on_gpu: bool) -> argparse.Namespace:
    known = [*ROWS, *COMMAND_ROWS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Time Vitrail against its peers.")
    parser.add_argument("rows", nargs="*", metavar="ROW", default=known, help=f"default: {', '.join(known)}")
    for name in USUAL_COUNTS:
        parser.add_argument(f"--{name}", type=Path, metavar="DIR", help="in place of generated images")
    parser.add_argument("--batch", type=int, default=128 if on_gpu else 32, help="of the classifiers")
    parser.add_argument("--scene-batch", type=int, default=64 if on_gpu else 4, help="global, taken two at a time")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--at-once", type=int, default=1, metavar="N", help="warm up all rows first, N contenders at a time"
    )
    parser.add_argument("--bf16", action=argparse.BooleanOptionalAction, help="default: as the commands have it")
    parser.add_argument("--write", action="store_true", help="put the rows in docs/speed.md")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(known):
        parser.error(f"no such row: {', '.join(unknown)}")
    return arguments


def _measured(arguments: argparse.Namespace, setting: Setting) -> Iterator[tuple[Any, list[str]]]:
    """Each row's cells, after its table's name, columns and order."""
    rows = [row for row in arguments.rows if row in ROWS]
    for group in [rows] if arguments.at_once > 1 else [[row] for row in rows]:
        contests = [ROWS[row](setting) for row in group]
        held = contest.hold(contests, arguments.rounds, arguments.at_once)
        for row, each, reports in zip(group, contests, held, strict=True):
            cells = contest.cells(row, each, reports, product_rate(setting.device, each.bf16))
            yield ("peers", contest.COLUMNS, list(ROWS)), cells
    for task in (COMMAND_ROWS[row] for row in arguments.rows if row not in ROWS):
        recipes = [each.recipe for each in TASKS.values()]
        yield ("commands", commands.COLUMNS, recipes), commands.command_cells(task, setting)


def main() -> None:
    os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", HF_HUB_DISABLE_PROGRESS_BARS="1")
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # the usual check would keep CUDA from forked processes
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    arguments = _arguments(device.type == "cuda")
    bf16 = (has_native_bf16(device.type), False) if arguments.bf16 is None else (arguments.bf16,) * 2
    given = {name: root.resolve() for name in USUAL_COUNTS if (root := getattr(arguments, name))}
    training, predicting = ("bf16" if each else "fp32" for each in bf16)
    caption = (
        f"{hardware(*PEERS)}. Training is in {training} and prediction in {predicting}, with batches of "
        f"{arguments.batch} and {arguments.scene_batch}, over {arguments.rounds} rounds. Images are generated"
        + (f", but for samples of the real sets ({', '.join(f'`--{name}`' for name in given)})." if given else ".")
    )
    print(f"{caption}\n\n{table(contest.COLUMNS, [])}")
    with tempfile.TemporaryDirectory() as scratch:
        setting = Setting(device, bf16[0], bf16[1], arguments.batch, arguments.scene_batch, given, Path(scratch))
        for (name, columns, order), cells in _measured(arguments, setting):
            print(table_row(cells), flush=True)
            if arguments.write:
                update_table(DOCS / "speed.md", f"{name} on {device.type}", caption, columns, order, cells)


if __name__ == "__main__":
    main()
