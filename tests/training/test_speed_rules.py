"""What keeps a GPU busy, in terms that need none to check."""

from contextlib import ExitStack
from typing import ClassVar

import pytest
import torch
from lightning import Callback, Trainer
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

from callbacks import checkpoints
from tests.helpers import host_waits
from tests.tasks import BACKBONE, TASKS
from vitrail_core import models
from vitrail_core.backbones import ReducedResNet, ResNet
from vitrail_core.compiling import compile_network
from vitrail_core.preprocessing import Rescaling


class WatchOneStep(Callback):
    """From the end of the first step to the end of the second: batch, loss, backward, clipping and optimiser."""

    waits: ClassVar[list] = []

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == 1:
            self.watching = ExitStack()
            WatchOneStep.waits = self.watching.enter_context(host_waits())
        elif trainer.global_step == 2:
            self.watching.close()


@pytest.mark.parametrize(
    ("name", "options", "copies"),
    [
        ("classes", (), 0),
        ("classes", ("--optimizer", "{class_path: vitrail_core.optim.Muon, lr: 1e-3}"), 0),
        ("boxes", ("--network.query_groups", 3), 1),
        ("panoptic", (), 1),
        ("lanes", (), 1),
    ],
)
def test_a_training_step_copies_to_the_host_only_to_match_sets(cli, tmp_path, name, options, copies):
    words = TASKS[name].words(TASKS[name].write(tmp_path / "data"))
    whole = ("--data.micro_batch_size", 4, "--trainer.limit_train_batches", 3, "--trainer.max_steps", 3)
    watch = ("--callbacks", f"{{pictures: null, watch: {{class_path: {__name__}.WatchOneStep}}}}")
    WatchOneStep.waits = None
    cli("reproduce", *words, *whole, *watch, "--trainer.gradient_clip_val", 1, *options, "--out", "run")
    assert WatchOneStep.waits == ["cpu"] * copies


@pytest.mark.parametrize("model", [models.Detr, pytest.param(models.DeformableDetr, marks=pytest.mark.slow)])
def test_a_compiled_detector_takes_new_image_sizes_without_compiling_again(monkeypatch, model):
    counter, compile = CompileCounterWithBackend("eager"), torch.compile
    monkeypatch.setattr(torch, "compile", lambda *given, **options: compile(*given, **options, backend=counter))
    torch.compiler.reset()
    sizes = {"width": 32, "heads": 2, "mlp_width": 16, "encoder_depth": 3, "decoder_depth": 3, "dropout": 0}
    plain, compiled = (model(3, ResNet(**BACKBONE), queries=5, **sizes) for _ in range(2))
    compiled.load_state_dict(plain.state_dict())
    compile_network(compiled, Rescaling())
    graphs = []
    for height, width in torch.randint(130, 260, (8, 2)).tolist():
        batch = torch.randn(2, 3, height, width), torch.tensor([[height, width], [100, 90]])
        assert_close(compiled(*batch).boxes, plain(*batch).boxes)
        graphs.append(counter.frame_count)
    assert 0 < graphs[0] == graphs[-1] <= 6


def test_a_network_of_one_image_size_compiles_to_one_graph():
    network, images = models.Lstr(ReducedResNet()).eval(), torch.randn(1, 3, 64, 96)
    with torch.no_grad():
        assert_close(torch.compile(network, backend="eager", fullgraph=True)(images), network(images))


def test_short_epochs_of_a_large_network_are_saved_only_now_and_then_but_always_the_last(cli, tiny, monkeypatch):
    saved, save = [], Trainer.save_checkpoint
    monkeypatch.setattr(
        Trainer, "save_checkpoint", lambda self, *a, **k: saved.append(self.global_step) or save(self, *a, **k)
    )
    monkeypatch.setattr(checkpoints, "SECONDS_FOR_A_MILLION_PARAMETERS", 600)
    short = ("reproduce", tiny, "--trainer.limit_train_batches", 1)
    cli(*short, "--out", "small")
    cli(*short, "--network.mlp_width", 16_000, "--out", "large")
    assert saved == [1, 2, 3, 3]
