"""The encoder-decoder Transformer."""

import math

import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from tests.helpers import randomised
from vitrail_core.models.transformer import END, PAD, START, Transformer
from vitrail_core.weights.detectors import with_our_parts


def reversals(count, generator):
    """Three to six of ten digits, and the same backwards."""
    lengths, places = torch.randint(3, 7, (count, 1), generator=generator), torch.arange(7)
    source = torch.randint(END + 1, END + 11, (count, 7), generator=generator).masked_fill(places >= lengths, PAD)
    backwards = source.gather(1, (lengths - 1 - places) % 7)
    return source, backwards.masked_fill(places >= lengths, PAD).masked_fill(places == lengths, END)


def test_it_equals_torchs_with_copied_weights():
    ours, theirs = Transformer(13, 32, 3, 4, 48).eval(), randomised(nn.Transformer(32, 4, 3, 3, 48, batch_first=True))
    theirs.encoder.norm = theirs.decoder.norm = None  # which the paper does not have
    copied = {name.replace(".layers.", "."): each for name, each in with_our_parts(theirs.state_dict()).items()}
    ours.load_state_dict(copied | {"embedding.weight": ours.embedding.weight})
    source, target = reversals(5, torch.Generator().manual_seed(0))
    angles = torch.arange(7)[:, None] / 10000 ** (torch.arange(32) // 2 / 16)
    positions = torch.where(torch.arange(32) % 2 == 0, angles.sin(), angles.cos())
    expected = theirs(
        *(ours.embedding(each) * math.sqrt(32) + positions for each in (source, target)),
        tgt_mask=nn.Transformer.generate_square_subsequent_mask(7),
        src_key_padding_mask=source == PAD,
        memory_key_padding_mask=source == PAD,
    )
    assert_close(ours(source, target), expected @ ours.embedding.weight.T, atol=1e-5, rtol=0)


def test_it_learns_to_reverse_sequences_that_it_has_not_seen():
    network, generator = Transformer(13, 48, 2, 4, 96, dropout=0), torch.Generator().manual_seed(0)
    held_out, answers = reversals(200, generator)
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, total_steps=500)
    for _ in range(500):
        source, target = reversals(48, generator)
        new = ~(source[:, None] == held_out).all(2).any(1)
        logits = network(source[new], F.pad(target[new], (1, -1), value=START))
        F.cross_entropy(logits.flatten(0, 1), target[new].flatten(), ignore_index=PAD).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    assert (network.eval().greedy(held_out, 7) == answers).all(1).float().mean() >= 0.95
