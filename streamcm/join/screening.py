"""Counting what can be counted of a batch, and saying what is wrong with each other row."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.codes.vocabulary import MISSING, UNDECLARED, Vocabulary
from streamcm.counting.rows import COLUMN, NO_TIME, PANE, ROW, SKIPPED, Rows, ValueColumn
from streamcm.counting.settings import Settings
from streamcm.counting.table import Table
from streamcm.errors import InputError, RowError, place_of, shown
from streamcm.inputs.arrow import to_arrow
from streamcm.inputs.columns import Column, check_lengths
from streamcm.inputs.labels import Spelling, as_label, listed, spelled_if_text, spells_missing
from streamcm.inputs.spellings import any_spelled, as_spelling, comparable
from streamcm.kinds.tables import new_table

_MOST_EXPLAINED = 1000  # rows of one batch; finding a row's cause takes a pass of its own


class Absent(str):
    """The reason for a row that lacks its id, time or class: tallied, but never an error."""


def spelled_in_stores(
    settings: Settings, columns: Collection[str], untyped: Collection[str]
) -> Collection[str]:
    """All text is, so that no first row decides between text and numbers for those that follow."""
    return untyped if settings.is_inherited else columns


def add_good_rows(
    counts: Table,
    columns: Mapping[str, Column],
    untyped: Collection[str],
    explain_absent: bool = True,
) -> dict[int, str]:
    """Add to `counts`, which must raise for bad rows, every row that it takes. Returns the rest."""
    untyped = spelled_in_stores(counts.settings, columns, untyped)

    def lacking() -> int:
        left_out = counts.left_out
        return left_out["missing_time"] + left_out["missing_prediction"] + counts.kind.blanks

    before = lacking()
    bad = _add_all_but_bad(counts, columns, untyped)
    if lacking() > before and explain_absent and len(bad) < check_lengths(columns):
        rest = np.delete(np.arange(check_lengths(columns)), list(bad))
        judge, rows = encoded(counts.settings, taken(columns, rest), untyped)
        if judge.kind.blanks:
            blank = [[judge.kind.no_truth()], [judge.kind.no_answer()]]
            rows.codes[COLUMN, (rows.codes[ROW:] == blank).all(axis=0)] = MISSING
        bad |= {int(rest[row]): cause for row, cause in absent_rows(counts.settings, rows).items()}
    return dict(sorted(bad.items()))


def encoded(
    settings: Settings, columns: Mapping[str, Column], untyped: Collection[str]
) -> tuple[Table, Rows]:
    """Each row's codes, and empty counts that know what they stand for. Bad rows are marked."""
    counts = new_table(replace(settings, bad_rows="skip"))
    rows = Rows(columns, check_lengths(columns), untyped, True)
    counts.panes.encode(rows, settings)
    counts.encode(rows)
    return counts, rows


def absent_rows(settings: Settings, rows: Rows) -> dict[int, str]:
    found: dict[int, str] = {}
    for name, axis, code in [
        (settings.predictions[0], COLUMN, MISSING),
        (settings.time, PANE, NO_TIME),
    ]:
        lacking = np.flatnonzero(rows.codes[axis] == code).tolist()
        found |= dict.fromkeys(lacking, Absent(f"{place_of(name or '')} is empty"))
    return found


def slice_tuples(counts: Table) -> list[tuple[Any, ...]]:
    """Each slice, as its value in each `by` column."""
    return list(zip(*counts.slices.values(), strict=True)) if counts.settings.by else [()]


