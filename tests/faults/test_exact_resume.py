"""A run that is stopped ends with the bits of one that is not."""

import signal
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

from tests.faults.jobs import SABOTAGED, assert_resumes_exactly, assert_same_run, run
from tests.faults.pipelines import AVERAGED, NAMES, pipeline
from tests.helpers import history_of, metrics_of, weights_of
from vitrail import trainers

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork")


@pytest.mark.parametrize("name", NAMES)
def test_every_task_resumes_in_mid_epoch_and_between_two_rows_of_its_history(cli, monkeypatch, name):
    words = pipeline(name)
    cli(*words, "--out", "whole")
    monkeypatch.setenv("FAULT", "term:0:adapt" if name == "dmt" else "term:4")
    cli(*words, "--out", "run", expect=143)
    monkeypatch.delenv("FAULT")
    assert "Resuming" in cli(*words, "--out", "run").out
    assert_same_run("run", "whole")


@pytest.mark.slow
@pytest.mark.parametrize("processes", [1, 2])
@pytest.mark.parametrize("name", NAMES)
def test_every_task_survives_sigterm_and_then_sigkill(name, processes):
    words, stage = (*pipeline(name), "--trainer.devices", processes), ":adapt" * (name == "dmt")
    run(*words, "--out", "whole")
    run(*words, "--out", "run", FAULT="term-all:0", expect=143)
    run(
        *words,
        "--out",
        "run",
        FAULT=f"kill-all:{5 if name == 'distillation' or stage else 4}{stage}",
        expect=-signal.SIGKILL,
    )
    assert "Resuming" in run(*words, "--out", "run").out
    assert_same_run("run", "whole")


def test_the_average_and_the_best_score_survive_a_stop_after_the_last_step(cli, tiny, finished_run, monkeypatch):
    words = ("reproduce", tiny, *AVERAGED, *SABOTAGED)
    cli(*words, "--out", "whole")
    for step in (5, 11):
        monkeypatch.setenv("FAULT", f"term:{step}")
        cli(*words, "--out", "run", expect=143)
    monkeypatch.delenv("FAULT")
    cli(*words, "--out", "run")
    assert_same_run("run", "whole")
    assert_close(load_file("run/best.safetensors"), load_file("whole/best.safetensors"), atol=0, rtol=0)
    assert not torch.equal(weights_of("run")["head.weight"], weights_of(finished_run)["head.weight"])
    validated = [float(row["val/top1"]) for row in history_of("run") if row["val/top1"]]
    assert metrics_of("run")["top1"] == pytest.approx(validated[-1])
    assert [row["train/loss"] for row in history_of("run")] == [row["train/loss"] for row in history_of(finished_run)]
    cli("evaluate", "run", "--weights", "run/best.safetensors", "--out", "best")
    assert metrics_of("best")["top1"] == pytest.approx(max(validated)) == float(history_of("run")[-1]["best/top1"])


def test_the_average_follows_its_formula(cli, tiny):
    """With a constant rate, a shorter run is the start of a longer."""
    words = ("reproduce", tiny, "--schedule", "{class_path: vitrail_core.optim.StepDecay, length: 1}")
    cli(*words, "--optimizer.lr", 1e-30, "--trainer.max_steps", 1, "--out", "0")
    for steps in (1, 2):
        cli(*words, "--trainer.max_steps", steps, "--out", steps)
    cli(*words, "--trainer.max_steps", 2, *AVERAGED[:2], "--out", "averaged")
    start, first, second = (weights_of(str(steps))["head.weight"] for steps in range(3))
    assert_close(weights_of("averaged")["head.weight"], second.lerp(first.lerp(start, 2 / 11), 3 / 12))


@pytest.mark.parametrize("harm", ["cut short", "one bit", "between renames"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(cli, tiny, finished_run, monkeypatch, harm):
    words = ("reproduce", tiny, *SABOTAGED, "--out", "run")
    monkeypatch.setenv("FAULT", "term:6")
    cli(*words, expect=143)
    monkeypatch.delenv("FAULT")
    content = bytearray((path := Path("run/checkpoints/train.ckpt")).read_bytes())
    values = torch.load(path)["state_dict"]["network.head.weight"].numpy().tobytes()
    content[content.index(values)] ^= 1
    path.unlink() if harm == "between renames" else path.write_bytes(content[: 5000 if harm == "cut short" else None])
    printed = cli(*words).out
    assert "Resuming" in printed
    assert ("train.ckpt is damaged" in printed) == (harm != "between renames")
    assert_same_run("run", finished_run)


def test_with_both_checkpoints_damaged_nothing_is_thrown_away(cli, refused, tiny, monkeypatch):
    monkeypatch.setenv("FAULT", "term:6")
    cli(*(words := ("reproduce", tiny, *SABOTAGED, "--out", "run")), expect=143)
    for path in (paths := list(Path("run/checkpoints").iterdir())):
        path.write_text("damaged")
    assert "train.previous.ckpt" in refused(*words)
    assert [path.read_text() for path in paths] == ["damaged"] * 2


def test_a_precision_that_the_run_chose_is_kept_on_other_hardware(cli, tiny, monkeypatch):
    words = ("reproduce", tiny, *SABOTAGED, "--trainer.precision", "auto", "--out", "run")
    monkeypatch.setattr(trainers, "has_native_bf16", lambda accelerator: False)
    monkeypatch.setenv("FAULT", "term:2")
    cli(*words, expect=143)
    monkeypatch.setattr(trainers, "has_native_bf16", lambda accelerator: True)
    assert "Resuming 'train': 48 images, 3 classes, 32-true" in cli(*words).out


@pytest.mark.slow
def test_a_sharded_run_with_an_average_resumes(cli, tiny, monkeypatch):
    words = ("reproduce", tiny, *AVERAGED, *SABOTAGED, "--trainer", "{devices: 2, strategy: sharded}")
    assert_resumes_exactly(cli, monkeypatch, words, "term:5")
