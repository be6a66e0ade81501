"""What the values in a dataset's masks mean. This is the one place where they become class numbers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vitrail_core.errors import InputError
from vitrail_core.faults import fault, passable
from vitrail_core.files import file_from, read_text
from vitrail_core.images import encode_mask, read_mask
from vitrail_core.segments import IGNORED, places_in

Ignore = int | str | list[int | str] | None
CLASS_LISTS = ("classes.txt", "class_names.txt", "labelmap.txt", "objectinfo150.txt")
USUALLY_IGNORED, MOST_CLASSES = 255, 32_767
VALUE = r"(?P<value>\d{1,3}[\s,]+\d{1,3}[\s,]+\d{1,3}|#[0-9a-fA-F]{6}|\d{1,5})"
LINE_FORMS = (
    r"(?P<value>\d{1,5})\s+[\d.]+\s+\d+\s+\d+\s+(?P<name>.+)",  # ADE20K's table
    rf"(?P<name>[^:]+?)\s*:\s*{VALUE}(:.*)?",  # CVAT adds more fields
    rf"{VALUE}(\s*[,;:=]\s*|\s+)(?P<name>.+)",
    rf"(?P<name>.+?) *[,;=\t]\s*{VALUE}",
)
SPACED_FORM = rf"(?P<name>.+?) +{VALUE}"


@dataclass(frozen=True)
class Legend:
    path: Path
    names: tuple[str, ...]
    values: NDArray[np.int64]  # [V]: as stored
    labels: NDArray[np.int16]  # [V]: places in `names`, or IGNORED
    coloured: bool
    ignore_is_assumed: bool
    values_are_shifted: bool  # past ignored ones, since the list gives none

    def read(self, mask: Path) -> NDArray[np.int16]:
        """[H, W]: places in `names`, or IGNORED."""
        stored = read_mask(mask, self.coloured)
        places = places_in(self.values, stored)
        if places.min() < 0:
            value = int(stored[places < 0][0])
            shown = ",".join(map(str, value.to_bytes(3, "little"))) if self.coloured else value
            raise InputError(
                f"The mask {mask} holds {shown}, which is none of the {len(self.names)} classes of {self.path}. "
                f"Give a class that value ('NAME: {shown}'), or name what has no class with --data.ignore."
            )
        return self.labels[places]

    @property
    def class_values(self) -> list[int]:
        """The first stored value of each class."""
        return self.values[places_in(self.labels.astype(np.int64), np.arange(len(self.names)))].tolist()

    def encode(self, labels: NDArray[np.int16]) -> bytes:
        """A PNG in the dataset's own values. IGNORED needs an ignored value, and otherwise gets the first class's."""
        of_label = self.values[places_in(self.labels.astype(np.int64), np.r_[: len(self.names), IGNORED]).clip(0)]
        return encode_mask(of_label.astype(np.uint32)[labels], self.coloured)

    def check(self, masks: Sequence[Path], predicted: bool = False) -> None:
        """Try a spread of the masks, and go on for as long as they look misread."""
        seen: set[int] = set()
        for tried, place in enumerate(np.random.default_rng(0).permutation(len(masks))[:1000].tolist(), start=1):
            with passable():
                seen.update(np.unique(self.read(masks[place])).tolist())
            if tried >= 16 and not self._misreading(seen, predicted):
                break
        if cause := self._misreading(seen, predicted):
            fault(f"Masks such as {masks[0]} {cause}")

    def _misreading(self, seen: set[int], predicted: bool) -> str | None:
        first, second, last = self.names[0], self.names[1], len(self.names) - 1
        if self.ignore_is_assumed and seen == {0, IGNORED}:
            return (
                f"hold only {self.values[0]} and 255, and 255 would be ignored. If it is a class, write "
                f"'{first}: {self.values[0]}' and '{second}: 255' in {self.path}."
            )
        if not predicted and len(seen - {IGNORED}) < 2:
            return f"show fewer than two of the classes of {self.path}. An alpha channel is not read."
        if not predicted and self.values_are_shifted and last not in seen:
            return (
                f"never hold {self.values[last]}, which would be '{self.names[last]}' if {self.path} leaves out "
                f"what is ignored. Give each line its value, as in '{first}: 0' or '{first}: 1'."
            )
        return None


def read_legend(root: Path, given: str | None, ignore: Ignore) -> Legend:
    """Names without values take 0, 1, 2 … in turn, passing over the ignored ones."""
    path = _find(root, given)
    lines = [line.strip() for line in read_text(path).splitlines()]
    lines = [line for line in lines if line and not re.match(r"#(?![0-9a-fA-F]{6}\b)", line)]
    is_ade20k = bool(lines) and lines[0].split()[:2] == ["Idx", "Ratio"]
    names, texts = _columns(path, lines[is_ade20k:])
    coloured = any(not text.isdigit() for text in texts)
    values = [_value(text, coloured, path) for text in texts]
    if ignore is None:
        ignored = [0] if is_ade20k else [USUALLY_IGNORED]
        ignored = [] if coloured or ignored[0] in values or (not values and len(names) > ignored[0]) else ignored
    else:
        ignored = [_value(str(each), coloured, path) for each in (ignore if isinstance(ignore, list) else [ignore])]
    values = values or [value for _, value in zip(names, (n for n in count() if n not in ignored), strict=False)]
    if len(set(values)) < len(values):
        twice = next(text for text, value in zip(texts, values, strict=True) if values.count(value) > 1)
        raise InputError(f"{path} gives the value {twice} twice.")
    if not texts and len(set(names)) < len(names):
        raise InputError(f"{path} repeats a name. To merge values into one class, give each line its value: 'road: 7'.")
    meanings = {value: name for value, name in zip(values, names, strict=True) if value not in ignored}
    places = {name: place for place, name in enumerate(dict.fromkeys(meanings.values()))}
    if not 2 <= len(places) <= MOST_CLASSES:
        raise InputError(
            f"{path} lists {len(places):,} class(es). Give 2 to {MOST_CLASSES:,}, the background too, one a line."
        )
    labels = np.array([*map(places.get, meanings.values()), *[IGNORED] * len(ignored)], np.int16)
    assumed = ignore is None and ignored == [USUALLY_IGNORED]
    return Legend(
        path,
        tuple(places),
        np.array([*meanings, *ignored]),
        labels,
        coloured,
        assumed,
        not texts and values[-1] >= len(values),
    )


def _find(root: Path, given: str | None) -> Path:
    if given:
        return file_from(root, given)
    files = {path.name.lower(): path for path in root.glob("*.[tT][xX][tT]")}
    if found := [files[name] for name in CLASS_LISTS if name in files]:
        return found[0]
    raise InputError(
        f"{root} has no classes.txt or objectInfo150.txt. List the classes one a line, or name the file with "
        "--data.class_list."
    )


def _columns(path: Path, lines: list[str]) -> tuple[list[str], list[str]]:
    """The names and, if the lines have them, the values."""
    for form in LINE_FORMS:
        if len(matches := [match for line in lines if (match := re.fullmatch(form, line))]) == len(lines):
            return [match["name"] for match in matches], [match["value"] for match in matches]
    spaced = [match for line in lines if (match := re.fullmatch(SPACED_FORM, line))]
    if len({match["name"] for match in spaced}) == len(lines):  # but "lane 1" and "lane 2" are names
        return [match["name"] for match in spaced], [match["value"] for match in spaced]
    for form in LINE_FORMS:
        bare = [line for line in lines if not re.fullmatch(form, line)]
        if len(bare) <= len(lines) / 2:
            raise InputError(
                f"{path}: '{bare[0][:80]}' has no value, though other lines do. Give all a value, or none."
            )
    return lines, []


def _value(text: str, coloured: bool, path: Path) -> int:
    if re.fullmatch(VALUE, text.strip()) and text.isdigit() != coloured:
        parts = list(bytes.fromhex(text[1:])) if text[0] == "#" else [int(part) for part in re.findall(r"\d+", text)]
        if max(parts) < (256 if coloured else 2**16):
            return sum(part << 8 * place for place, part in enumerate(parts))
    kind = "colours such as 0,128,255" if coloured else "numbers from 0 to 65,535"
    raise InputError(f"'{text}' cannot be a mask's value: with {path}, those are {kind}.")
