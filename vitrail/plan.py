"""A recipe and its overrides, spelt out stage by stage."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from vitrail.config import DATA_PATHS, Config, flat, layer, with_absolute_paths
from vitrail_core.errors import InputError, suggest

BUILT_SECTIONS = ("data", "network", "loss", "optimizer", "schedule", "model")
STAGE_DEFAULTS: Config = {
    "seed": 0,
    "compile": False,
    "role": None,
    **{section: {} for section in BUILT_SECTIONS},
    "callbacks": {},
    "trainer": {"accelerator": "auto", "devices": "auto", "precision": "auto", "num_sanity_val_steps": 0},
}
RUN_DEFAULTS: Config = {
    "about": {},
    "weights": None,
    "validate_first": False,
    "checkpoint_minutes": 15.0,
    "post_processing": {},
    "wandb": {"project": None, "entity": None, "name": None, "group": None, "tags": []},
}
# A helper starts from the run's starting weights, and no stage starts from it. A sequel goes on from the stage before.
# Neither replaces the run's weights and figures, and the run can do without either.
ROLES = ("helper", "sequel")
MOST_ROUNDS = 100
FORBIDDEN_BY_WANDB = "/\\#?%:,"
RECIPE_ONLY = ("stages", "demo", "finetune", "resolved")
# These change how fast or where a run goes, not what it computes, so they may change when it resumes.
PRACTICAL_OPTIONS = (
    *("trainer.devices", "trainer.num_nodes", "trainer.accelerator", "trainer.enable_progress_bar"),
    *(f"data.{path}" for path in DATA_PATHS),
    *("data.num_workers", "data.micro_batch_size", "data.eval_batch_size"),
    *("compile", "checkpoint_minutes", "wandb.", "callbacks.distillation.store"),
)


@dataclass(frozen=True)
class Plan:
    run: Config
    stages: dict[str, Config]

    @classmethod
    def of(cls, recipe: Config, overrides: Config) -> Plan:
        """A stage is the recipe, then its own changes, then the overrides, then the overrides that name it."""
        for config in (recipe, overrides):
            _check_keys(
                config, RUN_DEFAULTS | STAGE_DEFAULTS | {"stages": {}}, also=RECIPE_ONLY if config is recipe else ()
            )
        recipe, overrides = with_absolute_paths(recipe), with_absolute_paths(overrides)
        changes, named = recipe.get("stages") or {"train": {}}, overrides.get("stages") or {}
        for name, change in (*changes.items(), *named.items()):
            if name not in changes:
                raise InputError(f"The recipe has no stage '{name}'. {suggest(name, changes)}")
            if not name.replace("-", "_").isidentifier() or not isinstance(change, dict | None):
                raise InputError(
                    f"stages.{name} should be named with letters, digits and '-', and hold options or null."
                )
            _check_keys(change or {}, STAGE_DEFAULTS | {"rounds": 1}, f"stages.{name}.")
        stages: dict[str, Config] = {}
        for name, change in changes.items():
            if change is not None and named.get(name, {}) is not None:
                stages |= _rounds(name, layer(STAGE_DEFAULTS, recipe, change, overrides, named.get(name, {})), changes)
        if not stages:
            raise InputError("Every stage has been removed, which leaves nothing to run.")
        in_recipe = [name for config in (recipe, *changes.values()) for name in (config or {}).get("callbacks", {})]
        for config in (overrides, *named.values()):
            for name, spec in (config or {}).get("callbacks", {}).items():
                if name not in in_recipe and not (isinstance(spec, dict) and "class_path" in spec):
                    raise InputError(f"The recipe has no 'callbacks.{name}'. {suggest(name, in_recipe, 'callbacks.')}")
        for stage in stages.values():
            stage["callbacks"] = {name: spec for name, spec in stage["callbacks"].items() if spec is not None}
        run = _only(layer(RUN_DEFAULTS, recipe, overrides), RUN_DEFAULTS)
        _check_keys(run["wandb"], RUN_DEFAULTS["wandb"], "wandb.")
        if set(run["wandb"]["project"] or "") & set(FORBIDDEN_BY_WANDB):
            raise InputError(f"wandb.project cannot hold any of {FORBIDDEN_BY_WANDB}. A team goes in wandb.entity.")
        return cls(run, stages)

    @property
    def about(self) -> Config:
        return dict(self.run["about"])

    @property
    def first(self) -> Config:
        return next(iter(self.stages.values()))

    @property
    def main(self) -> str:
        """The stage whose weights and figures are the run's."""
        return next(names[-1] for role in (None, *ROLES[::-1]) if (names := self.in_role(role)))

    def in_role(self, *roles: str | None) -> list[str]:
        return [name for name, stage in self.stages.items() if stage["role"] in roles]

    def before(self, stage: str) -> str | None:
        """The stage that it starts from, if it does not start from the run's starting weights."""
        chain = self.in_role(None, "sequel")
        return chain[chain.index(stage) - 1] if stage in chain[1:] else None

    def published(self, stage: str) -> dict[str, float]:
        return dict((self.about.get("published") or {}).get(stage) or {})

    def as_recipe(self) -> Config:
        """A recipe that gives this plan again. What all stages agree on is written once."""
        shared = {
            key: value
            for key, value in self.first.items()
            if all(stage[key] == value for stage in self.stages.values())
        }
        stages = {name: {key: stage[key] for key in stage if key not in shared} for name, stage in self.stages.items()}
        return self.run | shared | {"stages": stages}

    def essentials(self) -> dict[str, Any]:
        """By dotted name, the options that decide the result. With several stages, names start with theirs."""
        options = flat(_only(self.run, ("weights", "validate_first", "post_processing")))
        for name, stage in self.stages.items():
            prefix = f"stages.{name}." if len(self.stages) > 1 else ""
            options |= {
                prefix + key: value
                for key, value in flat(stage).items()
                if not key.startswith(PRACTICAL_OPTIONS) and (key, value) != ("role", None)
            }
        return options


