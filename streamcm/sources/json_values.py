"""Parsing JSON Lines: many lines at once under given types, or one line to learn its types."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from streamcm.errors import shown
from streamcm.sources.columns import Path
from streamcm.sources.lines import parser_input

Types = dict[Path, pa.DataType]

_BLOCK_BYTES = 1 << 19  # pyarrow slows down past a megabyte
_SCAN_BYTES = 1 << 18
_ONE_OBJECT = "each line must hold one JSON object"
_NULL = pa.null()
_SCALARS = {type(None): _NULL, bool: pa.bool_(), float: pa.float64(), str: pa.string()}
# Python writes NaN, which JSON lacks. A quote after such a character can only end a key.
_NAN = re.compile(rb'NaN(?=[,}])(?:(?<=[^\\\s:,\[{]":NaN)|(?<=[^\\\s:,\[{]": NaN))')
_REPEATED = object()


def parse_lines(data: bytes, types: Types, *, use_threads: bool = False) -> pa.Table:
    """Raises ArrowInvalid unless every line that is not blank is an object of these types."""
    rows = _count_objects(data)
    buffer, block_size = parser_input(data, use_threads=use_threads)
    try:
        table = pyarrow.json.read_json(
            buffer,
            pyarrow.json.ReadOptions(use_threads, min(block_size, _BLOCK_BYTES)),
            pyarrow.json.ParseOptions(
                explicit_schema=pa.schema(_fields(types)), unexpected_field_behavior="ignore"
            ),
        )
    except pa.ArrowInvalid:
        data, replaced = _NAN.subn(b"null", data)
        if not replaced:
            raise
        return parse_lines(data, types, use_threads=use_threads)
    if table.num_rows != rows:
        raise pa.ArrowInvalid(_ONE_OBJECT)
    if not data.isascii():
        table.validate(full=True)  # not every release of pyarrow checks for UTF-8 as it parses
    return table


def parse_line(line: bytes, paths: Iterable[Path]) -> tuple[tuple[pa.DataType, ...], bytes]:
    """The types at the paths, and a line of only those values that `parse_lines` will take."""
    row = _DECODER.decode(line.decode())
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
        types.append(_type_of(value, path))
        if value is not None:
            parent = kept
            for key in path[:-1]:
                parent = parent.setdefault(key, {})
            parent[path[-1]] = value
    return tuple(types), _ENCODER.encode(kept).encode() + b"\n"


def wider(old: pa.DataType, new: pa.DataType) -> pa.DataType:
    """The type to try next: the new one, unless the old one holds it too."""
    if pa.types.is_list(old) and pa.types.is_list(new):
        return pa.list_(wider(old.value_type, new.value_type))
    return old if new == _NULL or (old, new) == (pa.float64(), pa.int64()) else new


def _type_of(value: Any, path: Path) -> pa.DataType:
    if isinstance(value, dict):
        raise ValueError(f"column {shown('.'.join(path))} holds an object; name one of its fields")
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


def _count_objects(data: bytes) -> int:
    """The lines that are not blank. pyarrow ignores where lines end, and takes null for a row."""
    text = np.frombuffer(data, np.uint8)
    rows, others = 1, [] if data.startswith(b"{") else [0]
    for start in range(0, len(text) - 1, _SCAN_BYTES):
        window = text[start : start + _SCAN_BYTES + 1]
        ends = window[:-1] == ord("\n")
        rows += int(np.count_nonzero(ends))
        if (unusual := ends & (window[1:] != ord("{"))).any():
            others += (np.flatnonzero(unusual) + start + 1).tolist()
    for start in others:
        line = data[start : data.index(b"\n", start)].strip()
        if not line:
            rows -= 1
        elif not line.startswith(b"{"):
            raise pa.ArrowInvalid(_ONE_OBJECT)
    return rows


def _fields(types: Types) -> list[pa.Field]:
    fields = []
    for name in dict.fromkeys(path[0] for path in types):
        inner = {path[1:]: type for path, type in types.items() if path[0] == name}
        fields.append(pa.field(name, inner[()] if () in inner else pa.struct(_fields(inner))))
    return fields


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        values[key] = _REPEATED if key in values else value
    return values


def _number(text: str) -> float | str | None:
    """NaN is null, and an infinity stays text, so that both can be written as JSON again."""
    number = float(text)
    return number if math.isfinite(number) else None if math.isnan(number) else text


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=_number, parse_constant=_number)
_ENCODER = json.JSONEncoder()
