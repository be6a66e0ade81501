"""TNT, the hybrid, Swin, PVT and MAE against timm and transformers, through the importers."""

from pathlib import Path

import pytest
import timm
import torch
import transformers
from torch import nn
from torch.testing import assert_close

from tests.helpers import metrics_of, randomised, saved_by_timm
from vitrail.building import build
from vitrail.plan import Plan
from vitrail.recipes import load_recipe
from vitrail_core.backbones import HybridViT, Pvt, ResNet, Swin, Tnt, VisionTransformer
from vitrail_core.losses import PatchError
from vitrail_core.models import Classifier, FineTunedMae, Mae, TimmClassifier
from vitrail_core.optim import AdamW
from vitrail_core.patching import images_of, patches_of
from vitrail_core.weights import build_network, load_exactly, read_weights, start_from

WITHIN = {"atol": 1e-4, "rtol": 0}


def loaded(recipe, folder):
    """The recipe's network, which must also be the one that the weights describe."""
    spec, weights = Plan.of(load_recipe(recipe), {}).first["network"], read_weights(folder)
    network = build("network", spec, nn.Module, num_classes=1000, image_size=224).eval()
    load_exactly(network, weights)
    images = torch.randn(1, 3, 224, 224)
    with torch.no_grad():
        assert_close(build_network(weights)(images).logits, network(images).logits)
    return network


@pytest.mark.parametrize(
    ("recipe", "architecture"),
    [
        ("tnt-s", "tnt_s_patch16_224"),
        ("swin-t", "swin_tiny_patch4_window7_224"),
        ("vit-r50-b16", "vit_base_r50_s16_224"),
    ],
)
def test_logits_equal_timms(recipe, architecture):
    theirs, images = saved_by_timm("model", architecture, noise=0.01, num_classes=1000), torch.randn(2, 3, 224, 224)
    with torch.no_grad():
        assert_close(loaded(recipe, "model")(images).logits, theirs(images), **WITHIN)


def test_swins_gradients_equal_timms():
    options = {
        "embed_dim": 8,
        "depths": [2, 2],
        "num_heads": [1, 2],
        "window_size": 4,
        "img_size": 64,
        "num_classes": 5,
    }
    theirs, images = (
        saved_by_timm("model", "swin_tiny_patch4_window7_224", size=64, **options),
        torch.randn(3, 3, 64, 64),
    )
    ours = build_network(read_weights("model"))
    (ours(images).logits.square().sum() + theirs(images).square().sum()).backward()
    assert_close(ours.backbone.patches.weight.grad, theirs.patch_embed.proj.weight.grad, **WITHIN)
    table = theirs.layers[0].blocks[1].attn.relative_position_bias_table
    assert_close(ours.backbone.stages[0][1].attention.offsets.grad, table.grad, **WITHIN)


def test_swin_pads_an_image_that_its_windows_do_not_divide_as_transformers_does():
    config = transformers.SwinConfig(embed_dim=8, depths=[2, 2], num_heads=[1, 2], window_size=4)
    theirs, images = randomised(transformers.SwinForImageClassification(config), 0.2), torch.randn(2, 3, 70, 51)
    theirs.save_pretrained("model")
    with torch.no_grad():
        assert_close(build_network(read_weights("model"))(images).logits, theirs(images).logits, **WITHIN)


def test_swins_bias_is_resized_for_another_window():
    small, large = (Classifier(2, Swin(8, (1,), (1,), window=window)) for window in (2, 3))
    nn.init.constant_(small.backbone.stages[0][0].attention.offsets, 0.5)
    tensors = small.state_dict()
    assert "from 2 to 3" in large.backbone.stages[0][0].attention.adapt(tensors, "backbone.stages.0.0.attention.")
    assert_close(tensors["backbone.stages.0.0.attention.offsets"], torch.full((25, 1), 0.5))


def test_pvt_equals_transformers_once_their_norms_have_the_papers_epsilon():
    theirs = randomised(transformers.PvtForImageClassification(transformers.PvtConfig(depths=[3, 4, 6, 3])), 0.01)
    for name, module in theirs.named_modules():
        if isinstance(module, nn.LayerNorm) and ("patch_embeddings" in name or "attention" in name):
            module.eps = 1e-5
    theirs.save_pretrained("model")
    images = torch.randn(2, 3, 224, 224)
    with torch.no_grad():
        assert_close(loaded("pvt-s", "model")(images).logits, theirs(images).logits, **WITHIN)


@pytest.mark.parametrize("normalised", [True, False])
def test_mae_equals_transformers_given_the_same_mask(normalised):
    sizes = {"num_hidden_layers": 2, "decoder_num_hidden_layers": 2} if not normalised else {}
    theirs = transformers.ViTMAEForPreTraining(transformers.ViTMAEConfig(norm_pix_loss=normalised, **sizes))
    randomised(theirs, 0.01).decoder.decoder_pos_embed.data[:, 0] = 0  # the class token has no position
    theirs.save_pretrained("model")
    ours, images, noise = build_network(read_weights("model")), torch.randn(2, 3, 224, 224), torch.rand(2, 196)
    with torch.no_grad():
        answer, expected = ours(images, noise), theirs(images, noise=noise)
    assert expected.mask.gather(1, answer.hidden).sum() == expected.mask.sum() == 2 * 147
    assert_close(answer.predicted, expected.logits.take_along_dim(answer.hidden[..., None], 1), **WITHIN)
    assert_close(PatchError(normalised)(answer), expected.loss, **WITHIN)


