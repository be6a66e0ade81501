"""Timing contenders in turn, so that a machine's drift touches all of them alike."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import torch

from benchmarks.apart import Apart
from vitrail.config import Config, layer
from vitrail.plan import Plan
from vitrail.recipes import load_recipe
from vitrail.stage import complete_plan

Work = Callable[[], object]

COLUMNS = ("Row", "Vitrail, images/s", "Peer", "As shipped", "Ratio (range)", "Tuned", "Ratio (range)", "Peak GB")
HEADER = f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|"


@dataclass(frozen=True)
class Setting:
    device: torch.device
    bf16: bool
    batch: int
    scene_batch: int
    data: Path
    coco: Path
    ade20k: Path
    tusimple: Path
    scratch: Path

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)


@dataclass(frozen=True)
class Contest:
    peer: str
    images: int  # that one call of any contender handles
    ours: Work
    shipped: Work | None = None
    tuned: Work | None = None


def recipe_stage(name: str, root: Path, overrides: Config) -> Config:
    """Our side is always built from the recipe that users run."""
    data = {"root": str(root), "num_workers": 0}
    return complete_plan(Plan.of(load_recipe(name), layer({"data": data}, overrides))).first


def run_contest(name: str, contest: Contest, rounds: int) -> str:
    """A table row: median rates, and the median and range of the ratios within each round."""
    contenders = [work for work in (contest.ours, contest.shipped, contest.tuned) if work]
    seconds: list[list[float]] = [[] for _ in contenders]
    for work in contenders:  # compiles, tunes kernels and fills caches
        work()
    for turn in range(rounds):
        for place in ((turn + offset) % len(contenders) for offset in range(len(contenders))):
            seconds[place].append(_timed(contenders[place]))
    cells = [name, f"{contest.images / median(seconds[0]):,.2f}", contest.peer]
    for peer in seconds[1:]:
        ratios = [theirs / ours for theirs, ours in zip(peer, seconds[0], strict=True)]
        cells += [
            f"{contest.images / median(peer):,.2f}",
            f"**{median(ratios):.2f}** ({min(ratios):.2f}–{max(ratios):.2f})",
        ]
    cells += ["", ""] * (3 - len(contenders))
    cells.append(" / ".join(f"{work.peak / 1e9:.1f}" for work in contenders if isinstance(work, Apart)))
    return f"| {' | '.join(cells)} |"


def _timed(work: Work) -> float:
    def now() -> float:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return time.perf_counter()

    start = now()
    work()
    return now() - start
