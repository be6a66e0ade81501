"""Reading the files that users bring, and writing files that survive a crash."""

import csv
import io
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import msgspec

from vitrail_core.errors import InputError, one_line

MEGABYTE = 10**6
LARGEST_LIST, LARGEST_ANNOTATIONS = 1_000 * MEGABYTE, 8_000 * MEGABYTE  # COCO's largest file has 470 MB


def is_file(path: Path) -> bool:
    """For a name out of a user's file, which may be one that no file can have."""
    return os.path.isfile(path)  # noqa: PTH113


def file_from(root: Path, given: str) -> Path:
    """A file that an option names, whose path may also start from the dataset's root."""
    return root / given if (root / given).is_file() else Path(given)


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def read_text(path: Path, largest: int = LARGEST_LIST) -> str:
    try:
        if (size := path.stat().st_size) > largest:
            raise InputError(f"{path} has {size / MEGABYTE:,.0f} MB, past the limit of {largest // MEGABYTE:,} MB.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Those that are not blank, stripped, with their numbers."""
    return [(number, text) for number, line in enumerate(read_text(path).split("\n"), 1) if (text := line.strip())]


def read_json_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {one_line(error)}.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} should hold a JSON object.")
    return content


def read_records[T](path: Path, schema: type[T], what: str) -> T:
    """A large JSON file, checked as it is read. Fields that the `schema` lacks are skipped, and take no memory."""
    try:
        return msgspec.json.decode(read_text(path, LARGEST_ANNOTATIONS), type=schema, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is not {what}: {complaint(error)}.") from None


def complaint(error: Exception) -> str:
    """msgspec's, without the sign that it gives the root."""
    if isinstance(error, RecursionError):
        return "it nests past the limit, which is thousands of levels"
    return one_line(error).replace("$.", "").replace("$", "")


@contextmanager
def replacing(path: Path, keep_previous: bool = False) -> Iterator[Path]:
    """Yield a draft beside `path` that takes its place once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".draft-{path.name}")
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        if keep_previous and path.exists():
            path.replace(previous_of(path))
        draft.replace(path)
    except Exception as error:
        error.add_note(str(path))  # a library's error seldom names the file
        raise
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def kept_if_stopped[T](writing: AbstractContextManager[T]) -> Iterator[T]:
    """Whatever ends the block, the `writing` ends as if all had gone well. Only then is that raised."""
    with writing as writer:
        try:
            yield writer
            return
        except BaseException as error:
            stopped = error
    raise stopped


def previous_of(path: Path) -> Path:
    return path.with_suffix(f".previous{path.suffix}")


def write_files(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Many small files. They can be made again, so they are not worth a flush each."""
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(
            text, encoding="utf-8", errors="backslashreplace", newline=""
        )  # a file's name may not be UTF-8


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """For a spreadsheet, which needs the BOM to see UTF-8, and would run a cell that starts like a formula."""
    csv.writer(text := io.StringIO()).writerows(
        [f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@")) else cell for cell in row]
        for row in rows
    )
    write_text(path, f"\ufeff{text.getvalue()}")
