"""Messages that each hold an Arrow IPC stream or file, of any number of rows."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcm.codec.inflation import inflated_bytes
from streamcm.errors import shown
from streamcm.sources.columns import column_at, find, paths_of
from streamcm.sources.kafka.decoded import (
    LARGEST_MESSAGE,
    Fields,
    Refuse,
    Rows,
    format_hint,
    united,
    unreadable,
)
from streamcm.sources.kafka.records import Records
from streamcm.sources.pieces import BATCH_ROWS

MOST_ROWS = 1 << 24
_TOO_LARGE = f"the message unpacks to more than {LARGEST_MESSAGE >> 20} MB or {MOST_ROWS:,} rows"
_FILE_MARK = b"ARROW1\0\0"


class ArrowDecoder:
    def __init__(self, fields: Fields) -> None:
        self._fields = fields

    def __call__(self, records: Records, refuse: Refuse) -> Iterator[Rows]:
        parts: list[Rows] = []
        rows = size = 0
        for number, value in enumerate(records.values):
            try:
                part = self._one(value, number)
            except (ValueError, OSError, MemoryError, pa.ArrowException) as error:
                is_ours = type(error).__module__ != "pyarrow.lib" and isinstance(error, ValueError)
                cause = str(error) if is_ours else f"this is not valid Arrow IPC: {error}"
                refuse(number, cause + format_hint(value or b"", "arrow"), 1)
                continue
            parts.append(part)
            rows += len(part.messages)
            size += sum(column.nbytes for column in part.columns.values())
            if rows >= BATCH_ROWS or size >= LARGEST_MESSAGE:
                yield from united(parts, self._fields, refuse)
                parts, rows, size = [], 0, 0
        yield from united(parts, self._fields, refuse)

    def _one(self, value: bytes, number: int) -> Rows:
        if reason := unreadable(value):
            raise ValueError(reason)
        stream = value.removeprefix(_FILE_MARK)  # a file is a stream between two marks
        if inflated_bytes(stream) > LARGEST_MESSAGE:
            raise ValueError(_TOO_LARGE)
        table = pa.ipc.open_stream(stream).read_all()
        if not 0 <= table.num_rows <= MOST_ROWS:
            raise ValueError(_TOO_LARGE)
        table.validate(full=True)
        paths, columns = list(paths_of(table.schema)), {}
        for name in self._fields.names:
            path = find(name, paths, "the message")
            column = column_at(table, path).combine_chunks() if path else pa.nulls(table.num_rows)
            columns[name] = _plain(column, name)
        return Rows(columns, np.full(table.num_rows, number))


def _plain(column: pa.Array, name: str) -> pa.Array:
    """The column in a type that is sure to turn into text."""
    if pa.types.is_dictionary(column.type):
        values = _plain(column.dictionary, name)
        is_text = values.type == pa.string()
        size = pc.sum(pc.binary_length(values).take(column.indices)).as_py() if is_text else 0
        if (size or 0) > LARGEST_MESSAGE:
            raise ValueError(_TOO_LARGE)
        return values.take(column.indices)
    if pa.types.is_nested(column.type):
        raise ValueError(f"column {shown(name)} holds {column.type}, not single values")
    if pa.types.is_floating(column.type):
        return column.cast(pa.float64())
    is_usual = column.type in (pa.null(), pa.bool_()) or pa.types.is_integer(column.type)
    if pa.types.is_timestamp(column.type) and column.type.tz:
        return column.cast(pa.timestamp(column.type.unit, "UTC"))
    if is_usual or pa.types.is_timestamp(column.type):
        return column
    if column.type == pa.string_view() and _viewed_bytes(column) > LARGEST_MESSAGE:
        raise ValueError(_TOO_LARGE)
    return column.cast(pa.string())


def _viewed_bytes(column: pa.Array) -> int:
    """Views may share their text. Each is four integers, of which the first is its length."""
    views = np.frombuffer(column.buffers()[1] or b"", np.uint32, 4 * (column.offset + len(column)))
    return int(views[4 * column.offset :: 4].sum())
