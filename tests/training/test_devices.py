"""The tuned path: mixed precision, compilation and GPUs."""

import math

import pytest
import torch
from lightning import Callback
from torch.testing import assert_close

import vitrail
from tests.helpers import history_of, metrics_of, weights_of

ON_GPU = ("--trainer.accelerator", "cuda", "--trainer.devices", 1)


def taught_by(run):
    return "--callbacks.distillation", f"{{class_path: callbacks.Distillation, teacher: {run}}}"


class ForbidHostSyncs(Callback):
    """From the end of the first step to the end of the third, which includes finishing batches on the device."""

    def on_train_batch_end(self, trainer, *_):
        torch.cuda.set_sync_debug_mode("error" if 1 <= trainer.global_step < 3 else "default")


@pytest.mark.parametrize(
    "options",
    [
        ("--trainer.precision", "bf16-mixed"),
        ("--trainer.precision", "bf16-true"),
        pytest.param((*ON_GPU, "--trainer.precision", "auto"), marks=pytest.mark.gpu),
        pytest.param((*ON_GPU, "--trainer.precision", "16-mixed"), marks=pytest.mark.gpu),
        pytest.param((*ON_GPU, "--compile"), marks=pytest.mark.gpu),
        pytest.param(("--compile",), marks=pytest.mark.slow),
    ],
    ids=lambda options: " ".join(map(str, options)),
)
def test_the_tuned_path_trains_as_plain_fp32_does(cli, tiny, finished_run, options):
    command = ("reproduce", tiny, *taught_by(finished_run), "--trainer.gradient_clip_val", 1, "--network.drop_path", 0)
    cli(*command, "--out", "plain")
    cli(*command, *options, "--out", "tuned")
    plain, tuned = ([float(row["train/loss_labels"]) for row in history_of(run)] for run in ("plain", "tuned"))
    assert tuned == pytest.approx(plain, abs=0.05)
    assert weights_of("tuned").keys() == weights_of("plain").keys()


def test_gradients_are_clipped_for_the_fused_optimiser(cli, tiny):
    sgd = ("--optimizer", "{class_path: vitrail_core.optim.SGD, lr: 1}", "--trainer.max_steps", 1)
    flat_rate = ("--schedule", "{class_path: vitrail_core.optim.WarmupCosine}", "--trainer.precision", "bf16-mixed")
    for norm in (0.01, 0.03):
        cli("reproduce", tiny, *sgd, *flat_rate, "--trainer.gradient_clip_val", norm, "--out", norm)
    near, far = weights_of("0.01"), weights_of("0.03")
    assert math.hypot(*((far[name] - near[name]).norm() for name in near)) == pytest.approx(0.02, rel=1e-2)


def test_a_scaled_learning_rate_moves_only_the_parameters_it_names(cli, tiny):
    one_step = ("--trainer.max_steps", 1, "--schedule", "{class_path: vitrail_core.optim.WarmupCosine}")
    cli("reproduce", tiny, *one_step, "--out", "plain")
    cli("reproduce", tiny, *one_step, "--optimizer.lr_scale", "[[head.bias, 10]]", "--out", "scaled")
    plain = weights_of("plain")
    assert_close(weights_of("scaled"), plain | {"head.bias": 10 * plain["head.bias"]})  # it starts at zero


@pytest.mark.gpu
def test_a_gpu_scores_as_the_cpu_does(cli, finished_run):
    cli("evaluate", finished_run, *ON_GPU, "--out", "gpu")
    assert_close(metrics_of("gpu"), metrics_of(finished_run))


@pytest.mark.gpu
def test_a_training_step_never_waits_for_the_gpu(cli, tiny, finished_run):
    watched = ("--callbacks.watch.class_path", f"{__name__}.ForbidHostSyncs", "--trainer.log_every_n_steps", 50)
    try:
        cli(
            "reproduce",
            tiny,
            *ON_GPU,
            *taught_by(finished_run),
            *watched,
            "--trainer.precision",
            "auto",
            "--out",
            "run",
        )
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert history_of("run")[-1]["step"] == "12"


@pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)]
)
def test_compiled_predictors_answer_as_plain_ones_each_by_its_own_weights(cli, tiny, finished_run, shapes, device):
    cli("reproduce", tiny, "--seed", 5, "--out", "twin")
    images, found = sorted(shapes.glob("val/*/*"))[:3], []
    for run in (finished_run, "twin"):
        plain, compiled = (vitrail.load(run, device=device, overrides={"compile": each}) for each in (False, True))
        scores = [[[label.score for label in answer] for answer in each(images)] for each in (plain, compiled)]
        assert_close(*scores, atol=1e-3, rtol=0)
        assert compiled.attention(images[0], compiled(images[:3])[0]).size
        found.append(torch.tensor(scores[0]))
    assert not torch.allclose(*found, atol=2e-3)
    assert not torch._inductor.config.freezing
