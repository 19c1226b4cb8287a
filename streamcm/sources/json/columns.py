"""The values that a scan found, as columns of one type each."""

from __future__ import annotations

import json
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from streamcm.arrays import Array
from streamcm.inputs.arrow import values_to_arrow
from streamcm.runtime.jit import kernel
from streamcm.sources.json.scanning import (
    BOOLEAN,
    ESCAPED,
    FRACTION,
    LONG,
    NULL,
    PADDING,
    TEXT,
    WHOLE,
    Scan,
)

# Each type, by all the kinds that it can hold together.
_TYPES = {
    TEXT | ESCAPED: pa.string(),
    WHOLE | LONG: pa.int64(),
    WHOLE | FRACTION: pa.float64(),
    BOOLEAN: pa.bool_(),
}


def of_one_type(scan: Scan, lines: Array) -> Iterator[Array]:
    """Some ascending lines, in as many sorts as it takes for each column to have one type."""
    for kinds in _at(scan.kinds, lines):
        if _type_of(int(np.bitwise_or.reduce(kinds))) is None:
            for kind in np.flatnonzero(np.bincount(kinds)):
                yield from of_one_type(scan, lines[kinds == kind])
            return
    if len(lines):
        yield lines


def columns_of(scan: Scan, lines: Array) -> list[pa.Array]:
    """Raises ValueError for text that is not Unicode, or an integer that is not int64."""
    pairs = zip(_at(scan.kinds, lines), _at(scan.spans, lines), strict=True)
    return [_column(scan.words, spans, kinds) for kinds, spans in pairs]


def _at(found: Array, lines: Array) -> Array:
    return found if len(lines) == found.shape[1] else found.take(lines, axis=1)


def _type_of(kinds: int) -> pa.DataType | None:
    return next((type for held, type in _TYPES.items() if not kinds & ~held), None)


def _column(words: Array, spans: Array, kinds: Array) -> pa.Array:
    kind, rows = int(np.bitwise_or.reduce(kinds)), len(kinds)
    if kind == NULL:
        return pa.nulls(rows)
    offsets = np.zeros(rows + 1, np.int32)
    np.cumsum(spans[:, 1], out=offsets[1:])
    text = np.empty(int(offsets[-1]) + PADDING, np.uint8)
    _gather.choose(1e-6 * rows)(words, spans, np.ndarray(len(text) - 7, "<u8", text, strides=(1,)))
    valid = None if kinds.all() else pa.py_buffer(np.packbits(kinds, bitorder="little"))
    column = pa.StringArray.from_buffers(rows, pa.py_buffer(offsets), pa.py_buffer(text), valid)
    if (type := _type_of(kind)) != pa.string():
        return column.cast(type)
    if text[:-PADDING].max(initial=0) > 127:
        column.validate(full=True)
    if kind & ESCAPED:
        coded = column.dictionary_encode()
        distinct = json.loads('["' + '","'.join(coded.dictionary.to_pylist()) + '"]')
        return values_to_arrow(distinct).take(coded.indices)
    return column


@kernel()
def _gather(words: Array, spans: Array, out: Array) -> None:
    """Copy the spans end to end, a word at a time."""
    at = np.int64(0)
    for row in range(len(spans)):
        start, length = np.int64(spans[row, 0]), np.int64(spans[row, 1])
        out[np.uint64(at)] = words[np.uint64(start)]
        for done in range(8, length, 8):
            out[np.uint64(at + done)] = words[np.uint64(start + done)]
        at += length
