"""Finding recipes. A file whose name starts with an underscore is a part that others extend."""

import os
from copy import deepcopy
from functools import cache
from pathlib import Path

import msgspec

from vitrail.config import Config, layer, read_config
from vitrail_core.errors import InputError, suggest
from vitrail_core.files import complaint, is_file

MOST_FILES = 100
BUILT_IN = {
    path.stem: path
    for path in sorted(Path(__file__).parent.glob("*/*.yaml"), key=lambda path: (path.parent, path.stem))
}


class About(msgspec.Struct):
    """What reports read. It is checked at the start, so that a run does not fail at its end."""

    name: str = ""
    train_images: int = 0
    eval_images: int = 0
    published: dict[str, dict[str, float] | None] | None = None
    published_by: str = ""
    notes: list[str] | None = None


def recipe_names(task: str | None = None) -> list[str]:
    return [name for name, path in BUILT_IN.items() if not name.startswith("_") and task in (None, path.parent.name)]


def load_recipe(name: str, finetune: bool = False) -> Config:
    """A built-in recipe or a YAML file, laid over whatever it `extends`: one recipe, or several in turn.

    To `finetune`, a built-in recipe takes the changes in its section of that name. A user's file comes after those.
    """
    recipe = _load(_find(name, Path()), (), finetune, [])
    if not finetune:
        return recipe
    about = recipe["about"] | {"published": {}, "finetune": True}
    return {key: value for key, value in recipe.items() if value is not None or key == "weights"} | {"about": about}


_read_built_in = cache(read_config)  # most of them share their parts


def _find(name: str, folder: Path) -> Path:
    if name in BUILT_IN:
        return BUILT_IN[name]
    path = folder / os.path.expanduser(name)  # noqa: PTH111 (pathlib's raise on a name that no file can have)
    if is_file(path):
        return path
    if os.path.isdir(path):  # noqa: PTH112
        raise InputError(f"{path} is a folder, not a recipe. A run's recipe is the config.yaml inside it.")
    if path.suffix.lower() in (".yaml", ".yml") or "/" in name:
        raise InputError(f"The recipe file or run {path} does not exist.")
    raise InputError(f"There is no recipe '{name}'. {suggest(name, recipe_names())}")


def _load(path: Path, children: tuple[Path, ...], finetune: bool, read: list[Path]) -> Config:
    if path.resolve() in children:
        raise InputError(f"The recipe {path} extends itself.")
    read.append(path)
    if len(read) > MOST_FILES:
        raise InputError(f"The recipe {read[0]} is past the limit of {MOST_FILES} files that it extends.")
    recipe = deepcopy(_read_built_in(path)) if path in BUILT_IN.values() else read_config(path)
    parents, bases = recipe.pop("extends", None) or [], []
    for parent in parents if isinstance(parents, list) else [parents]:
        try:
            parent_path = _find(str(parent), path.parent)
        except InputError as error:
            raise InputError(f"{path} extends '{parent}'. {error}") from None
        bases.append(_load(parent_path, (*children, path.resolve()), finetune and path not in BUILT_IN.values(), read))
    recipe = layer({}, *bases, recipe)
    for section in ("about", "finetune"):
        if not isinstance(recipe.get(section) or {}, dict):
            raise InputError(f"{path}: '{section}' should hold 'key: value' pairs.")
    recipe = layer(recipe, recipe.pop("finetune", None) or {}) if finetune else recipe
    about = recipe.get("about") or {}
    try:
        msgspec.convert(about, About)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"{path}: in 'about', {complaint(error)}.") from None
    about = {key: value for key, value in about.items() if value is not None}
    if path in BUILT_IN.values():
        return recipe | {"about": about | {"name": path.stem}}
    return recipe | {"about": {"name": path.stem} | about}
