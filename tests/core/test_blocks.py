"""The shared blocks, against PyTorch's own transformer layers and direct statements of the formulas."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import zoom
from torch import nn
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from tests.helpers import randomised
from vitrail_core import blocks, linear
from vitrail_core.blocks import DecoderLayer, EncoderLayer, LayerSpec, MultiHeadAttention
from vitrail_core.weights.renaming import renamed

ATTENTION_NAMES = {"in_proj_": "qkv.", r"out_proj\.": "out."}


def load_from_torch(ours, theirs, norms):
    rules = {r"linear1\.": "feed_forward.expand.", r"linear2\.": "feed_forward.contract."}
    rules |= {rf"norm{number}\.": f"{name}_norm." for number, name in enumerate(norms, start=1)}
    for their_name, name in (("self_attn", "attention"), ("multihead_attn", "cross_attention")):
        rules |= {rf"{their_name}\.{old}": f"{name}.{new}" for old, new in ATTENTION_NAMES.items()}
    ours.load_state_dict(renamed(randomised(theirs).state_dict(), rules))


def padding_of(*lengths, total):
    return torch.arange(total) >= torch.tensor(lengths)[:, None]


def future(length):
    return torch.ones(length, length, dtype=torch.bool).triu(1)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("placed", [False, True])
@pytest.mark.parametrize("cross", [False, True])
def test_attention_and_its_weights_match_torch(cross, placed, padded, causal):
    theirs, ours = randomised(nn.MultiheadAttention(16, 4, batch_first=True)), MultiHeadAttention(16, 4)
    ours.load_state_dict(renamed(theirs.state_dict(), ATTENTION_NAMES))
    x, memory, positions, memory_positions = torch.randn(4, 2, 5, 16)
    padding = padding_of(5, 3, total=5) if padded else None
    queries, values = x + placed * positions, memory if cross else x
    keys = memory + placed * memory_positions if cross else queries
    mask = future(5) if causal else None
    expected, weights = theirs(queries, keys, values, padding, attn_mask=mask, average_attn_weights=False)
    given_positions = (positions, memory_positions) if placed else (None, None)
    with blocks.recorded_attention(ours) as recorded:
        actual = ours(x, given_positions[0], memory if cross else None, given_positions[1], padding, causal)
    ours(x)
    assert_close(actual, expected)
    assert_close(recorded, [weights])


@pytest.mark.parametrize("qkv_bias", [True, False])
def test_a_few_queries_skip_the_projections_for_the_same_outputs_and_gradients(qkv_bias):
    attention = randomised(MultiHeadAttention(16, 4, qkv_bias=qkv_bias))
    x, (memory, positions) = torch.randn(3, 2, 16), torch.randn(2, 3, 30, 16, requires_grad=True)
    arguments = (x, None, memory, positions, padding_of(30, 9, 0, total=30))
    with FlopCounterMode(display=False) as few:
        actual = attention(*arguments)
    with FlopCounterMode(display=False) as usual, blocks.recorded_attention(attention):
        expected = attention(*arguments)
    assert few.get_total_flops() < usual.get_total_flops() * 0.6
    assert_close(actual, expected)
    upstream, inputs = torch.randn_like(actual), [memory, positions, *attention.parameters()]
    assert_close(torch.autograd.grad(actual, inputs, upstream), torch.autograd.grad(expected, inputs, upstream))


def test_a_query_that_sees_nothing_gets_zeros():
    q = torch.randn(2, 1, 3, 4, requires_grad=True)
    padding = padding_of(0, 2, total=3)
    mixed = blocks.attend(q, q, q, padding)
    mixed.sum().backward()
    assert not mixed[0].any()
    assert not blocks.attention_weights(q, q, padding)[0].any()
    assert q.grad.isfinite().all()


@pytest.mark.parametrize(("pre_norm", "activation"), [(True, "gelu"), (False, "relu")])
def test_layers_match_torch(pre_norm, activation):
    spec = LayerSpec(16, 4, 24, pre_norm, activation)
    options = {"dropout": 0.0, "activation": activation, "norm_first": pre_norm, "batch_first": True}
    x, memory = torch.randn(2, 5, 16), torch.randn(2, 7, 16)
    padding, memory_padding = padding_of(5, 3, total=5), padding_of(4, 7, total=7)

    ours, theirs = EncoderLayer(spec), nn.TransformerEncoderLayer(16, 4, 24, **options)
    load_from_torch(ours, theirs, ["attention", "feed_forward"])
    assert_close(ours(x, padding=padding, causal=True), theirs(x, future(5), padding))

    ours, theirs = DecoderLayer(spec), nn.TransformerDecoderLayer(16, 4, 24, **options)
    load_from_torch(ours, theirs, ["attention", "cross_attention", "feed_forward"])
    assert_close(
        ours(x, memory, padding=padding, memory_padding=memory_padding, causal=True),
        theirs(x, memory, future(5), None, padding, memory_padding),
    )


def test_the_decoder_adds_positions_as_detr_does():
    layer = DecoderLayer(LayerSpec(16, 4, 24, pre_norm=False, activation="relu"))
    (t, e), (m, p) = torch.randn(2, 2, 5, 16), torch.randn(2, 2, 7, 16)

    def attention(module, q, k, v):
        reference = nn.MultiheadAttention(16, 4, batch_first=True)
        reference.load_state_dict(renamed(module.state_dict(), {r"qkv\.": "in_proj_", r"out\.": "out_proj."}))
        return reference(q, k, v)[0]

    x = layer.attention_norm(t + attention(layer.attention, t + e, t + e, t))
    x = layer.cross_attention_norm(x + attention(layer.cross_attention, x + e, m + p, m))
    assert_close(layer(t, m, e, p), layer.feed_forward_norm(x + layer.feed_forward(x)))


@pytest.mark.parametrize("pre_norm", [True, False])
def test_computing_only_the_first_tokens_changes_neither_them_nor_the_gradients(pre_norm):
    layer = randomised(EncoderLayer(LayerSpec(16, 4, 24, pre_norm)))
    x, positions, padding = torch.randn(2, 6, 16, requires_grad=True), torch.randn(1, 6, 16), padding_of(6, 4, total=6)
    short, whole = layer(x, positions, padding, first=2), layer(x, positions, padding)[:, :2]
    assert_close(short, whole)
    upstream, inputs = torch.randn_like(short), [x, *layer.parameters()]
    assert_close(torch.autograd.grad(short, inputs, upstream), torch.autograd.grad(whole, inputs, upstream))


@pytest.mark.parametrize(("batch", "rate"), [(1, 0.3), (4, 0.1), (8, 0.25), (7, 0.4)])
def test_stochastic_depth_drops_every_sample_at_the_rate_and_skips_the_work(batch, rate):
    x, computed = torch.arange(1.0, batch + 1).view(-1, 1, 1), set()

    def branch(x, shared):
        computed.add(len(x))
        return x * shared

    gains = torch.stack([blocks.add_branch(x, branch, (x, torch.ones(1, 1, 1)), rate) / x - 1 for _ in range(3000)])
    dropped = gains == 0
    assert_close(gains[~dropped], torch.full_like(gains[~dropped], 1 / (1 - rate)))
    assert_close(dropped.float().mean(0), torch.full_like(x, rate), atol=0.03, rtol=0)
    assert computed == {batch - math.floor(rate * batch)}


@pytest.mark.parametrize("rate", [0.1, 0.3, 0.4, 0.9])
@pytest.mark.parametrize("seed", range(3))
def test_stochastic_depth_has_the_right_gradients(rate, seed):
    def added(x, memory, shared):
        torch.manual_seed(seed)
        return blocks.add_branch(x, lambda x, memory, shared: x.sin() * memory * shared, (x, memory, shared), rate)

    inputs = [torch.randn(batch, 2, 2, dtype=torch.float64, requires_grad=True) for batch in (5, 5, 1)]
    assert torch.autograd.gradcheck(added, inputs)


def test_skipped_samples_do_not_disturb_the_masks_and_memories_of_the_rest():
    layer = DecoderLayer(LayerSpec(16, 4, 24), drop_path=0.5)
    with torch.no_grad():  # leave only the cross-attention branch
        for silenced in (layer.attention.out, layer.feed_forward.contract):
            silenced.weight.zero_(), silenced.bias.zero_()
    x, memory = torch.randn(6, 3, 16), torch.randn(6, 7, 16)
    context = {"memory_positions": torch.randn(6, 7, 16), "memory_padding": padding_of(2, 3, 4, 5, 6, 7, total=7)}
    gain, expected = layer.train()(x, memory, **context) - x, layer.eval()(x, memory, **context) - x
    kept = gain.flatten(1).any(1)
    assert kept.sum() == 3
    assert_close(gain[kept], 2 * expected[kept])


def test_drop_rates_rise_linearly():
    assert blocks.drop_rates(0.3, 4) == pytest.approx([0, 0.1, 0.2, 0.3])


@given(st.integers(1, 30), st.integers(1, 8), st.data())
def test_sine_positions_follow_the_formula(length, half_width, data):
    position, i = data.draw(st.integers(0, length - 1)), data.draw(st.integers(0, half_width - 1))
    angle = position / 10_000 ** (i / half_width)
    pair = blocks.sine_positions_1d(length, 2 * half_width)[0, position, 2 * i : 2 * i + 2]
    assert pair.tolist() == pytest.approx([math.sin(angle), math.cos(angle)], abs=1e-5)


@given(st.integers(1, 6), st.integers(1, 6), st.integers(0, 3), st.integers(0, 3), st.sampled_from([0.0, 0.5]))
def test_2d_sine_positions_ignore_padding_and_put_rows_first(rows, columns, below, beside, offset):
    padding = F.pad(torch.zeros(1, rows, columns, dtype=torch.bool), (0, beside, 0, below), value=True)
    code = blocks.sine_positions_2d(padding, 8, offset)
    assert code.isfinite().all()
    for y in range(rows):
        for x in range(columns):
            angles = [
                2 * math.pi * (at + 1 - offset) / side / t for at, side in ((y, rows), (x, columns)) for t in (1, 100)
            ]
            expected = [wave(angle) for angle in angles for wave in (math.sin, math.cos)]
            assert code[0, y, x].tolist() == pytest.approx(expected, abs=1e-4)


def test_vit_resizes_positions_as_its_reference_does():
    positions = blocks.LearnedPositions(4, 4, 3, "bilinear-corners")
    expected = zoom(positions.grid.detach().numpy(), (7 / 4, 6 / 4, 1), order=1)
    assert_close(positions(7, 6), torch.from_numpy(expected))


@given(st.integers(4, 20), st.integers(1, 4))
def test_patches_are_a_linear_map_of_each_window(side, stride):
    patches, images = blocks.PatchEmbedding(5, 4, stride), torch.randn(1, 3, side, side)
    expected = F.linear(F.unfold(images, 4, stride=stride).mT, patches.weight.flatten(1), patches.bias)
    assert_close(patches(images), expected.unflatten(1, (patches.grid_side(side),) * 2))


@pytest.mark.parametrize("with_bias", [True, False])
def test_the_linear_layer_on_onednn_has_torchs_values_and_gradients(monkeypatch, with_bias):
    monkeypatch.setattr(linear, "MKL_IS_SLOW", True)
    inputs = [torch.randn(shape, requires_grad=True) for shape in [(3, 200, 96), (80, 96), (80,)][: 2 + with_bias]]
    x, upstream = inputs[0][:, 1:], torch.randn(199, 3, 80).transpose(0, 1)
    ours, theirs = linear.linear(x, *inputs[1:]), torch.nn.functional.linear(x, *inputs[1:])
    assert "OneDnn" in ours.grad_fn.name()
    results = [(each, *torch.autograd.grad(each, inputs, upstream)) for each in (ours, theirs)]
    assert_close(*results, atol=1e-3, rtol=0)
