from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from vitrail.commands import _folder_for
from vitrail.config import parse_overrides, read_config, to_yaml
from vitrail.plan import Plan
from vitrail.recipes import load_recipe, recipe_names
from vitrail.stage import complete_plan
from vitrail_core.errors import InputError


def plan_of(recipe, line=""):
    return Plan.of(load_recipe(recipe), parse_overrides(line.split()))


def test_overrides_are_typed_except_for_names_and_paths():
    line = "--a.b=1e-4 --a.init_args.c [1,2] --compile --d -1 --data.root 2024 --wandb.name no --weights null"
    assert parse_overrides(line.split()) == {
        "a": {"b": 1e-4, "c": [1, 2]},
        "compile": True,
        "d": -1,
        "data": {"root": "2024"},
        "wandb": {"name": "no"},
        "weights": None,
    }


def test_the_command_line_beats_every_stage_and_can_name_or_remove_one():
    stages = plan_of("deit-b", "--stages.finetune.optimizer.lr 0.2 --optimizer.lr 0.1 --trainer.max_steps 40").stages
    assert [stage["optimizer"]["lr"] for stage in stages.values()] == [0.1, 0.2]
    assert all(
        stage["trainer"]["max_steps"] == 40 and "max_epochs" not in stage["trainer"] for stage in stages.values()
    )
    assert list(plan_of("deit-b", "--stages.finetune null").stages) == ["train"]


def test_another_class_starts_its_section_afresh_and_null_removes_a_callback():
    line = "--optimizer.lr 1 --optimizer.class_path vitrail_core.optim.SGD --callbacks.distillation null"
    stage = plan_of("deit-ti-distilled", line).first
    assert stage["optimizer"] == {"lr": 1, "class_path": "vitrail_core.optim.SGD"}
    assert list(stage["callbacks"]) == ["pictures", "token_similarity"]


@pytest.mark.parametrize("name", recipe_names())
def test_a_resolved_recipe_resolves_to_itself(name):
    plan = complete_plan(plan_of(name, "--data.root ."))
    Path("config.yaml").write_text(to_yaml(plan.as_recipe()))
    assert complete_plan(plan_of("config.yaml")) == plan
    assert plan.about.get("published", {}).keys() <= plan.stages.keys()


def test_a_recipe_as_windows_saves_it():
    Path("MINE.YAML").write_bytes(b"\xef\xbb\xbfextends: deit-ti\r\n\r\noptimizer:\r\n  init_args: {lr: 5e-4}\r\n")
    assert plan_of("MINE.YAML").stages == plan_of("deit-ti", "--optimizer.lr 0.0005").stages


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a recipe"),
        ("seed: 1\n\tdata: 2", "line 2"),
        ("seed: 1\nseed: 2", "'seed' is given twice"),
        ("seed: !!python/name:os.getcwd", "not valid YAML"),
        ("extends: mine.yaml", "extends itself"),
        ("extends: deit-t", "Did you mean 'deit-ti'"),
        ("a: &a [*a]", "past the limit"),
        ("a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)), "past the limit"),
    ],
)
def test_a_faulty_recipe_file_is_named(text, cause):
    Path("mine.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"mine\.yaml.*{cause}"):
        load_recipe("mine.yaml")


words = st.text("abcdxyz_ :#é猫", min_size=1, max_size=6)
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | words
    | st.sampled_from(["1e3", "no", "007"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=8,
)


@given(st.dictionaries(words, values, max_size=4))
def test_a_stored_configuration_reads_back_the_same(tmp_path_factory, config):
    file = tmp_path_factory.getbasetemp() / "stored.yaml"
    file.write_text(to_yaml(config), encoding="utf-8")
    assert read_config(file) == yaml.safe_load(file.read_bytes()) == config


def test_a_command_keeps_the_folder_that_it_had_in_earlier_releases():
    """Or an unfinished run would start again."""
    folders = [_folder_for(load_recipe(name), {}).name for name in ("deit-b", "detr-r50")]
    assert folders == ["deit-b-15aca1", "detr-r50-10c70f"]
