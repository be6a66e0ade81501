"""ViT and DeiT: exact sizes, and agreement with timm and transformers through the importers."""

import math

import pytest
import timm
import torch
import transformers
from PIL import Image
from timm.layers import resample_abs_pos_embed
from torch import nn
from torch.testing import assert_close

from datamodules.transforms.geometry import resize_and_centre
from datamodules.transforms.normalising import normalise
from tests.helpers import TINY_NETWORK, randomised, saved_by_timm
from vitrail.building import build
from vitrail.plan import Plan
from vitrail.recipes import load_recipe, recipe_names
from vitrail_core.images import read_image
from vitrail_core.models import DeiT, ViT
from vitrail_core.weights import build_network, load_exactly, read_weights

PARAMETERS = {
    ("vit-ti16", 224): 5_717_416,
    ("vit-s16", 224): 22_050_664,
    ("vit-b32", 224): 88_224_232,
    ("vit-b16", 224): 86_567_656,
    ("vit-b16", 384): 86_859_496,
    ("vit-l16", 224): 304_326_632,
    ("vit-l16", 384): 304_715_752,
    ("vit-h14", 224): 632_045_800,
    ("deit-ti", 224): 5_717_416,
    ("deit-s", 224): 22_050_664,
    ("deit-b", 224): 86_567_656,
    ("deit-b", 384): 86_859_496,
    ("deit-ti-distilled", 224): 5_910_800,
    ("deit-s-distilled", 224): 22_436_432,
    ("deit-b-distilled", 224): 87_338_192,
    ("deit-b-distilled", 384): 87_630_032,
    ("vit-r50-b16", 224): 98_659_112,
    ("vit-r50-b16", 384): 98_950_952,
    ("tnt-s", 224): 23_768_584,
    ("tnt-b", 224): 65_428_680,
    ("swin-t", 224): 28_288_354,
    ("pvt-s", 224): 24_485_864,
    ("mae-b16", 224): 111_655_680,
    ("vit-giant14", 224): 1_011_199_616 + 25_248_768 + 1409 * 1000,  # the body, the attention pool and the head
    ("vit-gigantic14", 224): 1_842_772_352 + 38_360_064 + 1665 * 1000,
}
WITHIN = {"atol": 1e-4, "rtol": 0}
SMALL = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4, "intermediate_size": 48, "image_size": 32}


def network_of(recipe, size=224):
    return build(
        "network", Plan.of(load_recipe(recipe), {}).first["network"], nn.Module, num_classes=1000, image_size=size
    )


@pytest.mark.parametrize(("recipe", "size"), PARAMETERS)
def test_parameter_counts(recipe, size):
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in network_of(recipe, size).parameters()) == PARAMETERS[recipe, size]


def test_recipes_state_their_counts():
    stated = {name: load_recipe(name)["about"]["parameters"] for name in recipe_names("classification")}
    assert stated == {name: PARAMETERS[name.removesuffix("-fast"), 224] for name in stated}


@pytest.mark.parametrize(
    ("recipe", "architecture"),
    [("vit-ti16", "vit_tiny_patch16_224"), ("deit-ti-distilled", "deit_tiny_distilled_patch16_224")],
)
def test_logits_and_gradients_match_timm(tmp_path, recipe, architecture):
    theirs, ours = saved_by_timm(tmp_path, architecture), network_of(recipe).eval()
    load_exactly(ours, read_weights(str(tmp_path)))
    images = torch.randn(2, 3, 224, 224)
    actual, expected = ours(images).logits, theirs(images)
    assert_close(actual, expected, **WITHIN)
    for logits in (actual, expected):
        nn.functional.cross_entropy(logits, torch.tensor([3, 7])).backward()
    assert_close(ours.backbone.patches.weight.grad, theirs.patch_embed.proj.weight.grad, **WITHIN)
    assert_close(ours.backbone.layers[-1].attention.qkv.weight.grad, theirs.blocks[-1].attn.qkv.weight.grad, **WITHIN)


