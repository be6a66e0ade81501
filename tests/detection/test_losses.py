"""Box geometry, the matcher and the criterion."""

import itertools
import math

import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close
from transformers.loss.loss_deformable_detr import DeformableDetrHungarianMatcher, DeformableDetrImageLoss
from transformers.loss.loss_for_object_detection import HungarianMatcher, ImageLoss

from tests.detection.oracles import random_objects
from tests.helpers import host_waits
from vitrail.building import build
from vitrail.recipes import load_recipe
from vitrail_core.boxes import generalised_iou, to_centres, to_corners
from vitrail_core.exchange import BoxOutputs
from vitrail_core.losses import BoxL1, SetCriterion, SoftmaxClasses
from vitrail_core.losses.matching import match

COUNTS = st.lists(st.integers(0, 9), min_size=1, max_size=4)
SEEDS = st.integers(0, 10_000)


def criterion_of(recipe):
    return build("loss", load_recipe(recipe)["loss"], nn.Module)


def random_outputs(images, columns, layers=3, queries=7):
    boxes = 0.05 + 0.9 * torch.rand(layers, images, queries, 4)
    return BoxOutputs(torch.randn(layers, images, queries, columns).requires_grad_(), boxes.requires_grad_())


def total(terms):
    return sum(term.weight * term.value for term in terms.values())


@given(SEEDS)
def test_generalised_iou_matches_torchvision_and_ignores_the_scale_of_each_axis(seed):
    torch.manual_seed(seed)
    a, b = (to_corners(0.01 + torch.rand(count, 4)) for count in (5, 4))
    ours, scale = generalised_iou(a[:, None], b), torch.tensor([1333, 800, 1333, 800])
    assert_close(ours, torchvision.ops.generalized_box_iou(a, b))
    assert_close(ours, generalised_iou(a[:, None] * scale, b * scale))
    assert_close(to_corners(to_centres(a)), a)


@given(st.lists(st.integers(0, 5), min_size=1, max_size=3), st.integers(1, 4), SEEDS)
def test_matching_finds_the_cheapest_of_all_assignments(counts, queries, seed):
    torch.manual_seed(seed)
    costs = [torch.randn(2, len(counts), each, max(1, *counts)) for each in (queries, queries + 1)]
    for cost, matches in zip(costs, match(costs, counts), strict=True):
        for layer, (image, count) in itertools.product(range(2), enumerate(counts)):
            own = matches.image[layer] == image
            rows, columns, table = matches.query[layer, own], matches.target[layer, own], cost[layer, image, :, :count]
            assert len(rows) == len(set(rows.tolist())) == len(set(columns.tolist())) == min(table.shape)
            wide = (table if table.shape[0] <= count else table.T).tolist()
            ways = itertools.permutations(range(max(table.shape)), min(table.shape))
            best = min(sum(row[column] for row, column in zip(wide, way, strict=True)) for way in ways)
            assert table[rows, columns].sum().item() == pytest.approx(best, abs=1e-5)


@pytest.mark.parametrize("recipe", ["detr-r50", "deformable-detr-r50"])
@given(counts=COUNTS, seed=SEEDS)
def test_every_term_of_every_layer_matches_transformers(recipe, counts, seed):
    torch.manual_seed(seed)
    if recipe == "detr-r50":
        columns, class_weight, oracle = 6, 1, ImageLoss(HungarianMatcher(1, 5, 2), 5, 0.1, ["labels", "boxes"])
    else:
        matcher = DeformableDetrHungarianMatcher(2, 5, 2)
        columns, class_weight, oracle = 5, 2, DeformableDetrImageLoss(matcher, 5, 0.25, ["labels", "boxes"])
    outputs, (objects, labels) = random_outputs(len(counts), columns), random_objects(counts)
    *earlier, last = ({"logits": logits, "pred_boxes": boxes} for logits, boxes in zip(*outputs[:2], strict=True))
    theirs, ours = oracle(last | {"auxiliary_outputs": earlier}, labels), criterion_of(recipe)(outputs, objects)
    expected = 0
    for name, key, weight in (("classes", "loss_ce", class_weight), ("l1", "loss_bbox", 5), ("giou", "loss_giou", 2)):
        auxiliary = theirs[f"{key}_0"] + theirs[f"{key}_1"]
        assert_close(
            (ours[name].value, ours[f"{name}_auxiliary"].value), (theirs[key], auxiliary), atol=1e-5, rtol=1e-5
        )
        expected = expected + weight * (theirs[key] + auxiliary)
    assert_close(*(torch.autograd.grad(each, outputs[:2]) for each in (total(ours), expected)), atol=1e-4, rtol=1e-4)


