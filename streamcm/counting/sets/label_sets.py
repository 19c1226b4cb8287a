"""Two columns of label sets to cells: one for each label of an event, and one for the event.

`metrics.multilabel` says what the cells mean.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise, repeat
from typing import Any, NamedTuple

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.codes.encoder import Encoder
from streamcm.counting.codes.vocabulary import MISSING, MOST_CLASSES, UNDECLARED, Vocabulary
from streamcm.counting.entries import Entries
from streamcm.counting.live.log import BITS
from streamcm.counting.sets.indicator_totals import indicator_totals
from streamcm.errors import InputError, RowError
from streamcm.inputs.labels import Label, Spelling, listed
from streamcm.inputs.set_columns import SetColumn, is_ordered, members
from streamcm.metrics.multilabel import EVENT_ROW, SetCounts
from streamcm.runtime.jit import kernel

TP, FP, FN = range(3)  # the first columns
NO_CELL = -1
NO_ANSWER = 1 << 3 * BITS  # in an event's packed triple: its prediction was not whole
_NAMES = ("y_true", "y_pred")
_SHIFTS = np.array([[2 * BITS], [BITS], [0]])


def packed(triples: Array) -> Array:
    """Each (tp, fp, fn), a column of `triples`, as one number."""
    numbers: Array = (triples << _SHIFTS).sum(axis=0)
    return numbers


def unpacked(numbers: Array) -> Array:
    triples: Array = (numbers >> _SHIFTS) & ((1 << BITS) - 1)
    return triples


def set_counts(cells: Entries, triples: Array, labels: int) -> SetCounts:
    """`cells` are (group, row, column) in order, and `triples` is what each column stands for."""
    (groups, rows, _), own = cells.codes, triples[cells.codes[2]]
    no_answer = own >= NO_ANSWER
    return SetCounts(groups, rows, unpacked(own), cells.events, cells.amounts, labels, no_answer)


@kernel()
def _compare_sets(
    lengths: Array, rows: Array, left_out: Array, marks: Array, columns: Array, triples: Array
) -> None:
    """`rows` holds all true labels, then all predicted ones; `marks` has a zero for each row."""
    true_start, predicted_start = 0, lengths[0].sum()
    for event in range(lengths.shape[1]):
        true_stop = true_start + lengths[0, event]
        predicted_stop = predicted_start + lengths[1, event]
        if not left_out[event]:
            # Marks only rise, so those of earlier events need no clearing.
            offered, done = 2 * event + 1, 2 * event + 2
            tp = fp = fn = 0
            for i in range(predicted_start, predicted_stop):
                marks[rows[i]] = offered
            for i in range(true_start, true_stop):
                mark = marks[rows[i]]
                if mark != done:
                    hit = int(mark == offered)
                    marks[rows[i]], columns[i] = done, FN + (TP - FN) * hit
                    tp += hit
                    fn += 1 - hit
            for i in range(predicted_start, predicted_stop):
                stray = int(marks[rows[i]] != done)
                marks[rows[i]], columns[i] = done, NO_CELL + (FP - NO_CELL) * stray
                fp += stray
            triples[event] = (tp << BITS | fp) << BITS | fn
        true_start, predicted_start = true_stop, predicted_stop


class SetCells(NamedTuple):
    """A batch's cells. Those with a negative code, such as a repeated label's, do not count."""

    codes: Array  # shaped (2, cells): row and column
    lengths: Array  # shaped (2, events): the sizes of the true and the predicted sets
    left_out: Array  # shaped (2, events): each side's negative code, such as MISSING, or 0
    named: Array  # rows that exist although they may not occur, such as an indicator's columns

    def spread(self, values: Array) -> Array:
        """Each event's value, such as its weight or its time pane, for each of its cells."""
        return np.concatenate([*(values.repeat(sizes) for sizes in self.lengths), values])


