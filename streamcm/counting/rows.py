"""A batch on its way to being counted, and the reasons why a row is not."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.codes.encoder import Encoder
from streamcm.counting.codes.vocabulary import IGNORED, MISSING, UNDECLARED, Vocabulary
from streamcm.errors import InputError, RowError, shown
from streamcm.inputs.columns import Column
from streamcm.inputs.labels import spelled_if_text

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


@lru_cache(maxsize=256)
def place_of(column: str) -> str:
    return f"column {shown(column)}"


def reason_for(codes: Collection[int]) -> str:
    return next(reason for code, reason in REASONS.items() if code in codes)


class Rows:
    """Each row's code on the four axes, and the quantities that it adds."""

    def __init__(
        self, columns: Mapping[str, Column], size: int, untyped: Collection[str], skip_bad: bool
    ) -> None:
        self.columns, self.untyped, self._skip_bad = columns, untyped, skip_bad
        self.codes = np.empty((4, size), np.int32)
        self.sums: dict[str, Array] = {}
        self.all_count = True
        self._bad: list[Array] = []

    def refuse(self, bad: Array, column: str, cause: Callable[[int], str]) -> None:
        """Stop at the first bad row, or mark them all to be skipped."""
        if not self._skip_bad:
            row = int(bad.argmax())
            raise RowError(cause(row), row, place_of(column))
        self._bad.append(bad)
        self.all_count = False

    def left_out(self) -> Counter[str]:
        """Call last: this gives each skipped row its code."""
        reasons: Counter[str] = Counter()
        if not self.all_count:
            for bad in self._bad:
                self.codes[SLICE, bad] = SKIPPED
            rest = self.codes[:, self.codes.min(axis=0) < 0]
            for code, reason in REASONS.items():
                has_it = (rest == code).any(axis=0)
                reasons[reason], rest = int(has_it.sum()), rest[:, ~has_it]
        return reasons


class ValueColumn:
    """Turns one named column, typed or not, into codes of a vocabulary.

    `read` makes a typed value plain, and its refusal, or that of `check`, is a bad row. `code`
    places the result, and its refusal stops the batch whatever the settings.
    """

    def __init__(
        self,
        name: str,
        vocabulary: Vocabulary,
        read: Callable[[Any], Any],
        code: Callable[[Any], int],
        skip_bad: bool,
        check: Callable[[Any], None] | None = None,
    ) -> None:
        def encoder(read: Callable[[Any], Any]) -> Encoder:
            def resolve(value: Any) -> int:
                try:
                    value = read(value)
                    if check is not None:
                        check(value)
                except InputError:
                    if skip_bad:
                        return SKIPPED
                    raise
                return code(value)

            return Encoder(resolve)

        self.name, self.vocabulary = name, vocabulary
        self._typed, self._untyped = encoder(read), encoder(partial(spelled_if_text, read))

    def one(self, value: Any) -> int:
        return self._typed.one(value, place_of(self.name))

    def encode(self, rows: Rows, out: Array) -> None:
        encoder = self._untyped if self.name in rows.untyped else self._typed
        if encoder.encode(rows.columns[self.name], out) < 0:
            rows.all_count = False
            if error := encoder.refusal(out, place_of(self.name)):
                raise error

    def forget(self) -> None:
        self._typed.forget()
        self._untyped.forget()
