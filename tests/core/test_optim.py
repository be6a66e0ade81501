import math
from itertools import chain

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from vitrail.building import build
from vitrail.recipes import load_recipe
from vitrail_core.blocks import MultiHeadAttention
from vitrail_core.optim import Muon, Optimizer, Schedule, Trapezoid, muon


def part(recipe, section, base, **offered):
    return build(section, load_recipe(recipe)[section], base, **offered)


def test_deit_schedule_is_the_references_epoch_by_epoch():
    def reference(epoch):
        e = max(epoch - 1, 0)
        return 1e-6 + e * (1e-3 - 1e-6) / 5 if e < 5 else 1e-5 + (1e-3 - 1e-5) * (1 + math.cos(math.pi * e / 300)) / 2

    schedule = part("deit-s", "schedule", Schedule)
    for epoch in range(300):
        for step in (epoch * 1251, epoch * 1251 + 1250):
            assert schedule.lr(1e-3, step, 300 * 1251) == pytest.approx(reference(epoch))


def test_vit_schedule_is_the_references_step_by_step():
    schedule = part("vit-b16", "schedule", Schedule)
    for t in (0, 1, 250, 499, 500, 501, 10_000, 19_999):
        expected = 0.03 * min(1, t / 500) * (1 + math.cos(math.pi * max(t - 500, 0) / 19_500)) / 2
        assert schedule.lr(0.03, t, 20_000) == pytest.approx(expected)


def test_deit_decays_the_matrices_and_the_distillation_token_only():
    network = part("deit-ti-distilled", "network", torch.nn.Module, num_classes=10, image_size=32)
    optimizer = part("deit-ti-distilled", "optimizer", Optimizer).build(network)
    decay = {parameter: group["weight_decay"] for group in optimizer.param_groups for parameter in group["params"]}
    for name, parameter in network.named_parameters():
        decayed = name.endswith("distillation.content") or (name.endswith("weight") and "norm" not in name)
        assert decay[parameter] == (0.05 if decayed else 0), name
    assert optimizer.defaults["fused"]


@pytest.mark.parametrize(
    ("recipe", "steps", "rates"),
    [
        ("detr-r50", 500 * 1848, {0: 1, 400 * 1848 - 1: 1, 400 * 1848: 0.1}),
        ("deformable-detr-r50", 50, {39: 1, 40: 0.1}),
        ("sparse-rcnn-r50", 270_000, {0: 0.01, 500: 0.505, 1000: 1, 209_999: 1, 210_000: 0.1, 250_000: 0.01}),
    ],
)
def test_detection_schedules_drop_where_their_papers_do(recipe, steps, rates):
    schedule = part(recipe, "schedule", Schedule)
    assert {step: schedule.lr(1.0, step, steps) for step in rates} == pytest.approx(rates)


@pytest.mark.parametrize(
    ("recipe", "name", "lr", "decay"),
    [
        ("detr-r50", "backbone.stages.1.0.conv1.weight", 1e-5, 1e-4),
        ("detr-r50", "decoder.norm.bias", 1e-4, 1e-4),
        ("deformable-detr-r50", "encoder.0.attention.offsets.bias", 2e-5, 1e-4),
        ("deformable-detr-r50", "first_queries.reference.weight", 2e-5, 1e-4),
        ("conditional-detr-r50", "decoder.reference.last.weight", 1e-4, 1e-4),
        ("yolos-ti", "backbone.norm.bias", 5e-5, 0),
        ("yolos-ti", "detection_tokens.content", 5e-5, 0),
        ("yolos-ti", "box_head.last.bias", 5e-5, 1e-4),
    ],
)
def test_each_detector_parameter_gets_its_papers_rate_and_decay(recipe, name, lr, decay):
    with torch.device("meta"):
        network = part(recipe, "network", torch.nn.Module, num_classes=91)
    groups, wanted = part(recipe, "optimizer", Optimizer).groups(network), network.get_parameter(name)
    [group] = [group for group in groups if any(each is wanted for each in group["params"])]
    assert (group["lr"], group["weight_decay"]) == pytest.approx((lr, decay))


def test_muon_steps_as_torchs_does_on_each_matrix_and_as_adamw_on_the_rest(monkeypatch):
    monkeypatch.setattr(muon, "has_native_bf16", lambda device: True)  # torch's always iterates in bf16
    network = nn.ModuleDict(
        {
            "attention": MultiHeadAttention(16, 2),
            "conv": nn.Conv2d(4, 48, 3),
            "tall": nn.Linear(16, 40),
            "head": nn.Linear(16, 3),
        }
    )

    def matrices(tensors):
        rest = dict(tensors)
        own = [*rest.pop("attention.qkv.weight").chunk(3), rest.pop("conv.weight").flatten(1)]
        return [*own, rest.pop("attention.out.weight"), rest.pop("tall.weight")], list(rest.values())

    before = [[each.clone() for each in part] for part in matrices(network.state_dict())]
    twins, others = ([nn.Parameter(each.clone()) for each in part] for part in before)
    ours = Muon(0.01, 0.5, no_decay_vectors=()).build(network)
    theirs = (
        torch.optim.Muon(twins, 0.01, 0.5, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, 0.01, weight_decay=0.5),
    )
    for _ in range(3):
        gradients = {name: torch.randn_like(each) for name, each in network.named_parameters()}
        for name, each in network.named_parameters():
            each.grad = gradients[name].clone()
        for twin, gradient in zip((*twins, *others), chain(*matrices(gradients)), strict=True):
            twin.grad = gradient.clone()
        for optimizer in (ours, *theirs):
            optimizer.step()
    own, rest = matrices(network.state_dict())
    assert_close(rest, [each.detach() for each in others])
    for mine, twin, start in zip(own, twins, before[0], strict=True):
        assert (mine - twin).norm() < 0.04 * (twin - start).norm()


def test_the_trapezoid_rises_stays_and_falls():
    rates = [Trapezoid(0.2, 0.5).lr(2, step, 10) for step in range(10)]
    assert rates == pytest.approx([1, 2, 2, 2, 2, 2, 1.6, 1.2, 0.8, 0.4])