def _add_all_but_bad(
    counts: Table, columns: Mapping[str, Column], untyped: Collection[str]
) -> dict[int, str]:
    size, settings = check_lengths(columns), counts.settings
    if _refusal(counts, columns, untyped) is None:
        return {}
    bad = {}
    suspects = _suspects(settings, columns, untyped)
    for row in suspects[:_MOST_EXPLAINED].tolist():
        alone = taken(columns, np.array([row]))
        bad[row] = _refusal(new_table(settings), alone, untyped) or "a value cannot be read"
    bad |= dict.fromkeys(suspects[_MOST_EXPLAINED:].tolist(), "a value cannot be read")
    rest = np.setdiff1d(np.arange(size), list(bad))
    unusual = _of_the_rarer_kind(columns, size)[rest]
    waiting = [rest[unusual], rest[~unusual]]
    while waiting:
        rows = waiting.pop()
        if len(rows) and (cause := _refusal(counts, taken(columns, rows), untyped)):
            if len(rows) == 1:
                bad[int(rows[0])] = cause
            else:
                waiting += [rows[len(rows) // 2 :], rows[: len(rows) // 2]]
    return bad


def distinct_labels(column: Column, untyped: bool) -> tuple[list[object], Array]:
    """The column's classes, and each row's place among them or SKIPPED."""
    values, codes = Vocabulary(), np.empty(len(column), np.int32)
    rows = Rows({"": column}, len(column), [""] if untyped else [], True)
    ValueColumn("", place_of(""), values, as_label, values.code, True).encode(rows, codes)
    return values.values, codes


def truth_code(counts: Table, label: object) -> int:
    """The row that `counts` gives a label, or why it gives none. Raises for a bad label."""
    name, is_spelled = counts.settings.true, isinstance(label, Spelling)
    column = [label.text if isinstance(label, Spelling) else label]
    rows = Rows({name: column}, 1, [name] if is_spelled else [], False)
    try:
        with counts.growing():
            counts.kind.truth.encode(rows, rows.codes[ROW])
    except RowError as error:
        raise InputError(f"{error.column}: {error.cause}") from None
    return int(rows.codes[ROW, 0])


def check_default(counts: Table, label: object) -> None:
    if label is not None and truth_code(counts, label) == UNDECLARED:
        raise InputError(f"default_label={shown(label)} is not among labels=")


def check_default_kind(label: object, predictions: Column, untyped: bool) -> None:
    values = distinct_labels(predictions, untyped)[0]
    classes = [v for v in values if v is not None and not spells_missing(v)]
    both = [label, *classes]
    default, *others = comparable(list(map(as_spelling, both)) if any_spelled(both) else both)
    if others and all(isinstance(other, str) != isinstance(default, str) for other in others):
        raise InputError(
            f"default_label={shown(default)} (--default-label) is of another kind than the "
            f"predicted classes, {listed(others, 3)}: text against numbers"
        )


def why_no_label(column: Column, row: int, untyped: bool) -> str:
    try:
        spelled_if_text(as_label, column[row]) if untyped else as_label(column[row])
    except (InputError, UnicodeError) as error:
        return str(error)
    return "the value cannot be read"


def taken(columns: Mapping[str, Column], rows: Array) -> dict[str, Column]:
    def take(column: Column) -> Column:
        if isinstance(column, list | tuple):
            return [column[row] for row in rows.tolist()]
        if isinstance(column, np.ndarray):
            return column[rows]
        if str(column.type) == "string_view":
            column = column.cast("large_string")
        return column.take(to_arrow(rows))

    return {name: take(column) for name, column in columns.items()}


def _refusal(counts: Table, columns: Mapping[str, Column], untyped: Collection[str]) -> str | None:
    try:
        counts.add(columns, untyped)
    except RowError as error:
        return f"{error.column}: {error.cause}" if error.column else error.cause
    except InputError as error:
        return str(error)
    return None


def _suspects(settings: Settings, columns: Mapping[str, Column], untyped: Collection[str]) -> Array:
    """The rows that are bad in themselves, where one pass can tell."""
    try:
        rows = encoded(settings, columns, untyped)[1]
    except InputError:
        return np.empty(0, np.int64)
    return np.flatnonzero((rows.codes == SKIPPED).any(axis=0))


def _of_the_rarer_kind(columns: Mapping[str, Column], size: int) -> Array:
    """Rows with text among numbers or the reverse. They go last, and so decide nothing."""
    rare = np.zeros(size, bool)
    for column in columns.values():
        if isinstance(column, list | tuple):
            kinds = [None if value is None else isinstance(value, str) for value in column]
            seen = Counter(kinds)
            rarer = seen[True] < seen[False]
            rare |= np.array([kind is rarer for kind in kinds], bool)
    return rare
