"""Timing contenders in turn, so that a machine's drift touches all of them alike."""

from contextlib import ExitStack
from dataclasses import dataclass
from statistics import median

import numpy as np

from benchmarks.turns import Apart, Contender, Form, Report

COLUMNS: tuple[str, ...] = (
    "Row",
    "Images/s",
    "Of the peak GFLOPS",
    "Peer",
    "Against it as shipped",
    "At its best",
    "Peak GB",
)
EAGER = (Form.SHIPPED, Form.TUNED)


@dataclass(frozen=True)
class Contest:
    peer: str
    images: int  # in one round
    contender: Contender
    forms: tuple[Form, ...] = (*EAGER, Form.COMPILED)  # of the peer
    bf16: bool = False
    tolerance: float = 1e-4  # between answers
    more_rounds: int = 1  # times as many, where a small difference must show


def hold(contest: Contest, rounds: int) -> dict[Form, list[Report]]:
    """Each form's warm-up, and then its rounds. The last round repeats the warm-up's inputs; the rest are new."""
    with ExitStack() as stack:
        sides = {form: Apart(contest.contender, form) for form in (Form.OURS, *contest.forms)}
        for side in sides.values():
            stack.callback(side.end)
        reports: dict[Form, list[Report]] = {form: [] for form in sides}
        for turn, number in enumerate([*range(rounds * contest.more_rounds), 0]):
            for form in np.roll(np.array(list(sides)), -turn):
                report = sides[form].take_turn(number)
                # A new shape may make a peer compile again, which a long run would hardly feel.
                reports[form].append(sides[form].take_turn(number) if turn and report.compiled else report)
            _require_agreement({form: own[-1].answer for form, own in reports.items()}, contest.tolerance)
    return reports


def _require_agreement(answers: dict[Form, np.ndarray | None], tolerance: float) -> None:
    for form, answer in answers.items():
        if (ours := answers[Form.OURS]) is not None:
            assert answer is not None, f"the peer {form.value} gave no answer"
            np.testing.assert_allclose(ours, answer, atol=tolerance, rtol=0, err_msg=f"against the peer {form.value}")


def cells(name: str, contest: Contest, reports: dict[Form, list[Report]], product_rate: float) -> list[str]:
    """A ratio is the median and range of those within each round. The best form is the one that leaves us least."""
    (warm_up, *ours), peers = reports[Form.OURS], {form: reports[form][1:] for form in contest.forms}
    ratios = {
        form: [theirs.seconds / own.seconds for theirs, own in zip(rounds, ours, strict=True)]
        for form, rounds in peers.items()
    }
    best = min(ratios, key=lambda form: median(ratios[form]), default=None)

    def ratio(form: Form | None) -> str:
        own = form and ratios.get(form)
        return f"**{_rounded(median(own))}** ({_rounded(min(own))}–{_rounded(max(own))})" if own else "–"

    share = warm_up.operations / ours[-1].seconds / product_rate
    shown = dict.fromkeys(form for form in (Form.OURS, Form.SHIPPED, best) if form in reports)
    return [
        f"`{name}`",
        _rounded(contest.images / median(each.seconds for each in ours)),
        f"{share:.0%} of {product_rate / 1e9:,.0f}" if share >= 0.02 else "–",
        contest.peer or "–",
        ratio(Form.SHIPPED),
        ratio(best) + (", compiled" if best is Form.COMPILED else ""),
        " / ".join(f"{reports[form][-1].peak_bytes / 1e9:.1f}" for form in shown if form),
    ]


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"
