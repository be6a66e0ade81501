"""Detectors against transformers, from the image files onwards. Both sides get the same images, views and weights.

transformers keeps its default configuration, which has no auxiliary losses and no dropout inside attention or the
feed-forward network. Ours runs the paper's whole recipe.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from lightning.fabric.utilities import move_data_to_device
from PIL import Image
from torch import Tensor

from benchmarks.contest import Contest
from benchmarks.scenes import Match, by_pillow
from benchmarks.setting import Setting
from benchmarks.turns import Form, Turns
from datamodules.coco.batches import Sample
from datamodules.samplers import TrainOrder

FAMILIES = {"detr-r50": "Detr", "deformable-detr-r50": "DeformableDetr"}


def detector_contest(recipe: str, training: bool, setting: Setting) -> Contest:
    """On a CPU, Deformable DETR takes one image at a time, since the peer needs up to 10 GB for each."""
    singly = recipe != "detr-r50" and setting.device.type == "cpu"
    changes = {"batch_size": setting.scene_batch // 2, "micro_batch_size": 1} if singly else {}
    match = Match(recipe, setting.dataset("coco"), changes, training, setting, partial(_twin, recipe), _last_logits)
    return match.contest(_theirs)


def _part(recipe: str, name: str) -> Any:
    import transformers

    return getattr(transformers, FAMILIES[recipe] + name)


def _twin(recipe: str) -> Any:
    return _part(recipe, "ForObjectDetection")(_part(recipe, "Config")(num_labels=91))


def _last_logits(outputs: Any) -> Tensor:
    return outputs.logits.flatten(0, -3)[-1]


def _theirs(match: Match, model: Any, form: Form, turns: Turns) -> None:
    setting, data = match.setting, match.data(group_by_shape=False)
    # Whole, Deformable DETR compiles for a quarter of an hour, more than once.
    in_parts = match.training or match.recipe != "detr-r50"
    model = setting.peer(model, form, match.training, sizes_vary=True, in_parts=in_parts)
    processor = _part(match.recipe, "ImageProcessor")()
    split, maker = data.train_split if match.training else data.eval_split, data.train_batch_maker()

    def outputs(inputs: Any) -> Any:
        inputs = move_data_to_device(dict(inputs), setting.device)
        return model(setting.placed(inputs.pop("pixel_values"), form), **inputs)

    def batch(samples: list[Sample]) -> dict[str, Any]:
        pictures = [by_pillow(split.folder / split.annotations.file_names[each.image], each.view) for each in samples]
        labels = [{"class_labels": torch.tensor(each.labels), "boxes": torch.tensor(each.boxes)} for each in samples]
        return {**processor(pictures, do_resize=False, return_tensors="pt"), "labels": labels}

    def load(orders: list[TrainOrder]) -> Iterator[dict[str, Any]]:
        samples = maker.global_batch(orders[0])
        return (batch(samples[each.slots.start : each.slots.stop]) for each in orders)

    def answer(index: int) -> None:
        image = Image.open(split.folder / split.annotations.file_names[index]).convert("RGB")
        found = outputs(processor(image, return_tensors="pt"))
        processor.post_process_object_detection(found, threshold=0, target_sizes=[image.size[::-1]])

    if match.training:
        match.take_steps(load, lambda inputs: outputs(inputs).loss, model, data, turns)
    else:
        match.predict(answer, data, turns)
