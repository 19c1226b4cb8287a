"""The checks that batches of scores and of class probabilities share."""

from __future__ import annotations

from streamcm.arrays import Array
from streamcm.counting.class_rules import ClassRules
from streamcm.counting.codes.vocabulary import IGNORED, MISSING
from streamcm.errors import InputError, RowError

_MISSING_HINT = "the value is missing; missing='skip' leaves such events out"


def check_missing(rules: ClassRules, column: str, row: int | None = None) -> None:
    if rules.missing == "raise":
        if row is None:
            raise InputError(f"{column}: {_MISSING_HINT}")
        raise RowError(_MISSING_HINT, row, column)


def left_out_of(
    rules: ClassRules, rows: Array, unscored: Array | None, column: str
) -> dict[str, int]:
    """The events to leave out, by reason. Those without a score become MISSING in `rows`."""
    ignored, missing = rows == IGNORED, rows == MISSING
    if unscored is not None:
        missing |= unscored & ~ignored
    if missing.any():
        first = int(missing.argmax())
        check_missing(rules, "y_true" if rows[first] == MISSING else column, first)
        rows[missing] = MISSING
    return {"ignored": int(ignored.sum()), "missing": int(missing.sum())}
