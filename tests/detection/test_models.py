"""The detectors: exact sizes, and agreement with transformers through the importer."""

import re

import pytest
import torch
import transformers
from PIL import Image
from torch import nn
from torch.testing import assert_close

from tests.detection.oracles import FORMS, imported, padded_images, random_objects, their_model
from tests.helpers import saved_by_timm
from vitrail.building import build
from vitrail.recipes import load_recipe, recipe_names
from vitrail_core.classes import coco_classes
from vitrail_core.errors import InputError
from vitrail_core.preprocessing import Rescaling
from vitrail_core.weights import build_network, load_exactly, read_weights, start_from

# All parameters, and those that train.
PARAMETERS = {
    "detr-r50": (41_524_768, 41_302_368),
    "detr-r50-fast": (41_524_768 + 300 * 256, 41_302_368 + 300 * 256),
    "detr-r50-dc5": (41_524_768, 41_302_368),
    "detr-r101": (60_464_672, 60_242_272),
    "conditional-detr-r50": (43_418_401, 43_196_001),
    "deformable-detr-r50": (40_069_665, 39_847_265),
    "deformable-detr-r50-refine": (40_849_660, 40_627_260),
    "deformable-detr-r50-two-stage": (41_181_529, 40_959_129),
    "sparse-rcnn-r50": (106_237_768, 106_015_368),
    "yolos-ti": (6_488_736, 6_488_736),
}
WITHIN = {"atol": 1e-4, "rtol": 0, "check_dtype": False}
DETR = "facebook/detr-resnet-50"


def network_of(recipe, classes=91):
    return build("network", load_recipe(recipe)["network"], nn.Module, num_classes=classes)


def assert_same_outputs(ours, theirs):
    found, expected = (
        torch.cat([ours.logits[-1], ours.boxes[-1]], -1),
        torch.cat([theirs.logits, theirs.pred_boxes], -1),
    )
    if ours.proposals is not None:  # rounding can swap two proposals whose scores nearly tie
        found, expected = found.sort(1).values, expected.sort(1).values
    assert_close(found, expected, **WITHIN)


@pytest.mark.parametrize("recipe", recipe_names("detection"))
def test_parameter_counts(recipe):
    with torch.device("meta"):
        parameters = list(network_of(recipe, 80 if recipe == "sparse-rcnn-r50" else 91).parameters())
    total, trained = (sum(each.numel() for each in parameters if all_ or each.requires_grad) for all_ in (True, False))
    assert (total, trained) == PARAMETERS[recipe]
    assert load_recipe(recipe)["about"]["parameters"] == total


@pytest.mark.parametrize("recipe", FORMS)
@torch.no_grad()
def test_each_recipe_matches_transformers_at_full_size(recipe):
    theirs, ours = their_model(recipe, small=False), network_of(recipe).eval()
    theirs.save_pretrained("theirs")
    load_exactly(ours, read_weights("theirs"))
    images, sizes, mask = padded_images((170, 224), (208, 150))
    expected = theirs(images, **({} if recipe == "yolos-ti" else {"pixel_mask": mask}))
    assert expected.logits.std(1).mean() > 1e-3  # or a mix-up among the queries would not show
    assert_same_outputs(ours(images, sizes), expected)
    assert_same_outputs(ours(images[:1]), theirs(images[:1]))


@pytest.mark.parametrize("recipe", [name for name in FORMS if "dc5" not in name])
def test_gradients_match_transformers(recipe):
    theirs = their_model(recipe)
    ours = imported(theirs).train()
    images, sizes, mask = padded_images((90, 128), (112, 70))
    expected = theirs(images, **({} if recipe == "yolos-ti" else {"pixel_mask": mask}))
    outputs = ours(images, sizes)
    assert_same_outputs(outputs, expected)
    for logits, boxes in ((outputs.logits[-1], outputs.boxes[-1]), (expected.logits, expected.pred_boxes)):
        (logits.sin().mean() + boxes.square().mean()).backward()
    for parameter in theirs.parameters():  # the importer then puts each gradient where its weight belongs
        parameter.data = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
    gradients = dict(imported(theirs, "gradients").named_parameters())
    # transformers ties the class heads of this form, and freezes its own ResNet by other names.
    compared = [
        (name, each.grad)
        for name, each in ours.named_parameters()
        if each.grad is not None and "class_heads" not in name
    ]
    compared = [(name, grad) for name, grad in compared if gradients[name].any() or "backbone" not in name]
    assert len(compared) > 30
    for name, gradient in compared:
        # By norm, since rounding can tip one sample over a ReLU's or a cell's edge.
        assert (gradient - gradients[name]).norm() <= 1e-2 * gradients[name].norm() + 1e-6, name


