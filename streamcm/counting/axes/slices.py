"""The slice axis: a code for each combination of values in the `by` columns."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.codes.encoder import Encoder
from streamcm.counting.codes.vocabulary import Vocabulary
from streamcm.counting.rows import SKIPPED, SLICE, Rows, ValueColumn
from streamcm.errors import InputError, place_of, shown
from streamcm.inputs.labels import Spelling, as_label, plain

_KINDS = {str: "text", bool: "number", int: "number", float: "number", date: "date"}


def as_slice(value: Any) -> Any:
    from uuid import UUID

    value = plain(value)
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, float | Decimal) and not (math.isfinite(value) and value % 1 == 0):
        return float(value)
    if isinstance(value, datetime):
        moment = datetime.combine(value.date(), value.timetz())
        return moment.astimezone(UTC) if moment.tzinfo else moment
    if value is None or isinstance(value, bool | date):
        return value
    try:
        return as_label(value)
    except InputError:
        raise InputError(
            f"{shown(value)} cannot be a slice: use text, a number, a boolean or a date"
        ) from None


class _Values(Vocabulary):
    """One column's values, all of one kind."""

    def _admit(self, value: Any) -> None:
        first = next((v for v in self.values[:2] if v is not None), None)
        if None not in (_kind(value), _kind(first)) and _kind(value) != _kind(first):
            raise InputError(
                f"the slices {shown(first)} and {shown(value)} are of different types; "
                "convert the values so that all have one type"
            )


def _kind(value: Any) -> str | None:
    if isinstance(value, datetime):
        return "instant" if value.tzinfo else "local time"
    return None if isinstance(value, Spelling) else _KINDS.get(type(value))


class Slices:
    """Columns are combined one at a time: each step numbers the pairs (so far, next value)."""

    def __init__(self, names: Sequence[str], limit: int, skip_bad: bool) -> None:
        self._limit = limit
        self._columns = []
        for name in names:
            values = _Values()
            code = partial(self._limited, values)
            self._columns.append(
                ValueColumn(name, place_of(name), values, as_slice, code, skip_bad)
            )
        self._steps = [Vocabulary() for _ in names[1:]]
        self._combiners = [Encoder(partial(self._limited, step)) for step in self._steps]
        self.vocabularies = [column.vocabulary for column in self._columns] + self._steps

    def __len__(self) -> int:
        return len(self.vocabularies[-1]) if self._columns else 1

    def one(self, values: Mapping[str, Any]) -> int:
        codes = [column.one(values[column.name]) for column in self._columns]
        return SKIPPED if SKIPPED in codes else self._combined(codes)

    def encode(self, rows: Rows) -> None:
        out = rows.codes[SLICE]
        if not self._columns:
            return
        self._columns[0].encode(rows, out)
        for column, combiner in zip(self._columns[1:], self._combiners, strict=True):
            pairs = np.empty((len(out), 2), "<i4")
            pairs[:, 1] = out
            column.encode(rows, out)
            pairs[:, 0] = out
            if not rows.all_count:
                pairs[(pairs < 0).any(axis=1)] = -1
            if combiner.encode(pairs.view("<i8")[:, 0], out) < 0 and (
                error := combiner.refusal(out, "")
            ):
                raise InputError(error.cause)

    def values(self) -> list[list[Any]]:
        """For each column, its value in each slice."""
        codes: Array = np.arange(len(self))
        by_column = []
        for column, step in zip(self._columns[:0:-1], self._steps[::-1], strict=True):
            pairs = np.array(step.values, np.int64)[codes]
            by_column.append((column, pairs & 0xFFFFFFFF))
            codes = pairs >> 32
        by_column += [(column, codes) for column in self._columns[:1]]
        return [[c.vocabulary.values[i] for i in at.tolist()] for c, at in reversed(by_column)]

    def adopt(self, values: list[list[Any]]) -> Array:
        """Our codes for the slices that another state's `values` lists."""
        if not self._columns:
            return np.zeros(1, np.int32)
        by_column = [
            [self._limited(column.vocabulary, value) for value in listed]
            for column, listed in zip(self._columns, values, strict=True)
        ]
        return np.array(list(map(self._combined, zip(*by_column, strict=True))), np.int32)

    def forget(self) -> None:
        caches: list[Callable[[], None]] = [c.forget for c in self._columns]
        for forget in caches + [combiner.forget for combiner in self._combiners]:
            forget()

    def _combined(self, codes: Sequence[int]) -> int:
        code = codes[0] if codes else 0
        for step, following in zip(self._steps, codes[1:], strict=True):
            code = self._limited(step, code << 32 | following)
        return code

    def _limited(self, vocabulary: Vocabulary, value: Any) -> int:
        if value == -1 and vocabulary in self._steps:
            return SKIPPED
        if len(vocabulary) >= self._limit and value not in vocabulary.codes:
            widest = max(self._columns, key=lambda column: len(column.vocabulary))
            raise InputError(
                f"there are more than {self._limit:,} slices, and the column {shown(widest.name)} "
                f"alone has at least {len(widest.vocabulary):,} values. Group by something "
                "coarser, or raise max_slices= (--max-slices)"
            )
        return vocabulary.code(value)