def _rounds(name: str, stage: Config, others: Config) -> dict[str, Config]:
    """A stage with several `rounds` is run that often, each time from the one before: NAME, NAME-2, …"""
    if stage["role"] not in (None, *ROLES):
        raise InputError(f"stages.{name}.role cannot be '{stage['role']}'. {suggest(stage['role'], ROLES)}")
    if not 0 < (rounds := stage.get("rounds", 1)) <= MOST_ROUNDS:
        raise InputError(f"stages.{name}.rounds should be from 1 to {MOST_ROUNDS}.")
    later = [f"{name}-{number}" for number in range(2, rounds + 1)]
    for taken in others.keys() & later:
        raise InputError(f"A round of stage '{name}' would be named '{taken}', as another stage is. Remove that one.")
    return {each: _only(stage, STAGE_DEFAULTS) for each in (name, *later)}


def _only(config: Config, keys: Iterable[str]) -> Config:
    return {key: config[key] for key in keys}


def _check_keys(config: Config, defaults: Config, prefix: str = "", also: tuple[str, ...] = ()) -> None:
    for key, value in config.items():
        if key in also and key not in defaults:
            continue
        if key not in defaults:
            raise InputError(f"Unknown option '{prefix}{key}'. {suggest(key, defaults, prefix)}")
        kinds, wanted = _KINDS[type(defaults[key])]
        if type(value) not in kinds or (type(value) in (int, float) and not 0 <= value < 2**63):
            raise InputError(f"{prefix}{key} should be {wanted}, not {value!r}.")


_KINDS: dict[type, tuple[tuple[type, ...], str]] = {
    dict: ((dict,), "a section of options"),
    list: ((list,), "a list such as [a, b]"),
    bool: ((bool,), "true or false"),
    int: ((int,), "a whole number from 0"),
    float: ((int, float), "a number from 0"),
    type(None): ((str, type(None)), "text or null"),
}