def test_maes_fixed_positions_and_patches():
    mae, (y, x) = Mae(16, 4, 8, 1, 1, 8, 12, 1, 1), (3, 1)
    for table, quarter in ((mae.backbone.positions.grid, 2), (mae.decoder_positions.view(4, 4, -1), 3)):
        omega = 10000 ** -(torch.arange(quarter) / quarter)
        assert_close(
            table[y, x], torch.cat([(x * omega).sin(), (x * omega).cos(), (y * omega).sin(), (y * omega).cos()])
        )
    images = torch.randn(2, 3, 16, 16)
    assert torch.equal(images_of(patches_of(images, 4), 16), images)


def test_a_fine_tuned_mae_starts_from_the_encoder_and_equals_timms_mean_pooled_vit():
    saved_by_timm("encoder", "vit_tiny_patch16_224", num_classes=0)
    ours = FineTunedMae(3, 224, width=192, heads=3, mlp_width=768).eval()
    weights = read_weights("encoder")
    start_from(ours, weights, tuple("abc"))
    theirs = timm.create_model("vit_tiny_patch16_224", num_classes=3, global_pool="avg").eval()
    theirs.load_state_dict(timm.models.load_state_dict("encoder/model.safetensors"), strict=False)
    ours.head.load_state_dict(theirs.head.state_dict())
    images = torch.randn(2, 3, 224, 224)
    with torch.no_grad():
        assert_close(ours(images).logits, theirs(images), **WITHIN)


def test_layer_decay_gives_each_layer_the_papers_rate():
    network = FineTunedMae(3, 8, 4, 8, 3, 1, 8)
    scales = {
        id(each): group["lr_scale"] for group in AdamW(1, layer_decay=0.5).groups(network) for each in group["params"]
    }
    expected = {"backbone.patches.bias": 4, "backbone.positions.grid": 4, "backbone.layers.0.attention.qkv.bias": 3}
    for name, below in (
        expected | {"backbone.layers.2.attention_norm.bias": 1, "norm.bias": 0, "head.weight": 0}
    ).items():
        assert scales[id(network.get_parameter(name))] == 0.5**below


@pytest.mark.parametrize("size", [(64, 96), (75, 33)])
@pytest.mark.parametrize(
    "make",
    [
        lambda: ResNet((1, 1, 1, 1), "basic", (16, 16, 16, 32)),
        lambda: Swin(8, (2, 2, 1, 1), (1, 1, 2, 2), window=3),
        lambda: Pvt(32, (8, 8, 16, 16), (1, 1, 1, 1), (1, 1, 2, 2)),
        lambda: VisionTransformer(32, 16, 16, 1, 2, 16),
        lambda: HybridViT(32, (1, 1), 16, 1, 2, 16),
        lambda: Tnt(32, 16, 16, 1, 2, 4, 1),
    ],
    ids=["resnet", "swin", "pvt", "vit", "hybrid", "tnt"],
)
def test_every_backbone_gives_a_pyramid_and_a_pooled_feature_at_any_size(make, size):
    backbone, images = make().eval(), torch.randn(2, 3, *size)
    maps = backbone(images)
    assert tuple(each.shape[1] for each in maps) == backbone.widths
    for each, stride in zip(maps, (4, 8, 16, 32), strict=True):
        assert each.shape[2:] == pytest.approx([side / stride for side in size], abs=0.99)
    assert_close(backbone(images, levels=3), maps[1:])
    assert_close(backbone.pooled(images)[1:], backbone.pooled(images[1:]), **WITHIN)


@pytest.mark.slow
def test_published_swin_weights_give_their_accuracy(cli, imagenet_sample):
    weights = "microsoft/swin-tiny-patch4-window7-224"
    cli("evaluate", "swin-t", "--weights", weights, "--data.root", imagenet_sample, "--out", "run")
    assert metrics_of("run") == pytest.approx({"top1": 0.782, "top5": 0.938}, abs=0.004)


def test_a_timm_model_that_has_our_blocks_still_loads_as_timms():
    options = {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 4, "img_size": 32}
    theirs = saved_by_timm("model", "swin_tiny_patch4_window7_224", size=32, num_classes=5, **options)
    wrapped = TimmClassifier(num_classes=5, architecture="swin_tiny_patch4_window7_224", options=options)
    load_exactly(wrapped, read_weights("model"))
    assert_close(wrapped.model.state_dict(), theirs.state_dict())


def test_a_recipes_window_wins_in_training_and_the_weights_in_evaluation(cli, refused, shapes):
    small = "{width: 8, depths: [1], heads: [1], window: %d}"
    for window in (2, 4):
        Path(f"{window}.yaml").write_text(
            f"extends: swin-t\nnetwork: {{backbone: {small % window}}}\ntrainer: {{max_steps: 1}}\n"
            f"data: {{root: {shapes}, batch_size: 4, preprocessing: {{size: 16}}}}"
        )
    cli("reproduce", "2.yaml", "--out", "first")
    assert "windows resized from 2 to 4" in cli("reproduce", "4.yaml", "--weights", "first").out
    assert "resized" not in cli("evaluate", "4.yaml", "--weights", "first").out
    assert "for a ViT's layers" in refused("reproduce", "2.yaml", "--optimizer.layer_decay", 0.5)
    assert "frozen_stages 0" in refused(
        "reproduce", "2.yaml", "--network.backbone.class_path", "vitrail_core.backbones.ResNet"
    )
