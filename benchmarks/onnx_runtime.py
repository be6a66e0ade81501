"""Exported graphs in ONNX Runtime against the same networks in eager PyTorch: fp32, one image, random weights."""

import argparse
import tempfile
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any

import onnx_ir as ir
import torch
from torch import nn

from benchmarks.contest import Contest, hold
from benchmarks.turns import Form, Turns
from vitrail.building import build
from vitrail.plan import Plan
from vitrail.recipes import load_recipe
from vitrail.stage import complete_plan
from vitrail_core.export.checking import Runtime, largest_difference, probe_images
from vitrail_core.export.graph import trace
from vitrail_core.export.outputs import Portable
from vitrail_core.preprocessing import Rescaling
from vitrail_core.weights.format import preprocessing_of

RECIPES = (
    *("vit-b16", "deit-s-distilled", "vit-r50-b16", "tnt-s", "swin-t", "pvt-s", "mae-b16", "vit-giant14"),
    *("detr-r50", "conditional-detr-r50", "deformable-detr-r50-two-stage", "sparse-rcnn-r50", "yolos-ti"),
    *("setr-pup", "maskformer-r50-ade20k", "knet-r50-ade20k", "knet-r50-panoptic", "detr-r50-panoptic", "solq-r50"),
    *("lstr", "dmt-vit", "dmt-r101-ibn"),
)
DEPTHS = {"vit-giant14": 4, "vit-gigantic14": 4}  # in place of 40 and 48
SCENE, CLASSES, THINGS = (480, 640), 133, 80


def _contend(recipe: str, file: Path, form: Form, turns: Turns) -> None:
    changes = {"data": {"root": "."}, "network": {"depth": DEPTHS[recipe]} if recipe in DEPTHS else {}}
    plan = complete_plan(Plan.of(load_recipe(recipe), changes))
    stage = plan.stages[plan.main]
    preprocessing = preprocessing_of(stage["data"]["preprocessing"])
    side = preprocessing.size
    size = SCENE if isinstance(preprocessing, Rescaling) else (side, side) if isinstance(side, int) else side
    things = tuple(column < THINGS for column in range(CLASSES))
    network = build("network", stage["network"], nn.Module, num_classes=CLASSES, image_size=side, things=things)
    portable, image = Portable(network, CLASSES), probe_images(1, size, torch.default_generator)
    run: Any = portable
    if form is Form.OURS:
        ir.save(trace(portable, size), file, external_data=f"{file.name}.data")
        run = Runtime(file)
        print(
            f"{recipe}, {size[0]}x{size[1]}: differs by {largest_difference(run, portable, image)[1]:.0e}", flush=True
        )
    with torch.inference_mode():
        for _ in turns:
            run(image)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.onnx_runtime", description=__doc__)
    parser.add_argument("recipes", nargs="*", metavar="RECIPE", default=RECIPES, help="default: one of each family")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    versions = "; ".join(f"{name} {version(name)}" for name in ("torch", "onnxruntime"))
    print(f"CPU, {torch.get_num_threads()} threads; {versions}. A ratio above 1 means that ONNX is quicker.\n")
    for recipe in arguments.recipes:
        with tempfile.TemporaryDirectory() as scratch:
            contest = Contest("eager PyTorch", 1, partial(_contend, recipe, Path(scratch, "graph.onnx")), (Form.TUNED,))
            [reports] = hold([contest], arguments.rounds, at_once=1)
        ours, eager = (median(each.seconds for each in own[1:]) for own in reports.values())
        print(f"{recipe}: {ours:.3f} s against {eager:.3f} s, a ratio of {eager / ours:.2f}", flush=True)


if __name__ == "__main__":
    main()
