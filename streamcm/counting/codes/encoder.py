"""A column of any type to a column of codes, without making an object of each row."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from streamcm.arrays import Array, run_starts
from streamcm.counting.codes.interning import UNRESOLVED, HashTable, intern_text, take_codes
from streamcm.counting.codes.value_codes import ValueCodes
from streamcm.counting.codes.vocabulary import BAD, MOST_CLASSES
from streamcm.inputs.columns import Column, arrow_modules

_FEW = 32  # rows that are quicker to look up as Python objects
_HEAD = 8192  # rows that show most of a column's values
_CACHED = 1 << 17  # rows that stay in the cache from one pass to the next


class Encoder(ValueCodes):
    """Maps values to `resolve(value)`, singly as a dict or by the column with `encode`.

    `resolve_integers` may answer for many distinct integers at once, or decline with None.
    """

    def __init__(
        self,
        resolve: Callable[[Any], int],
        resolve_integers: Callable[[list[int]], Sequence[int] | None] | None = None,
    ) -> None:
        super().__init__(resolve)
        self._resolve_integers = resolve_integers
        self._tables: dict[str, HashTable] = {}
        self._by_place = np.empty(0, np.int32)  # the codes of 0, 1, 2 and so on

    def forget(self) -> None:
        super().forget()
        self._tables.clear()
        self._by_place = self._by_place[:0]

    def encode(self, column: Column, out: Array) -> int:
        """Write the codes to `out`, which is int32. Returns the lowest, or 0 if that is lower."""
        if not len(column):
            return 0
        if isinstance(column, list | tuple):
            return self._sequence(column, out)
        if len(column) > _HEAD and (places := _places(column)):
            if (absent := places - len(self._by_place)) > 0:
                self._by_place = np.append(self._by_place, np.full(absent, UNRESOLVED, np.int32))
            return self._through(self._by_place[:places], np.arange(places), column, out)
        start = lowest = 0
        # Rows of a value that is still unresolved take several passes, so keep them few.
        for part in _parts(column, has_head=len(column) > 4 * _HEAD and not self):
            encode = self._numpy if isinstance(part, np.ndarray) else self._arrow
            lowest = min(lowest, encode(part, out[start : start + len(part)]))
            start += len(part)
            if self._refused:
                out[start:] = BAD
                return BAD
        return lowest

    def _numpy(self, values: Array, out: Array) -> int:
        kind, rows = values.dtype.kind, len(values)
        if kind not in "mM":
            if kind not in "biufUS" or rows <= _FEW or (kind == "f" and values.itemsize > 8):
                return self._objects(values.tolist(), out)
            if intern_text.if_worthwhile(1e-4 + (2e-7 if kind in "US" else 3e-8) * rows):
                offsets, data = _even_offsets(values.itemsize), np.ascontiguousarray(values)
                return self._interned(values.dtype.str, offsets, data, values, out)
        return self._by_index(*np.unique(values, return_inverse=True), out)

    def _arrow(self, array: Column, out: Array) -> int:
        pa, arrow = arrow_modules()
        kind, rows = array.type, len(array)
        if array.null_count == rows:
            out[:] = code = self[None]
            return min(code, 0)
        if array.null_count:
            valid = ~arrow.nulls_of(array)
            if pa.types.is_string_view(kind):
                array = array.cast(pa.large_string())
            out[:] = missing = self[None]
            codes = np.empty(rows - array.null_count, np.int32)
            lowest = min(missing, self._arrow(array.drop_null(), codes))
            out[valid] = codes
            return lowest
        if isinstance(array, pa.DictionaryArray):
            return self._by_index(array.dictionary, arrow.numbers_of(array.indices), out)
        if isinstance(array, (pa.StringArray, pa.LargeStringArray)):
            if intern_text.if_worthwhile(1e-4 + 2e-8 * rows):
                _, offsets, data = array.buffers()
                width = np.int32 if isinstance(array, pa.StringArray) else np.int64
                offsets = np.frombuffer(offsets, width, array.offset + rows + 1)[array.offset :]
                return self._interned("utf8", offsets, data or b"", array, out)
        elif pa.types.is_string_view(kind):
            # A view of up to twelve bytes holds the text itself, padded with zeros.
            views = memoryview(array.buffers()[1])[16 * array.offset : 16 * (array.offset + rows)]
            is_inline = np.frombuffer(views, np.int32)[::4].max() <= 12
            if is_inline and intern_text.if_worthwhile(1e-4 + 2e-8 * rows):
                return self._interned("view", _even_offsets(16), views, array, out)
            return self._arrow(array.cast(pa.large_string()), out)
        elif arrow.is_numeric(kind):
            return self._numpy(arrow.numbers_of(array), out)
        try:
            return self._arrow(array.dictionary_encode(), out)
        except pa.ArrowNotImplementedError:
            return self._objects(array.to_pylist(), out)

    def _by_index(self, distinct: Column, indices: Array, out: Array) -> int:
        """Rows that point into a dictionary, whose unused values must not become classes."""
        codes = np.full(len(distinct), UNRESOLVED, np.int32)
        if len(distinct) <= min(len(indices), MOST_CLASSES):
            codes[:] = [self.get(value, UNRESOLVED) for value in _hashables(distinct)]
        return self._through(codes, distinct, indices, out)

    def _through(self, codes: Array, distinct: Column, indices: Array, out: Array) -> int:
        """Look the rows up in `codes`, resolving in order those that are used and unresolved."""
        lowest = _look_up(codes.copy(), indices, out)
        if lowest <= UNRESOLVED:
            first_row = np.full(len(codes), len(indices))
            for start in range(0, len(indices), _CACHED):
                rows = np.flatnonzero(out[start : start + _CACHED] == UNRESOLVED) + start
                np.minimum.at(first_row, indices[rows], rows)
            used = indices[np.sort(first_row[first_row < len(indices)])]
            codes[used] = self._resolved(distinct, used)
            lowest = _look_up(codes, indices, out)
        return lowest

    def _interned(
        self,
        family: str,
        offsets: Array,
        data: bytes | memoryview | Array,
        values: Column,
        out: Array,
    ) -> int:
        intern, raw = intern_text.choose(0), np.frombuffer(data, np.uint8)
        raw.flags.writeable = False  # one type for Numba, so one compilation
        table = self._tables.get(family) or self._tables.setdefault(family, HashTable())
        start = lowest = 0
        while True:
            done, low = intern(offsets[start:], raw, out[start:], table.arrays)
            if low <= UNRESOLVED:
                part = out[start : start + done]
                rows = np.flatnonzero(part <= UNRESOLVED)
                entries = UNRESOLVED - part[rows]
                firsts = run_starts(np.maximum.accumulate(entries))  # a newer entry is higher
                table.codes[entries[firsts]] = self._resolved(values, start + rows[firsts])
                part[rows] = table.codes[entries]
                low = int(part.min())
            start, lowest = start + done, min(lowest, low)
            if self._refused:
                out[start:] = BAD
                return BAD
            if start == len(out):
                return lowest
            table = self._tables[family] = table.larger()

    def _resolved(self, values: Column, rows: Array) -> Array:
        """A part at a time, so that the values after a refused one never become objects."""
        codes = np.full(len(rows), BAD, np.int32)
        if not isinstance(values, np.ndarray) and len(rows) > _FEW:
            import pyarrow as pa

            if pa.types.is_string_view(values.type):
                values = values.cast(pa.large_string())
        are_integers = isinstance(values, np.ndarray) and values.dtype.kind in "iu"
        at_once = self._resolve_integers if are_integers else None
        for start in range(0, len(rows), _HEAD):
            part = slice(start, start + _HEAD)
            chosen = _chosen(values, rows[part])
            if at_once and (found := at_once(chosen)):
                codes[part] = found
                self.update(zip(chosen[:_FEW], found, strict=False))  # tables have the rest
            else:
                self._objects(chosen, codes[part])
            if self._refused:
                break
        return codes


def _parts(column: Column, *, has_head: bool) -> Iterator[Column]:
    """Also so that a column of ids is refused before all of it is hashed."""
    if has_head:
        yield from _parts(column[:_HEAD], has_head=False)
        column = column[_HEAD:]
    for chunk in filter(len, getattr(column, "chunks", [column])):
        if len(chunk) <= _CACHED or hasattr(chunk, "dictionary"):
            yield chunk
        else:
            yield from (chunk[at : at + _CACHED] for at in range(0, len(chunk), _CACHED))


@lru_cache(maxsize=8)
def _even_offsets(width: int) -> Array:
    return np.arange(_CACHED + 1) * width


def _places(column: Column) -> int:
    """The length of a table with a place for each value, or 0 unless they are small integers.

    Few classes are as quick to hash, which takes one pass.
    """
    if not isinstance(column, np.ndarray) or column.dtype.kind not in "iu":
        return 0
    if column[:: len(column) // _HEAD].max() < 512 or column.min() < 0:
        return 0
    places = int(column.max()) + 1
    return places if places <= min(4 * len(column), 2 * MOST_CLASSES) else 0


def _chosen(values: Column, rows: Array) -> list[Any]:
    if isinstance(values, np.ndarray):
        return list(values[rows] if values.dtype.kind in "mM" else values[rows].tolist())
    if len(rows) <= _FEW:
        return [values[row].as_py() for row in rows.tolist()]
    from streamcm.inputs.arrow import to_arrow

    return values.take(to_arrow(rows)).to_pylist()  # type: ignore[no-any-return]


def _hashables(distinct: Column) -> list[Any]:
    """The values as keys to look up; those of a kind that is never kept come as unknown."""
    if isinstance(distinct, np.ndarray):
        return distinct.tolist() if distinct.dtype.kind not in "mM" else [...] * len(distinct)
    return [...] * len(distinct) if distinct.type.num_fields else distinct.to_pylist()


def _look_up(codes: Array, indices: Array, out: Array) -> int:
    if take := take_codes.if_worthwhile(3e-9 * len(indices)):
        take(codes, indices, out)
    else:
        codes.take(indices, out=out)
    return 0 if len(codes) <= len(out) and codes.min() >= 0 else int(out.min(initial=0))
