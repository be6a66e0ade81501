"""Whole training steps on a batch that is already on the device: forward, loss, backward and optimiser."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import timm
import torch
from timm.loss import SoftTargetCrossEntropy
from timm.models._hub import save_for_hf
from timm.optim import create_optimizer_v2
from timm.task import TokenDistillationTask
from torch import Tensor, nn

from benchmarks.timing import Contest, Setting, Work, recipe_stage
from callbacks import Distillation
from lit_modules import Classification
from vitrail.building import build
from vitrail.config import Config
from vitrail_core.classes import assumed_classes
from vitrail_core.exchange import ClassTrainBatch, DatasetFacts
from vitrail_core.optim import AdamW, Schedule
from vitrail_core.preprocessing import Preprocessing
from vitrail_core.weights import load_exactly, read_weights

TIMM_NAMES = {
    "deit-ti": "deit_tiny_patch16_224",
    "deit-s": "deit_small_patch16_224",
    "deit-b": "deit_base_patch16_224",
    "tnt-s": "tnt_s_patch16_224",
    "swin-t": "swin_tiny_patch4_window7_224",
    "vit-r50-b16": "vit_base_r50_s16_224",
    "deit-ti-distilled": "deit_tiny_distilled_patch16_224",
}
CLASSES, SMOOTHING = 1000, 0.1
STEPS_A_ROUND = {"cpu": 1, "cuda": 20}


def plain_contest(recipe: str, compiled: bool, setting: Setting, drop_path: float = 0.1) -> Contest:
    student = timm.create_model(TIMM_NAMES[recipe], drop_path_rate=drop_path, num_classes=CLASSES)
    # The other backbones' recipes have the rate that their rows give.
    changes = {"network": {"drop_path": drop_path}} if recipe.startswith("deit") else {}
    task = _our_task(recipe_stage(recipe, setting.data, changes), student, setting)
    if compiled:
        task.network.compile()

    def peer_loss(model: nn.Module, tuned: bool) -> Callable[[Tensor, Tensor], Tensor]:
        if compiled:
            model.compile()
        return lambda images, targets: SoftTargetCrossEntropy()(model(images), targets)

    return _contest(task, None, student, peer_loss, setting)


def distilled_contest(setting: Setting) -> Contest:
    student = timm.create_model(TIMM_NAMES["deit-ti-distilled"], drop_path_rate=0.1)
    teacher = timm.create_model("regnety_160.deit_in1k", zero_init_last=False)
    with torch.no_grad():  # random weights need running statistics that keep the activations in range
        for module in teacher.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = 1.0
        teacher(torch.randn(4, 3, 224, 224))
    task = _our_task(recipe_stage("deit-ti-distilled", setting.data, {}), student, setting)
    facts = DatasetFacts(assumed_classes(CLASSES), Preprocessing())
    distillation = Distillation(str(_saved(teacher, setting.scratch / "teacher")), facts)
    probe = torch.randn(2, 3, 224, 224)
    with torch.no_grad():
        torch.testing.assert_close(distillation.teacher(probe), teacher.eval()(probe), atol=1e-2, rtol=1e-2)
    distillation = Distillation(str(setting.scratch / "teacher"), facts)  # not yet packed for the probe's shape
    distillation.teacher.prepare(setting.device, torch.bfloat16 if setting.bf16 else torch.float32)

    def peer_loss(model: nn.Module, tuned: bool) -> Callable[[Tensor, Tensor], Tensor]:
        own_teacher = _placed(teacher, setting, tuned)
        peer = TokenDistillationTask(
            model,
            own_teacher,
            SoftTargetCrossEntropy(),
            distill_type="hard",
            task_loss_weight=0.5,
            device=setting.device,
        ).train()
        return lambda images, targets: peer(images, targets)["loss"]

    return _contest(task, distillation, student, peer_loss, setting)


def _our_task(config: Config, twin: nn.Module, setting: Setting) -> Classification:
    """With the weights of timm's `twin`, and checked to give its logits."""
    network = build("network", config["network"], nn.Module, num_classes=CLASSES, image_size=224)
    load_exactly(network, read_weights(str(_saved(twin, setting.scratch / "student"))))
    probe = torch.randn(2, 3, 224, 224)
    torch.testing.assert_close(network.eval()(probe).logits, twin.eval()(probe), atol=1e-4, rtol=0)
    parts: dict[str, Any] = {
        section: build(section, config[section], base)
        for section, base in (("loss", nn.Module), ("schedule", Schedule))
    }
    return Classification(network, optimizer=AdamW(1e-3, 0.05), **parts).to(setting.device).train()


def _contest(
    task: Classification,
    distillation: Distillation | None,
    student: nn.Module,
    peer_loss: Callable[[nn.Module, bool], Callable[[Tensor, Tensor], Tensor]],
    setting: Setting,
) -> Contest:
    """timm tuned is timm with channels-last tensors and a fused optimiser."""
    images = torch.randn(setting.batch, 3, 224, 224, device=setting.device)
    channels_last = images.contiguous(memory_format=torch.channels_last)  # as our loader delivers them
    targets = torch.eye(CLASSES, device=setting.device)[torch.randint(CLASSES, (setting.batch,))]
    smoothed = targets * (1 - SMOOTHING) + SMOOTHING / CLASSES  # as timm's loader delivers them
    batch = ClassTrainBatch(channels_last, targets, 1.0, 0)

    def our_loss() -> Tensor:
        terms, output = task.loss_terms(batch)
        if distillation:
            terms = distillation.revise_loss(terms, batch, output)
        return torch.stack([term.weight * term.value for term in terms.values()]).sum()

    def peer(tuned: bool) -> Work:
        model = _placed(student, setting, tuned).train()
        options: dict[str, Any] = {"fused": True} if tuned else {}
        optimizer, loss = create_optimizer_v2(model, "adamw", 1e-3, 0.05, **options), peer_loss(model, tuned)
        return optimiser_steps(lambda: loss(channels_last if tuned else images, smoothed), optimizer, setting)

    ours = optimiser_steps(our_loss, task.optimizer.build(task.network), setting)
    return Contest(
        "timm", setting.batch * STEPS_A_ROUND[setting.device.type], ours, peer(tuned=False), peer(tuned=True)
    )


def optimiser_steps(loss: Callable[[], Tensor], optimizer: torch.optim.Optimizer, setting: Setting) -> Work:
    def work() -> None:
        for _ in range(STEPS_A_ROUND[setting.device.type]):
            with setting.autocast():
                value = loss()
            value.backward()
            optimizer.step()
            optimizer.zero_grad()

    return work


def _placed(model: Any, setting: Setting, tuned: bool) -> Any:
    return copy.deepcopy(model).to(
        setting.device, memory_format=torch.channels_last if tuned else torch.contiguous_format
    )


def _saved(model: nn.Module, folder: Path) -> Path:
    save_for_hf(model, str(folder), safe_serialization=True)
    return folder
