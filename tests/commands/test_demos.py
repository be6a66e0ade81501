import json
from pathlib import Path

import pytest
from PIL import Image

from tests.helpers import WandbLog, history_of, metrics_of
from vitrail.recipes import load_recipe, recipe_names


def test_the_default_demo_learns_and_leaves_pictures_and_a_wandb_run(cli):
    printed = cli("demo", "--out", "run").out
    metrics = metrics_of("run")
    assert metrics["top1"] >= 0.95
    assert f"{100 * metrics['top1']:.2f}" in printed
    assert "images/s" in printed
    for name in ("predictions", "training_batch", "curves", "token_similarity"):
        assert Image.open(f"run/pictures/{name}.png").entropy() > 0.3

    log, steps = WandbLog("run"), int(history_of("run")[-1]["step"])
    assert log.config["callbacks"]["distillation"]["teacher"] == str(Path("run/digits-teacher").resolve())
    assert {name: log.summary[name] for name in metrics} == metrics
    assert log.series("val/top1")[-1] == (steps, metrics["top1"])
    for name in ("train/loss", "train/loss_labels", "train/loss_distillation"):
        assert log.series(name)[-1][1] < log.series(name)[0][1] / 2
    assert max(lr for _, lr in log.series("train/lr")) == pytest.approx(log.config["optimizer"]["lr"], rel=0.05)
    assert min(rate for _, rate in log.series("speed/images_per_second")) > 0
    assert log.series("token_cosine/layer_00")[-1][1] < log.series("token_cosine/layer_03")[-1][1]
    step, picture = log.series("predictions.path")[-1]
    assert step == steps
    assert (log.files[0].parent / "files" / picture).read_bytes() == Path("run/pictures/predictions.png").read_bytes()
    assert not log.kinds & {"stats", "environment"}


def test_a_short_detection_demo_learns(cli):
    cli("demo", "deformable-detr-r50", "--trainer.max_epochs", 3, "--out", "run")
    assert metrics_of("run")["AP50"] >= 0.5


@pytest.mark.parametrize(
    ("name", "steps"), [("setr-naive", 150), ("knet-r50-instance", 200), ("knet-r50-panoptic", 200)]
)
def test_a_short_demo_of_each_segmentation_task_learns(cli, name, steps):
    cli("demo", name, "--trainer.max_steps", steps, "--out", "run")
    [(metric, least)] = load_recipe(name)["demo"]["expect"].items()
    assert metrics_of("run")[metric] >= least


def test_a_short_reidentification_demo_gains_from_adaptation_and_then_from_post_processing(cli):
    stages = "{train: {trainer: {max_steps: 300}}, adapt: {trainer: {max_steps: 100}}, camera: null, orientation: null}"
    cli("demo", "dmt-vit", "--stages", stages, "--out", "run")
    metrics = metrics_of("run")
    assert metrics["mAP"] + 0.1 < metrics["adapted_mAP"] + 0.05 < metrics["postprocessed_mAP"]


def test_a_short_lane_demo_learns(cli):
    cli("demo", "lstr", "--trainer.max_steps", 600, "--out", "run")
    assert metrics_of("run")["accuracy"] >= 0.8


@pytest.mark.parametrize("name", recipe_names())
def test_a_few_steps_of_every_demo(cli, name):
    cli("demo", name, "--trainer.max_steps", 2, "--out", "run")
    stages, compared = json.loads(Path("run/run.json").read_text())["stages"], set()
    assert list(stages) == list(load_recipe(name).get("stages", ["train"]))
    for stage, result in stages.items():
        for metric, value in list(result["metrics"].items())[:1]:
            logged = [row[f"val/{metric}"] for row in history_of("run") if row["stage"] == stage]
            assert float(logged[-1]) == pytest.approx(value, abs=1e-6)
            compared.add(metric)
    assert compared & metrics_of("run").keys()
    assert load_recipe(name)["demo"]["expect"].keys() <= metrics_of("run").keys()


@pytest.mark.slow
@pytest.mark.parametrize("name", recipe_names())
def test_every_demo_reaches_its_threshold(cli, name):
    cli("demo", name, "--out", "run")
    for metric, least in load_recipe(name)["demo"]["expect"].items():
        assert metrics_of("run")[metric] >= least
