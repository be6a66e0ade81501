import random
from random import Random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import ks_2samp
from sklearn.datasets import load_sample_image
from timm.data import Mixup, RandomResizedCropAndInterpolation, create_transform
from timm.data.random_erasing import RandomErasing
from torch.testing import assert_close

from datamodules import Augmentation, ImageNet
from datamodules.imagenet import batches
from datamodules.samplers import TrainOrder
from datamodules.transforms.erasing import Erasure
from datamodules.transforms.geometry import random_crop, resize, resize_and_centre
from datamodules.transforms.mixing import Mix
from datamodules.transforms.normalising import normalise
from vitrail_core.preprocessing import Preprocessing

sides = st.integers(1, 90)
seeds = st.integers(0, 10_000)


def same_distribution(ours, theirs):
    return ks_2samp(ours, theirs).pvalue > 0.001


@given(sides, sides, seeds)
def test_crops_lie_inside_the_image(height, width, seed):
    box = random_crop(Random(seed), height, width, (0.08, 1))
    assert 0 <= box.top < box.top + box.height <= height
    assert 0 <= box.left < box.left + box.width <= width


@pytest.mark.parametrize("shape", [(375, 500), (600, 60)])
def test_crops_are_distributed_as_timms(shape):
    random.seed(0)
    image = Image.new("L", shape[::-1])
    theirs = [RandomResizedCropAndInterpolation.get_params(image, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(3000)]
    ours = [random_crop(Random(seed), *shape, (0.08, 1)) for seed in range(3000)]
    assert all(map(same_distribution, np.transpose(ours), np.transpose(theirs), strict=True))


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("side", [60, 400])
def test_training_resize_is_pillows_within_rounding(interpolation, side):
    crop = np.array(load_sample_image("china.jpg"))[10 : 10 + side, 20 : 50 + side]
    expected = Image.fromarray(crop).resize((224, 224), Image.Resampling[interpolation.upper()])
    error = np.abs(resize(crop, 224, 224, interpolation).astype(int) - expected)
    assert error.max() <= 2
    assert error.mean() < 0.05


@given(sides, sides, st.sampled_from([0.875, 0.9, 1.0]), st.booleans(), st.sampled_from(["bilinear", "bicubic"]))
def test_evaluation_pixels_are_timms(height, width, crop_fraction, squash, interpolation):
    image = np.random.default_rng(0).integers(0, 256, (height, width, 3), dtype=np.uint8)
    preprocessing = Preprocessing(24, crop_fraction, squash, interpolation)
    mode = "squash" if squash else "center"
    theirs = create_transform(24, crop_pct=crop_fraction, crop_mode=mode, interpolation=interpolation)
    ours = normalise(torch.tensor(resize_and_centre(image, preprocessing))[None], preprocessing)
    assert_close(ours[0].permute(2, 0, 1), theirs(Image.fromarray(image)))


def test_erasing_is_distributed_as_timms():
    random.seed(0)
    ours, theirs = torch.zeros(3000, 24, 24, 3), torch.zeros(3000, 3, 24, 24)
    Erasure.draw([Random(seed) for seed in range(3000)], 24, 0.25).apply(ours)
    RandomErasing(0.25, mode="pixel", device="cpu")(theirs)
    ours_erased, theirs_erased = ours[..., 0] != 0, theirs[:, 0] != 0
    for axis in (1, 2):
        assert same_distribution(ours_erased.any(axis).sum(1), theirs_erased.any(axis).sum(1))
    assert same_distribution(ours_erased.sum((1, 2)), theirs_erased.sum((1, 2)))
    assert (ours[ours != 0].mean(), ours[ours != 0].std()) == pytest.approx((0, 1), abs=0.02)


@given(st.integers(1, 7), seeds, st.sampled_from([0, 0.8]), st.sampled_from([0, 1.0]))
def test_targets_are_mixed_exactly_as_the_pixels_are(batch, seed, mixup, cutmix):
    labels = torch.arange(batch) % 3
    images = torch.eye(3)[labels].view(batch, 1, 1, 3).repeat(1, 12, 12, 1)  # each class is one pure colour
    mix = Mix.draw(Random(seed), 12, mixup, cutmix)
    mix.apply(images)
    assert_close(mix.targets(labels, 3), images.mean((1, 2)))


def test_mixing_is_distributed_as_timms():
    np.random.seed(0)  # noqa: NPY002
    theirs = Mixup(0.8, 1.0, label_smoothing=0, num_classes=2)
    expected = [theirs(torch.zeros(2, 1, 32, 32), torch.arange(2))[1][0, 0].item() for _ in range(3000)]
    assert same_distribution([Mix.draw(Random(seed), 32, 0.8, 1.0).own_share for seed in range(3000)], expected)


def test_repeats_share_a_decode_and_a_samples_augmentation_ignores_its_micro_batch(shapes, monkeypatch):
    data = ImageNet(shapes, preprocessing=Preprocessing(16), augmentation=Augmentation(3, rand_augment=9, erase=0.9))
    decoded, read = [], batches.read_image
    monkeypatch.setattr(batches, "read_image", lambda path: decoded.append(path) or read(path))
    indices = np.repeat([5, 40], 3)

    def images(step, start, stop):
        return (
            data.train_batch_maker()(TrainOrder(step, indices, data.plan(1), range(start, stop)))
            .finish(data.facts)
            .images
        )

    whole = images(3, 0, 6)
    assert len(decoded) == 2
    assert len(whole.flatten(1).unique(dim=0)) == 6
    assert torch.equal(whole, torch.cat([images(3, 0, 2), images(3, 2, 6)]))
    assert not torch.equal(whole, images(4, 0, 6))
