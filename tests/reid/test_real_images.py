"""The whole pipeline on photographs: COCO's objects as identities, under simulated cameras."""

import json

import numpy as np
import pytest
from PIL import Image, ImageFilter

from tests.helpers import metrics_of

RECIPE = """\
extends: dmt-vit
weights: timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k
network:
  backbone: {width: 192, mlp_width: 768}
optimizer: {lr: 3e-4}
data:
  batch_size: 32
  images_per_identity: 4
  preprocessing: {size: [86, 86]}
  augmentation: {shift: 4}
trainer: {accelerator: cpu, devices: 2, max_steps: 30}
stages:
  train:
    trainer: {max_steps: 80}
  adapt:
    callbacks:
      pseudo_labels:
        clustering: {k1: 15, min_samples: 5}
    optimizer: {lr: 1e-4}
    data: {steps_per_epoch: 25}
    trainer: {max_epochs: 3}
  camera:
    data: {batch_size: 32}
"""


def write_sightings(coco, root):
    """80 objects for training and 40 for testing, each under four cameras. The test cameras are others, and harsher."""
    rng, tracklets = np.random.default_rng(0), []
    for split, first, count, harshness in (("train", 1, 80, 0.15), ("val", 101, 40, 0.5)):
        labels = json.loads((coco / f"annotations/instances_{split}2017.json").read_text())
        files = {image["id"]: image["file_name"] for image in labels["images"]}
        boxes = {each["image_id"]: each["bbox"] for each in labels["annotations"] if min(each["bbox"][2:]) > 48}
        cameras = [(np.exp(rng.uniform(-harshness, harshness, 3)), rng.uniform(0, 6 * harshness)) for _ in range(4)]
        for identity, (image, (x, y, width, height)) in enumerate(list(boxes.items())[:count], first):
            photograph = Image.open(coco / f"{split}2017" / files[image]).convert("RGB")
            for camera, (gains, blur) in enumerate(cameras, first):
                corner, names = (
                    rng.uniform(0, 0.4, 2),
                    [f"{identity:04d}_c{camera:03d}_{frame}.jpg" for frame in range(3)],
                )
                for name in names:
                    left, top = (corner + rng.uniform(0, 0.05, 2)) * (width, height) + (x, y)
                    view = photograph.crop((left, top, left + 0.55 * width, top + 0.55 * height)).resize((96, 96))
                    pixels = np.asarray(view.filter(ImageFilter.GaussianBlur(blur))) * gains + rng.normal(
                        0, 4, (96, 96, 3)
                    )
                    folders = (
                        ["image_train"] if split == "train" else ["image_test"] + ["image_query"] * (name == names[0])
                    )
                    for folder in folders:
                        (root / folder).mkdir(parents=True, exist_ok=True)
                        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(root / folder / name)
                tracklets += [" ".join(names)] * (split == "val")
    (root / "tracklets.txt").write_text("\n".join(tracklets))
    return root


@pytest.mark.slow
def test_the_pipeline_runs_from_vit_ti_on_photographs_on_two_processes(cli, coco_sample, tmp_path):
    (tmp_path / "recipe.yaml").write_text(RECIPE)
    root = write_sightings(coco_sample, tmp_path / "data")
    cli("reproduce", "recipe.yaml", "--data.root", root, "--validate_first", "--out", "run")
    metrics = metrics_of("run")
    assert metrics["mAP"] + 0.05 < metrics["adapted_mAP"] < metrics["postprocessed_mAP"]
