"""LSTR and its loss, against the authors' weights and direct statements."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from benchmarks.plain_lstr import PlainLstr
from datamodules.tusimple.batches import lane_targets
from tests.helpers import randomised
from vitrail.building import build
from vitrail.recipes import load_recipe
from vitrail_core.exchange import LaneOutputs
from vitrail_core.lanes.curves import curves_at_rows
from vitrail_core.weights import build_network, read_weights


def from_recipe(section):
    return build(section, load_recipe("lstr")[section], torch.nn.Module)


def total(terms):
    return sum(term.weight * term.value for term in terms.values())


def test_it_has_the_authors_number_of_parameters():
    count = sum(parameter.numel() for parameter in from_recipe("network").parameters())
    assert count == load_recipe("lstr")["about"]["parameters"] == 765_754


def test_the_authors_weights_give_the_known_answer_to_a_blank_input(lstr_checkpoint):
    with torch.no_grad():
        logits, curves = (
            part[0, 0] for part in build_network(read_weights(str(lstr_checkpoint)))(torch.zeros(1, 3, 360, 640))
        )
    road = [-0.0242, 0.0104, 0.0846, 0.1739]
    expected = [[0.1680, 0.8060, *road, 0.6522, -0.1582], [0.1979, 0.9600, *road, -0.1812, -0.2545]]
    assert_close(curves[[0, 5]], torch.tensor(expected), atol=1e-4, rtol=0)
    assert_close(logits[[0, 5]].flip(1), torch.tensor([[3.1819, -1.3203], [0.2262, 0.6328]]), atol=1e-4, rtol=0)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("rotated", [False, True])
def test_it_equals_its_plain_form(rotated, device):
    plain = randomised(PlainLstr())
    torch.save({f"module.{name}": each for name, each in plain.state_dict().items()}, "LSTR.pkl")
    images, spans, mask = torch.randn(5, 3, 360, 640), None, None
    if rotated:
        spans = (torch.tensor([-100, 500]) + torch.arange(360)[:, None] * torch.rand(5, 1, 1)).long()
        mask = (torch.arange(640) < spans[..., :1]) | (torch.arange(640) >= spans[..., 1:])
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        ours = build_network(read_weights("LSTR.pkl")).to(device)(
            images.to(device), spans if spans is None else spans.to(device)
        )
        logits, curves = plain(images.flip(1), mask)
    assert_close((ours.logits[0].flip(-1).cpu(), ours.curves[0].cpu()), (logits, curves), atol=1e-4, rtol=0)


def direct_loss(outputs, lanes):
    """One pair at a time, and every assignment tried."""
    shortest, count = min(map(len, itertools.chain(*lanes)), default=0), max(sum(map(len, lanes)), 1)
    loss = 0
    for logits, curves in zip(*outputs, strict=True):
        labels = torch.ones(logits.shape[:2], dtype=torch.long)
        for image, own in enumerate(lanes):

            def distance(query, lane, own=own, curves=curves[image]):
                (alpha, beta, k, f, m, n, b, b_prime), (x, y) = curves[query], own[lane].T
                error = (k / (y - f) ** 2 + m / (y - f) + n + b * y - b_prime - x).abs().sum()
                top = min(each[0, 1] for each in own)
                return 5 * (shortest / len(x)) ** 0.5 * error + 2 * (alpha - top).abs() + 2 * (beta - y[-1]).abs()

            chances = logits[image].softmax(-1)[:, 0]
            best = min(
                itertools.permutations(range(logits.shape[1]), len(own)),
                key=lambda queries, p=chances: sum(distance(q, lane) - 3 * p[q] for lane, q in enumerate(queries)),
            )
            labels[image, list(best)] = 0
            loss = loss + sum(distance(query, lane) for lane, query in enumerate(best)) / count
        loss = loss + 3 * F.cross_entropy(logits.flatten(0, 1), labels.flatten())
    return loss


def random_case(lengths, seed):
    torch.manual_seed(seed)
    lanes = [[(0.3 + 0.7 * torch.rand(n, 2)).sort(0).values for n in own] for own in lengths]
    points = np.full((len(lanes), 3, 6, 2), np.nan)
    for image, own in enumerate(lanes):
        for place, lane in enumerate(own):
            points[image, place, : len(lane)] = lane
    outputs = LaneOutputs(torch.randn(2, len(lanes), 4, 2), 0.2 * torch.rand(2, len(lanes), 4, 8))
    return (
        LaneOutputs(*(part.requires_grad_() for part in outputs)),
        points,
        [[x for x in own if len(x)] for own in lanes],
    )


LENGTHS = st.lists(st.lists(st.integers(0, 6), max_size=3), min_size=2, max_size=3)


@given(LENGTHS, st.integers(0, 999))
def test_the_loss_and_its_gradient_equal_a_direct_statement(lengths, seed):
    outputs, points, lanes = random_case(lengths, seed)
    ours, theirs = total(from_recipe("loss")(outputs, lane_targets(points, slice(None)))), direct_loss(outputs, lanes)
    assert_close(ours, theirs)
    gradients = (torch.autograd.grad(loss, outputs, materialize_grads=True) for loss in (ours, theirs))
    assert_close(*gradients, atol=1e-4, rtol=1e-4)


@given(LENGTHS, st.integers(0, 999))
def test_the_loss_does_not_depend_on_how_the_global_batch_is_cut(lengths, seed):
    (outputs, points, _), criterion = random_case(lengths, seed), from_recipe("loss")

    def share(own):
        part = LaneOutputs(*(each[:, own] for each in outputs))
        return total(criterion(part, lane_targets(points, own))) * len(points[own]) / len(points)

    assert_close(share(slice(1)) + share(slice(1, None)), share(slice(None)))


def test_the_loss_is_finite_on_the_pole():
    outputs, points, _ = random_case([[3], []], 0)
    for pole in (points[0, 0, 1, 1], 1.0):  # a real point, and where the padding is
        outputs.curves.data[..., 3] = pole
        loss = total(from_recipe("loss")(outputs, lane_targets(points, slice(None))))
        assert loss.isfinite()
        assert torch.autograd.grad(loss, outputs.curves)[0].isfinite().all()


def test_curves_stay_in_fp32_under_autocast():
    with torch.autocast("cpu", torch.bfloat16):
        curves = from_recipe("network")(torch.randn(2, 3, 64, 64)).curves
    assert (curves != curves.bfloat16().float()).float().mean() > 0.9


def test_a_curve_is_sampled_between_its_ends_in_the_frames_own_pixels():
    curves = torch.tensor([[0.2, 0.8, 0, 0, 0, 0.5, 1, 0.25], [0, 1, 0, 0, 0, 0.6, -1, 0], [0, 1, *[torch.nan] * 6]])
    found = curves_at_rows(curves, np.array([10.0, 50, 75, 90]), 100, 400)
    assert found.tolist() == [[-2, 300, 400, -2], [200, 40, -2, -2], [-2] * 4]
