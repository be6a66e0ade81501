"""ViT-G's recipe in miniature: sharded over two processes, against one."""

from pathlib import Path

import pytest
import torch
from lightning import Callback
from torch.distributed.tensor import DTensor
from torch.testing import assert_close

from tests.helpers import INTERRUPTIBLE, history_of, metrics_of, weights_of

# Odd sizes, so that shards are uneven, and heads wide enough to be factored.
RECIPE = """\
extends: vit-gigantic14
network: {{patch_size: 2, width: 99, depth: 2, heads: 3, mlp_width: 45, head_bias: -2}}
schedule: {{warmup: 100000, timescale: 1000000}}
data: {{root: {root}, batch_size: 12, micro_batch_size: 4, eval_batch_size: 4, preprocessing: {{size: 14}}}}
callbacks:
  probe: {{shots: [1, 3], draws: 2}}
  watch: {{class_path: tests.training.test_sharded.RequireShards}}
trainer: {{accelerator: cpu, precision: 32-true, max_steps: 12, val_check_interval: 4, log_every_n_steps: 1}}
"""
TWO = ("--trainer.devices", 2)


class RequireShards(Callback):
    def on_before_optimizer_step(self, trainer, pl_module, optimizer):
        weight = pl_module.network.backbone.layers[0].attention.qkv.weight
        assert isinstance(weight, DTensor) == (trainer.world_size > 1)
        assert trainer.world_size == 1 or len(weight.to_local()) < len(weight)


@pytest.fixture
def command(shapes):
    Path("recipe.yaml").write_text(RECIPE.format(root=shapes))
    return "reproduce", "recipe.yaml", *INTERRUPTIBLE


def losses(run):
    return [float(row["train/loss"]) for row in history_of(run)]


def test_sharded_training_follows_the_unsharded_and_checkpoints_pass_between_them(cli, command, monkeypatch):
    cli(*command, "--out", "plain")
    for step, devices in ((3, ()), (9, TWO)):
        monkeypatch.setenv("INTERRUPT", f"14:{step}:sigterm")
        cli(*command, *devices, "--out", "mixed", expect=143)
    monkeypatch.delenv("INTERRUPT")
    cli(*command, "--out", "mixed")
    cli(*command, *TWO, "--out", "sharded")
    for name in (
        "metrics.json",
        "run.json",
        "weights.safetensors",
    ):  # as if stopped between its last step and its scoring
        Path("sharded", name).unlink()
    assert "Resuming" in cli(*command, *TWO, "--out", "sharded").out
    assert losses("plain")[-1] < 0.9 * losses("plain")[0]
    for run in ("sharded", "mixed"):
        assert losses(run) == pytest.approx(losses("plain"), abs=1e-4)
        assert metrics_of(run) == pytest.approx(metrics_of("plain"))
        # A key's bias has only rounding noise for a gradient, which Adafactor scales up.
        ours, plain = (
            {name: each for name, each in weights_of(each).items() if "qkv.bias" not in name} for each in (run, "plain")
        )
        assert_close(ours, plain, atol=1e-4, rtol=0)
    assert {"top1_1shot", "top1_3shot"} < metrics_of("plain").keys()
    cli("evaluate", "sharded", "--out", "again")
    assert metrics_of("again") == pytest.approx(metrics_of("sharded"))


@pytest.mark.gpu
def test_two_gpus_shard_as_two_processes_do(cli, command):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")
    cli(*command, "--out", "plain")
    cli(*command, *TWO, "--trainer.accelerator", "cuda", "--out", "sharded")
    assert losses("sharded") == pytest.approx(losses("plain"), abs=1e-2)
