"""The values that a scan found, as columns of one type each."""

from __future__ import annotations

import json
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from streamcm.arrays import Array
from streamcm.inputs.arrow import to_arrow, values_to_arrow
from streamcm.sources.json.scanning import BOOLEAN, ESCAPED, FRACTION, LONG, NULL, TEXT, WHOLE, Scan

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
    columns = zip(scan.kinds, scan.offsets, scan.texts, strict=True)
    return [_column(*column, lines) for column in columns]


def _at(found: Array, lines: Array) -> Array:
    return found if len(lines) == found.shape[-1] else found.take(lines, axis=-1)


def _type_of(kinds: int) -> pa.DataType | None:
    return next((type for held, type in _TYPES.items() if not kinds & ~held), None)


def _column(kinds: Array, offsets: Array, text: Array, lines: Array) -> pa.Array:
    kind, text = int(np.bitwise_or.reduce(_at(kinds, lines))), text[: offsets[-1]]
    if kind == NULL:
        return pa.nulls(len(lines))
    valid = None if kinds.min() else pa.py_buffer(np.packbits(kinds, bitorder="little"))
    buffers = pa.py_buffer(offsets), pa.py_buffer(text), valid
    column = pa.StringArray.from_buffers(len(kinds), *buffers)
    if len(lines) < len(kinds):
        column = column.take(to_arrow(lines))
    if (type := _type_of(kind)) != pa.string():
        return column.cast(type)
    if text.max(initial=0) > 127:
        column.validate(full=True)
    if kind & ESCAPED:
        coded = column.dictionary_encode()
        distinct = json.loads('["' + '","'.join(coded.dictionary.to_pylist()) + '"]')
        return values_to_arrow(distinct).take(coded.indices)
    return column
