"""From a recipe's sections to objects. jsonargparse checks each section against its class's signature.

An argument with a `class_path` of its own is a part, such as a backbone. An argument may also hold several by name.
"""

import inspect
import json
import pkgutil
import re
from collections.abc import Callable
from functools import cache
from typing import Any

from jsonargparse import ArgumentError, ArgumentParser, Namespace
from torch import nn

from vitrail.config import Config, flat
from vitrail_core.errors import InputError, one_line, suggest

FOR_PARTS = ("image_size",)  # of what a section is offered


def named_class[T](section: str, spec: Any, base: type[T]) -> type[T]:
    if not isinstance(spec, dict) or not isinstance(path := spec.get("class_path"), str):
        raise InputError(f"The recipe has no '{section}'. Check the spelling, or add it with a class_path.")
    try:
        named = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{section}.class_path: cannot import '{path}': {one_line(error)}.") from None
    if not (isinstance(named, type) and issubclass(named, base)) or inspect.isabstract(named):
        raise InputError(f"{section}.class_path: '{path}' is not a usable {base.__name__}.")
    return named


def complete(section: str, spec: Any, base: type, supplied: tuple[str, ...]) -> Config:
    """The section with its values checked and its defaults written out. `supplied` arguments are not its to give."""
    named: type = named_class(section, spec, base)
    parts = _parts(section, named, spec, lambda name, part: complete(name, part, nn.Module, FOR_PARTS))
    arguments = parse(section, named, _arguments(spec), (*supplied, *parts))
    return {"class_path": spec["class_path"], **parts, **json.loads(json.dumps(arguments.as_dict(), default=str))}


def build[T](section: str, spec: Config, base: type[T], **offered: Any) -> T:
    """The section's object. It receives those of the `offered` arguments that its class asks for."""
    named: Any = named_class(section, spec, base)
    handed_on = {name: value for name, value in offered.items() if name in FOR_PARTS}
    offered |= _parts(section, named, spec, lambda name, part: build(name, part, nn.Module, **handed_on))
    wanted = {name: value for name, value in offered.items() if name in inspect.signature(named).parameters}
    arguments = parse(section, named, _arguments(spec), tuple(offered))
    try:
        return named(**vars(_parser(named, tuple(offered)).instantiate(arguments)), **wanted)
    except ValueError as error:
        raise InputError(f"{section}: {one_line(error)}.") from None


def arguments_of(spec: Config, offered: Config) -> Config:
    """All that `build` gives the section's class, with its parts still as sections."""
    accepted = inspect.signature(named_class("", spec, object)).parameters
    handed_on = {name: value for name, value in offered.items() if name in FOR_PARTS}
    return {
        key: {"class_path": value["class_path"], **arguments_of(value, handed_on)} if _is_part(value) else value
        for key, value in (offered | spec).items()
        if key in accepted
    }


def _is_part(value: Any) -> bool:
    return isinstance(value, dict) and "class_path" in value


def parse(section: str, named: type, arguments: Config, supplied: tuple[str, ...]) -> Namespace:
    parser = _parser(named, supplied)
    known = flat(parser.get_defaults().as_dict())
    for key, value in flat(arguments).items():
        if key in supplied:
            raise InputError(f"{section}.{key} cannot be set: it follows from the data and the rest of the recipe.")
        if inside := [option for option in known if option.startswith(f"{key}.")]:
            raise InputError(f"{section}.{key} is a section. Set its options, such as {section}.{inside[0]}.")
        if not any(f"{key}.".startswith(f"{option}.") for option in known):
            raise InputError(f"Unknown option '{section}.{key}'. {suggest(key, known, f'{section}.')}")
        if value is None and known.get(key) is not None:  # jsonargparse lets null through for any type
            raise InputError(f"{section}.{key} is empty. Give it a value, such as {known[key]}.")
    try:
        return parser.parse_object(arguments)
    except ArgumentError as error:
        raise InputError(_complaint(section, named, arguments, str(error))) from None


def _complaint(section: str, named: type, arguments: Config, message: str) -> str:
    """jsonargparse lists every type that it tried; keep the option and the first reason."""
    if (key := re.search(r'Parser key "([\w.]+)"', message)) and (reason := re.search(r"Expected .*", message)):
        expected = re.sub(r"<class '(\w+)'>|typing\.", r"\1", reason[0].partition(". Got value")[0])
        return f"{section}.{key[1]} cannot be {flat(arguments).get(key[1])!r}. {expected}."
    return f"{section} ({named.__name__}): {' '.join(message.split()).rstrip('.')}."


def _arguments(spec: Config) -> Config:
    return {key: value for key, value in spec.items() if key != "class_path" and not _holds_parts(value)}


def _holds_parts(value: Any) -> bool:
    return isinstance(value, dict) and ("class_path" in value or any(map(_holds_parts, value.values())))


def _parts(section: str, named: type, spec: Config, make: Callable[[str, Any], Any]) -> dict[str, Any]:
    parts, accepted = {}, inspect.signature(named).parameters
    for key, value in spec.items():
        if not _holds_parts(value):
            continue
        if key not in accepted:
            raise InputError(f"Unknown option '{section}.{key}'. {suggest(key, accepted, f'{section}.')}")
        if "class_path" in value:
            parts[key] = make(f"{section}.{key}", value)
        else:
            parts[key] = {
                name: make(f"{section}.{key}.{name}", part) for name, part in value.items() if part is not None
            }
    return parts


@cache
def _parser(named: type, supplied: tuple[str, ...]) -> ArgumentParser:
    parser = ArgumentParser(exit_on_error=False)
    skipped = set(supplied) & inspect.signature(named).parameters.keys()
    parser.add_class_arguments(named, skip=set(skipped), instantiate=False, as_group=False, fail_untyped=False)
    return parser
