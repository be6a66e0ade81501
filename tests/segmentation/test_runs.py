"""Segmentation through the commands."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

from tests.detection.test_data import micro_batches
from tests.detection.test_runs import TWO
from tests.helpers import WandbLog, history_of, host_waits, metrics_of, weights_of
from tests.segmentation.datasets import repaint, tiny_recipe
from vitrail.plan import Plan
from vitrail.recipes import load_recipe, recipe_names
from vitrail.stage import Stage, complete_plan
from vitrail_core.segments import IGNORED
from vitrail_core.weights import build_network, read_weights

FORMATS = {
    "setr-mla": ("ade20k", "predictions", "IoU"),
    "solq-r50": ("coco-masks", "predictions.json", "mask_AP"),
    "maskformer-r50-panoptic": ("coco-panoptic", "predictions.json", "PQ"),
}
LENIENT = {
    "maskformer-r50-panoptic": ("--network.threshold", 0, "--network.overlap", 0)
}  # or nothing is found so early
ON_GPU = ("--trainer.accelerator", "cuda", "--trainer.devices", 1)


def predictions_of(run):
    return {path.name: path.read_bytes() for path in Path(run).glob("predictions*") if path.is_file()} | {
        path.name: path.read_bytes() for path in Path(run).glob("predictions/*")
    }


def last_stage(root, recipe):
    *_, config = complete_plan(Plan.of(load_recipe(str(tiny_recipe(root, recipe))), {})).stages.values()
    return Stage.build("train", config)


@pytest.mark.parametrize("recipe", FORMATS)
def test_a_run_leaves_predictions_that_score_the_same_on_any_number_of_processes(cli, blocks, recipe):
    dataset, predictions, figure = FORMATS[recipe]
    cli("reproduce", tiny_recipe(blocks, recipe), *LENIENT.get(recipe, ()), "--trainer.max_steps", 30, "--out", "run")
    cli("score", dataset, Path("run", predictions), "--data.root", blocks, "--out", "score")
    cli("evaluate", "run", *TWO, "--out", "two")  # 7 images, so a filler too
    assert metrics_of("score").items() <= metrics_of("run").items()
    assert metrics_of("two") == pytest.approx(metrics_of("run"), abs=1e-3)
    assert max(metrics_of("run").values()) > 0
    assert predictions_of("two").keys() == predictions_of("run").keys()

    per_class, log = json.loads(Path("run/per_class.json").read_text())[figure], WandbLog("run")
    assert log.summary[f"per_class/{figure}/red"] == per_class["red"]
    drawn = [np.array(Image.open(path)) for path in log.files[0].parent.glob("files/media/images/mask/**/*.png")]
    assert max(len(np.unique(mask)) for mask in drawn) >= 3
    assert all(Image.open(f"run/pictures/{name}.png").entropy() > 1 for name in ("training_batch", "predictions"))
    rebuilt, stored = dict(build_network(read_weights("run")).named_parameters()), weights_of("run")
    assert_close(rebuilt, {name: stored[name] for name in rebuilt})


def test_the_inference_protocol_is_recorded_and_multi_scale_is_one_option(cli, blocks):
    cli("reproduce", tiny_recipe(blocks, "setr-naive"), "--out", "run")
    cli("evaluate", "run", "--data.multi_scale", "true", "--data.eval_batch_size", 3, "--out", "scales")
    single, several = (Path(run, "report.html").read_text(encoding="utf-8") for run in ("run", "scales"))
    assert "windows of 48 px at stride 32; short side 48; scored at the original size" in single
    assert "short side 48, 48, 48, 60, 72, 84, each also mirrored" in several
    assert "Batch norms see 2 images at a time" in single
    assert Image.open("scales/predictions/1.png").size == (90, 60)


def test_panoptic_detr_learns_boxes_and_then_only_masks(cli, blocks):
    cli(
        "reproduce", tiny_recipe(blocks, "detr-r50-panoptic"), "--network.backbone.frozen_norms", "true", "--out", "run"
    )
    boxes, masks = read_weights("run/stages/boxes.safetensors").tensors, weights_of("run")
    changed = {name for name in masks if not torch.equal(boxes[name], masks[name])}
    assert changed >= {"mask_head.last.weight", "mask_head.query.weight"}
    assert all(name.startswith("mask_head.") for name in changed)
    first, *_, last = (row for row in history_of("run") if row["train/loss"])
    assert [bool(row[f"train/loss_{term}"]) for row in (first, last) for term in ("giou", "dice")] == [1, 0, 0, 1]
    cli("evaluate", "run", "--out", "again")
    assert metrics_of("again") == metrics_of("run")


@pytest.mark.parametrize("recipe", recipe_names("segmentation"))
def test_every_trained_parameter_gets_a_finite_gradient_even_with_no_targets_and_the_host_waits_once(blocks, recipe):
    """DDP needs the first, and a GPU's speed the second."""
    stage = last_stage(blocks, recipe)
    batch = micro_batches(stage.data, 0)[0].finish(stage.data.facts)
    if by_pixel := isinstance(full := batch.targets, torch.Tensor):
        nothing = torch.full_like(full, IGNORED)
    else:
        nothing = full._replace(counts=(0, 0), thing_counts=(), masks=torch.zeros_like(full.masks))
    for targets in (full, nothing):
        stage.task.zero_grad()
        with host_waits() as waits:
            terms, _ = stage.task.loss_terms(batch._replace(targets=targets))
            sum(term.value for term in terms.values()).backward()
        trained = {name: each.grad for name, each in stage.task.named_parameters() if each.requires_grad}
        assert not [name for name, gradient in trained.items() if gradient is None or not gradient.isfinite().all()]
        assert waits == ([] if by_pixel else ["cpu"])


