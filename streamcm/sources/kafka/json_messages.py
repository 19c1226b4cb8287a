"""Messages that each hold one JSON object.

They are parsed together, as lines, under the types that the last ones had. Those that the parser
refuses are narrowed down by halves, and then read one by one.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcm.errors import shown
from streamcm.sources.columns import Path, column_at
from streamcm.sources.json_layouts import read_alike
from streamcm.sources.json_values import Types, parse_line, parse_lines, wider
from streamcm.sources.kafka.decoded import Fields, Refuse, Rows, format_hint, united, unreadable
from streamcm.sources.kafka.records import Records

_FEW = 16
_MANY_BYTES = 1 << 18  # enough to repay a second thread
_Sort = tuple[pa.DataType, ...]


class JsonDecoder:
    def __init__(self, fields: Fields) -> None:
        self._fields = fields
        # A dot may lead into a record, or be part of a key.
        self._paths = {name: sorted({(name,), tuple(name.split("."))}) for name in fields.names}
        self._types: Types = {path: pa.null() for paths in self._paths.values() for path in paths}

    def __call__(self, records: Records, refuse: Refuse) -> Iterator[Rows]:
        values = records.values
        parts: list[Rows] = []
        sorts: dict[_Sort, list[tuple[int, bytes]]] = {}
        spans = [np.arange(len(values))]
        while spans:
            span = spans.pop()
            is_all = len(span) == len(values)
            columns = self._together(values if is_all else [values[m] for m in span.tolist()])
            if columns is not None:
                parts.append(Rows(columns, span))
            elif len(span) <= _FEW:
                self._sort_singly(values, span.tolist(), sorts, refuse)
            elif is_all and not (is_braced := np.array(list(map(_has_braces, values)))).all():
                # Most poison is cut short or is not JSON at all, and needs no search.
                self._sort_singly(values, span[~is_braced].tolist(), sorts, refuse)
                spans += [span[is_braced]] * bool(is_braced.any())
            else:
                spans += [span[len(span) // 2 :], span[: len(span) // 2]]
        for sort, lines in sorts.items():
            parts += self._of_one_sort(dict(zip(self._types, sort, strict=True)), lines, refuse)
        return united(parts, self._fields, refuse)

    def _together(self, values: list[Any]) -> dict[str, pa.Array] | None:
        if (data := _as_lines(values)) is None:
            return None
        try:
            found = read_alike(data, {path: path for path in self._types})
            if found is None:
                found = _parsed(data, self._types)
            return None if any(map(_may_be_rounded, found.values())) else self._columns(found)
        except pa.ArrowException:
            return None

    def _sort_singly(
        self,
        values: list[Any],
        span: list[int],
        sorts: dict[_Sort, list[tuple[int, bytes]]],
        refuse: Refuse,
    ) -> None:
        seen = []
        for message in span:
            try:
                sort, line = self._one(values[message])
            except (ValueError, RecursionError) as error:
                refuse(message, _cause(error, values[message]), 1)
            else:
                sorts.setdefault(sort, []).append((message, line))
                seen.append(sort)
        for path, kinds in zip(self._types, zip(*seen, strict=True), strict=False):
            if (kind := reduce(wider, kinds)) != pa.null():
                self._types[path] = kind

    def _one(self, value: bytes) -> tuple[_Sort, bytes]:
        if reason := unreadable(value):
            raise ValueError(reason)
        sort, line = parse_line(value.removeprefix(b"\xef\xbb\xbf"), self._types)
        for path, kind in zip(self._types, sort, strict=True):
            if pa.types.is_list(kind):
                raise ValueError(f"column {shown('.'.join(path))} holds a list")
        return sort, line

    def _of_one_sort(
        self, types: Types, lines: list[tuple[int, bytes]], refuse: Refuse
    ) -> list[Rows]:
        try:
            columns = self._columns(_parsed(b"".join(line for _, line in lines), types))
        except pa.ArrowException as error:
            if len(lines) == 1:
                refuse(lines[0][0], str(error).removesuffix(" in row 0"), 1)
                return []
            halves = lines[: len(lines) // 2], lines[len(lines) // 2 :]
            return [part for half in halves for part in self._of_one_sort(types, half, refuse)]
        return [Rows(columns, np.array([message for message, _ in lines]))]

    def _columns(self, by_path: dict[Path, pa.Array]) -> dict[str, pa.Array]:
        columns = {}
        for name, paths in self._paths.items():
            found = [by_path[path] for path in paths]
            filled = [column for column in found if column.null_count < len(column)] or found[:1]
            columns[name] = filled[0] if len(filled) == 1 else pc.coalesce(*filled)
        return columns


def _parsed(data: bytes, types: Types) -> dict[Path, pa.Array]:
    table = parse_lines(data, types, use_threads=len(data) > _MANY_BYTES)
    return {path: column_at(table, path).combine_chunks() for path in types}


def _may_be_rounded(column: pa.Array) -> bool:
    """One float among the ids must not cost the long integers after it their last digits."""
    return column.type == pa.float64() and (pc.max(pc.abs(column)).as_py() or 0) >= 2**53


def _has_braces(value: bytes | None) -> bool:
    text = (value or b"").strip(b" \t\r\n")
    return text.startswith(b"{") and text.endswith(b"}")


def _as_lines(values: list[Any]) -> bytes | None:
    """A line for each value, if all begin and end with a brace.

    No JSON text goes on from a closing brace straight to an opening one. So each such line holds
    whole objects, and as many objects as lines means exactly one in each.
    """
    try:
        data = b"\n".join([*values, b""])
    except TypeError:  # a tombstone
        return None
    if not _is_braced(data, len(values)):
        # A tab is white space wherever a newline is, and as wrong inside a string.
        tidied = (value.strip(b" \t\r\n").replace(b"\n", b"\t") for value in values)
        data = b"\n".join([*tidied, b""])
        if not _is_braced(data, len(values)):
            return None
    return data


def _is_braced(data: bytes, lines: int) -> bool:
    text = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(text == ord("\n"))
    if len(ends) != lines or text[0] != ord("{"):
        return False
    return bool((text[ends - 1] == ord("}")).all() and (text[ends[:-1] + 1] == ord("{")).all())


def _cause(error: Exception, value: bytes) -> str:
    if isinstance(error, RecursionError):
        return "the JSON is nested too deeply"
    if isinstance(error, UnicodeDecodeError):
        return f"this is not UTF-8 text{format_hint(value, 'json')}"
    if isinstance(error, json.JSONDecodeError):
        return f"broken JSON at character {error.pos + 1}: {error.msg}{format_hint(value, 'json')}"
    return str(error).replace("each line", "each message")
