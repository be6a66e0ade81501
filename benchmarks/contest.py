"""Timing contenders in turn, so that a machine's drift touches all of them alike."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from statistics import median

import numpy as np
import torch

from benchmarks.turns import Apart, Contender, Form, Report

COLUMNS: tuple[str, ...] = (
    "Row",
    "Images/s",
    "Of the peak GFLOPS",
    "Peer",
    "Against it as shipped",
    "At its best",
    "At its best, against our `--compile`",
    "Peak GB",
)
EAGER = (Form.SHIPPED, Form.TUNED)


@dataclass(frozen=True)
class Contest:
    peer: str
    images: int  # in one round
    contender: Contender
    forms: tuple[Form, ...] = (*EAGER, Form.COMPILED, Form.OURS_COMPILED)  # beside ours
    bf16: bool = False
    tolerance: float = 1e-4  # between answers
    more_rounds: int = 1  # times as many, where a small difference must show


Reports = dict[Form, list[Report]]


def hold(contests: Sequence[Contest], rounds: int, at_once: int) -> Iterator[Reports]:
    """For each contest, each form's warm-up and then its rounds. So many contenders may warm up `at_once`."""
    with ExitStack() as stack:
        sides = [{form: Apart(each.contender, form) for form in (Form.OURS, *each.forms)} for each in contests]
        everyone = [side for own in sides for side in own.values()]
        for side in everyone:
            stack.callback(side.end)
        with ThreadPoolExecutor(at_once) as threads:
            warm_ups = dict(zip(everyone, threads.map(Apart.warm_up, everyone), strict=True))
        for contest, own in zip(contests, sides, strict=True):
            yield _rounds(contest, own, {form: [warm_ups[side]] for form, side in own.items()}, rounds)


def _rounds(contest: Contest, sides: dict[Form, Apart], reports: Reports, rounds: int) -> Reports:
    """The last round repeats the warm-up's inputs; the rest are new."""
    for side in sides.values() if torch.cuda.is_available() else ():
        side.warm_up()  # again, to take its memory back
    for turn, number in enumerate([*range(1, rounds * contest.more_rounds), 0], start=1):
        for form in np.roll(np.array(list(sides)), -turn):
            report = sides[form].take_turn(number)
            # A new shape may make a contender compile again, which a long run would hardly feel.
            reports[form].append(sides[form].take_turn(number) if report.compiled else report)
        _require_agreement({form: own[-1].answer for form, own in reports.items()}, contest.tolerance)
    for side in sides.values():
        side.end()
    return reports


def _require_agreement(answers: dict[Form, np.ndarray | None], tolerance: float) -> None:
    for form, answer in answers.items():
        if (ours := answers[Form.OURS]) is not None:
            assert answer is not None, f"the peer {form.value} gave no answer"
            np.testing.assert_allclose(ours, answer, atol=tolerance, rtol=0, err_msg=f"against the peer {form.value}")


def cells(name: str, contest: Contest, reports: Reports, product_rate: float) -> list[str]:
    """A ratio is the median and range of those within each round. The best form is the one that leaves us least."""

    def ratios(form: Form, own: Form = Form.OURS) -> list[float]:
        return [theirs.seconds / ours.seconds for theirs, ours in zip(reports[form], reports[own], strict=True)][1:]

    def ratio(form: Form, own: Form = Form.OURS) -> str:
        if not {form, own} <= reports.keys():
            return "–"
        each = ratios(form, own)
        return f"**{_rounded(median(each))}** ({_rounded(min(each))}–{_rounded(max(each))})"

    warm_up, *ours = reports[Form.OURS]
    best = min(reports.keys() - {Form.OURS, Form.OURS_COMPILED}, key=lambda form: median(ratios(form)))
    share = warm_up.operations / ours[-1].seconds / product_rate
    shown = dict.fromkeys(form for form in (Form.OURS, Form.SHIPPED, best) if form in reports)
    return [
        f"`{name}`",
        _rounded(contest.images / median(each.seconds for each in ours)),
        f"{share:.0%} of {product_rate / 1e9:,.0f}" if share >= 0.02 else "–",
        contest.peer,
        ratio(Form.SHIPPED),
        ratio(best) + (", compiled" if best is Form.COMPILED else ""),
        ratio(best, Form.OURS_COMPILED),
        " / ".join(f"{reports[form][-1].peak_bytes / 1e9:.1f}" for form in shown),
    ]


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"
