"""Classifiers on a batch that is already on the device. A training step is forward, loss, backward and AdamW."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import timm
import torch
import torch.nn.functional as F
from timm.models._hub import save_for_hf
from torch import Tensor, nn

from benchmarks.contest import Contest
from benchmarks.setting import Setting, adamw, recipe_stage
from benchmarks.turns import Form, Turns
from vitrail.building import build
from vitrail_core.compiling import compile_network
from vitrail_core.losses import PatchError
from vitrail_core.preprocessing import Preprocessing
from vitrail_core.weights import load_exactly, read_weights

CLASSES, SIDE = 1000, 224
GIANT_DEPTH = 4  # of 40, so that four copies fit in memory
CHANGES = {"vit-giant14": {"network": {"depth": GIANT_DEPTH, "checkpointing": False}}}


def _timm_giant() -> nn.Module:
    sizes = {"patch_size": 14, "embed_dim": 1408, "depth": GIANT_DEPTH, "num_heads": 16, "mlp_ratio": 48 / 11}
    return timm.models.VisionTransformer(class_token=False, global_pool="map", **sizes)  # type: ignore[arg-type]


def _pvt() -> nn.Module:
    from transformers import PvtConfig, PvtForImageClassification

    return PvtForImageClassification(PvtConfig(depths=[3, 4, 6, 3], drop_path_rate=0.1, num_labels=CLASSES))


def _mae() -> nn.Module:
    from transformers import ViTMAEConfig, ViTMAEForPreTraining

    return ViTMAEForPreTraining(ViTMAEConfig(norm_pix_loss=True))


def _timm(name: str, drop_path: float = 0.1) -> tuple[str, Callable[[], nn.Module]]:
    return "timm", partial(timm.create_model, name, drop_path_rate=drop_path, num_classes=CLASSES)


TWINS: dict[str, tuple[str, Callable[[], nn.Module]]] = {
    "deit-ti": _timm("deit_tiny_patch16_224"),
    "deit-s": _timm("deit_small_patch16_224"),
    "deit-b": _timm("deit_base_patch16_224"),
    "deit-ti-distilled": _timm("deit_tiny_distilled_patch16_224"),
    "vit-s16": _timm("vit_small_patch16_224", 0.0),
    "vit-r50-b16": _timm("vit_base_r50_s16_224", 0.0),
    "tnt-s": _timm("tnt_s_patch16_224"),
    "swin-t": _timm("swin_tiny_patch4_window7_224", 0.2),
    "vit-giant14": ("timm", _timm_giant),
    "pvt-s": ("transformers", _pvt),
    "mae-b16": ("transformers", _mae),
}
NOT_COMPARED = ("vit-giant14", "mae-b16")  # timm's pooling has one more norm; MAE hides patches at random


def classifier_contest(recipe: str, training: bool, setting: Setting, share: float = 1) -> Contest:
    """A large model takes a `share` of the batch."""
    batch = max(round(share * setting.batch), 1)
    contender = partial(_contend, recipe, training, batch, setting)
    return Contest(
        TWINS[recipe][0],
        batch * setting.scale,
        contender,
        bf16=setting.bf16(training),
        tolerance=setting.tolerance(training),
    )


def _contend(recipe: str, training: bool, batch: int, setting: Setting, form: Form, turns: Turns) -> None:
    model = model_of(recipe, training, setting, form, turns)
    images, targets = random_batch(batch, setting, form)

    def loss() -> Tensor:
        if recipe == "mae-b16":
            return PatchError()(model(images)) if form is Form.OURS else model(images).loss
        return F.cross_entropy(_logits(model(images)).float(), targets, label_smoothing=0.1)

    if training:
        take_steps(loss, adamw(model, form), setting, turns)
    for _ in turns:
        with torch.no_grad(), setting.autocast(training):
            for _ in range(setting.scale):
                turns.answer = _logits(model(images))


def model_of(recipe: str, training: bool, setting: Setting, form: Form, turns: Turns) -> Any:
    """Ours has the twin's weights. The answer is the logits for two images."""
    model, probe = TWINS[recipe][1](), torch.randn(2, 3, SIDE, SIDE)
    if form is Form.OURS:
        spec, twin = recipe_stage(recipe, Path(), CHANGES.get(recipe, {}))["network"], model
        model = build("network", spec, nn.Module, num_classes=CLASSES, image_size=SIDE)
        if recipe not in NOT_COMPARED:
            load_exactly(model, read_weights(saved(twin, setting)))
    if recipe not in NOT_COMPARED:
        with torch.no_grad():
            turns.answer = _logits(model.eval()(probe))
    if form is Form.OURS:
        torch.backends.cudnn.benchmark = True  # as the recipes have it
        if turns.compiles_ours:
            compile_network(model, Preprocessing(), frozen=not training)
        return model.to(setting.device).train(training)
    return setting.peer(model, form, training)


def random_batch(size: int, setting: Setting, form: Form) -> tuple[Tensor, Tensor]:
    torch.manual_seed(1)
    targets = F.one_hot(torch.randint(CLASSES, (size,)), CLASSES).float()
    return setting.placed(torch.randn(size, 3, SIDE, SIDE), form), targets.to(setting.device)


def take_steps(loss: Callable[[], Tensor], optimizer: torch.optim.Optimizer, setting: Setting, turns: Turns) -> None:
    for _ in turns:
        for _ in range(setting.scale):
            with setting.autocast(training=True):
                value = loss()
            value.backward()
            optimizer.step()
            optimizer.zero_grad()


def saved(model: Any, setting: Setting) -> str:
    folder = mkdtemp(dir=setting.scratch)
    if hasattr(model, "save_pretrained"):
        model.save_pretrained(folder)
    else:
        save_for_hf(model, folder, safe_serialization=True)
    return folder


def _logits(outputs: Any) -> Tensor:
    return getattr(outputs, "logits", outputs)
