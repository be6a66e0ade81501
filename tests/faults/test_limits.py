"""Input past a limit is refused at once, in little memory."""

import json
import resource
import shutil
import struct
import subprocess
import sys
import zlib
from pathlib import Path
from random import Random

import numpy as np
import pytest

from datamodules import MultiScale
from datamodules.transforms.geometry import resize_and_centre
from tests.detection.datasets import edit, file_of
from tests.helpers import REPOSITORY
from tests.segmentation.datasets import write_masked_blocks
from vitrail_core.preprocessing import Preprocessing, Rescaling

SCORE = ("--data.root", "data")


def refusal(*words):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (4 * 10**9,) * 2)

    command = [sys.executable, REPOSITORY / "run.py", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, preexec_fn=cap)
    assert done.returncode == 2, done.stderr
    assert "past the limit" in done.stderr
    return done.stderr


def sparse(path, size):
    with Path(path).open("wb") as file:
        file.truncate(size)


def huge_png(path):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 60_000, 60_000, 8, 0, 0, 0, 0))
    Path(path).write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(10**6))))


@pytest.fixture
def data():
    Path("none.json").write_text("[]")
    return write_masked_blocks(Path("data"))


def test_an_image(finished_run):
    huge_png("huge.png")
    assert "huge.png" in refusal("predict", finished_run, "huge.png")


def test_a_mask(data):
    shutil.copytree(data / "masks/val", "answers")
    huge_png(data / "masks/val/1.png")
    assert "1.png" in refusal("score", "ade20k", "answers", *SCORE)


def test_the_size_of_annotations_and_of_lists(data):
    sparse(file_of(data, "val"), 8_001 * 10**6)
    sparse(data / "classes.txt", 1_001 * 10**6)
    assert "instances_val2017.json has 8,001 MB" in refusal("score", "coco", "none.json", *SCORE)
    assert "classes.txt" in refusal("score", "ade20k", "none", *SCORE)


def test_nesting(data):
    deep = "[" * 10**7 + "]" * 10**7
    file_of(data, "val").write_text(f'{{"info": {deep}}}')
    (data / "val.json").write_text(f'{{"more": {deep}}}')
    assert "levels" in refusal("score", "coco", "none.json", "--data.val_annotations", file_of(data, "val"))
    assert "line 1" in refusal("score", "tusimple", "none.json", *SCORE)


@pytest.mark.parametrize(
    "change",
    [
        lambda file: file["annotations"][0].update(segmentation=[[0, 0, 1e6, 1e6] * 5000]),
        lambda file: file["images"][1].update(width=10**6, height=10**6),
    ],
)
def test_masks_that_would_take_for_ever_to_fill(data, change):
    edit(data, "val", change)
    assert "instances_val2017.json" in refusal("score", "coco-masks", "none.json", *SCORE)


@pytest.mark.parametrize(
    "text",
    [
        "a: " + "[" * 10**5,
        "#" * (3 * 10**6),
        f"extends: {json.dumps(['detr-r50'] * 1000)}",
    ],
    ids=["deep", "large", "extends"],
)
def test_a_recipe(text):
    Path("mine.yaml").write_text(text)
    assert "mine.yaml" in refusal("reproduce", "mine.yaml", *SCORE)


def test_a_thin_strip_is_never_enlarged_whole():
    strip = np.zeros((1, 1_000_000, 3), np.uint8)
    strip[:, 499_990:500_010] = 200
    assert (resize_and_centre(strip, Preprocessing()) == 200).all()
    view = MultiScale(crop=1).draw(Random(0), strip.shape[:2], Rescaling())
    assert np.prod(view.scaled) < 10**6
