"""The way that any batch of labels has into a confusion matrix: values to codes to cells."""

from __future__ import annotations

from typing import Any

import numpy as np

from streamcm.accumulators.matrix_counts import MatrixCounts
from streamcm.arrays import Array
from streamcm.counting.codes.encoder import Encoder
from streamcm.counting.codes.vocabulary import IGNORED, MISSING
from streamcm.counting.entries import Entries
from streamcm.errors import InputError, RowError
from streamcm.inputs.columns import Column
from streamcm.inputs.labels import as_label
from streamcm.runtime.interrupts import uninterrupted

MISSING_HINT = "a missing value is never a class; missing='skip' leaves such events out"
NO_ANSWER_HINT = (
    "a missing value is never a class; missing='wrong' counts such events as misses, and "
    "missing='skip' leaves them out"
)
_PLAIN = (int, str, np.int64)  # these equal the classes that they stand for


class EncodedBatches:
    """Not thread-safe: its owner holds the lock."""

    def __init__(self, counts: MatrixCounts) -> None:
        self._counts = counts
        at_once = counts.classes.integer_codes if counts.rules.labels is None else None
        encoder = Encoder(self.predicted_code, at_once)
        are_unlike = counts.ignored or counts.rules.missing == "wrong"
        self._encoders = Encoder(self.true_code) if are_unlike else encoder, encoder

    def true_code(self, value: Any) -> int:
        code = self._code(value, may_be_wrong=False)
        return IGNORED if code in self._counts.ignored else code

    def predicted_code(self, value: Any) -> int:
        return self._code(value, may_be_wrong=self._counts.rules.missing == "wrong")

    def _code(self, value: Any, *, may_be_wrong: bool) -> int:
        counts = self._counts
        if isinstance(value, _PLAIN) and value in counts.classes.codes:
            return counts.classes.codes[value]
        label = as_label(value)
        if label is not None and not counts.rules.allows(label):
            counts.classes.check_kind(label)
            if not may_be_wrong:
                raise InputError(counts.rules.undeclared(label))
            label = None
        return MISSING if label is None and not may_be_wrong else counts.classes.code(label)

    def codes(self, y_true: Any, y_pred: Any) -> tuple[int, int]:
        """One event's codes."""
        name = "y_true"
        try:
            true, name = self.true_code(y_true), "y_pred"
            return true, self.predicted_code(y_pred)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None

    def forget_classes_after(self, known: int) -> None:
        if len(self._counts.classes) > known:
            self._counts.classes.truncate(known)
            for encoder in self._encoders:
                encoder.forget()

    @uninterrupted
    def _add_any(
        self,
        true: Column,
        predicted: Column,
        sums: dict[str, Array],
        t: Any,
        repeats: Array | None = None,
    ) -> None:
        counts, known = self._counts, len(self._counts.classes)
        codes = np.empty((2, len(true)), np.int32)
        try:
            lowest = self._encode(true, predicted, codes)
            left_out = self._left_out(codes, repeats) if lowest < 0 else {}
            counts.reserve()
            counts.ledger.add_events(Entries(codes, repeats, sums), t)
        except BaseException:
            counts.classes.truncate(known)
            for encoder in self._encoders:
                encoder.forget()
            raise
        if left_out:
            counts.left_out.update(left_out)

    def _encode(self, true: Column, predicted: Column, codes: Array) -> int:
        lowest = 0
        for encoder, column, out, name in zip(
            self._encoders, (true, predicted), codes, ("y_true", "y_pred"), strict=True
        ):
            lowest = min(lowest, encoder.encode(column, out))
            if error := encoder.refusal(out, name):
                raise error
        return lowest

    def _left_out(self, codes: Array, repeats: Array | None) -> dict[str, int]:
        ignored = codes[0] == IGNORED
        missing = (codes == MISSING).any(axis=0) & ~ignored
        if missing.any() and self._counts.rules.missing == "raise":
            row = int(missing.argmax())
            if codes[0, row] == MISSING:
                raise RowError(MISSING_HINT, row, "y_true")
            raise RowError(NO_ANSWER_HINT, row, "y_pred")
        if repeats is not None:
            ignored, missing = ignored * repeats, missing * repeats
        return {"ignored": int(ignored.sum()), "missing": int(missing.sum())}
