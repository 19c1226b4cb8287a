"""A batch on its way to being counted, and the reasons why a row is not."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.codes.encoder import Encoder
from streamcm.counting.codes.vocabulary import IGNORED, MISSING, UNDECLARED, Vocabulary
from streamcm.counting.entries import weight_sums
from streamcm.errors import InputError, RowError
from streamcm.inputs.columns import Column
from streamcm.inputs.labels import spelled_if_text

if TYPE_CHECKING:
    from streamcm.counting.sets.label_sets import SetCells

PANE, SLICE, ROW, COLUMN = range(4)
SKIPPED, NO_TIME, NO_TRUTH = -5, -6, -7
# A row with several faults is tallied under the first of these.
REASONS = {
    SKIPPED: "bad_row",
    NO_TIME: "missing_time",
    IGNORED: "ignored",
    UNDECLARED: "undeclared_label",
    MISSING: "missing_prediction",
    NO_TRUTH: "missing_label",
}
# In a tally: predictions whose labels are still coming. The counted ones are then no fair sample.
AWAITING_LABEL = "awaiting_label"


def reason_for(codes: Collection[int]) -> str:
    return next(reason for code, reason in REASONS.items() if code in codes)


def tally_of(counted: int, reasons: Mapping[str, int]) -> dict[str, int]:
    left_out = {reason: reasons[reason] for reason in sorted(reasons) if reasons[reason]}
    return {"received": counted + sum(left_out.values()), "counted": counted, **left_out}


class Rows:
    """Each row's code on the four axes, its weight, and any numbers, such as its score."""

    weights: Array | None = None
    repeats: Array | None = None  # if a row stands for several events
    numbers: Array
    sets: SetCells | None = None
    marks: Mapping[str, Array] = MappingProxyType({})

    def __init__(
        self, columns: Mapping[str, Column], size: int, untyped: Collection[str], skip_bad: bool
    ) -> None:
        self.columns, self.untyped, self._skip_bad = columns, untyped, skip_bad
        self.codes = np.zeros((4, size), np.int32)
        self.all_count = True
        self._bad: list[Array] = []

    def refuse(self, bad: Array, place: str, cause: Callable[[int], str]) -> None:
        """Stop at the first bad row, or mark them all to be skipped."""
        if not self._skip_bad:
            row = int(bad.argmax())
            raise RowError(cause(row), row, place)
        self._bad.append(bad)
        self.all_count = False

    def refuse_each(self, causes: Mapping[int, str], place: str) -> None:
        """The same for the rows that have a cause, if any."""
        if causes:
            bad = np.zeros(self.codes.shape[1], bool)
            bad[list(causes)] = True
            self.refuse(bad, place, causes.__getitem__)

    def sums(self, part: Array | slice = slice(None)) -> dict[str, Array]:
        """The weights and marks of these rows, as the sums of their cells."""
        marks = {name: values[part] for name, values in self.marks.items()}
        return marks | weight_sums(None if self.weights is None else self.weights[part])

    def counted(self) -> Array:
        """Marks the rows that count. Call `left_out` first."""
        is_counted: Array = self.codes.min(axis=0) >= 0
        return is_counted

    def left_out(self) -> Counter[str]:
        """Call last: this gives each skipped row its code."""
        reasons: Counter[str] = Counter()
        if not self.all_count:
            for bad in self._bad:
                self.codes[SLICE, bad] = SKIPPED
            rest = np.flatnonzero(~self.counted())
            for code, reason in REASONS.items():
                has_it = (self.codes[:, rest] == code).any(axis=0)
                events = has_it if self.repeats is None else self.repeats[rest[has_it]]
                reasons[reason], rest = int(events.sum()), rest[~has_it]
        return reasons


class ValueColumn:
    """Turns one named column, typed or not, into codes of a vocabulary.

    `read` makes a typed value plain, and its refusal, or that of `check`, is a bad row. `code`
    places the result, and its refusal stops the batch whatever the settings.
    """

    def __init__(
        self,
        name: str,
        place: str,
        vocabulary: Vocabulary,
        read: Callable[[Any], Any],
        code: Callable[[Any], int],
        skip_bad: bool,
        check: Callable[[Any], object] | None = None,
        code_integers: Callable[[list[int]], Sequence[int] | None] | None = None,
    ) -> None:
        def resolve(read: Callable[[Any], Any], value: object) -> int:
            try:
                value = read(value)
                if check is not None:
                    check(value)
            except InputError:
                if skip_bad:
                    return SKIPPED
                raise
            return code(value)

        self.name, self.place, self.vocabulary = name, place, vocabulary
        self._resolve, self._read = resolve, read
        self._typed = Encoder(partial(resolve, read), code_integers)

    @cached_property
    def _untyped(self) -> Encoder:
        return Encoder(partial(self._resolve, partial(spelled_if_text, self._read)))

    def one(self, value: object) -> int:
        return self._typed.one(value, self.place)

    def known(self, value: object) -> int:
        """The code of a typed value that has come before, or MISSING."""
        return self._typed.get(value, MISSING)

    def encode(self, rows: Rows, out: Array) -> None:
        encoder = self._untyped if self.name in rows.untyped else self._typed
        if encoder.encode(rows.columns[self.name], out) < 0:
            rows.all_count = False
            if error := encoder.refusal(out, self.place):
                raise error

    def forget(self) -> None:
        self._typed.forget()
        vars(self).pop("_untyped", None)
