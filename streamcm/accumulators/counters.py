"""Cells as Python objects, for runs of single events and reverts that nobody reads between.

Methods here make no calls and have no loops, so the GIL keeps each of them whole.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from streamcm.accumulators.matrix_counts import MatrixCounts
from streamcm.accumulators.tail import keyed, numbered
from streamcm.counting.entries import SQUARED_WEIGHT, WEIGHT

MOST_EVENTS = 2**52  # Python adds floats faster than integers, and up to here as exactly
_ROUNDING = 1e-9  # of a sum of weights, as a share of the heaviest that was ever in it


class Counter:
    """`plain` events weigh 1 each. The `weighed` ones have their weights summed."""

    __slots__ = ("heaviest", "plain", "squares", "weighed", "weight")

    def __init__(self, plain: float, sums: tuple[float, float, float], heaviest: float) -> None:
        self.plain: Any = plain
        self.weighed: Any
        self.weighed, self.weight, self.squares = sums
        self.heaviest = heaviest  # of the weights that were taken back

    def add(self, weight: float) -> None:
        if weight == 1.0:
            self.plain += 1.0
        else:
            self.weighed += 1.0
            self.weight += weight
            self.squares += weight * weight

    def take(self, weight: float) -> bool:
        """Take one event back, if there can be one of this weight."""
        if weight == 1.0 and self.plain > 0.0:
            self.plain -= 1.0
            return True
        held, others = self.weight, self.weighed - 1.0
        if others > 0.0 and 0.0 <= weight <= held:
            self.weight = held - weight
            self.squares -= weight * weight
        else:  # no weight will be left
            slack = _ROUNDING * (held if held > self.heaviest else self.heaviest)
            if not (others >= 0.0 and weight >= 0.0 and -slack <= held - weight <= slack):
                return False
            self.weight = self.squares = 0.0
        self.weighed = others
        if weight > self.heaviest:
            self.heaviest = weight
        return True

    def close(self) -> tuple[float, ...]:
        """A writer that still holds this counter fails on None, and takes the slow path."""
        sums = self.plain, self.weighed, self.weight, self.squares, self.heaviest
        self.plain = self.weighed = None
        return sums


class Counters:
    """Takes all cells out of a ledger without a window, until it is closed. Hold the lock."""

    def __init__(self, counts: MatrixCounts) -> None:
        self._counts, self._weighted = counts, counts.ledger.cells.weighted
        cells, heaviest = counts.ledger.present(), counts.heaviest_reverted
        columns = numbered(cells), cells.events.astype(float).tolist()
        if self._weighted:
            sums = (cells.sums[name].tolist() for name in (WEIGHT, SQUARED_WEIGHT))
            rows = zip(*columns, *sums, strict=True)
            self._by_event = {row[0]: Counter(0.0, row[1:], heaviest) for row in rows}
        else:
            rows = zip(*columns, strict=True)
            self._by_event = {event: Counter(n, _NO_SUMS, heaviest) for event, n in rows}
        self._room = 4 * len(cells) + (1 << 16)
        self.by_value: dict[Any, dict[Any, Counter]] = {}
        counts.ledger = counts.ledger.like(len(counts.classes), len(counts.classes))

    @property
    def crowded(self) -> bool:
        """Emptied cells stay here, and a filled one takes less room in the ledger."""
        return len(self._by_event) > self._room

    def find(self, y_true: Any, y_pred: Any, event: int) -> Counter:
        """From now on, `by_value` has it too."""
        counter = self._by_event.get(event)
        if counter is None:
            counter = self._by_event[event] = Counter(0.0, _NO_SUMS, self._counts.heaviest_reverted)
        self.by_value.setdefault(y_true, {})[y_pred] = counter
        return counter

    def close(self) -> None:
        closed = np.array([counter.close() for counter in self._by_event.values()]).reshape(-1, 5)
        plain, weighed, weight, squares, heaviest = closed.T
        cells = keyed(np.fromiter(self._by_event, np.int64), (plain + weighed).astype(np.int64))
        if self._weighted or weighed.any() or heaviest.any():
            cells.sums = {WEIGHT: plain + weight, SQUARED_WEIGHT: plain + squares.clip(min=0)}
        self._counts.ledger.add(cells[cells.events > 0])
        self._counts.heaviest_reverted = heaviest.max(initial=self._counts.heaviest_reverted).item()


_NO_SUMS = 0.0, 0.0, 0.0
