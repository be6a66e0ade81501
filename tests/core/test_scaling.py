"""The parts of "Scaling Vision Transformers"."""

import copy
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from timm.layers import AttentionPoolLatent
from torch import nn
from torch.testing import assert_close

from tests.helpers import randomised
from vitrail.building import build
from vitrail.recipes import load_recipe
from vitrail_core.blocks import LayerSpec
from vitrail_core.losses import SigmoidCrossEntropy
from vitrail_core.models import ScaledViT
from vitrail_core.models.scaled_vit import AttentionPool
from vitrail_core.optim import Optimizer, Schedule
from vitrail_core.probe import Probe
from vitrail_core.scaling_law import ScalingLaw, frontier


def test_attention_pooling_equals_timms():
    theirs, ours = (
        randomised(AttentionPoolLatent(32, num_heads=4, norm_layer=nn.LayerNorm)),
        AttentionPool(LayerSpec(32, 4, 128)),
    )
    parts = {
        "attention.out": theirs.proj,
        "norm": theirs.norm,
        "feed_forward.expand": theirs.mlp.fc1,
        "feed_forward.contract": theirs.mlp.fc2,
    }
    tensors = {f"{name}.{kind}": getattr(part, kind) for name, part in parts.items() for kind in ("weight", "bias")}
    tensors |= {
        f"attention.qkv.{kind}": torch.cat([getattr(theirs.q, kind), getattr(theirs.kv, kind)])
        for kind in ("weight", "bias")
    }
    ours.load_state_dict(tensors | {"query": theirs.latent[0]})
    tokens = torch.randn(3, 20, 32)
    assert_close(ours(tokens), theirs(tokens), atol=1e-5, rtol=0)


def test_the_first_loss_is_summed_over_the_classes():
    logits = ScaledViT(1000, 8, 4, 16, 1, 2, 16)(torch.randn(4, 3, 8, 8)).logits
    assert SigmoidCrossEntropy()(logits, torch.eye(1000)[:4]).item() == pytest.approx(10 + 1000 * 4.54e-5, abs=1e-4)


def test_checkpointing_changes_no_gradient():
    plain, images = randomised(ScaledViT(5, 8, 4, 16, 2, 2, 16)).train(), torch.randn(4, 3, 8, 8)
    again = copy.deepcopy(plain)
    again.backbone.checkpointing, calls = True, []
    again.backbone.layers[0].register_forward_pre_hook(lambda *_: calls.append(1))
    assert_close(
        *(torch.autograd.grad(each(images).logits.square().sum(), list(each.parameters())) for each in (plain, again))
    )
    assert len(calls) == 2


def test_the_schedule_is_the_papers():
    schedule = build("schedule", load_recipe("vit-giant14")["schedule"], Schedule)
    for t in (0, 5000, 10_000, 40_000, 950_000, 990_000):
        expected = min(1, t / 1e4) * math.sqrt(1e4 / max(t, 1e4)) * min(1, (1e6 - t) / 5e4)
        assert schedule.lr(1, t, 10**6) == pytest.approx(expected)


def in_the_authors_layout(name, tensor, heads):
    """Batch axes first, and the two that may be factored last."""
    if name.endswith("qkv.weight"):
        return tensor.view(3 * heads, -1, tensor.shape[1])
    if name.endswith("out.weight"):
        return tensor.view(len(tensor), heads, -1).transpose(0, 1)
    return tensor.flatten(0, 1) if name.endswith("grid") else tensor


def test_adafactor_follows_a_direct_statement_of_the_papers():
    network = randomised(ScaledViT(40, 24, 4, 64, 1, 2, 48))
    settings = build("optimizer", load_recipe("vit-giant14")["optimizer"] | {"lr": 0.01}, Optimizer)
    optimizer, expected, moments = settings.build(network), copy.deepcopy(network).double().requires_grad_(False), {}
    for t in range(4):
        beta2 = min(0.999, 1 - (t + 1) ** -0.8)
        for (name, ours), theirs in zip(network.named_parameters(), expected.parameters(), strict=True):
            ours.grad = (
                torch.randn_like(ours) * torch.rand_like(ours) * torch.linspace(1, 9, ours.numel()).view_as(ours)
            )
            g, theta = (in_the_authors_layout(name, each, 2) for each in (ours.grad.double(), theirs))
            average, m = moments.get(name, (0, torch.zeros(())))
            v = average = beta2 * average + (1 - beta2) * (g**2 + 1e-30)  # a mean of averages is an average of means
            if g.ndim in (2, 3) and min(g.shape[-2:]) >= 32:
                v = v.mean(-1, keepdim=True) * v.mean(-2, keepdim=True) / v.mean((-2, -1), keepdim=True)
            m = 0.9 * m.double() + 0.1 * g / v.sqrt()
            kappa = 100 if name == "head.weight" else name.endswith("weight") and ours.ndim > 1
            theta -= 0.01 * (m + 0.03 * kappa * theta)
            moments[name] = average, m.bfloat16()
        optimizer.step()
    assert_close(
        network.double().state_dict(), expected.state_dict(), atol=6e-5, rtol=0
    )  # a bf16 momentum may round apart
    assert {state["momentum"].dtype for state in optimizer.state.values()} == {torch.bfloat16}


@given(st.integers(0, 999), st.sampled_from([6, 60]), st.sampled_from([1.0, 1024.0]))
def test_the_probe_is_scikit_learns_ridge(seed, count, ridge):
    rng = np.random.default_rng(seed)
    (support, tested), labels = (3 + 2 * rng.normal(size=(n, 20)) for n in (count, 9)), 2 * (np.arange(count) % 3)

    def prepared(x):
        return np.column_stack([(x - support.mean(0)) / (support.std(0) + 1e-5), np.full(len(x), 100)])

    expected = (
        Ridge(ridge, fit_intercept=False)
        .fit(prepared(support), 2 * np.eye(3)[labels // 2] - 1)
        .predict(prepared(tested))
    )
    probe = Probe.fit(torch.from_numpy(support), torch.from_numpy(labels), ridge)
    np.testing.assert_allclose(probe.scores(torch.from_numpy(tested)), expected, atol=1e-8)
    assert probe.predict(torch.from_numpy(tested)).tolist() == (2 * expected.argmax(1)).tolist()


@settings(max_examples=12)
@given(
    st.integers(0, 999),
    st.sampled_from([(0.26, 0.35, 0.09, 0.01), (0.63, 0.32, 0.12, 0.52)]),
    st.sampled_from([1, 1e18]),
)
def test_the_fit_recovers_known_constants_from_noisy_points_in_any_unit(seed, constants, unit):
    (a, b, c, d), compute = constants, np.logspace(-3, 4, 60)
    errors = ScalingLaw(*constants)(compute) * np.random.default_rng(seed).lognormal(0, 0.005, 60)
    law = ScalingLaw.fit(compute * unit, errors)
    assert (law.a / unit**law.b, law.b, law.c, law.d / unit) == pytest.approx((a, b, c, d), rel=0.1)


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6)), min_size=1, max_size=12))
def test_the_frontier_is_what_nothing_dominates(points):
    kept = {(x, y) for x, y in points if not any(u <= x and v <= y and (u, v) != (x, y) for u, v in points)}
    assert [points[place] for place in frontier(*np.array(points, float).T)] == sorted(kept)
