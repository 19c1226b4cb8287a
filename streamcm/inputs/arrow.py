"""NumPy and Python values to Arrow arrays and back, straight through their buffers.

pyarrow's own conversions import pandas wherever it is installed, which would double the time
that a small job takes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from streamcm.arrays import Array


def to_arrow(values: Array, valid: Array | None = None, kind: pa.DataType = None) -> pa.Array:
    """A numeric or boolean array, null where `valid` is False."""
    data = _bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    buffers = [None if valid is None else _bits(valid), data]
    return pa.Array.from_buffers(kind or pa.from_numpy_dtype(values.dtype), len(values), buffers)


def values_to_arrow(values: Sequence[Any]) -> pa.Array:
    """Labels or slice values of one kind, with None for null."""
    kinds = set(map(type, values)) - {type(None)}
    valid = np.array([value is not None for value in values], bool)
    if kinds <= {str}:
        encoded = [(value or "").encode() for value in values]
        offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
        if offsets[-1] >= 2**31:
            return pa.array(values, pa.large_string())
        data = pa.py_buffer(b"".join(encoded))
        buffers = [_bits(valid), pa.py_buffer(offsets.astype(np.int32)), data]
        return pa.Array.from_buffers(pa.string(), len(values), buffers)
    if kinds == {bool}:
        return to_arrow(np.array(values, bool), valid)
    if kinds <= {int, bool}:
        numbers = [int(value or 0) for value in values]
        if max(numbers) >= 2**63:
            return pa.array(values, pa.decimal128(20, 0))
        return to_arrow(np.array(numbers, np.int64), valid)
    return pa.array(values)


def numbers_of(array: pa.Array, dtype: DTypeLike | None = None) -> Array:
    """The values of a fixed-width array, without a copy. Null slots hold anything."""
    data, start, stop = array.buffers()[1], array.offset, array.offset + len(array)
    if array.type == pa.bool_():
        return _unpacked(data, start, stop)
    kind = dtype or _DTYPES[array.type]
    return np.frombuffer(data, kind, stop)[start:] if len(array) else np.empty(0, kind)


def nulls_of(array: pa.Array) -> Array | None:
    if not array.null_count:
        return None
    if array.null_count == len(array):
        return np.ones(len(array), bool)
    return ~_unpacked(array.buffers()[0], array.offset, array.offset + len(array))


def is_numeric(kind: pa.DataType) -> bool:
    return kind in _DTYPES


def as_one_array(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        if not column.num_chunks:
            return pa.nulls(0, column.type)
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column


_DTYPES = {pa.from_numpy_dtype(np.dtype(code)): np.dtype(code) for code in "?bBhHiIqQefd"}


def _bits(flags: Array) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _unpacked(bitmap: pa.Buffer, start: int, stop: int) -> Array:
    if start == stop:
        return np.empty(0, bool)
    bits = np.unpackbits(
        np.frombuffer(bitmap, np.uint8)[start // 8 : (stop + 7) // 8], bitorder="little"
    )
    return bits[start % 8 : start % 8 + stop - start].view(bool)
