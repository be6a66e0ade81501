"""DMT's networks, loss, schedules and sampler."""

import hashlib
import threading
from collections import Counter
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from datamodules.samplers import BatchPlan
from datamodules.veri776.sampling import IdentityOrder
from tests.helpers import randomised, saved_by_timm
from vitrail.building import build
from vitrail.recipes import load_recipe
from vitrail_core.backbones import IbnResNet, VisionTransformer
from vitrail_core.errors import InputError
from vitrail_core.losses.identities import soft_margin_triplet
from vitrail_core.models import Dmt
from vitrail_core.optim import Schedule
from vitrail_core.weights import read_weights, start_from


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_parameter_counts():
    with torch.device("meta"):
        vit, cnn = (
            build("network", load_recipe(name)["network"], nn.Module, num_classes=576, image_size=(256, 256))
            for name in ("dmt-vit", "dmt-r101-ibn")
        )
        assert count(IbnResNet((3, 4, 6, 3))) == 23_508_032
        assert count(vit.backbone) == count(timm.create_model("vit_base_patch16_224", img_size=18 * 16, num_classes=0))
    assert count(cnn.backbone) == 42_500_160
    for name, network, width in (("dmt-vit", vit, 768), ("dmt-r101-ibn", cnn, 2048)):
        assert count(network) == count(network.backbone) + (2 + 576) * width == load_recipe(name)["about"]["parameters"]
        assert [name for name, each in network.named_parameters() if not each.requires_grad] == ["neck.bias"]


def test_the_vit_is_timms_with_overlapping_patches_and_resized_positions():
    theirs, images = saved_by_timm("vit", "vit_tiny_patch16_224"), torch.randn(2, 3, 256, 128)
    ours = Dmt(5, VisionTransformer((256, 128), 16, 192, 12, 3, 768, stride=14, grid_resize="bilinear")).eval()
    start_from(ours, read_weights("vit"), tuple("abcde"))
    randomised(ours.neck, 0.3)
    with torch.no_grad():
        patches = F.conv2d(images, theirs.patch_embed.proj.weight, theirs.patch_embed.proj.bias, stride=14)
        grid = F.interpolate(theirs.pos_embed[:, 1:].mT.unflatten(2, (14, 14)), (18, 9), mode="bilinear")
        tokens = [(theirs.cls_token + theirs.pos_embed[:, :1]).expand(2, -1, -1), (patches + grid).flatten(2).mT]
        pooled, neck = theirs.norm(theirs.blocks(torch.cat(tokens, 1)))[:, 0], ours.neck
        features = (pooled - neck.running_mean) / (neck.running_var + 1e-5).sqrt() * neck.weight + neck.bias
        assert_close(ours(images)[:2], (pooled, features), atol=1e-4, rtol=0)


