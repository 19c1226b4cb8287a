"""The fastest path: pairs of small integers, counted by value and sorted into classes later."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.cells import worth_dense
from streamcm.counting.direct.pair_kernels import count_in_bytes, count_pairs, weigh_pairs
from streamcm.metrics.question import FEW_CLASSES
from streamcm.runtime import jit
from streamcm.runtime.interrupts import uninterrupted
from streamcm.runtime.threads import all_in_threads, shares

_ROWS_PER_THREAD = 1 << 19
_MOST_EVENTS = 2**32 - 1  # counters are 32 bits wide, so that more of them stay in the cache
_CACHED_CELLS = 1 << 17
SAMPLE = 4096


class IntegerPairs:
    """A square of counters for the values from `low` up."""

    keeps_order = False

    def __init__(self, low: int, width: int) -> None:
        self.low = low
        # From 4 MiB, NumPy asks for huge pages, without which most increments would miss the TLB.
        cells = width * width
        room = np.zeros(cells if cells < _CACHED_CELLS else cells + (1 << 20), np.uint32)
        first = -room.ctypes.data % (1 << 21) // 4 if len(room) > cells else 0
        self.block = room[first : first + cells].reshape(width, width)
        self.events = 0  # never fewer than the block holds, even after Ctrl-C
        self._finished = 0  # and never more
        self.weighted: Array | None = None  # other events: their number, weight and its square

    @staticmethod
    def are_worth_it(width: int, events_seen: int) -> bool:
        # These save so much an event that they repay their size sooner than dense cells do.
        return worth_dense(width * width, 4 * events_seen)

    @property
    def span(self) -> tuple[int, int]:
        return self.low, self.low + len(self.block) - 1

    def take_over(self, narrower: IntegerPairs) -> bool:
        """Add the counts of a square that lies within this one, if there is room for them."""
        if self.events + narrower.events > _MOST_EVENTS or narrower.weighted is not None:
            return False
        inside = slice(narrower.low - self.low, narrower.span[1] - self.low + 1)
        self.block[inside, inside] += narrower.block
        self.events += narrower.events
        self._finished += narrower._finished
        return True

    @property
    def is_plain(self) -> bool:
        """Whether the block holds everything, and exactly `events`."""
        return self.weighted is None and self.events == self._finished

    def hits(self) -> int:
        diagonal = self.block.diagonal()
        return sum(diagonal.tolist()) if len(diagonal) <= FEW_CLASSES else int(diagonal.sum())

    def used(self) -> Array:
        """The places of the values that occur in the block."""
        return np.flatnonzero(self.block.max(axis=0) | self.block.max(axis=1))

    def add(self, true: Array, predicted: Array, weights: Array | None = None) -> bool:
        """Count two COUNTABLE columns of one length, or change nothing and return False."""
        if weights is not None:
            return self.weigh(true, predicted, weights)
        rows = len(true)
        if self.events + rows > _MOST_EVENTS:
            return False
        self.events += rows
        count = (
            count_pairs.compiled
            if rows < 2 * _ROWS_PER_THREAD and jit.mode != "interpret"
            else None
        )
        if (
            count(true, predicted, self.low, self.block)
            if count
            else self._add_otherwise(true, predicted)
        ):
            self._finished += rows
            return True
        self.events -= rows
        return False

    def weigh(self, true: Array, predicted: Array, weights: Array) -> bool:
        weigh = weigh_pairs.if_worthwhile(3e-5 + 2e-8 * len(true))
        if weigh is None:
            return False
        if self.weighted is None:
            self.weighted = np.zeros((*self.block.shape, 3))
        if len(true) < _ROWS_PER_THREAD:
            return weigh(true, predicted, weights, self.low, self.weighted)  # type: ignore[no-any-return]
        columns = true, predicted, weights
        return self._add_in_shares(weigh, columns, self.weighted, _ROWS_PER_THREAD // 2)

    @uninterrupted
    def _add_otherwise(self, true: Array, predicted: Array) -> bool:
        """Before the kernel is compiled, or for so many rows that threads share them."""
        rows = len(true)
        if rows >= 2 * _ROWS_PER_THREAD and self.block.size > _CACHED_CELLS:
            return self._add_in_bytes(true, predicted)
        count = count_pairs.choose(1e-6 * rows)
        if rows < 2 * _ROWS_PER_THREAD:
            return bool(count(true, predicted, self.low, self.block))
        return self._add_in_shares(count, (true, predicted), self.block, _ROWS_PER_THREAD)

    @uninterrupted
    def _add_in_shares(
        self, count: Callable[..., bool], columns: tuple[Array, ...], total: Array, fewest: int
    ) -> bool:
        def count_share(share: slice) -> Array | None:
            # The padding keeps two threads' counters off one cache line.
            own = np.zeros(total.size + 64, total.dtype)[32:-32].reshape(total.shape)
            return own if count(*(column[share] for column in columns), self.low, own) else None

        parts = all_in_threads(count_share, shares(len(columns[0]), max(fewest, total.size)))
        for part in parts:
            total += part
        return bool(parts)

    def _add_in_bytes(self, true: Array, predicted: Array) -> bool:
        count, side = count_in_bytes.choose(1e-6 * len(true)), len(self.block)
        flat = self.block.reshape(-1)

        def count_share(share: slice) -> tuple[Array, Array] | None:
            cells = np.zeros((side + 1) * side, np.uint8)
            carries = np.empty((share.stop - share.start) // 256, np.int64)
            carried = count(true[share], predicted[share], self.low, side, cells, carries)
            return None if carried < 0 else (cells, carries[:carried])

        parts = all_in_threads(count_share, shares(len(true), max(_ROWS_PER_THREAD, flat.size)))
        for cells, carries in parts:
            flat += cells[:-side]
            flat[:: side + 1] += cells[-side:]
            places = np.where(carries < flat.size, carries, (carries - flat.size) * (side + 1))
            np.add.at(flat, places, np.uint32(256))
        return bool(parts)


def span_of(column: Array, *, sampled: bool = False) -> tuple[int, int]:
    if sampled:
        column = column[:: len(column) // SAMPLE | 1].copy()
    return int(column.min()), int(column.max())