class LabelSets:
    """`rows` numbers the labels, after a None for `EVENT_ROW`, and `labels` finds their codes.

    A negative code from `labels` leaves its whole event out. After an error, the owner takes
    back the new codes and calls `forget`.
    """

    def __init__(self, rows: Vocabulary, labels: Encoder, declared: Sequence[Label] | None) -> None:
        self.rows, self._labels, self._declared = rows, labels, declared
        self.columns = Vocabulary(packed(np.eye(3, dtype=np.int64)).tolist())
        self._triples = Encoder(self.columns.code)

    def forget(self) -> None:
        self._labels.forget()
        self._triples.forget()

    def one(self, y_true: Any, y_pred: Any) -> tuple[list[int], list[int]] | str:
        """One event's rows and columns; or the name of the side that is left out."""
        if are_known := type(y_true) is type(y_pred) is set:
            find, unknown = self._labels.get, repeat(MISSING)
            true, predicted = set(map(find, y_true, unknown)), set(map(find, y_pred, unknown))
            are_known = not (codes := true | predicted) or min(codes) >= 0
        if not are_known:
            known = len(self.rows) - 1
            true, true_width = self._one_set(y_true, "y_true")
            predicted, predicted_width = self._one_set(y_pred, "y_pred")
            if true_width or predicted_width:
                _refuse_lookalikes([true_width, predicted_width], known)
            for name, codes in ("y_true", true), ("y_pred", predicted):
                if codes and min(codes) < 0:
                    return name
        hits, strays, misses = true & predicted, predicted - true, true - predicted
        tp, fp, fn = len(hits), len(strays), len(misses)
        whole = self._triples[(tp << BITS | fp) << BITS | fn]
        columns = [TP] * tp + [FP] * fp + [FN] * fn + [whole]
        return [*hits, *strays, *misses, EVENT_ROW], columns

    def _one_set(self, event: Any, name: str) -> tuple[set[int], int | None]:
        try:
            labels, absent = members(event)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        if labels is None:
            return {MISSING}, 0
        code = self._labels.one
        codes, width = {code(label, name) for label in labels}, None
        if type(event) is not set and is_ordered(event):
            width = len(labels) if len(codes) <= 2 and codes <= self._flag_rows() else 0
        for label in absent:
            code(label, name)  # it exists from now on
        return codes, width

    def many(
        self, true: SetColumn, predicted: SetColumn, *, keeps_unanswered: bool = False
    ) -> SetCells:
        """The cells of two columns of one length.

        `keeps_unanswered` counts an event whose prediction is missing or has undeclared labels.
        """
        sides, events, known = (true, predicted), len(true), len(self.rows) - 1
        ends = np.cumsum([len(true.values), len(predicted.values)])
        codes = np.full((2, ends[1] + events), NO_CELL, np.int32)
        *parts, whole_events = np.split(codes[0], ends)
        left_out, named = np.zeros((2, events), np.int8), [np.empty(0, np.int32)]
        for side, rows, reasons, name in zip(sides, parts, left_out, _NAMES, strict=True):
            if side.width is not None:
                named.append(self._column_rows(side, sides, name))
                named[-1].take(side.values, out=rows)
            elif self._labels.encode(side.values, rows) < 0:
                owners = np.arange(events).repeat(side.lengths)
                self._raise_refusal(rows, owners, name)
                np.minimum.at(reasons, owners[rows < 0], rows[rows < 0])
            if side.missing is not None:
                reasons[side.missing] = MISSING
        widths = [self._flag_width(side, rows) for side, rows in zip(sides, parts, strict=True)]
        _refuse_lookalikes(widths, known)
        unanswered = np.isin(left_out[1], (MISSING, UNDECLARED)) & (left_out[0] == 0)
        if keeps_unanswered and unanswered.any():
            left_out[1, unanswered] = 0
            parts[1][parts[1] < 0] = EVENT_ROW  # a row that no truth has; its cells go below
        dropped = left_out.min(axis=0) < 0
        for side, name in zip(sides, _NAMES, strict=True):
            if side.absent:
                owners, labels = zip(*side.absent, strict=True)
                self._labels.encode(labels, rows := np.empty(len(labels), np.int32))
                self._raise_refusal(rows, owners, name)
                named.append(rows[~dropped[list(owners)]])
        lengths = np.array([true.lengths, predicted.lengths], np.int64)
        triples = np.zeros(events, np.int64)
        marks = np.zeros(len(self.rows), np.int64)
        compare = _compare_sets.choose(1e-6 * codes.shape[1])
        compare(lengths, codes[0], dropped, marks, codes[1], triples)
        if keeps_unanswered and unanswered.any():
            no_labels = np.flatnonzero(codes[0, : ends[1]] == EVENT_ROW)
            counted = no_labels[codes[1, no_labels] == FP] - ends[0]
            triples[np.arange(events).repeat(predicted.lengths)[counted]] -= 1 << BITS
            triples[unanswered] |= NO_ANSWER
            codes[:, no_labels] = NO_CELL
        self._triples.encode(triples, codes[1, ends[1] :])
        whole_events[~dropped] = EVENT_ROW
        rows = np.concatenate(named)
        return SetCells(codes, lengths, left_out, rows[(rows >= 0) & ~dropped.all()])

    def totals(
        self, true: SetColumn, predicted: SetColumn, weights: Array | None
    ) -> Entries | None:
        """Quicker than `many`, where it can: the cells' counts."""
        if (totals := indicator_totals(true, predicted, weights)) is None:
            return None
        cells, events = totals
        rows = self._column_rows(true, (true, predicted), "y_true")
        codes = np.full((2, len(events)), EVENT_ROW, np.int32)
        self._triples.encode(packed(events.codes.astype(np.int64)), codes[1])
        in_order = events.at(*codes)[codes[1].argsort()]  # which spares the store a long sort
        return Entries.joined([in_order, cells.mapped(rows)])

    def _raise_refusal(self, rows: Array, owners: Any, name: str) -> None:
        if error := self._labels.refusal(rows, name):
            raise RowError(error.cause, int(owners[error.row]), name)

    def _column_rows(self, side: SetColumn, sides: Sequence[SetColumn], name: str) -> Array:
        """The row for each column of an indicator array."""
        widths = [other.width for other in sides]
        if None not in widths and widths[0] != widths[1]:
            raise InputError(f"y_true has {widths[0]:,} columns, but y_pred has {widths[1]:,}")
        names: Any = side.names
        if names is None:
            names = sides[0].names or sides[1].names
            if names and self._declared and names != list(self._declared):
                raise InputError(
                    f"the columns of {name} have no names, and could be {listed(names)} or the "
                    f"declared {listed(self._declared)}; name them, or make the two agree"
                )
            names = self._declared or names or np.arange(side.width or 0)
        if len(names) != side.width:
            raise InputError(f"{name} has {side.width:,} columns for {len(names):,} labels")
        rows = np.empty(len(names), np.int32)
        if isinstance(names, np.ndarray) and len(self.rows) == 1 < len(names) < MOST_CLASSES:
            return self._first_numbers(len(names))
        if self._labels.encode(names, rows) < 0:
            error = self._labels.refusal(rows, name)
            cause = error.cause if error else "one has no usable name"
            raise InputError(f"the columns of {name} are its labels (see labels=), but {cause}")
        if np.bincount(rows).max(initial=0) > 1:
            raise InputError(f"two columns of {name} have the same name")
        return rows

    def _first_numbers(self, count: int) -> Array:
        """Numbers from 0 can all be labels if 0 can, so a wide array's need no checks."""
        if self._labels[0] != 1:
            raise InputError("the columns need names, since 0 cannot be a label here")
        numbers = list(range(1, count + 1))
        self.rows.values += numbers[:-1]
        self.rows.codes.update(pairwise(numbers))  # each label's row is the next number
        return np.arange(1, count + 1, dtype=np.int32)

    def _flag_rows(self) -> set[int]:
        flags = 0, 1, Spelling("0"), Spelling("1")
        return {self.rows.codes[flag] for flag in flags if flag in self.rows.codes}

    def _flag_width(self, side: SetColumn, rows: Array) -> int | None:
        """The one length of lists that hold only 0 and 1; 0 for other lists; None for sets."""
        if not side.all_lists:
            return None
        lengths = side.lengths if side.missing is None else side.lengths[~side.missing]
        if not len(rows) or lengths.min() < lengths.max():
            return 0
        return int(lengths[0]) if np.isin(rows, [MISSING, *self._flag_rows()]).all() else 0


def _refuse_lookalikes(widths: list[int | None], known_labels: int) -> None:
    """[1, 0, 1] names the labels 0 and 1, or marks the first and third. Both are common."""
    found = {width for width in widths if width is not None}
    if len(found) == 1 and found.pop() >= max(2, known_labels):
        raise InputError(
            "lists of one length that hold only 0 and 1 could be indicator rows or lists of "
            "labels. For a Monitor or a file, say which with indicators=True (--indicators) or "
            "False (--no-indicators). Give a MultilabelMatrix indicator rows as np.array(rows), "
            "and labels as sets"
        )
