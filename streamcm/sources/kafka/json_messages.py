"""Messages that each hold one JSON object, parsed together as lines."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from streamcm.sources.json.parser import JsonParser
from streamcm.sources.json.values import Columns
from streamcm.sources.kafka.decoded import (
    LARGEST_MESSAGE,
    Fields,
    Refuse,
    Rows,
    alike,
    format_hint,
    united,
    unreadable,
)
from streamcm.sources.kafka.records import Records
from streamcm.sources.lines import count

_FRAME = 5  # bytes that a Schema Registry's serializer puts first: a zero, and the schema's id


class JsonDecoder:
    def __init__(self, fields: Fields) -> None:
        self._fields, self._parser = fields, JsonParser(use_threads=True, takes_lists=False)
        # A dot may lead into a record, or be part of a key.
        self._paths = {name: sorted({(name,), tuple(name.split("."))}) for name in fields.names}

    def __call__(self, records: Records, refuse: Refuse) -> Iterator[Rows]:
        paths = [path for paths in self._paths.values() for path in paths]
        parts, refused = self._parser.parse(_as_lines(records.values), paths)
        for message, cause in refused.items():
            value = records.values[message]
            cause = cause.replace("each line", "each message")
            refuse(message, unreadable(value) or cause + format_hint(_as_line(value), "json"), 1)
        rows = [Rows(self._columns(found), messages) for messages, found in parts]
        return united(rows, self._fields, refuse)

    def _columns(self, by_path: Columns) -> dict[str, pa.Array]:
        columns = {}
        for name, paths in self._paths.items():
            found = [by_path[path] for path in paths]
            filled = [column for column in found if column.null_count < len(column)] or found[:1]
            columns[name] = filled[0] if len(filled) == 1 else pc.coalesce(*alike(filled))
        return columns


def _as_lines(values: list[Any]) -> bytes:
    with suppress(TypeError):  # a tombstone
        data = b"\n".join([*values, b""])
        if len(data) <= LARGEST_MESSAGE and b"\0" not in data and count(data, b"\n") == len(values):
            return data
    return b"\n".join([*map(_as_line, values), b""])


def _as_line(value: bytes) -> bytes:
    if unreadable(value):
        return b""
    # A tab is white space wherever a newline is, and as wrong inside a string.
    return (value[_FRAME:] if _is_framed(value) else value).replace(b"\n", b"\t")


def _is_framed(value: bytes) -> bool:
    return value[0] == 0 and value.startswith(b"{", _FRAME)
