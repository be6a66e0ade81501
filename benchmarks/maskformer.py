"""MaskFormer on ADE20K against transformers. Both sides get the same images, views and weights.

Both have the paper's loss on all six layers.
The peer's predictions are cheaper than the paper's, which ours are: it weighs the masks at a quarter of the size.
"""

from functools import partial
from random import Random
from typing import Any

import numpy as np
from lightning.fabric.utilities import move_data_to_device
from PIL import Image
from torch import Tensor, nn

from benchmarks.contest import Contest
from benchmarks.generated import ADE20K_CLASSES
from benchmarks.scenes import Match, by_pillow
from benchmarks.setting import Setting
from benchmarks.turns import Form, Turns
from datamodules.samplers import TrainOrder
from datamodules.scenes import stacked
from datamodules.transforms.colours import distort_colours
from vitrail_core.exchange import MaskOutputs

SIDE = 512


def maskformer_contest(training: bool, setting: Setting) -> Contest:
    """Training takes the validation pairs too, so that a sample with only those will do."""
    data = {"train_images": "images/validation", "train_annotations": "annotations/validation"}
    match = Match("maskformer-r50-ade20k", setting.dataset("ade20k"), data, training, setting, _twin, _masks)
    return match.contest(_their_steps if training else _their_predictions)


def _twin() -> Any:
    import transformers

    library: Any = transformers
    backbone = library.ResNetConfig(out_indices=[1, 2, 3, 4])
    config = library.MaskFormerConfig(backbone_config=backbone, num_labels=ADE20K_CLASSES)
    return library.MaskFormerForInstanceSegmentation(config)


def _processor() -> Any:
    from transformers import MaskFormerImageProcessor

    return MaskFormerImageProcessor(size={"shortest_edge": SIDE, "longest_edge": 4 * SIDE}, ignore_index=255)


def _masks(outputs: Any) -> Tensor:
    return outputs.masks.every[-1] if isinstance(outputs, MaskOutputs) else outputs.masks_queries_logits


def _without_the_first_state(model: nn.Module, inputs: Any, outputs: Any) -> None:
    """transformers would also supervise the decoder's blank starting state, which makes a seventh layer."""
    outputs.transformer_decoder_hidden_states = outputs.transformer_decoder_hidden_states[-6:]


def _their_steps(match: Match, model: Any, form: Form, turns: Turns) -> None:
    setting, processor, data = match.setting, _processor(), match.data()
    model, maker = setting.peer(model, form, training=True, sizes_vary=True, in_parts=True), data.train_batch_maker()
    model.config.use_auxiliary_loss = True
    model.model.register_forward_hook(_without_the_first_state)
    for module in model.modules():
        if form is not Form.SHIPPED and isinstance(module, nn.BatchNorm2d):  # frozen, as in the paper
            module.eval().requires_grad_(False)

    def batch(order: TrainOrder) -> dict[str, Any]:
        samples = [maker.sample(order, slot) for slot in order.slots]
        views = (by_pillow(maker.pairs.images[at], each.view) for at, each in zip(order.indices, samples, strict=True))
        images = stacked([distort_colours(Random(order.step), np.array(view)) for view in views], (SIDE, SIDE, 3), 128)
        maps = stacked([sample.labels.astype(np.uint8) for sample in samples], (SIDE, SIDE), 255)
        inputs = processor(list(images.numpy()), list(maps.numpy()), do_resize=False, return_tensors="pt")
        return {key: inputs[key] for key in ("pixel_values", "mask_labels", "class_labels")}

    def loss(inputs: dict[str, Any]) -> Tensor:
        inputs = move_data_to_device(inputs, setting.device)
        return model(setting.placed(inputs.pop("pixel_values"), form), **inputs, output_hidden_states=True).loss

    match.take_steps(partial(map, batch), loss, model, data, turns)


def _their_predictions(match: Match, model: Any, form: Form, turns: Turns) -> None:
    model, processor, data = match.setting.peer(model, form, False, sizes_vary=True), _processor(), match.data()

    def answer(index: int) -> None:
        image = Image.open(data.eval_pairs.images[index]).convert("RGB")
        outputs = model(match.setting.placed(processor(image, return_tensors="pt")["pixel_values"], form))
        processor.post_process_semantic_segmentation(outputs, [image.size[::-1]])[0].cpu()

    match.predict(answer, data, turns)
