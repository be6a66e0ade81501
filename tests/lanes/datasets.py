"""Small lane datasets, and the recipe in miniature."""

import json

import numpy as np
from PIL import Image, ImageDraw

TINY = """\
extends: lstr
network:
  backbone: {{blocks: [1, 1, 1, 1], channels: [16, 16, 16, 16]}}
  dropout: 0
data: {{root: {root}, batch_size: 4, eval_batch_size: 2, preprocessing: {{size: [64, 96]}}}}
trainer: {{accelerator: cpu, precision: 32-true, max_steps: 4, log_every_n_steps: 1, check_val_every_n_epoch: 1}}
"""


def write_stripes(root, lanes=(2, 3, 0, 1)):
    """Frames that differ in their size, their rows and their number of lanes: 8 for training and 5 for testing."""
    rng = np.random.default_rng(0)
    for split, count in (("train", 8), ("val", 5)):
        lines = []
        for index in range(count):
            width, height = [(160, 90), (101, 120), (640, 400)][index % 3]
            rows, image = np.arange(height // 3, height, 4 + index), Image.new("RGB", (width, height), "grey")
            xs = [
                np.linspace(*rng.uniform(0, width - 1, 2), len(rows)).round() for _ in range(lanes[index % len(lanes)])
            ]
            for x in xs:
                ImageDraw.Draw(image).line(list(zip(x, rows, strict=True)), "white", 3)
            (root / split).mkdir(parents=True, exist_ok=True)
            image.save(root / (name := f"{split}/{index}.{'png' if index % 2 else 'jpg'}"))
            lines.append({"raw_file": name, "h_samples": rows.tolist(), "lanes": [x.tolist() for x in xs]})
        write_lines(root / f"{split}.json", lines)
    return root


def tiny_lstr(root):
    (path := root.with_name("tiny-lstr.yaml")).write_text(TINY.format(root=root))
    return path


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_lines(path, lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path
