"""Small re-identification sets, and the recipe in miniature."""

import numpy as np
from PIL import Image

TINY = """\
extends: dmt-vit
weights: null
network: {{backbone: {{patch_size: 8, stride: 4, width: 16, depth: 1, heads: 2, mlp_width: 32, drop_path: 0}}}}
data:
  root: {root}
  batch_size: 6
  images_per_identity: 2
  eval_batch_size: 7
  preprocessing: {{size: [20, 16]}}
  augmentation: {{shift: 1}}
trainer: {{accelerator: cpu, precision: 32-true, max_steps: 3, log_every_n_steps: 1}}
stages:
  adapt:
    callbacks:
      pseudo_labels:
        clustering: {{k1: 6, k2: 2, min_samples: 3}}
    data: {{steps_per_epoch: 2}}
    trainer: {{max_epochs: 2}}
  camera:
    data: {{batch_size: 6}}
  orientation:
    data: {{batch_size: 6}}
"""


def write_swatches(root):
    """VeRi's layout. An identity is a pattern of colours; 5 are for training and 6 for testing, under 3 cameras."""
    rng, tracklets, orientations = np.random.default_rng(0), [], []
    for identity in range(1, 12):
        pattern = rng.uniform(40, 200, (2, 2, 3)).repeat(10, 0).repeat(8, 1)
        for camera in (1, 2, 3):
            names = [f"{3 * identity:04d}_c{camera:03d}_{rng.integers(10**8):08d}_0.png" for _ in range(2)]
            for place, name in enumerate(names):
                image = Image.fromarray(
                    (pattern + 8 * camera + rng.normal(0, 4, pattern.shape)).clip(0, 255).astype("u1")
                )
                folders = (
                    ["image_train"] if identity <= 5 else ["image_test"] + ["image_query"] * (place == 0 and camera < 3)
                )
                for folder in folders:
                    (root / folder).mkdir(parents=True, exist_ok=True)
                    image.save(root / folder / name)
            if identity <= 5:
                orientations += [f"VeRi/image_train/{name} -1 -1 {camera % 2}" for name in names]
            else:
                tracklets.append(" ".join([f"t{len(tracklets)}", *names]))
    (root / "test_track_VeRi.txt").write_text("\n".join(tracklets))
    (root / "keypoint_train.txt").write_text("\n".join(orientations[1:]))
    return root


def tiny_dmt(root):
    (path := root.with_name("tiny-dmt.yaml")).write_text(TINY.format(root=root))
    return path


def touch(root, *names):
    """Files with no pictures in them, each with its own content."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)
    return root
