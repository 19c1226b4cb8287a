"""Cells as Python objects, which check reverts and count long runs of single events."""

from __future__ import annotations

from typing import Any

import numpy as np

from streamcm.accumulators.matrix_counts import MatrixCounts
from streamcm.accumulators.tail import CLASS_MASK, keyed
from streamcm.counting.codes.vocabulary import CLASS_BITS
from streamcm.counting.entries import SQUARED_WEIGHT, WEIGHT, Entries
from streamcm.errors import InputError, shown

_MOST_PLAIN = 2**50  # Python adds floats faster than integers, and up to 2**53 as exactly
_MOST_COUNTERS = 1 << 18
_ROUNDING = 1e-9  # of a sum of weights, as a share of the heaviest that was ever in it
_NEARLY_ALL = 1 - 1e-14  # what a revert of more leaves behind is taken for rounding


class Counter:
    """`plain` events weigh 1 each. The `weighed` ones have their weights summed.

    Its methods make no calls and have no loops, so the GIL keeps each of them whole.
    """

    __slots__ = ("borrowed", "heaviest", "plain", "squares", "weighed", "weight")

    def __init__(self, borrowed: tuple[Any, ...], heaviest: float) -> None:
        self.borrowed = borrowed
        self.plain, self.weighed, self.weight, self.squares = borrowed
        self.heaviest = heaviest  # of the weights that were taken back

    def add(self, weight: float) -> None:
        if weight == 1.0:
            self.plain += 1.0
        else:
            self.weighed += 1
            self.weight += weight
            self.squares += weight * weight

    def take(self, weight: float) -> bool:
        """Take one event back, if there can be one of this weight."""
        if weight == 1.0 and self.plain > 0.0:
            self.plain -= 1.0
            return True
        held, others = self.weight, self.weighed - 1
        if others > 0 and 0.0 <= weight <= held * _NEARLY_ALL:
            self.weight = held - weight
            self.squares -= weight * weight
        else:  # any events that are left weigh nothing
            slack = _ROUNDING * (held if held > self.heaviest else self.heaviest)
            if not (others >= 0 and weight >= 0.0 and -slack <= held - weight <= slack):
                return False
            self.weight = self.squares = 0.0
        self.weighed = others
        if weight > self.heaviest:
            self.heaviest = weight
        return True

    def close(self) -> tuple[Any, ...]:
        """A writer that still holds this counter fails on None, and takes the slow path."""
        sums = self.plain, self.weighed, self.weight, self.squares
        self.plain = self.weighed = None
        return sums


class Counters:
    """Borrows cells from a ledger without a window, which stays as it is until `close`.

    Hold the lock. A counter lacks what batches have added to the ledger since it was borrowed.
    """

    def __init__(self, counts: MatrixCounts, tail: list[Any]) -> None:
        self._counts, self._tail = counts, tail
        self._by_event: dict[int, Counter] = {}
        self._position = 0  # how much of the tail is in the counters
        self.unread_reverts = 0

    @property
    def crowded(self) -> bool:
        """A filled cell takes less room in the ledger, and an emptied one none."""
        return len(self._by_event) > _MOST_COUNTERS

    def of(self, event: int) -> Counter:
        return self._by_event.get(event) or self._borrow(event)

    def take(self, event: int, weight: float) -> bool:
        """Take an event back, if it is there or in the tail."""
        tail, by_event = self._tail, self._by_event
        while self._position < len(tail):
            other, amount = tail[self._position], 1.0
            if type(other) is tuple:
                other, amount = other
            if amount >= 0.0:
                (by_event.get(other) or self._borrow(other)).add(amount)
            self._position += 1
        return (by_event.get(event) or self._borrow(event)).take(weight)

    def rest_of(self, tail: list[Any]) -> list[Any]:
        """The events that are not in the counters."""
        return [e for e in tail[self._position :] if type(e) is int or e[1] >= 0]

    def refusal(self, event: int, weight: float) -> InputError:
        true, predicted = (self._counts.classes.values[code] for code in _cell(event))
        counter = self.of(event)
        events, held = int(counter.plain) + counter.weighed, counter.plain + counter.weight
        if not events:
            return empty_cell(true, predicted)
        return InputError(
            f"cannot revert a weight of {weight:g} from true {shown(true)}, predicted "
            f"{shown(predicted)}: its {events:,} event(s) weigh {held:g} in all"
        )

    def close(self) -> None:
        """Put the counters in the place of what they borrowed."""
        counts, counters = self._counts, self._by_event.values()
        if not counters:
            return
        before = self._entries([counter.borrowed for counter in counters])
        after = self._entries([counter.close() for counter in counters])
        heaviest = max(counter.heaviest for counter in counters)
        counts.heaviest_reverted = max(counts.heaviest_reverted, heaviest)
        if before.sums or after.sums:
            counts.ledger.add(before[before.events > 0].negated())
            counts.ledger.cells.flush()
            counts.ledger.add(after[after.events > 0].scaled(1.0))
        else:
            after.counts = after.events - before.events
            counts.ledger.add(after[after.events != 0])

    def _borrow(self, event: int) -> Counter:
        cells, cell = self._counts.ledger.cells, _cell(event)
        events = cells.get(cell)
        if events and cells.weighted:
            sums = 0.0, events, cells.get(cell, WEIGHT), cells.get(cell, SQUARED_WEIGHT)
        else:
            sums = float(min(events, _MOST_PLAIN)), 0, 0.0, 0.0
        counter = self._by_event[event] = Counter(sums, self._counts.heaviest_reverted)
        return counter

    def _entries(self, rows: list[tuple[Any, ...]]) -> Entries:
        plain, weighed, weight, squares = map(np.array, zip(*rows, strict=True))
        cells = keyed(np.fromiter(self._by_event, np.int64), plain.astype(np.int64) + weighed)
        if weighed.any():
            # Squares lose twice the digits to a heavy revert, but always lie within these bounds.
            squares = squares.clip(weight * weight / weighed.clip(min=1), weight * weight)
            cells.sums = {WEIGHT: plain + weight, SQUARED_WEIGHT: plain + squares}
        return cells


def empty_cell(true: Any, predicted: Any) -> InputError:
    return InputError(
        f"cannot revert true {shown(true)}, predicted {shown(predicted)}: that cell is empty"
    )


def _cell(event: int) -> tuple[int, int]:
    return event >> CLASS_BITS, event & CLASS_MASK
