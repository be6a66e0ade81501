"""Pixels, lanes and the mask move together, and the one colour map equals its steps."""

from pathlib import Path
from random import Random

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from datamodules import RoadAugmentation, TuSimple
from datamodules.samplers import BatchPlan, TrainOrder
from datamodules.transforms.colour_maps import LIGHTING, STEPS, draw_colour_map, map_colours
from datamodules.tusimple.warps import picture_spans, warp_lanes, warp_pixels
from tests.lanes.datasets import write_lines
from vitrail_core.preprocessing import LSTR_STRETCHING, Stretching

SEEDS = st.integers(0, 10_000)
AUGMENTATIONS = st.builds(RoadAugmentation, degrees=st.sampled_from([0, 10, 45]), crop=st.sampled_from([0, 0.1, 0.4]))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ramps")


@given(SEEDS, AUGMENTATIONS, st.sampled_from([(90, 160), (201, 133), (720, 1280)]), st.sampled_from(["png", "jpg"]))
def test_lane_points_follow_the_pixels_from_the_files_to_the_batch(folder, seed, augmentation, shape, suffix):
    """A pixel's red and green say where in the frame it came from, and all lanes lie on one known line."""
    (height, width), name = shape, f"{shape[0]}.{suffix}"
    if not (folder / name).exists():
        y, x = (np.indices(shape) + 0.5) / np.reshape(shape, (2, 1, 1))
        Image.fromarray((255 * np.dstack([x, y, x * 0 + 1])).round().astype(np.uint8)).save(folder / name, quality=98)
    rows, (top, bottom) = np.linspace(0.1, 0.9, 12), np.random.default_rng(seed).uniform(0.1, 0.9, 2)
    lane = np.interp(rows, [0.1, 0.9], [top, bottom])
    line = {"raw_file": name, "h_samples": list(rows * height), "lanes": [list(lane * width)]}
    labels = str(write_lines(folder / "labels.json", [line]))
    data = TuSimple(
        folder, preprocessing=Stretching((72, 128)), augmentation=augmentation, train_annotations=labels, seed=seed
    )
    raw = data.train_batch_maker()(TrainOrder(0, np.zeros(1, int), BatchPlan(1, 1, 1), range(1)))
    points = raw.targets.points[0, 0].numpy()
    for x, y, _ in points[points[:, 2] > 0]:
        colour = (
            cv2.getRectSubPix(raw.pixels[0].numpy(), (1, 1), (float(x * 128 - 0.5), float(y * 72 - 0.5)))[0, 0] / 255
        )
        assert colour[2] > 0.98
        assert colour[0] == pytest.approx(np.interp(colour[1], rows, lane), abs=0.02)


@given(SEEDS, AUGMENTATIONS)
def test_a_spot_lands_within_a_tenth_of_a_pixel_of_its_point(seed, augmentation):
    rng, out = Random(seed), np.empty((90, 160, 3), np.uint8)
    spot, warp = np.array([rng.uniform(0.45, 0.55), rng.uniform(0.45, 0.55)]), augmentation.draw_warp(rng, 150, 200)
    y, x = np.indices((150, 200)) + 0.5
    glow = 255 * np.exp(-((x - spot[0] * 200) ** 2 + (y - spot[1] * 150) ** 2) / 18)
    warp_pixels(np.dstack([glow.round().astype(np.uint8)] * 3), warp, out)
    centre = ((np.indices((90, 160)) + 0.5) * out[..., 0]).sum((1, 2))[::-1] / out[..., 0].sum()
    assert warp_lanes(spot.reshape(1, 1, 1, 2), warp[None])[0, 0, 0] * (160, 90) == pytest.approx(centre, abs=0.1)


@given(SEEDS)
def test_the_one_warp_is_a_rotation_then_a_flip_then_a_crop(seed):
    rng = Random(seed)
    _, angle, flips, left, top = rng.random(), rng.uniform(-10, 10), rng.random() < 0.5, rng.random(), rng.random()
    points = np.array([[0, 0, 1], [1280, 0, 1], [300, 700, 1]])
    x, y = cv2.getRotationMatrix2D((640, 360), -angle, 1) @ points.T
    expected = [((1280 - x if flips else x) - 128 * left) / 1152, (y - 72 * top) / 648]
    warp = RoadAugmentation(probability=1).draw_warp(Random(seed), 720, 1280)
    np.testing.assert_allclose(warp @ (points / (1280, 720, 1)).T, expected, atol=1e-9)


@given(SEEDS, AUGMENTATIONS)
def test_the_spans_are_the_pixels_that_came_from_the_frame(seed, augmentation):
    warp, out = augmentation.draw_warp(Random(seed), 300, 500), np.empty((36, 64, 3), np.uint8)
    warp_pixels(np.full((300, 500, 3), 255, np.uint8), warp, out)
    first, end = picture_spans(warp[None], 36, 64)[0].T[..., None]
    inside = (np.arange(64) >= first) & (np.arange(64) < end)
    assert (out[inside] > 0).all()
    assert (out[~inside] < 255).all()


def test_a_lane_gains_a_point_where_it_crosses_the_border():
    lanes = np.array(
        [[(0.5, 0.2), (0.1, 0.4), (-0.3, 0.6)], [(-1, 0.1), (2, 0.4), (np.nan,) * 2], [(2, 0), (3, 1), (4, 2)]]
    )
    nowhere = (np.nan, np.nan)
    expected = [[(0.5, 0.2), (0.1, 0.4), (0, 0.45)], [(0, 0.2), (1, 0.3), nowhere], [nowhere] * 3]
    np.testing.assert_allclose(warp_lanes(lanes[None], np.eye(2, 3)[None])[0], expected, atol=1e-9)


@given(SEEDS, st.sampled_from([16, 6, 7]))
def test_the_colour_map_equals_its_steps(seed, width):
    pixels, rng = np.random.default_rng(seed).integers(0, 256, (2, 5, width, 3), np.uint8), Random(seed)
    maps = np.stack([draw_colour_map(rng, image, 0.4, 0.1, LSTR_STRETCHING) for image in pixels])
    rng = Random(seed)
    for image, ours in zip(pixels / 255, map_colours(torch.from_numpy(pixels), torch.from_numpy(maps)), strict=True):
        grey = cv2.cvtColor(image.astype(np.float32), cv2.COLOR_RGB2GRAY)[..., None]
        for step in rng.sample(STEPS, 3):
            a = 1 + rng.uniform(-0.4, 0.4)
            image = a * image + (1 - a) * {"brightness": 0, "contrast": grey.mean(), "saturation": grey}[step]
        image = image + LIGHTING @ [rng.gauss(0, 0.1) for _ in range(3)]
        np.testing.assert_allclose(ours, (image - LSTR_STRETCHING.mean) / LSTR_STRETCHING.std, atol=1e-5)


def test_a_frames_augmentation_does_not_depend_on_the_micro_batch(stripes):
    data = TuSimple(Path(stripes), preprocessing=Stretching((32, 48)))
    whole, half = (
        data.train_batch_maker()(TrainOrder(3, np.arange(4), BatchPlan(4, 1, 1), slots))
        for slots in (range(4), range(2, 4))
    )
    for of_whole, of_half in zip((*whole[:3], *whole.targets[:3]), (*half[:3], *half.targets[:3]), strict=True):
        assert torch.equal(of_whole[2:], of_half)
