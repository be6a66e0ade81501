"""`scale`."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from datamodules import ImageNet
from tests.helpers import INTERRUPTIBLE, WandbLog, metrics_of
from vitrail.recipes import load_recipe
from vitrail.scaling import forward_flops

RECIPE = """\
extends: {tiny}
callbacks: {{pictures: null, token_similarity: null}}
grid:
  models:
    small: {{network: {{depth: 1}}}}
  fractions: [0.5, 1]
  steps: [2, 6]
"""


@pytest.fixture
def study(tiny):
    Path("grid.yaml").write_text(RECIPE.format(tiny=tiny))
    return "scale", "grid.yaml", *INTERRUPTIBLE, "--out", "study"


def test_a_study_resumes_and_reports_each_runs_compute_and_error(cli, study, monkeypatch):
    monkeypatch.setenv("INTERRUPT", "16:3:sigterm")
    cli(*study, expect=143)
    monkeypatch.delenv("INTERRUPT")
    printed = cli(*study).out
    assert (printed.count("already finished"), printed.count("Resuming")) == (1, 1)
    runs = json.loads(Path("study/scaling.json").read_text())["runs"]
    assert [(run["images"], run["steps"]) for run in runs] == [(24, 2), (24, 6), (48, 2), (48, 6)]
    assert runs[1]["compute"] == 3 * runs[0]["compute"] > 0
    assert runs[3]["error"] == 1 - metrics_of("study/runs/small-data1-steps6")["top1"]
    assert {WandbLog(run).config["wandb"]["group"] for run in Path("study/runs").iterdir()} == {"study"}
    assert Image.open("study/scaling.png").entropy() > 0.3


@pytest.mark.parametrize(
    ("option", "value", "words"),
    [
        ("--grid.step", "[1]", "Did you mean 'grid.steps'"),
        ("--grid.steps", "[0]", "list of durations"),
        ("--trainer.max_steps", "1", "Set --grid.steps"),
        ("--grid.metric", "[top1]", "grid.metric should be"),
        ("--grid.models.wide.network.heads", "5", "does not divide"),
        ("--grid.fractions", "[50]", "list of shares"),
        ("--grid.models.small", "null", "grid.models should hold"),
        ("--grid.models.wide.network.widht", "4", "Did you mean 'network.width'"),
    ],
)
def test_a_bad_grid_is_refused_before_any_run(refused, study, option, value, words):
    assert words in refused(*study, option, value)
    assert not Path("study").exists()


def test_flops_are_the_papers():
    for name, published in (("vit-giant14", 533.1e9), ("vit-gigantic14", 965.3e9)):
        assert forward_flops(load_recipe(name)["network"], 1000, 224) == pytest.approx(published, rel=0.005)


def test_a_smaller_share_of_the_data_lies_within_a_larger_and_keeps_every_class(shapes):
    tiny, half = (
        ImageNet(shapes, train_fraction=fraction, seed=seed).train_images for fraction, seed in ((0.01, 0), (0.5, 1))
    )
    assert set(tiny.files) < set(half.files)
    assert [np.bincount(each.labels).tolist() for each in (tiny, half)] == [[1, 1, 1], [8, 8, 8]]


@pytest.mark.slow
def test_the_demo_finds_a_law_that_falls_with_compute(cli):
    cli("demo", "scale", "--out", "study")
    study = json.loads(Path("study/scaling.json").read_text())
    errors = [run["error"] for run in study["runs"] if run["on_frontier"]]
    assert min(errors) < 0.1 < 0.5 < max(errors)
    assert study["law"]["b"] > 0.2
