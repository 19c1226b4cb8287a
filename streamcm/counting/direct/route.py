"""Arrays of small integers are counted by value, and sorted into classes when they are read."""

from __future__ import annotations

from typing import Any

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.cells import worth_dense
from streamcm.counting.codes.vocabulary import MOST_CLASSES, Classes
from streamcm.counting.direct.decaying_pairs import DecayingPairs
from streamcm.counting.direct.device_pairs import CountedPairs, DevicePairs, device_columns
from streamcm.counting.direct.integer_pairs import SAMPLE, IntegerPairs, span_of
from streamcm.counting.entries import SQUARED_WEIGHT, WEIGHT, Entries
from streamcm.counting.marks import UNOBSERVED
from streamcm.counting.retention.ledgers import DecayLedger
from streamcm.counting.retention.windows import Last
from streamcm.counting.rows import Rows
from streamcm.counting.table import Table
from streamcm.errors import RowError
from streamcm.inputs.columns import Column
from streamcm.inputs.numbers import COUNTABLE
from streamcm.metrics.question import FEW_CLASSES
from streamcm.runtime.interrupts import uninterrupted


class IntegerRoute:
    """Into an accumulator's table of labels. Hold its lock, and hold Ctrl-C back."""

    # Any pair that fits these counters is acceptable, so it needs no other check.
    pairs: IntegerPairs | None = None
    _on_device: DevicePairs | None = None
    _integers_seen = 0
    _width = 0  # of the counters that were last wanted
    _may_decay = True  # unless the last try failed
    _decaying_span: tuple[int, ...] = ()
    _hits: tuple[object, int] = None, 0  # the table's, beside these pairs and with so many events

    def __init__(self, table: Table, classes: Classes) -> None:
        self._table, self._classes, self._rules = table, classes, table.settings.rules

    @property
    def is_waiting(self) -> bool:
        return self.pairs is not None or self._on_device is not None

    def add(self, true: Column, predicted: Column, weights: Array | None) -> bool:
        """Count the batch, or change nothing."""
        for column in true, predicted:
            if not isinstance(column, np.ndarray) or column.dtype not in COUNTABLE:
                return False
        if self.pairs is not None and self.pairs.add(true, predicted, weights):
            return True
        if not self._takes_integers():
            return False
        if self._table.settings.retention is None:
            return self._add_to_wider_pairs(true, predicted, weights)
        return self.pairs is None and self._add_to_decaying_pairs(true, predicted, weights)

    def declines(self, rows: int, is_watched: bool) -> bool:
        """Whether so many more integers would still not repay the counters that they need."""
        if (window := self._table.settings.retention) is not None:
            # These counters last for some half-lives, or until a read.
            half_life = 0 if isinstance(window, Last) else window.half_life
            lasts = not (is_watched or isinstance(half_life, str) or half_life < 8 * rows)
            return not (lasts and self._may_decay)
        if IntegerPairs.are_worth_it(self._width, self._integers_seen + rows):
            return False
        self._integers_seen += rows
        return True

    def add_on_device(self, y_true: Any, y_pred: Any) -> bool:
        # A window needs the order of the events, which counting them loses.
        columns = None if self._table.settings.retention else device_columns(y_true, y_pred)
        if columns is None:
            return False
        if self._on_device is not None and self._on_device.add(*columns):
            return True
        pairs = DevicePairs.around(*columns, self._on_device)
        if not (pairs and pairs.add(*columns)):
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

    def accuracy(self) -> float | None:
        """Without sorting the pairs into their classes, where that can be."""
        pairs, ledger = self.pairs, self._table.ledger
        if not pairs or self._on_device or self._rules.ignore or UNOBSERVED in self._table.left_out:
            return None
        is_all = not (pairs.events or pairs.keeps_order or ledger.n)
        if pairs.weighted is not None and is_all and len(pairs.block) <= FEW_CLASSES:
            weights = pairs.weighted[..., 1]
            hits, misses = weights.trace(), weights[~np.eye(len(weights), dtype=bool)].sum()
            return float(hits / (hits + misses)) if hits + misses else None
        if not (pairs.is_plain and pairs.events) or ledger.cells.weighted:
            return None
        if self._hits[0] != (pairs, ledger.n):
            parts = ledger.cells.frozen().chunks() if ledger.n else ()
            self._hits = (
                (pairs, ledger.n),
                sum(int(p.events[p.codes[0] == p.codes[1]].sum()) for p in parts),
            )
        return (self._hits[1] + pairs.hits()) / (ledger.n + pairs.events)

    def codes(self, values: list[int]) -> list[int]:
        """Those of distinct values that may all be classes."""
        codes = self._classes.integer_codes(values) or map(self._classes.code, values)
        return list(codes)

    @uninterrupted
    def settle(self) -> None:
        self._fetch_from_device()
        pairs, self.pairs, self._hits, table = self.pairs, None, (None, 0), self._table
        if pairs is None:
            return
        block, weighted = pairs.block, pairs.weighted
        for place in (value - pairs.low for value in self._rules.ignore):
            if 0 <= place < len(block):
                table.left_out["ignored"] += int(block[place].sum())
                block[place] = 0
                if weighted is not None:
                    table.left_out["ignored"] += int(weighted[place, :, 0].sum())
                    weighted[place] = 0
        if weighted is not None and len((filled := np.array(np.nonzero(weighted[..., 0]))).T):
            repeats, weights, squares = weighted[*filled].T
            used, places = np.unique(filled, return_inverse=True)
            codes = np.array(self.codes((used + pairs.low).tolist()), np.int32)[places]
            table.reserve()
            table.add_entries(
                Entries(codes, repeats.astype(np.int64), {WEIGHT: weights, SQUARED_WEIGHT: squares})
            )
        if pairs.events and len(used := pairs.used()):
            block = block if len(used) == len(block) else block[used].take(used, axis=1)
            events = (
                pairs.events
                if pairs.is_plain and not self._rules.ignore
                else int(block.sum(dtype=np.int64))
            )
            table.add_square(self.codes((used + pairs.low).tolist()), block, events)

    def _fetch_from_device(self) -> None:
        if self._on_device:
            self._add_counted(self._on_device.fetch())
            self._on_device = None

    def _add_counted(self, pairs: CountedPairs) -> None:
        rows = Rows({"y_true": pairs.true, "y_pred": pairs.predicted}, len(pairs.counts), (), False)
        rows.repeats = pairs.counts
        self._table.add_rows(rows)

    def _takes_integers(self) -> bool:
        is_text = self._classes.kind is str or isinstance(self._rules.example, str)
        return not is_text and len(self._classes) <= MOST_CLASSES // 2

    def _refuse_text(self, waiting: int) -> None:
        if self._classes.kind is None:
            self._classes.code(waiting)

    def _allows_all(self, span: tuple[int, int]) -> bool:
        rules = self._rules
        return rules.labels is None or all(map(rules.allows, range(span[0], span[1] + 1)))

    def _add_to_decaying_pairs(self, true: Array, predicted: Array, weights: Array | None) -> bool:
        ledger = self._table.ledger
        if not isinstance(ledger, DecayLedger) or len(true) > ledger.clock.room():
            return False
        ends = [*span_of(true), *span_of(predicted), *self._decaying_span]
        self._may_decay, width = False, max(ends) - min(ends) + 1
        if self._rules.ignore or not worth_dense(width * width, 0):
            self._decaying_span = ()
            return False
        pairs = DecayingPairs(ledger.clock, min(ends), width)
        if not (self._allows_all(pairs.span) and pairs.add(true, predicted, weights)):
            return False
        self._may_decay, self._decaying_span = True, pairs.span
        self._refuse_text(pairs.low)
        self.pairs = pairs
        return True

    def _add_to_wider_pairs(self, true: Array, predicted: Array, weights: Array | None) -> bool:
        self._integers_seen += len(true)
        spans = [self.pairs.span] if self.pairs else []
        # A sample nearly always finds the range of a large batch, and saves a pass over it.
        for sampled in (True, False):
            spans += [span_of(true, sampled=sampled), span_of(predicted, sampled=sampled)]
            if sampled and self._rules.labels is None:
                # It misses rare classes at either end, and each miss costs two more passes.
                low, high = min(spans[-2:])[0], max(end for _, end in spans[-2:])
                margin = (high - low) // (32 if len(true) > SAMPLE else 12)
                lowest = 0 if low >= 0 else -(2**63)
                spans.append((max(low - margin, lowest), min(high + margin, 2**63 - 1)))
            low = min(spans)[0]
            self._width = max(end for _, end in spans) - low + 1
            if not IntegerPairs.are_worth_it(self._width, self._integers_seen):
                return False
            pairs = IntegerPairs(low, self._width)
            checked = self._allows_all(pairs.span)
            if weights is not None and not checked:
                return False
            if not pairs.add(true, predicted, weights):
                continue
            if not checked and not all(
                map(self._rules.allows, (pairs.used() + pairs.low).tolist())
            ):
                return False
            if self.pairs is not None and not pairs.take_over(self.pairs):
                self.settle()
            self._refuse_text(pairs.low)
            self.pairs = pairs
            if not checked:
                self.settle()
            return True
        return False
