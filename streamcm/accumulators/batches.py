"""The quickest way that a batch of labels has into the counts of a confusion matrix."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from streamcm.accumulators.encoded_batches import EncodedBatches
from streamcm.accumulators.matrix_counts import MatrixCounts
from streamcm.arrays import Array
from streamcm.counting.codes.vocabulary import MOST_CLASSES
from streamcm.counting.direct.decaying_pairs import DecayingPairs
from streamcm.counting.direct.device_pairs import CountedPairs, DevicePairs, device_columns
from streamcm.counting.direct.integer_pairs import COUNTABLE, WEIGHABLE, IntegerPairs, span_of
from streamcm.counting.entries import SQUARED_WEIGHT, WEIGHT, Entries, weight_sums
from streamcm.counting.retention.ledgers import DecayLedger
from streamcm.errors import RowError
from streamcm.inputs.columns import Column, as_column
from streamcm.inputs.numbers import weights_of
from streamcm.inputs.tensors import flattened, is_mask, is_tensor
from streamcm.metrics.question import Question
from streamcm.runtime.interrupts import uninterrupted

_SHORT = 128  # rows


class Batches(EncodedBatches):
    """Small integers are counted by value, and sorted into their classes when they are read."""

    def __init__(self, counts: MatrixCounts) -> None:
        super().__init__(counts)
        # Any pair that fits these counters is acceptable, so it needs no other check.
        self.pairs: IntegerPairs | None = None
        self._on_device: DevicePairs | None = None
        self._integers_seen = 0

    @property
    def are_waiting(self) -> bool:
        return self.pairs is not None or self._on_device is not None

    def short_lists(self, y_true: Any, y_pred: Any) -> tuple[list[Any], list[Any]] | None:
        """A batch as Python values, if those would cost less than setting up its columns."""
        if type(y_true) is type(y_pred) is list:
            return (y_true, y_pred) if len(y_true) == len(y_pred) <= _SHORT else None
        if not type(y_true) is type(y_pred) is np.ndarray:
            return None
        has_window = self._counts.ledger.window is not None
        for column in y_true, y_pred:
            if column.ndim != 1 or len(column) > _SHORT or column.shape != y_true.shape:
                return None
            if column.dtype.kind not in ("OUbiu" if has_window else "OU"):
                return None
        return y_true.tolist(), y_pred.tolist()

    def add(self, y_true: Any, y_pred: Any, w: Any, t: Any) -> None:
        if is_tensor(y_true) or is_tensor(y_pred) or is_mask(y_true):
            y_true, y_pred, w, t = flattened(y_true=y_true, y_pred=y_pred, w=w, t=t)
            if w is None and t is None and self._add_on_device(y_true, y_pred):
                return
        columns = {"y_true": as_column(y_true, "y_true"), "y_pred": as_column(y_pred, "y_pred")}
        true, predicted = columns.values()
        true, predicted = _packed(true), _packed(predicted)
        # The kernel checks weights as it counts, which saves three passes over them.
        weighs = type(w) is np.ndarray and w.dtype in WEIGHABLE and w.size and w.flat[0] != 1
        is_whole = weighs and t is None and w.shape == (len(true),) == (len(predicted),)
        if is_whole and self._add_integers(true, predicted, w):
            return
        weights = weights_of(w, columns)
        by_value = t is None and not is_whole
        if len(true) and not (by_value and self._add_integers(true, predicted, weights)):
            self._add_any(true, predicted, weight_sums(weights), t)

    def answer(self, question: Question, label: Any) -> Any:
        """The metric without sorting the pairs into their classes, or None if that is needed."""
        counts, pairs = self._counts, self.pairs
        ledger = counts.ledger
        if self._on_device:
            return None
        is_plain = ledger.window is None and not ledger.cells.weighted
        if is_plain and question.metric.name == "accuracy" and label is None:
            if pairs is None and ledger.n:
                return ledger.cells.hits() / ledger.n
            if pairs and pairs.is_plain and pairs.events and not counts.ignored:
                return (ledger.cells.hits() + pairs.hits()) / (ledger.n + pairs.events)
        if pairs is None or counts.ignored or (waiting := pairs.outcomes()) is None:
            return None
        return counts.answer_in_python(question, label, waiting)

    def settle(self) -> None:
        """Sort the pairs that were counted by value into their classes."""
        self._fetch_from_device()
        pairs, counts = self.pairs, self._counts
        self.pairs = None
        if pairs is not None and pairs.weighted is not None:
            filled = np.array(np.nonzero(pairs.weighted[..., 0]))
            repeats, weights, squares = pairs.weighted[*filled].T
            sums = {WEIGHT: weights, SQUARED_WEIGHT: squares}
            values = range(pairs.low, pairs.span[1] + 1)
            cells = counts.recoded(values, Entries(filled, repeats.astype(np.int64), sums))
            if counts.ignored:
                is_ignored = np.isin(cells.codes[0], counts.ignored)
                counts.left_out["ignored"] += int(cells.events[is_ignored].sum())
                cells = cells[~is_ignored]
            counts.ledger.add(cells)
        if pairs is None or not pairs.events:
            return
        block = pairs.block
        for value in counts.rules.ignore:
            if 0 <= value - pairs.low < len(block):
                counts.left_out["ignored"] += int(block[value - pairs.low].sum())
                block[value - pairs.low] = 0
        totals = pairs.totals()
        events = int(totals[:2].sum())
        used = np.flatnonzero(totals.any(axis=0))
        codes = np.array([counts.classes.code(pairs.low + i) for i in used.tolist()], np.int32)
        counts.reserve()
        if len(used) < len(block):
            block, totals = block[used].take(used, axis=1), totals[:, used]
        counts.ledger.cells.add_square(codes, block, totals, events)
        counts.ledger.n += events

    def _add_on_device(self, y_true: Any, y_pred: Any) -> bool:
        # A window needs the order of the events, which counting them loses.
        columns = device_columns(y_true, y_pred) if self._counts.ledger.window is None else None
        if columns is None:
            return False
        pairs = self._on_device
        return (pairs is not None and pairs.add(*columns)) or self._widen_on_device(*columns)

    @uninterrupted
    def _widen_on_device(self, true: Any, predicted: Any) -> bool:
        pairs = DevicePairs.around(true, predicted, self._on_device)
        if not (pairs and pairs.add(true, predicted)):
            return False
        if pairs.is_dense and self._takes_integers() and self._allows_all(pairs.span):
            self._fetch_from_device()
            self._refuse_text(pairs.span[0])
            self._on_device = pairs
            return True
        try:
            self._add_counted(pairs.fetch())
        except RowError:
            return False  # the host finds the position
        return True

    def _fetch_from_device(self) -> None:
        if self._on_device:
            self._add_counted(self._on_device.fetch())
            self._on_device = None

    def _add_counted(self, pairs: CountedPairs) -> None:
        self._add_any(pairs.true, pairs.predicted, {}, None, pairs.counts)

    def _add_integers(self, true: Column, predicted: Column, weights: Array | None) -> bool:
        for column in true, predicted:
            if not isinstance(column, np.ndarray) or column.dtype not in COUNTABLE:
                return False
        if self.pairs is not None and self.pairs.add(true, predicted, weights):
            return True
        ledger = self._counts.ledger
        if ledger.window is not None:
            return self.pairs is None and self._add_to_decaying_pairs(true, predicted, weights)
        if ledger.cells.keeps_totals_for(len(true)):
            return False
        return self._add_to_wider_pairs(true, predicted, weights)

    def _takes_integers(self) -> bool:
        classes = self._counts.classes
        return classes.kind is not str and len(classes) <= MOST_CLASSES // 2

    @uninterrupted
    def _add_to_decaying_pairs(self, true: Array, predicted: Array, weights: Array | None) -> bool:
        counts, ledger = self._counts, self._counts.ledger
        if not isinstance(ledger, DecayLedger) or counts.ignored or not self._takes_integers():
            return False
        pairs = DecayingPairs.for_batch(ledger.clock, true, predicted)
        if not (pairs and self._allows_all(pairs.span) and pairs.add(true, predicted, weights)):
            return False
        self._refuse_text(pairs.low)
        self.pairs = pairs
        return True

    def _refuse_text(self, waiting: int) -> None:
        if self._counts.classes.kind is None:
            self._counts.classes.code(waiting)

    def _allows_all(self, span: tuple[int, int]) -> bool:
        rules = self._counts.rules
        return rules.labels is None or all(map(rules.allows, range(span[0], span[1] + 1)))

    @uninterrupted
    def _add_to_wider_pairs(self, true: Array, predicted: Array, weights: Array | None) -> bool:
        if not self._takes_integers():
            return False
        self._integers_seen += len(true)
        spans = [self.pairs.span] if self.pairs else []
        # A sample nearly always finds the range of a large batch, and saves a pass over it.
        for sampled in (True, False):
            spans += [span_of(true, sampled=sampled), span_of(predicted, sampled=sampled)]
            pairs = IntegerPairs.around(spans, self._integers_seen)
            if pairs is None:
                return False
            checked = self._allows_all(pairs.span)
            if weights is not None and not checked:
                return False
            if not pairs.add(true, predicted, weights):
                continue
            if not checked and not self._all_declared(pairs):
                return False
            if self.pairs is not None and not pairs.take_over(self.pairs):
                self.settle()
            self._refuse_text(pairs.low)
            self.pairs = pairs
            if not checked:
                self.settle()
            return True
        return False

    def _all_declared(self, pairs: IntegerPairs) -> bool:
        used = np.flatnonzero(pairs.totals().any(axis=0))
        return all(self._counts.rules.allows(pairs.low + i) for i in used.tolist())


def _packed(column: Column) -> Column:
    """A list of integers as an array, in a fraction of the time that NumPy takes."""
    if type(column) is not list or len(column) <= _SHORT or type(column[0]) is not int:
        return column
    try:
        try:
            return np.frombuffer(bytearray(column), np.uint8)
        except ValueError:
            return np.frombuffer(struct.pack(f"{len(column)}q", *column), np.int64)
    except (TypeError, struct.error):
        return column
