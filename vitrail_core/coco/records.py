"""Decoding a COCO file: whole, or record by record when its faults are being listed."""

from pathlib import Path
from typing import Any, get_args

import msgspec

from vitrail_core.errors import InputError
from vitrail_core.faults import fault, is_listing
from vitrail_core.files import complaint, read_records

UNREAD = "an image of no file"
"""The image_id of what stands in for a record that cannot be read, so that the later ones keep their places."""


def read_coco[File: msgspec.Struct](path: Path, schema: type[File], what: str) -> File:
    """The `schema` has a list of records in each field."""
    try:
        return read_records(path, schema, what)
    except InputError:
        if not is_listing():
            raise
    kinds = {field.name: get_args(field.type)[0] for field in msgspec.structs.fields(schema)}
    undecoded = read_records(path, msgspec.defstruct("File", [(name, list[msgspec.Raw]) for name in kinds]), what)
    return schema(**{name: _decoded(path, name, getattr(undecoded, name), kind) for name, kind in kinds.items()})


def _decoded(path: Path, name: str, texts: list[msgspec.Raw], kind: Any) -> list[Any]:
    records, decoder = [], msgspec.json.Decoder(kind, strict=False)
    for place, text in enumerate(texts):
        try:
            records.append(decoder.decode(text))
        except (msgspec.DecodeError, RecursionError) as error:
            fault(f"{path}: {name}[{place}] is faulty: {complaint(error)}. Correct or remove it.")
            if "bbox" in kind.__struct_fields__:
                records.append(kind(UNREAD, 0, (0, 0, 0, 0)))
    return records
