"""The counts of one multilabel matrix with their labels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import compress
from typing import Any

import numpy as np

from streamcm.accumulators.base import check_room, check_same_settings
from streamcm.accumulators.encoded_batches import MISSING_HINT
from streamcm.arrays import Array
from streamcm.counting.cells import Cells
from streamcm.counting.class_rules import ClassRules
from streamcm.counting.codes.encoder import Encoder
from streamcm.counting.codes.vocabulary import MISSING, Classes
from streamcm.counting.entries import Entries, weight_sums
from streamcm.counting.sets.label_sets import TP, LabelSets, set_counts
from streamcm.errors import InputError, RowError
from streamcm.inputs.labels import Label, as_label
from streamcm.inputs.numbers import as_weight, weights_of
from streamcm.inputs.set_columns import SetColumn, as_sets
from streamcm.metrics.multilabel import EVENT_ROW, SetCounts
from streamcm.runtime.interrupts import uninterrupted

_LONGEST_TAIL = 8192  # cells


class MultilabelCounts:
    """Not thread-safe: its owner holds the lock."""

    def __init__(self, rules: ClassRules) -> None:
        self.rules = rules.without_misses()
        self.rows = Classes([None, *(rules.labels or ())])
        self.sets = LabelSets(self.rows, Encoder(self._row), rules.labels)
        self.n = self.skipped = 0
        self._named = np.ones(len(self.rows), bool)  # labels that exist even without occurring
        self._cells = Cells(*self._sizes())
        # The rows, columns and weights of single events' cells, which are added together.
        self._tail: tuple[list[int], list[int], list[float]] = [], [], []
        self._reading: tuple[list[Label], SetCounts] | None = None

    def _sizes(self) -> tuple[int, int]:
        return len(self.rows.values), len(self.sets.columns.values)

    def label_of(self, value: Any) -> Label | None:
        """The label that a value stands for, if this matrix could hold it."""
        label = as_label(value)
        if label is not None:
            self.rows.check_kind(label)
            if not self.rules.allows(label):
                raise InputError(self.rules.undeclared(label))
        return label

    def _row(self, value: Any) -> int:
        label = self.label_of(value)
        return MISSING if label is None else self.rows.code(label)

    def _take_back(self, rows: int, columns: int) -> None:
        self.rows.truncate(rows)
        self.sets.columns.truncate(columns)
        self.sets.forget()

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        sizes = self._sizes()
        try:
            yield
        except BaseException:
            self._take_back(*sizes)
            raise

    def add_one(self, y_true: Any, y_pred: Any, w: Any) -> None:
        weight, sizes = as_weight(w), self._sizes()
        try:  # a context manager would cost a third of the whole event
            cells = self.sets.one(y_true, y_pred)
            if isinstance(cells, str) and self.rules.missing == "raise":
                raise InputError(f"{cells}: {MISSING_HINT}")
        except BaseException:
            self._take_back(*sizes)
            raise
        if isinstance(cells, str):
            self.skipped += 1
            return
        rows, columns, weights = self._tail
        rows += cells[0]
        columns += cells[1]
        weights += [weight] * len(cells[0])
        if cells[2]:
            self._name([row for row in cells[2] if row >= 0])
        self.n += 1
        self._reading = None
        if len(rows) >= _LONGEST_TAIL:
            self._settle()

    def add_many(self, y_true: Any, y_pred: Any, w: Any) -> None:
        columns = {"y_true": as_sets(y_true, "y_true"), "y_pred": as_sets(y_pred, "y_pred")}
        true, predicted = columns.values()
        self._add_sets(true, predicted, weights_of(w, columns))

    @uninterrupted
    def _add_sets(self, true: SetColumn, predicted: SetColumn, weights: Array | None) -> None:
        events = len(true)
        if not events:
            return
        with self._all_or_nothing():
            if totals := self.sets.totals(true, predicted, weights):
                self._add(totals[0])
                self._name(totals[1])
                self.n += events
                return
            cells = self.sets.many(true, predicted)
            skipped = np.flatnonzero(cells.left_out.any(axis=0))
            if len(skipped) and self.rules.missing == "raise":
                row = int(skipped[0])
                raise RowError(MISSING_HINT, row, "y_true" if cells.left_out[0, row] else "y_pred")
            self._add_events(cells.codes, None if weights is None else cells.spread(weights))
        self._name(cells.named)
        self.n += events - len(skipped)
        self.skipped += len(skipped)

    def _name(self, rows: Array | list[int]) -> None:
        if len(self._named) < len(self.rows):
            self._named = np.append(self._named, np.zeros(len(self.rows), bool))
        self._named[rows] = True

    def _add_events(self, codes: Array, weights: Array | None) -> None:
        plain = weights is None or (weights == 1).all()
        self._add(Entries(codes, None, {} if plain else weight_sums(weights)))

    def _add(self, entries: Entries) -> None:
        self._reading = None
        self._cells.reserve(*self._sizes())
        self._cells.add(entries)

    @uninterrupted
    def _settle(self) -> None:
        rows, columns, weights = self._tail
        if rows:
            self._add_events(np.array([rows, columns], np.int32), np.array(weights))
            self._tail = [], [], []

    def contents(self) -> tuple[list[Label], Array, Entries]:
        """The labels, the packed triples, and the cells in order. Row 1 is the first label's."""
        self._settle()
        cells, values = self._cells.entries(), self.rows.values
        self._name(cells.codes[0])  # no event ever leaves, so neither does its label
        named = self._named.copy()
        named[EVENT_ROW] = False
        used, labels = np.flatnonzero(named), list(compress(values, named.tolist()))
        if self.rules.labels is None and labels != (in_order := sorted(labels)):
            used, labels = np.array([self.rows.codes[label] for label in in_order]), in_order
        rows = np.zeros(len(values), np.int32)
        rows[used] = np.arange(1, len(used) + 1)
        triples, columns = np.unique(self.sets.columns.values, return_inverse=True)
        cells = cells.mapped(rows, columns)
        order = np.argsort(cells.codes[0] * np.int64(len(triples)) + cells.codes[1], kind="stable")
        return labels, triples, cells[order]

    def add_contents(self, labels: Sequence[Any], triples: Array, cells: Entries) -> None:
        """Add what `contents` gave, or raise and change nothing."""
        events = int(cells.events[cells.codes[0] == EVENT_ROW].sum())
        check_room(self.n + events)
        with self._all_or_nothing():
            rows = [self._row(label) for label in labels]
            columns = [self.sets.columns.code(triple) for triple in triples.tolist()]
            self._add(cells.mapped(np.array([EVENT_ROW, *rows]), np.array(columns, np.int32)))
        self._name(rows)
        self.n += events

    def copy(self, *, windowed: bool = True) -> MultilabelCounts:
        twin = MultilabelCounts(self.rules)
        twin.absorb(self)
        return twin

    def absorb(self, other: MultilabelCounts) -> None:
        check_same_settings(self.rules.as_settings(), other.rules.as_settings())
        self.add_contents(*other.contents())
        self.skipped += other.skipped

    def reading(self) -> tuple[list[Label], SetCounts]:
        """The labels and their counts, which later events leave alone."""
        if self._reading is None:
            labels, triples, cells = self.contents()
            if not len(cells):  # one group must exist, to have no events
                cells = Entries(np.array([[EVENT_ROW], [TP]]), np.zeros(1, np.int64))
            self._reading = labels, set_counts(cells.as_one_group(), triples, len(labels))
        return self._reading
