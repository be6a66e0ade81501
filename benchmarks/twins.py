"""Training steps of PVT and MAE against transformers, and of ViT-g's layers against timm. All sides use AdamW."""

import copy
from collections.abc import Callable
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.steps import CLASSES, STEPS_A_ROUND, optimiser_steps
from benchmarks.timing import Contest, Setting, Work, recipe_stage
from vitrail.building import build
from vitrail_core.losses import PatchError
from vitrail_core.weights import load_exactly, read_weights

Loss = Callable[[Any, Tensor], Tensor]
GIANT_DEPTH = 4  # of 40, so that three copies fit in memory


def pvt_contest(setting: Setting) -> Contest:
    from transformers import PvtConfig, PvtForImageClassification

    twin = PvtForImageClassification(PvtConfig(depths=[3, 4, 6, 3], drop_path_rate=0.1, num_labels=CLASSES))
    labels = torch.randint(CLASSES, (setting.batch,), device=setting.device)

    def loss(network: Any, images: Tensor) -> Tensor:
        return F.cross_entropy(network(images).logits.float(), labels)

    return _contest("transformers", _like("pvt-s", twin, setting), loss, twin, loss, setting)


def mae_contest(setting: Setting) -> Contest:
    from transformers import ViTMAEConfig, ViTMAEForPreTraining

    twin = ViTMAEForPreTraining(ViTMAEConfig(norm_pix_loss=True))
    ours = _like("mae-b16", twin, setting)
    return _contest(
        "transformers", ours, lambda mae, x: PatchError()(mae(x)), twin, lambda mae, x: mae(x).loss, setting
    )


def scaled_vit_contest(setting: Setting) -> Contest:
    sizes = {"patch_size": 14, "embed_dim": 1408, "depth": GIANT_DEPTH, "num_heads": 16, "mlp_ratio": 48 / 11}
    twin = timm.models.VisionTransformer(class_token=False, global_pool="map", **sizes)  # type: ignore[arg-type]
    config = recipe_stage("vit-giant14", setting.data, {"network": {"depth": GIANT_DEPTH, "checkpointing": False}})
    ours = build("network", config["network"], nn.Module, num_classes=CLASSES, image_size=224)
    return _contest("timm", ours, lambda vit, x: vit(x).logits.mean(), twin, lambda vit, x: vit(x).mean(), setting)


def _like(recipe: str, twin: Any, setting: Setting) -> nn.Module:
    spec = recipe_stage(recipe, setting.data, {})["network"]
    network = build("network", spec, nn.Module, num_classes=CLASSES, image_size=224)
    twin.save_pretrained(setting.scratch / recipe)
    load_exactly(network, read_weights(str(setting.scratch / recipe)))
    return network


def _contest(peer: str, ours: nn.Module, our_loss: Loss, twin: nn.Module, its_loss: Loss, setting: Setting) -> Contest:
    """Tuned, the twin has channels-last images and a fused optimiser, as we do."""

    def work(network: nn.Module, loss: Loss, tuned: bool) -> Work:
        layout = torch.channels_last if tuned else torch.contiguous_format
        images = torch.randn(setting.batch, 3, 224, 224, device=setting.device).contiguous(memory_format=layout)
        optimizer = torch.optim.AdamW(network.to(setting.device).train().parameters(), 1e-4, fused=tuned or None)
        return optimiser_steps(lambda: loss(network, images), optimizer, setting)

    contenders = work(ours, our_loss, True), work(twin, its_loss, False), work(copy.deepcopy(twin), its_loss, True)
    return Contest(peer, setting.batch * STEPS_A_ROUND[setting.device.type], *contenders)