def test_two_processes_train_maskformer_as_one_does_even_on_crops_with_nothing_labelled(cli, blocks):
    repaint(blocks, lambda values: np.where(values > 0, values, 255).astype(np.uint8))
    sgd = ("--optimizer", "{class_path: vitrail_core.optim.SGD, lr: 0.1}", "--network.backbone.frozen_norms", "true")
    command = ("reproduce", tiny_recipe(blocks, "maskformer-r50-ade20k"), *sgd, "--data.micro_batch_size", 1)
    cli(*command, "--out", "one")
    cli(*command, *TWO, "--out", "two")
    assert_close(weights_of("two"), weights_of("one"), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("recipe", "options", "cause"),
    [
        ("maskformer-r50-ade20k", ("--data.as_segments", "false"), "set data.as_segments true"),
        (
            "detr-r50-panoptic",
            ("--stages.boxes", "null"),
            "does not train class_head.weight, and there are no starting",
        ),
        ("setr-pup", ("--data.as_segments", "true"), "set data.as_segments false"),
        ("setr-pup", ("--network.taps", "[9]"), "taps must be layers from 1 to the depth, 2"),
        ("knet-r50-ade20k", ("--data.micro_batch_size", 1), "need two images at a time"),
        ("solq-r50", ("--loss.terms.dice", "{class_path: vitrail_core.losses.MaskDice, weight: 1}"), "needs masks"),
        ("solq-r50", ("--data", "{class_path: datamodules.Coco, root: blocks}"), "datamodules.CocoMasks"),
    ],
)
def test_parts_that_do_not_suit_each_other_are_refused(refused, blocks, recipe, options, cause):
    assert cause in refused("reproduce", tiny_recipe(blocks, recipe), *options)


@pytest.mark.parametrize(
    "options",
    [
        ("--trainer.precision", "bf16-mixed"),
        pytest.param((*ON_GPU, "--trainer.precision", "auto"), marks=pytest.mark.gpu),
        pytest.param((*ON_GPU, "--trainer.precision", "16-mixed"), marks=pytest.mark.gpu),
    ],
    ids=lambda options: " ".join(map(str, options)),
)
@pytest.mark.parametrize(
    "recipe",
    ["setr-pup", "maskformer-r50-instance", "knet-r50-panoptic", "knet-r50-ade20k", "solq-r50", "detr-r50-panoptic"],
)
def test_the_tuned_path_trains_as_fp32_does(cli, blocks, recipe, options):
    command = ("reproduce", tiny_recipe(blocks, recipe), "--trainer.max_steps", 1, "--trainer.limit_val_batches", 1)
    cli(*command, "--out", "plain")
    cli(*command, *options, "--out", "tuned")
    plain, tuned = (float(history_of(run)[-1]["train/loss"]) for run in ("plain", "tuned"))
    assert tuned == pytest.approx(plain, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["setr-pup", "knet-r50-ade20k", "maskformer-r50-panoptic", "solq-r50"])
def test_a_compiled_network_trains_alike(cli, blocks, recipe):
    test_the_tuned_path_trains_as_fp32_does(cli, blocks, recipe, ("--compile",))
