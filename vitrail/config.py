"""Configurations as plain nested dictionaries: reading, layering and comparing them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from vitrail_core.errors import InputError, one_line
from vitrail_core.files import MEGABYTE, read_text

Config = dict[str, Any]

DATA_PATHS = (
    "root",
    "val_labels",
    "class_list",
    "tracklet_list",
    "orientation_list",
    "train_annotations",
    "train_images",
    "val_annotations",
    "val_images",
)
PATH_KEYS = (*DATA_PATHS, "weights", "teacher", "store")
TEXT_OPTIONS = re.compile(rf"(.*\.)?({'|'.join(PATH_KEYS)})|wandb\.(project|entity|name|group)")
SWITCHES = ("--compile", "--validate_first")
RUN_LENGTHS = {"max_epochs", "max_steps"}
MOST_VALUES, DEEPEST, LARGEST = 100_000, 20, 2 * MEGABYTE


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        if twice := [key for key, count in keys.items() if count > 1]:  # PyYAML would keep only the last
            raise yaml.MarkedYAMLError(problem=f"'{twice[0]}' is given twice", problem_mark=node.start_mark)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    """Quotes what `_Loader` would take for a number."""


# YAML 1.1 reads 1e-4 as text.
yaml.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789"), _Loader, _Dumper
)


def read_config(path: Path) -> Config:
    config = _parse(read_text(path, LARGEST), str(path))
    if not isinstance(config, dict):
        raise InputError(f"{path} is not a recipe: it should hold 'key: value' pairs.")
    return config


def to_yaml(config: Config) -> str:
    return yaml.dump(config, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def is_value(option: str, next_word: str) -> bool:
    return next_word.lower() in ("true", "false") if option in SWITCHES else not next_word.startswith("--")


def parse_overrides(words: Sequence[str]) -> Config:
    """`--a.b 1 --c=x` → {"a": {"b": 1}, "c": "x"}"""
    overrides: Config = {}
    remaining = list(words)
    while remaining:
        option, equals, text = remaining.pop(0).removeprefix("--").partition("=")
        if not equals and remaining and is_value(f"--{option}", remaining[0]):
            text = remaining.pop(0)
        elif not equals and f"--{option}" in SWITCHES:
            text = "true"
        elif not equals:
            raise InputError(f"--{option} needs a value.")
        is_text = (TEXT_OPTIONS.fullmatch(option) and text != "null") or text.startswith("#")  # or YAML sees a comment
        value = text if is_text else _parse(text, f"The value of --{option}")
        overrides = _overlay(overrides, nested(option, value), replace=False)
    return overrides


def nested(option: str, value: Any) -> Config:
    for key in reversed([key for key in option.split(".") if key != "init_args"] or [option]):
        value = {key: value}
    return dict(value)


def layer(base: Config, *layers: Config) -> Config:
    """Later values win. Another `class_path` starts its section afresh, and a run has one length, not two."""
    for top in layers:
        base = _overlay(base, top, replace=True)
    return base


def _overlay(base: Config, top: Config, replace: bool) -> Config:
    if replace and top.get("class_path", base.get("class_path")) != base.get("class_path", top.get("class_path")):
        base = {}
    if replace and RUN_LENGTHS & top.keys():
        base = {key: value for key, value in base.items() if key not in RUN_LENGTHS}
    return base | {
        key: _overlay(base[key], value, replace)
        if isinstance(value, dict) and isinstance(base.get(key), dict)
        else value
        for key, value in top.items()
    }


def without(config: Config, key: str) -> Config:
    return {name: value for name, value in config.items() if name != key}


def flat(config: Config, prefix: str = "") -> dict[str, Any]:
    """The leaves by their dotted names."""
    leaves: dict[str, Any] = {}
    for key, value in config.items():
        leaves |= flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return leaves


def differences(old: Config, new: Config) -> Iterator[tuple[str, Any, Any]]:
    """(dotted name, old value, new value). Absent and null are the same."""
    before, after = flat(old), flat(new)
    for key in before | after:
        if before.get(key) != after.get(key):
            yield key, before.get(key), after.get(key)


def with_absolute_paths(config: Config) -> Config:
    """So that a stored configuration means the same from any folder. Hub ids stay as they are."""

    def absolute(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return with_absolute_paths(value)
        if key in PATH_KEYS and isinstance(value, str) and value:
            try:
                path = Path(value).expanduser()
                return str(path.resolve()) if path.exists() or key in ("root", "store") else value
            except (OSError, RuntimeError, ValueError) as error:
                raise InputError(f"{key} cannot be {value[:200]!r}: {one_line(error)[:80]}.") from None
        return value

    return {key: absolute(key, value) for key, value in config.items()}


def _parse(text: str, origin: str) -> Any:
    budget = iter(range(MOST_VALUES))

    def plain(value: Any, depth: int) -> Any:
        """A copy without aliases, with LightningCLI's `init_args` lifted to stand beside their `class_path`."""
        if depth > DEEPEST or next(budget, None) is None:
            raise RecursionError
        if isinstance(value, list):
            return [plain(entry, depth + 1) for entry in value]
        if not isinstance(value, dict):
            return value if isinstance(value, bool | int | float | None) else str(value)
        mapping = {str(key): plain(entry, depth + 1) for key, entry in value.items()}
        if isinstance(mapping.get("init_args"), dict):
            mapping |= mapping.pop("init_args")
        return mapping

    try:
        return plain(yaml.load(text, _Loader), 0)
    except yaml.MarkedYAMLError as error:
        line = f" (line {error.problem_mark.line + 1})" if error.problem_mark else ""
        raise InputError(f"{origin} is not valid YAML{line}: {error.problem}.") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, TypeError) as error:  # as a wrong !!tag raises
        raise InputError(f"{origin} is not valid YAML: {one_line(error)}.") from None
    except RecursionError:
        raise InputError(f"{origin} is past the limit of {MOST_VALUES:,} values and {DEEPEST} levels.") from None