class SplitNorm(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.IN, self.BN = nn.InstanceNorm2d(channels // 2, affine=True), nn.BatchNorm2d(channels // 2)

    def forward(self, x):
        return torch.cat([norm(half) for norm, half in zip((self.IN, self.BN), x.chunk(2, 1), strict=True)], 1)


def released_ibn(blocks):
    """torchvision's ResNet in the layout of IBN-Net's files."""
    network = torchvision.models.ResNet(torchvision.models.resnet.Bottleneck, blocks)
    for block in (*network.layer1, *network.layer2, *network.layer3):
        block.bn1 = SplitNorm(block.bn1.num_features)
    torch.save(randomised(network, 0.01).state_dict(), "ibn.pth")
    return network


@pytest.mark.parametrize("training", [False, True])
def test_the_ibn_resnet_is_torchvisions_with_split_norms_and_no_last_stride(training):
    theirs, ours = released_ibn((2, 2, 2, 2)).double(), Dmt(5, IbnResNet((2, 2, 2, 2))).double()
    start_from(ours, read_weights("ibn.pth"), tuple("abcde"))
    theirs.layer4[0].conv2.stride = theirs.layer4[0].downsample[0].stride = (1, 1)
    theirs.fc, images = nn.Identity(), torch.randn(3, 3, 64, 48).double()
    with torch.no_grad():
        assert_close(ours.train(training)(images).pooled, theirs.train(training)(images))
        assert ours.backbone(images, 1)[0].shape == (3, 2048, 4, 3)


def test_released_weights_are_downloaded_once_and_checked(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    released_ibn((1, 1, 1, 1))
    name = f"ibn-{hashlib.sha256(Path('ibn.pth').read_bytes()).hexdigest()[:8]}.pth"
    for link in (name, "ibn-00000000.pth"):
        Path(link).symlink_to("ibn.pth")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        site = f"http://127.0.0.1:{server.server_port}"
        assert_close(read_weights(f"{site}/{name}").tensors, read_weights("ibn.pth").tensors)
        for other, cause in (("ibn-00000000.pth", "invalid hash"), ("absent.pth", "404")):
            with pytest.raises(InputError, match=cause):
                read_weights(f"{site}/{other}")
        server.shutdown()
    assert read_weights(f"{site}/{name}").tensors
    assert len(list(tmp_path.glob("cache/hub/vitrail/*"))) == 1


@given(st.lists(st.integers(0, 3), min_size=2, max_size=12), st.integers(0, 999))
def test_the_triplet_loss_mines_any_batch_as_a_loop_would(labels, seed):
    """With unequal counts, images without a positive, and batches of one identity."""
    features = torch.randn(len(labels), 5, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    features.requires_grad_()
    expected = 0 * features.sum()
    for anchor, label in enumerate(labels):
        apart = [
            ((features[anchor] - other).square().sum().clamp(min=1e-12).sqrt(), each)
            for other, each in zip(features, labels, strict=True)
        ]
        if negatives := [distance for distance, each in apart if each != label]:
            gap = max(distance for distance, each in apart if each == label) - min(negatives)
            expected = expected + gap.exp().log1p() / len(labels)
    loss = soft_margin_triplet(features, torch.tensor(labels))
    assert_close(loss, expected)
    assert_close(*(torch.autograd.grad(each, features) for each in (loss, expected)))


def test_the_schedules_are_the_authors():
    vit, cnn = (build("schedule", load_recipe(name)["schedule"], Schedule) for name in ("dmt-vit", "dmt-r101-ibn"))
    for e in range(1, 81):
        factor = (0.01 + 0.99 * e / 10 if e < 10 else 1) * 0.1 ** ((e >= 40) + (e >= 70))
        assert [cnn.lr(0.01, 7 * (e - 1) + step, 560) for step in (0, 6)] == pytest.approx([0.01 * factor] * 2)
    for e in range(1, 41):
        rate = 1e-6 + (0.01 - 1e-6) * e / 5 if e < 5 else 1e-5 + (0.01 - 1e-5) * (1 + np.cos(np.pi * e / 40)) / 2
        assert vit.lr(0.01, 7 * (e - 1) + 3, 280) == pytest.approx(rate)


@given(st.lists(st.integers(1, 20), min_size=4, max_size=9), st.integers(2, 4), st.integers(2, 5), st.integers(1, 4))
def test_batches_have_p_identities_of_k_images_and_a_group_stays_on_one_process(sizes, p, k, processes):
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    order, plan = IdentityOrder(labels, p, k, seed=1), BatchPlan(p * k, min(processes, p), 1, k)
    for step in range(2 * order.steps_per_epoch):
        batch = order[step]
        shares = [batch[slots] for rank in range(plan.processes) for slots in plan.slots(rank)]
        assert np.concatenate(shares).tolist() == batch.tolist()
        assert max(map(len, shares)) == plan.micro_batch_size
        assert len(set(labels[batch])) == p
        assert all(set(Counter(labels[share]).values()) == {k} for share in shares)
        assert all(len(set(group)) == k for group in batch.reshape(p, k) if sizes[labels[group[0]]] >= k)
        assert (IdentityOrder(labels, p, k, seed=1)[step] == batch).all()


def test_an_epoch_uses_nearly_every_image_once_and_the_next_differs():
    order = IdentityOrder(np.repeat(np.arange(60), 16), 6, 4, seed=0)
    first, second = (
        np.concatenate([order[start + step] for step in range(order.steps_per_epoch)])
        for start in (0, order.steps_per_epoch)
    )
    assert len(set(first)) > 0.9 * 960
    assert (first != second).mean() > 0.9
