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
from streamcm.sources.columns import column_at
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
        spans = [range(len(values))]
        while spans:
            span = spans.pop()
            columns = self._together(values[span.start : span.stop])
            if columns is not None:
                parts.append(Rows(columns, np.arange(span.start, span.stop)))
            elif len(span) > _FEW:
                spans += [span[len(span) // 2 :], span[: len(span) // 2]]
            else:
                self._sort_singly(values, span, sorts, refuse)
        for sort, lines in sorts.items():
            parts += self._of_one_sort(dict(zip(self._types, sort, strict=True)), lines, refuse)
        return united(parts, self._fields, refuse)

    def _together(self, values: list[Any]) -> dict[str, pa.Array] | None:
        if (data := _as_lines(values)) is None:
            return None
        try:
            table = parse_lines(data, self._types, use_threads=len(data) > _MANY_BYTES)
            is_exact = not any(self._may_be_rounded(table, path) for path in self._types)
            return self._columns(table) if is_exact else None
        except pa.ArrowException:
            return None

    def _may_be_rounded(self, table: pa.Table, path: tuple[str, ...]) -> bool:
        """One float among the ids must not cost the long integers after it their last digits."""
        if self._types[path] != pa.float64():
            return False
        return bool((pc.max(pc.abs(column_at(table, path))).as_py() or 0) >= 2**53)

    def _sort_singly(
        self,
        values: list[Any],
        span: range,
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
            columns = self._columns(parse_lines(b"".join(line for _, line in lines), types))
        except pa.ArrowException as error:
            if len(lines) == 1:
                refuse(lines[0][0], str(error).removesuffix(" in row 0"), 1)
                return []
            halves = lines[: len(lines) // 2], lines[len(lines) // 2 :]
            return [part for half in halves for part in self._of_one_sort(types, half, refuse)]
        return [Rows(columns, np.array([message for message, _ in lines]))]

    def _columns(self, table: pa.Table) -> dict[str, pa.Array]:
        columns = {}
        for name, paths in self._paths.items():
            found = [column_at(table, path) for path in paths]
            filled = [column for column in found if column.null_count < len(column)] or found[:1]
            column = filled[0] if len(filled) == 1 else pc.coalesce(*filled)
            columns[name] = column.combine_chunks()
        return columns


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
