"""`predict`, and its pictures of attention."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

from tests.helpers import metrics_of, randomised
from tests.lanes.datasets import read_lines
from vitrail_core.attention_maps import query_maps, rollout
from vitrail_core.backbones import ReducedResNet, Tnt
from vitrail_core.blocks import recorded_attention
from vitrail_core.models import Classifier, DeiT, FineTunedMae, Lstr, ScaledViT


def answers_of(folder):
    return json.loads(Path(folder, "predictions.json").read_text())


@pytest.mark.parametrize(
    ("make", "tokens"),
    [
        (lambda: DeiT(3, 12, 4, 16, 3, 2, 16, distillation_token=True), 2),
        (lambda: Classifier(3, Tnt(12, 4, 16, 3, 2, 4, 1)), 1),
        (lambda: FineTunedMae(3, 12, 4, 16, 3, 2, 16), 1),
        (lambda: ScaledViT(3, 12, 4, 16, 3, 2, 16), 0),
    ],
    ids=["deit", "tnt", "mae", "vit-g"],
)
def test_rollout_is_the_product_of_the_layers_attention(make, tokens):
    network, image = randomised(make(), 0.4), torch.randn(3, 12, 20)
    with torch.no_grad(), recorded_attention(network.backbone.layers) as layers:
        encoded = network.backbone.encode(image[None])
    product = torch.linalg.multi_dot([(each[0].mean(0) + torch.eye(15 + tokens)) / 2 for each in reversed(layers)])
    row = product.mean(0) if isinstance(network, FineTunedMae) else product[0]
    if isinstance(network, ScaledViT):
        with torch.no_grad(), recorded_attention(network.pool) as pool:
            network.pool(encoded)
        row = pool[0][0].mean(0)[0] @ product
    assert_close(rollout(network, image), (row[tokens:] / row[tokens:].max()).view(3, 5))


def test_a_querys_map_is_its_last_cross_attention():
    network, image = randomised(Lstr(ReducedResNet())), torch.randn(3, 64, 96)
    with torch.no_grad(), recorded_attention(network) as recorded:
        network(image[None])
    maps = query_maps(network, image)
    assert maps.shape == (7, 2, 3)
    assert_close(maps.flatten(1) / maps.sum((1, 2))[:, None], recorded[-1][0].mean(0))


def test_a_runs_answers_are_those_that_it_was_scored_on(cli, refused, finished_run, shapes):
    cli("predict", finished_run, shapes / "val", "--attention", "--out", "out")
    answers = answers_of("out")
    right = [each["classes"][0]["name"] == Path(each["file"]).parent.name for each in answers]
    assert np.mean(right) == metrics_of(finished_run)["top1"]
    assert len(list(Path("out/pictures").iterdir())) == 2 * len(answers) == 42
    assert Image.open(Path("out", answers[0]["picture"])).entropy() > 1
    assert "never overwritten" in refused("predict", finished_run, shapes / "val", "--out", "out")


def test_one_bad_file_is_reported_and_the_rest_are_kept(refused, finished_run, shapes):
    shutil.copytree(shapes / "val/red", "images")
    Path("images/2.png").write_text("not an image")
    Image.new("RGB", (3000, 1)).save("images/caf\udce9.png")
    assert "images/2.png" in refused("predict", finished_run, "images", "--out", "out")
    assert len(answers_of("out")) == 7
    assert "absent.jpg does not exist" in refused("predict", finished_run, "images", "absent.jpg")
    assert "--threshold" in refused("predict", finished_run, "images", "--threshold", 50)


def test_detrs_boxes_are_those_of_transformers_in_the_images_own_pixels(cli, coco_sample):
    image = json.loads((coco_sample / "annotations/instances_val2017.json").read_text())["images"][0]
    reference = json.loads((coco_sample / "predictions/detr-r50-boxes.json").read_text())
    expected = sorted(
        (each for each in reference if each["image_id"] == image["id"] and each["score"] >= 0.5),
        key=lambda each: each["bbox"][1],
    )
    path = coco_sample / "val2017" / image["file_name"]
    cli("predict", "detr-r50", "--weights", "facebook/detr-resnet-50", path, "--attention", "--out", "out")
    found = sorted(answers_of("out")[0]["boxes"], key=lambda each: each["bbox"][1])
    assert [each["id"] for each in found] == [each["category_id"] for each in expected] != []
    np.testing.assert_allclose(*([each["bbox"] for each in boxes] for boxes in (found, expected)), atol=1)


def test_lstrs_lanes_lie_on_the_annotated_ones(cli, tusimple_sample, lstr_checkpoint):
    line = read_lines(tusimple_sample / "test_label.json")[0]
    cli(
        "predict",
        "lstr",
        "--weights",
        lstr_checkpoint,
        tusimple_sample / line["raw_file"],
        "--attention",
        "--out",
        "out",
    )
    lanes = [{y: x for x, y in lane["points"]} for lane in answers_of("out")[0]["lanes"]]
    expected = [lane[line["h_samples"].index(350)] for lane in line["lanes"]]
    assert sorted(lane[350] for lane in lanes) == pytest.approx(sorted(expected), abs=25)