def test_vit_matches_transformers(tmp_path):
    theirs = randomised(transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=5, **SMALL)))
    theirs.save_pretrained(tmp_path)
    images = torch.randn(2, 3, 32, 32)
    assert_close(build_network(read_weights(str(tmp_path)))(images).logits, theirs(images).logits, **WITHIN)


def test_both_heads_of_distilled_deit_match_transformers(tmp_path):
    config = transformers.DeiTConfig(hidden_size=192, num_attention_heads=3, intermediate_size=768, num_labels=1000)
    theirs = randomised(transformers.DeiTForImageClassificationWithTeacher(config))
    theirs.save_pretrained(tmp_path)
    images = torch.randn(2, 3, 224, 224)
    actual, expected = build_network(read_weights(str(tmp_path)))(images), theirs(images)
    assert_close(actual.logits, expected.logits, **WITHIN)
    assert_close(actual.heads, (expected.cls_logits, expected.distillation_logits), **WITHIN)


def test_deit_at_a_higher_resolution_matches_timm(tmp_path):
    small = saved_by_timm(tmp_path, "deit_tiny_distilled_patch16_224", depth=2)
    theirs = timm.create_model("deit_tiny_distilled_patch16_224", depth=2, img_size=384).eval()
    resized = resample_abs_pos_embed(small.pos_embed, (24, 24), num_prefix_tokens=2, antialias=False)
    theirs.load_state_dict(small.state_dict() | {"pos_embed": resized})
    ours = DeiT(1000, 384, 16, 192, 2, 3, 768, distillation_token=True).eval()
    load_exactly(ours, read_weights(str(tmp_path)))
    images = torch.randn(1, 3, 384, 384)
    assert_close(ours(images).logits, theirs(images), **WITHIN)


def prepared(files, weights):
    pixels = [torch.tensor(resize_and_centre(read_image(file), weights.preprocessing)) for file in files]
    return normalise(torch.stack(pixels), weights.preprocessing).permute(0, 3, 1, 2)


@torch.no_grad()
def test_real_timm_weights_from_file_to_logits(imagenet_sample):
    name = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
    theirs, weights = timm.create_model(name, pretrained=True).eval(), read_weights(f"timm/{name}")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))
    files = sorted(imagenet_sample.glob("val/*/*"))[::100]
    expected = theirs(torch.stack([transform(Image.open(file).convert("RGB")) for file in files]))
    assert_close(build_network(weights)(prepared(files, weights)).logits, expected, **WITHIN)


@torch.no_grad()
def test_real_transformers_weights_from_file_to_logits(imagenet_sample):
    name = "google/vit-base-patch16-224"
    theirs, weights = transformers.ViTForImageClassification.from_pretrained(name).eval(), read_weights(name)
    files = sorted(imagenet_sample.glob("val/*/*"))[::200]
    images = [Image.open(file).convert("RGB") for file in files]
    expected = theirs(**transformers.ViTImageProcessor.from_pretrained(name)(images, return_tensors="pt")).logits
    assert_close(build_network(weights)(prepared(files, weights)).logits, expected, **WITHIN)
    assert weights.classes[0] == "n01440764"


def test_a_new_vit_starts_with_a_loss_of_ln_k():
    logits = ViT(7, 16, **TINY_NETWORK)(torch.randn(4, 3, 16, 16)).logits
    assert nn.functional.cross_entropy(logits, torch.arange(4)).item() == pytest.approx(math.log(7))


@pytest.mark.parametrize("training", [True, False])
def test_deit_compiles_without_graph_breaks(training):
    network = DeiT(5, 16, **TINY_NETWORK | {"depth": 3}, distillation_token=True, drop_path=0.3).train(training)
    torch.compiler.reset()
    compiled = torch.compile(network, fullgraph=True, backend="aot_eager")
    for batch in (4, 9):
        images = torch.randn(batch, 3, 16, 16)
        outputs = []
        for run in (compiled, network):
            torch.manual_seed(1)
            outputs.append(run(images).logits)
        assert_close(*outputs)
