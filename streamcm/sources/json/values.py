"""Parsing JSON Lines: many lines at once under given types, or one line to learn its types."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.json

from streamcm.errors import shown
from streamcm.inputs.arrow import as_one_array
from streamcm.sources.columns import Path, column_at
from streamcm.sources.encodings import NOT_UTF8

Types = dict[Path, pa.DataType]
Columns = dict[Path, pa.Array]

BLANK = "broken JSON: there is only white space"

_BLOCK_BYTES = 1 << 19  # pyarrow slows down past a megabyte
_MANY_BYTES = 1 << 18  # enough to repay a second thread
_ONE_OBJECT = "each line must hold one JSON object"
_NULL = pa.null()
_SCALARS = {type(None): _NULL, bool: pa.bool_(), float: pa.float64(), str: pa.string()}
# Python writes NaN, which JSON lacks. A quote after such a character can only end a key.
_NAN = re.compile(rb'NaN(?=[,}])(?:(?<=[^\\\s:,\[{]":NaN)|(?<=[^\\\s:,\[{]": NaN))')
_BAD_BYTE = re.compile("[\udc80-\udcff]")
_REPEATED = object()


def parse_lines(data: bytes, rows: int, types: Types, use_threads: bool = False) -> Columns:
    """Lines that begin and end with a brace. Raises ArrowInvalid unless all have these types.

    pyarrow ignores where lines end. But no JSON goes on from a closing brace straight to an opening
    one, so each line holds whole objects, and as many objects as lines means one in each.
    """
    use_threads &= len(data) > _MANY_BYTES
    buffer, block_size = pa.py_buffer(data), min(len(data) + 1, _BLOCK_BYTES)
    if use_threads:  # which abort the process if they release Python's memory while it is exiting
        buffer, block_size = pa.allocate_buffer(len(data)), _MANY_BYTES
        pa.FixedSizeBufferWriter(buffer).write(data)
    try:
        table = pyarrow.json.read_json(
            buffer,
            pyarrow.json.ReadOptions(use_threads, block_size),
            pyarrow.json.ParseOptions(
                explicit_schema=pa.schema(_fields(types)), unexpected_field_behavior="ignore"
            ),
        )
    except pa.ArrowInvalid:
        data, replaced = _NAN.subn(b"null", data)
        if not replaced:
            raise
        return parse_lines(data, rows, types, use_threads)
    if table.num_rows != rows:
        raise pa.ArrowInvalid(_ONE_OBJECT)
    if not data.isascii():
        table.validate(full=True)  # not every release of pyarrow checks for UTF-8 as it parses
    return {path: as_one_array(column_at(table, path)) for path in types}


def parse_line(
    line: bytes, paths: Iterable[Path], takes_lists: bool
) -> tuple[tuple[pa.DataType, ...], bytes]:
    """The types at the paths, and a line of only those values that `parse_lines` will take."""
    text = line.decode(errors="surrogateescape").removeprefix("\ufeff").removesuffix("\n")
    if not text.strip():
        raise ValueError(BLANK)
    row = _DECODER.decode(text)
    if not isinstance(row, dict):
        raise ValueError(_ONE_OBJECT)
    types = []
    kept: dict[str, Any] = {}
    for path in paths:
        value: Any = row
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
            if value is _REPEATED:
                raise ValueError(f"the key {shown(key)} appears more than once")
        if isinstance(value, list) and not takes_lists:
            raise ValueError(f"column {shown('.'.join(path))} holds a list")
        types.append(_type_of(value, path))
        if value is not None:
            parent = kept
            for key in path[:-1]:
                parent = parent.setdefault(key, {})
            parent[path[-1]] = value
    # Only the wanted values must be UTF-8, as for the kernel and pyarrow.
    if not text.isascii() and _BAD_BYTE.search(json.dumps(kept, ensure_ascii=False)):
        raise ValueError(NOT_UTF8)
    return tuple(types), _ENCODER.encode(kept).encode() + b"\n"


def cause_of(error: Exception) -> str:
    """Why either way of parsing refused a line."""
    if isinstance(error, json.JSONDecodeError):
        return f"broken JSON at character {error.pos + 1}: {error.msg}"
    if isinstance(error, RecursionError):
        return "the JSON is nested too deeply"
    return str(error).removesuffix(" in row 0")


def wider(old: pa.DataType, new: pa.DataType) -> pa.DataType:
    """The type to try next: the new one, unless the old one holds it too."""
    if pa.types.is_list(old) and pa.types.is_list(new):
        return pa.list_(wider(old.value_type, new.value_type))
    return old if new == _NULL or (old, new) == (pa.float64(), pa.int64()) else new


def _type_of(value: object, path: Path) -> pa.DataType:
    if isinstance(value, dict):
        raise ValueError(
            f"column {shown('.'.join(path))} holds an object; name one of its fields. If it is a "
            "whole column, as pandas writes them, save with to_json(orient='records')"
        )
    if isinstance(value, list):
        item = _NULL
        for each in value:
            item = wider(item, _type_of(each, path))
        return pa.list_(item)
    if type(value) is int:
        if not -(1 << 63) <= value < 1 << 64:
            raise ValueError(f"column {shown('.'.join(path))} holds an integer past 64 bits")
        return pa.int64() if value < 1 << 63 else pa.uint64()
    return _SCALARS[type(value)]


def _fields(types: Types) -> list[pa.Field]:
    fields = []
    for name in dict.fromkeys(path[0] for path in types):
        inner = {path[1:]: type for path, type in types.items() if path[0] == name}
        fields.append(pa.field(name, inner[()] if () in inner else pa.struct(_fields(inner))))
    return fields


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    values: dict[str, object] = {}
    for key, value in pairs:
        values[key] = _REPEATED if key in values else value
    return values


def _number(text: str) -> float | str | None:
    """NaN is null, and an infinity stays text, so that both can be written as JSON again."""
    number = float(text)
    return number if math.isfinite(number) else None if math.isnan(number) else text


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=_number, parse_constant=_number)
_ENCODER = json.JSONEncoder()