def test_proposals_are_matched_on_their_own_with_every_label_zero():
    criterion, (objects, _) = criterion_of("deformable-detr-r50-two-stage"), random_objects([2, 3])
    proposals = random_outputs(2, 5, layers=1, queries=30)
    both = criterion(random_outputs(2, 5)._replace(proposals=proposals), objects)
    alone = criterion(proposals, objects._replace(labels=0 * objects.labels))
    assert {name: both[f"{name}_proposals"] for name in alone} == alone


def test_sparse_rcnn_measures_l1_between_corners():
    objects = random_objects([1])[0]
    wider = objects.boxes[None] + torch.tensor([0.1, 0, 0.1, 0])
    terms = criterion_of("sparse-rcnn-r50")(BoxOutputs(torch.zeros(1, 1, 1, 5), wider), objects)
    assert terms["l1"].value.item() == pytest.approx(0.05 + 0.15)


def test_a_term_can_count_only_in_the_matching_or_only_in_the_loss():
    objects = random_objects([1], classes=1)[0]
    boxes = torch.stack([objects.boxes[0, 0], objects.boxes[0, 0] + 0.1])[None, None]
    outputs = BoxOutputs(torch.tensor([[[[0.0, 1.0], [1.0, 0.0]]]]), boxes)  # the worse box is the surer one
    terms = SetCriterion({"classes": SoftmaxClasses(0, cost=1), "l1": BoxL1(1, cost=0)})(outputs, objects)
    assert {name: term.value.item() for name, term in terms.items()} == {"l1": pytest.approx(0.4)}


@pytest.mark.parametrize(("recipe", "columns"), [("detr-r50", 6), ("sparse-rcnn-r50", 5)])
def test_with_no_objects_the_loss_is_finite_has_the_same_terms_and_reaches_both_heads(recipe, columns):
    outputs = random_outputs(2, columns)
    empty, full = (criterion_of(recipe)(outputs, random_objects(counts)[0]) for counts in ([0, 0], [1, 2]))
    assert empty.keys() == full.keys()
    assert empty["l1"].value == empty["giou"].value == 0 < empty["classes"].value < math.inf
    by_logits, by_boxes = torch.autograd.grad(total(empty), outputs[:2])
    assert by_logits.isfinite().all()
    assert not by_boxes.any()


@pytest.mark.parametrize(("recipe", "columns"), [("detr-r50", 6), ("deformable-detr-r50", 5)])
def test_half_precision_outputs_are_matched_and_scored_in_fp32(recipe, columns):
    outputs, objects = random_outputs(2, columns), random_objects([3, 4])[0]
    half = outputs._replace(logits=outputs.logits.bfloat16())
    with torch.autocast("cpu", torch.bfloat16):
        mixed = criterion_of(recipe)(half, objects)
    assert mixed == criterion_of(recipe)(half._replace(logits=half.logits.float()), objects)


def test_outputs_that_are_not_finite_give_such_a_loss_and_no_assertion():
    outputs = BoxOutputs(*(each * math.nan for each in random_outputs(2, 6)[:2]))
    assert total(criterion_of("detr-r50")(outputs, random_objects([3, 4])[0])).isnan()


def test_all_layers_and_the_proposals_are_matched_with_one_copy_to_the_host():
    outputs = random_outputs(2, 5, layers=6)._replace(proposals=random_outputs(2, 5, 1, 30))
    criterion, objects = criterion_of("deformable-detr-r50-two-stage"), random_objects([3, 4])[0]
    with host_waits() as waits:
        total(criterion(outputs, objects)).backward()
    assert waits == ["cpu"]
