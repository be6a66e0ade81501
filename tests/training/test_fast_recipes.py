import pytest
import torch
from torch.testing import assert_close

from tests.detection.datasets import tiny_detector, write_blocks
from tests.faults.jobs import SABOTAGED, assert_resumes_exactly
from tests.helpers import randomised, weights_of
from vitrail.plan import Plan
from vitrail.recipes import load_recipe, recipe_names
from vitrail.stage import complete_plan
from vitrail_core.blocks import Decoder, LayerSpec, Memory

FAST = [name for name in recipe_names() if name.endswith("-fast")]


@pytest.mark.parametrize("name", FAST)
def test_a_fast_recipe_claims_no_figure_and_fine_tunes_as_its_paper_recipe_does(name):
    assert "published" not in load_recipe(name)["about"]
    fast, paper = (
        complete_plan(Plan.of(load_recipe(each, finetune=True), {"data": {"root": "."}})).essentials()
        for each in (name, name.removesuffix("-fast"))
    )
    assert fast == paper


def test_each_group_of_queries_decodes_as_it_would_alone_and_only_the_first_answers():
    spec = LayerSpec.of_detr(16, 2, 32, dropout=0)
    grouped, alone = randomised(Decoder(spec, 2, 5, groups=3)).train(), Decoder(spec, 2, 5)
    memory = Memory.of(torch.randn(2, 16, 3, 4), torch.zeros(2, 3, 12, 16), torch.tensor([[12, 16], [8, 8]]))
    together, shared = grouped(memory).unflatten(0, (2, 3)), dict(grouped.state_dict())
    for group, queries in enumerate([*shared.pop("extra_queries").chunk(2), shared["queries"]]):
        alone.load_state_dict(shared | {"queries": queries})
        assert_close(together[:, group], alone(memory))
    assert_close(grouped.eval()(memory), alone.eval()(memory))


def test_muon_and_groups_resume_exactly_and_their_weights_serve_the_paper_recipe(cli, monkeypatch, tmp_path):
    root = write_blocks(tmp_path / "blocks")
    fast, paper = (tiny_detector(root, name) for name in ("detr-r50-fast", "detr-r50"))
    words = ("reproduce", fast, *SABOTAGED, "--trainer.max_steps", 4)
    assert_resumes_exactly(cli, monkeypatch, words, "term:2")

    cli("reproduce", paper, "--weights", "run", "--trainer.max_steps", 1, "--out", "plain")
    assert weights_of("run").keys() - weights_of("plain").keys() == {"decoder.extra_queries"}
    assert "copied from the first" in cli(*words, "--weights", "plain", "--out", "grouped").out
