"""The cells of one confusion matrix, with each class's totals kept at hand."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.cells import Cells
from streamcm.counting.entries import SQUARED_WEIGHT, WEIGHT, Entries
from streamcm.counting.stores import DenseStore
from streamcm.runtime.jit import kernel

_ROWS_PER_CALL = 2000  # a call costs as much as this many rows


class ClassTotals(NamedTuple):
    """Rows tp, fp and fn, in events and in weight; the same array where there are no weights."""

    events: Array
    amounts: Array


def class_totals(true: Array, predicted: Array, amounts: Array, slots: int) -> Array:
    """Rows tp, fp and fn, for cells whose classes are given as slots."""
    totals = np.zeros((3, slots), amounts.dtype)
    _add_to_totals(totals, true, predicted, amounts)
    return totals


def _add_to_totals(totals: Array, true: Array, predicted: Array, amounts: Array) -> None:
    missed = amounts * (true != predicted)
    np.add.at(totals[0], true, amounts - missed)
    np.add.at(totals[1], predicted, missed)
    np.add.at(totals[2], true, missed)


@kernel()
def _add_square(block: Array, codes: Array, grid: Array) -> None:
    for i in range(len(codes)):
        source, target = block[i], grid[codes[i]]
        for j in range(len(codes)):
            target[np.uint32(codes[j])] += source[j]


@kernel()
def _add_weighted(
    codes: Array, weights: Array, squares: Array, counts: Array, sums: Array, square_sums: Array
) -> None:
    slots = np.uint32(len(counts))
    for i in range(codes.shape[1]):
        true, predicted = np.uint32(codes[0, i]), np.uint32(codes[1, i])
        if true < slots and predicted < slots:  # a negative code wraps past them
            counts[true, predicted] += 1
            sums[true, predicted] += weights[i]
            square_sums[true, predicted] += squares[i]


class PairCells(Cells):
    """Axes (true, predicted). Reading after a small addition costs the addition, not the cells."""

    _QUICK_TO_RECOUNT = 1 << 10

    def __init__(self, *sizes: int) -> None:
        super().__init__(*sizes)
        self._totals: ClassTotals | None = None
        self._rows_since_read = 0

    def keeps_totals_for(self, rows: int) -> bool:
        """Whether updating the totals for these rows is cheaper than recounting them later."""
        if self._totals is None:
            return False
        if not isinstance(self._store, DenseStore) and not self._rows_since_read:
            return rows <= max(self.size, 4 * _ROWS_PER_CALL)  # a recount would sort them too
        unread = self._rows_since_read + rows + _ROWS_PER_CALL
        return self.size > max(4 * unread, self._QUICK_TO_RECOUNT)

    def totals(self) -> ClassTotals:
        """Valid until the next addition."""
        self._rows_since_read = 0
        if self._totals is None or self._totals.events.shape[1] != 1 << self._bits[0]:
            self._totals = self._recount()
        return self._totals

    def hits(self) -> int:
        """The events on the diagonal."""
        if isinstance(self._store, DenseStore):
            return int(self._store.counts[:: (1 << self._bits[0]) + 1].sum())
        return int(self.totals().events[0].sum()) if self.size else 0

    def add(self, entries: Entries) -> None:
        totals = self._totals if self.keeps_totals_for(len(entries)) else None
        was_weighted, self._totals = self.weighted, None
        if not self._add_weighted_events(entries):
            super().add(entries)
        if totals is None or totals.events.shape[1] != 1 << self._bits[0]:
            return
        entries = entries.counted()
        if self.weighted:
            if not was_weighted or entries.events.min(initial=0) < 0:
                return  # taking weights away would leave residue
            _add_to_totals(totals.amounts, entries.codes[0], entries.codes[1], entries.sum(WEIGHT))
        _add_to_totals(totals.events, entries.codes[0], entries.codes[1], entries.events)
        self._totals = totals
        self._rows_since_read += len(entries) + _ROWS_PER_CALL

    def add_square(self, codes: Array, block: Array, block_totals: Array, events: int) -> None:
        """Add plain counts among distinct classes, given with their rows tp, fp and fn."""
        slots = 1 << self._bits[0]
        cheap = self._totals is not None or self.size < block.size // 16
        totals = self.totals() if cheap else None
        # The block has been paid for, so dense cells of about its size are worth having too.
        store, add = self._store_for(4 * events), _add_square.if_worthwhile(5e-9 * block.size)
        if add and isinstance(store, DenseStore) and not store.sums:
            add(block, codes, store.counts.reshape(slots, slots))
        else:
            self.add_block(codes, codes, block, events)
        self._totals = None
        if totals is not None and not self.weighted:
            totals.events[:, codes] += block_totals
            self._totals = totals

    def add_matrix(self, other: PairCells, our_codes: Iterable[int]) -> bool:
        """Add dense plain counts if each of their codes has one of ours, else return False."""
        ours, theirs, sides = self._store, other._store, (1 << self._bits[0], 1 << other._bits[0])
        if type(ours) is not DenseStore or type(theirs) is not DenseStore:
            return False
        codes = list(our_codes)
        fits = 0 < len(codes) <= sides[1] and min(codes) >= 0 and max(codes) < sides[0]
        add = _add_square.if_worthwhile(2e-5) if fits and not (ours.sums or theirs.sums) else None
        if add:
            self._totals = None
            block, grid = theirs.counts.reshape(-1, sides[1]), ours.counts.reshape(-1, sides[0])
            add(block, np.array(codes, np.int32), grid)
        return add is not None

    def add_block(self, rows: Array, columns: Array, block: Array, events: int) -> None:
        self._totals = None
        super().add_block(rows, columns, block, events)

    def _add_weighted_events(self, events: Entries) -> bool:
        names = WEIGHT, SQUARED_WEIGHT
        if events.counts is not None or events.sums.keys() != set(names):
            return False
        store, add = self._store_for(len(events)), _add_weighted.if_worthwhile(1e-8 * len(events))
        if not add or not isinstance(store, DenseStore):
            return False
        store.add(np.empty(0, np.int64), None, dict.fromkeys(names, np.empty(0)))  # makes the sums
        columns = store.counts, *(store.sums[name] for name in names)
        grids = [column.reshape(-1, 1 << self._bits[1]) for column in columns]
        add(events.codes, *(events.sums[name] for name in names), *grids)
        return True

    def _recount(self) -> ClassTotals:
        slots, store = 1 << self._bits[0], self._store
        if isinstance(store, DenseStore):
            grid = store.counts.reshape(slots, slots)
            hits = grid.diagonal()
            events = np.array([hits, grid.sum(axis=0) - hits, grid.sum(axis=1) - hits])
            if not self.weighted:
                return ClassTotals(events, events)
            # Subtracting the diagonal afterwards would round light errors away.
            grid = store.sums[WEIGHT].reshape(slots, slots)
            missed = ~np.eye(slots, dtype=bool)
            misses = (grid.sum(axis=axis, where=missed) for axis in (0, 1))
            return ClassTotals(events, np.array([grid.diagonal(), *misses]))
        events = np.zeros((3, slots), np.int64)
        amounts = np.zeros((3, slots)) if self.weighted else events
        for part in self.frozen().chunks():
            _add_to_totals(events, part.codes[0], part.codes[1], part.events)
            if self.weighted:
                _add_to_totals(amounts, part.codes[0], part.codes[1], part.amounts)
        return ClassTotals(events, amounts)