@pytest.mark.parametrize("recipe", [name for name in FORMS if "deformable" in name])
@torch.no_grad()
def test_every_deformable_layer_and_the_proposals_match(recipe):
    theirs = their_model(recipe, auxiliary_loss=True)
    images, sizes, mask = padded_images((90, 128), (112, 70))
    expected, outputs = theirs(images, mask, labels=random_objects([1, 2])[1]), imported(theirs).train()(images, sizes)
    assert len(outputs.logits) == 3
    for layer, each in enumerate(expected.auxiliary_outputs):
        assert_close((outputs.logits[layer], outputs.boxes[layer]), (each["logits"], each["pred_boxes"]), **WITHIN)
    if "two-stage" in recipe:
        assert_close(outputs.proposals.logits[0], expected.enc_outputs_class, **WITHIN)
        assert_close(outputs.proposals.boxes[0], expected.enc_outputs_coord_logits.sigmoid(), **WITHIN)


@torch.no_grad()
def test_each_auxiliary_output_of_detr_is_that_of_a_shallower_model():
    theirs, (images, sizes, mask) = their_model("detr-r50"), padded_images((90, 128), (112, 70))
    outputs = imported(theirs).train()(images, sizes)
    for layer in (2, 1, 0):
        theirs.model.decoder.layers = theirs.model.decoder.layers[: layer + 1]
        assert_close(outputs.logits[layer], theirs(images, mask).logits, **WITHIN)


@torch.no_grad()
def test_published_detr_matches_from_the_image_file_to_the_detections(coco_sample):
    """In fp32, rounding alone moves transformers' own logits by several 1e-4, so the comparison is in fp64."""
    image = Image.open(coco_sample / "val2017/000000010092.jpg")
    processor = transformers.AutoImageProcessor.from_pretrained(DETR)
    pixels = processor(image, return_tensors="pt").pixel_values
    weights = read_weights(DETR)
    assert (weights.classes, weights.preprocessing) == (coco_classes(), Rescaling(800, 1333))
    assert weights.preprocessing.shape(image.height, image.width) == pixels.shape[2:]
    network = build_network(weights)
    outputs = network(pixels)
    torch.set_default_dtype(torch.float64)
    try:
        expected = transformers.DetrForObjectDetection.from_pretrained(DETR).double().eval()(pixels.double())
        exact = network.double()(pixels.double())
    finally:
        torch.set_default_dtype(torch.float32)
    assert_close(exact.logits[0], expected.logits, atol=1e-8, rtol=0)
    [found] = processor.post_process_object_detection(expected, threshold=0, target_sizes=[(1, 1)])
    assert_close(
        [part[0] for part in network.select(outputs)], [found[key] for key in ("boxes", "scores", "labels")], **WITHIN
    )


@torch.no_grad()
def test_sigmoid_heads_select_as_transformers_does():
    theirs, images = their_model("deformable-detr-r50", num_queries=40), torch.randn(1, 3, 64, 96)
    ours = imported(theirs)
    [found] = transformers.DeformableDetrImageProcessor().post_process_object_detection(theirs(images), 0, [(1, 1)])
    assert_close(
        [part[0] for part in ours.select(ours(images))], [found[key] for key in ("boxes", "scores", "labels")], **WITHIN
    )


