import json
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from lightning import Callback, Trainer
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.testing import assert_close

from callbacks import Distillation, TokenSimilarity
from datamodules import Augmentation, ImageNet
from lit_modules import Classification
from tests.helpers import TINY_NETWORK, history_of, metrics_of, saved_by_timm, weights_of
from vitrail_core.answer_store import AnswerStore
from vitrail_core.errors import InputError
from vitrail_core.exchange import ClassTrainBatch
from vitrail_core.losses import soft_distillation
from vitrail_core.models import DeiT
from vitrail_core.optim import AdamW, WarmupCosine
from vitrail_core.preprocessing import Preprocessing
from vitrail_core.teacher import Teacher

pytestmark = pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning")
OWN_TRAINER = {"accelerator": "cpu", "enable_progress_bar": False, "enable_model_summary": False}


@pytest.fixture
def data(shapes):
    return ImageNet(shapes, 12, 6, 32, 0, Preprocessing(16), Augmentation(erase=0.5, mixup=0.8, cutmix=1.0))


@pytest.fixture
def teacher():
    return saved_by_timm(Path("teacher"), "resnet10t", ["red", "green", "blue"], size=16, num_classes=3)


def student(distillation_token=True):
    network = DeiT(3, 16, **TINY_NETWORK, distillation_token=distillation_token)
    return Classification(network, nn.CrossEntropyLoss(label_smoothing=0.1), AdamW(1e-2), WarmupCosine())


@pytest.mark.parametrize("distillation_token", [True, False])
@pytest.mark.parametrize("kind", ["hard", "soft"])
def test_the_loss_is_the_papers(data, teacher, kind, distillation_token):
    batch = ClassTrainBatch(torch.randn(4, 3, 16, 16), torch.rand(4, 3).softmax(1), 1.0, 0)
    terms, output = student(distillation_token).loss_terms(batch)
    terms = Distillation("teacher", data.facts, kind, alpha=0.3, temperature=2).revise_loss(terms, batch, output)
    taught, by_teacher = output.heads[-1], teacher(batch.images).flip(1)  # our classes are sorted
    labels = -((0.9 * batch.targets + 0.1 / 3) * output.heads[0].log_softmax(1)).sum(1).mean()
    distilled = (
        F.cross_entropy(taught, by_teacher.argmax(1)) if kind == "hard" else soft_distillation(taught, by_teacher, 2)
    )
    assert_close(sum(term.weight * term.value for term in terms.values()), 0.7 * labels + 0.3 * distilled)


@pytest.mark.usefixtures("teacher")
def test_under_a_users_own_trainer_the_teacher_sees_the_mixed_batch_stays_frozen_and_is_not_saved(data):
    task, distillation = student(), Distillation("teacher", data.facts)
    before = {name: tensor.clone() for name, tensor in distillation.teacher.state_dict().items()}
    seen_by_teacher, seen_by_student = [], []
    distillation.teacher.register_forward_pre_hook(lambda _, inputs: seen_by_teacher.append(inputs[0]))
    task.network.register_forward_pre_hook(lambda net, inputs: seen_by_student.extend(inputs if net.training else ()))
    trainer = Trainer(max_epochs=2, callbacks=[distillation], logger=False, **OWN_TRAINER)
    trainer.fit(task, data)

    assert len(seen_by_teacher) == 2 * trainer.global_step == 16
    assert_close(seen_by_teacher, seen_by_student, atol=0, rtol=0)
    assert_close(distillation.teacher.state_dict(), before, atol=0, rtol=0)
    assert not any(module.training for module in distillation.teacher.network.modules())
    assert not any(parameter.requires_grad for parameter in distillation.teacher.parameters())
    checkpoint = Path(trainer.checkpoint_callback.best_model_path)
    assert torch.load(checkpoint, weights_only=True)["state_dict"].keys() == task.state_dict().keys()
    assert checkpoint.stat().st_size < sum(tensor.nbytes for tensor in before.values()) / 20


