"""Taking events back, but only those that are there."""

from __future__ import annotations

from typing import Any

import numpy as np

from streamcm.accumulators.counters import Counter
from streamcm.accumulators.matrix_counts import MatrixCounts
from streamcm.accumulators.tail import CLASS_MASK, keyed
from streamcm.counting.entries import SQUARED_WEIGHT, WEIGHT
from streamcm.counting.vocabulary import CLASS_BITS
from streamcm.errors import InputError, shown


class Reverts:
    """Knows each cell's sums, tail included, for as long as only that tail changes."""

    def __init__(self, counts: MatrixCounts, tail: list[Any]) -> None:
        self._counts, self._tail = counts, tail
        self._position = 0
        self._cells: dict[int, list[float]] = {}  # events, their weight, and its square
        self._plain = not counts.ledger.cells.weighted

    def can_wait(self, event: int, weight: float) -> bool:
        """Whether this revert is valid, and may join the tail without leaving residue."""
        cells, tail = self._cells, self._tail
        while self._position < len(tail):
            other, amount = tail[self._position], 1
            self._position += 1
            if type(other) is tuple:
                other, amount = other
                self._plain &= amount == -1
            cell = cells.get(other) or self._read(other)
            cell[0] += -1 if amount < 0 else 1
            cell[1] += amount
            cell[2] += amount * abs(amount)
        events, held, squares = cells.get(event) or self._read(event)
        if self._plain:
            return weight == 1 and events > 0
        if events < 2 or not (0 < weight < 0.99 * held and weight * weight < 0.99 * squares):
            return False
        self._counts.heaviest_reverted = max(self._counts.heaviest_reverted, weight)
        return True

    def _read(self, event: int) -> list[float]:
        get, cell = self._counts.ledger.cells.get, _cell(event)
        if self._counts.ledger.cells.weighted:
            self._cells[event] = [get(cell, name) for name in (None, WEIGHT, SQUARED_WEIGHT)]
        else:
            self._cells[event] = [get(cell)] * 3
        return self._cells[event]

    def take(self, event: int, weight: float) -> None:
        """Subtract from the cells at once. The tail must be empty."""
        cells, cell = self._counts.ledger.cells, _cell(event)
        true, predicted = (self._counts.classes.values[code] for code in cell)
        events, held, squares = (cells.get(cell, name) for name in (None, WEIGHT, SQUARED_WEIGHT))
        if not events:
            raise self.empty_cell(true, predicted)
        rest = Counter(0.0, (events, held, squares), self._counts.heaviest_reverted)
        if not (rest.take(weight) if cells.weighted else weight == 1):
            raise InputError(
                f"cannot revert a weight of {weight:g} from true {shown(true)}, predicted "
                f"{shown(predicted)}: its {events:,} event(s) weigh {held:g} in all"
            )
        entry = keyed(np.array([event]))
        if cells.weighted:
            taken = {WEIGHT: held - rest.weight, SQUARED_WEIGHT: squares - max(rest.squares, 0.0)}
            entry.sums = {name: np.array([value]) for name, value in taken.items()}
        self._counts.ledger.add(entry.negated())
        self._counts.heaviest_reverted = rest.heaviest
        if cells.weighted and events == 1:
            cells.flush()

    def take_left_out(self, reason: str) -> None:
        if not self._counts.left_out[reason]:
            raise InputError(f"cannot revert this event: none was left out as {reason}")
        self._counts.left_out[reason] -= 1

    @staticmethod
    def empty_cell(true: Any, predicted: Any) -> InputError:
        return InputError(
            f"cannot revert true {shown(true)}, predicted {shown(predicted)}: that cell is empty"
        )


def _cell(event: int) -> tuple[int, int]:
    return event >> CLASS_BITS, event & CLASS_MASK