def as_in_the_release(model):
    """The state dict of facebookresearch/detr, whose transformer has the layers of `torch.nn`."""
    transformer = nn.Transformer(256, 8, 6, 6, 2048, batch_first=True)
    del transformer.encoder.norm
    transformer.decoder.norm = model.model.decoder.layernorm
    for stack in ("encoder", "decoder"):
        for layer, source in zip(getattr(transformer, stack).layers, getattr(model.model, stack).layers, strict=True):
            attentions = [(layer.self_attn, source.self_attn)]
            layer.linear1, layer.linear2, layer.norm1 = source.mlp.fc1, source.mlp.fc2, source.self_attn_layer_norm
            layer.norm2 = source.final_layer_norm
            if stack == "decoder":
                layer.norm2, layer.norm3 = source.encoder_attn_layer_norm, source.final_layer_norm
                attentions.append((layer.multihead_attn, source.encoder_attn))
            for attention, their in attentions:
                attention.out_proj = their.o_proj
                for kind in ("weight", "bias"):
                    parts = [getattr(each, kind) for each in (their.q_proj, their.k_proj, their.v_proj)]
                    getattr(attention, f"in_proj_{kind}").data = torch.cat(parts)
    parts = {
        "transformer": transformer,
        "class_embed": model.class_labels_classifier,
        "bbox_embed": model.bbox_predictor,
    }
    parts |= {"query_embed": model.model.query_position_embeddings, "input_proj": model.model.input_projection}
    parts["backbone.0.body"] = model.model.backbone.model
    return {f"{prefix}.{name}": each for prefix, part in parts.items() for name, each in part.state_dict().items()}


@torch.no_grad()
def test_the_original_release_loads_and_leaves_dilation_to_the_recipe():
    theirs, ours, images = (
        their_model("detr-r50-dc5", small=False),
        network_of("detr-r50-dc5"),
        torch.randn(1, 3, 96, 64),
    )
    torch.save({"model": as_in_the_release(theirs)}, "detr-r50-dc5.pth")
    weights = read_weights("detr-r50-dc5.pth")
    assert weights.classes == coco_classes()
    assert "dilate" not in weights.arguments["backbone"]
    load_exactly(ours, weights)
    assert_same_outputs(ours.eval()(images), theirs(images))


@torch.no_grad()
def test_a_classifier_starts_the_backbone_and_nothing_else():
    resnet, network, images = saved_by_timm("resnet", "resnet50"), network_of("detr-r50"), torch.randn(1, 3, 64, 64)
    head = network.class_head.weight.clone()
    assert "into the backbone" in start_from(network, read_weights("resnet"), coco_classes())[0]
    [features], expected = network.backbone(images, levels=1), resnet.forward_features(images)
    assert_close(features, expected, atol=1e-5 * expected.max(), rtol=0)
    assert torch.equal(network.class_head.weight, head)
    with pytest.raises(InputError, match=re.escape("stages.2.6")):
        start_from(network_of("detr-r101"), read_weights("resnet"), coco_classes())

    deit, yolos = saved_by_timm("deit", "deit_tiny_patch16_224"), network_of("yolos-ti")
    assert "positions resized from 14×14 to 50×83" in start_from(yolos, read_weights("deit"), coco_classes())
    assert torch.equal(yolos.backbone.layers[11].attention.qkv.weight, deit.blocks[11].attn.qkv.weight)


def test_deformable_detr_starts_as_its_paper_does():
    plain, refined, two_stage = (network_of(f"deformable-detr-r50{form}") for form in ("", "-refine", "-two-stage"))
    offsets = plain.encoder[0].attention.offsets.bias.view(2, 8, 4, 4)
    assert_close(offsets[:, 3, 2, 1], torch.tensor([-2.0, 2.0]))  # head 3 looks down and left; point 2 is 2 cells away
    assert not plain.decoder[5].cross_attention.weights.weight.any()
    assert_close(plain.class_heads[0].bias.sigmoid(), torch.full((91,), 0.01))
    starts = [[head.last.bias[2].item() for head in each.box_heads] for each in (plain, refined, two_stage)]
    assert starts == [[-2], [-2, 0, 0, 0, 0, 0], [0] * 6]
