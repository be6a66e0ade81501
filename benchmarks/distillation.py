"""Training steps of distilled DeiT-Ti, with a RegNetY-16GF teacher of random weights. timm always runs its teacher."""

from functools import partial
from tempfile import mkdtemp
from types import SimpleNamespace
from typing import Any

import timm
import torch
from timm.loss import SoftTargetCrossEntropy
from timm.task import TokenDistillationTask
from torch import Tensor, nn

from benchmarks.classifiers import CLASSES, SIDE, model_of, random_batch, saved, take_steps
from benchmarks.contest import Contest
from benchmarks.setting import Setting, adamw, total
from benchmarks.turns import Form, Turns
from callbacks import Distillation
from lit_modules import Classification
from vitrail_core.classes import assumed_classes
from vitrail_core.digests import digest_of
from vitrail_core.exchange import ClassTrainBatch, DatasetFacts
from vitrail_core.optim import AdamW, WarmupCosine
from vitrail_core.preprocessing import Preprocessing


def distillation_contest(stored: bool, setting: Setting) -> Contest:
    contender = partial(_contend, stored, setting)
    return Contest("timm", setting.batch * setting.scale, contender, bf16=setting.trains_in_bf16, tolerance=1e-2)


def _contend(stored: bool, setting: Setting, form: Form, turns: Turns) -> None:
    teacher, probe = _teacher(), torch.randn(2, 3, SIDE, SIDE)
    student = model_of("deit-ti-distilled", True, setting, form, turns)
    images, targets = random_batch(setting.batch, setting, form)
    if form is Form.OURS:
        facts, folder = DatasetFacts(assumed_classes(CLASSES), Preprocessing()), saved(teacher, setting)
        teacher = Distillation(folder, facts).teacher
        store = mkdtemp(dir=setting.scratch) if stored else None
        make = partial(Distillation, folder, facts, compile=turns.compiles_ours, store=store)
        loss = _our_loss(student, make, images, targets, setting)
    with torch.no_grad():
        turns.answer = torch.cat([turns.answer, teacher(probe)])
    if form is not Form.OURS:
        teacher = setting.placed(teacher, form)
        options: dict[str, Any] = {"distill_type": "hard", "task_loss_weight": 0.5, "device": setting.device}
        peer = TokenDistillationTask(student, teacher, SoftTargetCrossEntropy(), **options).train()
        setting.peer(peer.teacher, form, training=False)

        def loss() -> Tensor:
            return peer(images, targets)["loss"]

    del teacher
    take_steps(loss, adamw(student, form), setting, turns)


def _our_loss(student: nn.Module, make: Any, images: Tensor, targets: Tensor, setting: Setting) -> Any:
    """With a store, an earlier run has filled it."""
    task = Classification(student, nn.CrossEntropyLoss(label_smoothing=0.1), AdamW(1e-3), WarmupCosine())
    trainer = SimpleNamespace(precision="bf16-mixed" if setting.trains_in_bf16 else "32-true", global_step=0)
    pixels = images.byte().cpu()  # what a loader takes the digest of

    def loss(distillation: Distillation) -> Tensor:
        batch = ClassTrainBatch(images, targets, 1.0, 0, digest_of(pixels))
        terms, output = task.loss_terms(batch)
        return total(distillation.revise_loss(terms, batch, output))

    (distillation := make()).on_fit_start(trainer, task.to(setting.device))
    if distillation.store:
        with setting.autocast(training=True):
            loss(distillation)
        distillation.store.save()
        distillation.on_fit_start(trainer, task)
    return partial(loss, distillation)


def _teacher() -> nn.Module:
    teacher = timm.create_model("regnety_160.deit_in1k", zero_init_last=False)
    with torch.no_grad():  # random weights need running statistics that keep the activations in range
        for module in teacher.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = 1.0
        teacher(torch.randn(4, 3, SIDE, SIDE))
    return teacher.eval()