def test_the_logged_cosines_are_those_of_the_two_tokens(data):
    task, images, outputs, logged = student(), [], [], {}

    class Spy(CSVLogger, Callback):
        def log_metrics(self, metrics, step=None):
            logged.update(metrics)

        def on_validation_batch_start(self, trainer, pl_module, batch, *_):
            images.append(batch.images)

    spy = Spy("logs")
    Trainer(callbacks=[TokenSimilarity(), spy], logger=spy, inference_mode=False, **OWN_TRAINER).validate(task, data)
    backbone = task.network.backbone
    outputs.append(backbone.embed(images[0]))
    for layer in backbone.layers:
        outputs.append(layer(outputs[-1]))
    expected = [F.cosine_similarity(x[:, 0], x[:, 1]).mean().item() for x in outputs]
    assert [logged[f"token_cosine/layer_0{layer}"] for layer in range(3)] == pytest.approx(expected, abs=1e-5)


def test_without_a_teacher_both_tokens_learn_the_labels(finished_run):
    last = history_of(finished_run)[-1]
    heads = float(last["train/loss_labels"]), float(last["train/loss_second_head"])
    assert float(last["train/loss"]) == pytest.approx(sum(heads) / 2)
    assert "token_cosine/layer_02" in last


def test_a_student_with_no_labels_learns_from_an_earlier_run(cli, tiny):
    calm = ("--data.augmentation", "{repeats: 1, rand_augment: 0, mixup: 0, cutmix: 0}", "--trainer.max_epochs", 8)
    cli("reproduce", tiny, *calm, "--out", "first")
    taught = {"class_path": "callbacks.Distillation", "teacher": "first", "alpha": 1}
    plain = ("--network.distillation_token", "false", "--seed", 1)
    cli("reproduce", tiny, *calm, *plain, "--callbacks.distillation", json.dumps(taught), "--out", "second")
    assert metrics_of("first")["top1"] == metrics_of("second")["top1"] == 1


@pytest.mark.parametrize("kind", ["hard", "soft"])
def test_stored_answers_give_the_same_bits_and_serve_only_the_same_batches(cli, tiny, teacher, monkeypatch, kind):
    asked, forward = [], Teacher.forward
    monkeypatch.setattr(Teacher, "forward", lambda self, images: asked.append(1) or forward(self, images))

    def calls(run, *options):
        asked.clear()
        taught = {"class_path": "callbacks.Distillation", "teacher": "teacher", "kind": kind}
        cli(
            "reproduce",
            tiny,
            "--callbacks.distillation",
            json.dumps(taught),
            "--trainer.max_steps",
            3,
            *options,
            "--out",
            run,
        )
        return len(asked)

    store = ("--callbacks.distillation.store", "answers")
    assert calls("first", *store, "--optimizer.lr", 0.1, "--network.depth", 1) == calls("live") == 6
    assert calls("second", *store) == 0
    assert_close(weights_of("second"), weights_of("live"), atol=0, rtol=0)
    if kind == "hard":
        assert calls("erased", *store, "--data.augmentation.erase", 1) == 6
        saved_by_timm(Path("teacher"), "resnet10t", ["red", "green", "blue"], size=16, num_classes=3)
        assert calls("another-teacher", *store) == 6


def test_a_store_keeps_each_stretch_of_steps_and_names_a_damaged_file():
    def answers(store, make):
        found = [
            store.answer(step, f"batch {step}", torch.device("cpu"), partial(make, step)) for step in range(0, 350, 50)
        ]
        store.save()
        return torch.stack(found).tolist()

    assert answers(AnswerStore(Path("kept")), torch.tensor) == answers(AnswerStore(Path("kept")), pytest.fail)
    [damaged] = Path("kept/steps-100").iterdir()
    damaged.write_bytes(damaged.read_bytes()[:-3])
    with pytest.raises(InputError, match=f"{damaged} are damaged"):
        answers(AnswerStore(Path("kept")), torch.tensor)
