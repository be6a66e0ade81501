"""What every model in the suite must do: train a step, with a gradient for all that trains, and survive its file."""

from functools import cache

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from datamodules.demo import WRITERS
from tests.helpers import randomised
from vitrail.config import layer
from vitrail.plan import Plan
from vitrail.recipes import load_recipe, recipe_names
from vitrail.stage import Stage, complete_plan
from vitrail_core import backbones, models
from vitrail_core.weights import Weights, build_network, read_weights, save_weights


def backbone(name, **arguments):
    return {"network": {"backbone": {"class_path": f"vitrail_core.backbones.{name}", **arguments}}}


SWIN = backbone("Swin", width=16, depths=[2, 1, 1, 1], heads=[1, 1, 2, 2], window=3)
PVT = backbone("Pvt", widths=[16, 16, 32, 32], depths=[1, 1, 1, 1], heads=[1, 1, 2, 2])
TNT = backbone("Tnt", patch_size=8, width=32, depth=2, heads=2, word_width=4, word_heads=1)
HYBRID = backbone("HybridViT", blocks=[1, 1], width=32, depth=2, heads=2, mlp_width=32)
VIT = backbone("VisionTransformer", patch_size=8, width=32, depth=2, heads=2, mlp_width=32)
SWAPS = [
    *((recipe, changes) for recipe in ("maskformer-r50-ade20k", "deformable-detr-r50") for changes in (SWIN, PVT)),
    *((recipe, changes) for recipe in ("setr-mla", "dmt-vit") for changes in (TNT, HYBRID)),
    ("setr-naive", VIT),
    ("detr-r50", VIT),
    ("dmt-vit", SWIN),
]


def stages_of(recipe, changes, root="."):
    miniature = layer(load_recipe(recipe), load_recipe(recipe)["demo"]["changes"])
    return Plan.of(miniature, layer(changes, {"data": {"root": str(root), "num_workers": 0}}))


def distinct_stages():
    """Recipes that differ only in their size have the same demo."""
    seen = {}
    for recipe, changes in [*((name, {}) for name in recipe_names()), *SWAPS]:
        for name, stage in stages_of(recipe, changes).stages.items():
            part = changes and changes["network"]["backbone"]["class_path"].rpartition(".")[2]
            case = pytest.param(recipe, changes, name, id=f"{recipe} {name} {part or ''}".strip())
            seen.setdefault(repr([stage[section] for section in ("network", "loss", "model")]), case)
    return list(seen.values())


CASES = distinct_stages()


@pytest.fixture(scope="module")
def demo_data(tmp_path_factory):
    @cache
    def written(name):
        WRITERS[name](root := tmp_path_factory.mktemp(name))
        return root

    return written


def real_stage(recipe, changes, name, demo_data):
    plan = complete_plan(stages_of(recipe, changes, demo_data(load_recipe(recipe)["demo"]["data"])))
    stage = Stage.build(name, plan.stages[name] | {"callbacks": {}})
    batch = stage.data.on_after_batch_transfer(next(iter(stage.data.train_dataloader())), 0)

    def loss():
        return sum(term.weight * term.value for term in stage.task.loss_terms(batch)[0].values())

    return stage.task.network, loss, stage.weights, (batch.images[:2],)


def transformer():
    arguments, tokens = (
        {"vocabulary": 9, "width": 8, "depth": 1, "heads": 2, "mlp_width": 8},
        torch.randint(1, 9, (2, 5)),
    )
    network = models.Transformer(**arguments)

    def weights():
        return Weights("", "vitrail_core.models.Transformer", arguments, (), None, network.state_dict())

    return network, lambda: F.cross_entropy(network(tokens, tokens).mT, tokens), weights, (tokens, tokens)


@pytest.mark.parametrize(("recipe", "changes", "name"), [*CASES, pytest.param(None, None, None, id="transformer")])
def test_a_model_trains_a_step_and_survives_its_file(recipe, changes, name, demo_data, tmp_path):
    network, loss, weights, inputs = real_stage(recipe, changes, name, demo_data) if recipe else transformer()
    randomised(network, 0.02).train()  # a layer that starts at zero would hide those before it

    def seeded(function, *arguments):
        torch.manual_seed(0)
        return function(*arguments)

    (before := seeded(loss)).backward()
    trained = {name: each for name, each in network.named_parameters() if each.requires_grad}
    assert [name for name, each in trained.items() if each.grad is None or not each.grad.isfinite().all()] == []
    assert sum(bool(each.grad.any()) for each in trained.values()) >= 0.95 * len(trained)
    torch.optim.SGD(
        trained.values(), 1e-3 / torch.nn.utils.get_total_norm([each.grad for each in trained.values()]).item()
    ).step()
    assert seeded(loss) < before

    save_weights(weights(), tmp_path / "weights.safetensors")
    with torch.no_grad():
        ours, again = (
            seeded(each, *inputs)[0] for each in (network.eval(), build_network(read_weights(str(tmp_path))))
        )
    assert_close(again, ours)


def test_those_cases_cover_every_model_and_backbone():
    named = repr([stages_of(*case.values[:2]).stages[case.values[2]]["network"] for case in CASES])
    inner = {"Backbone", "FeaturePyramid", "UPerNet", "Transformer", "TimmClassifier"}  # the last only wraps timm's
    assert [name for name in {*models.__all__, *backbones.__all__} - inner if f".{name}'" not in named] == []
