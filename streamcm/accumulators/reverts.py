"""Taking events back, but only those that are there."""

from __future__ import annotations

from typing import Any

import numpy as np

from streamcm.accumulators.matrix_counts import MatrixCounts
from streamcm.accumulators.tail import CLASS_MASK, keyed
from streamcm.counting.entries import SQUARED_WEIGHT, WEIGHT
from streamcm.counting.vocabulary import CLASS_BITS
from streamcm.errors import InputError, shown


class Reverts:
    """Knows each cell's count, tail included, for as long as only that tail changes."""

    def __init__(self, counts: MatrixCounts, tail: list[Any]) -> None:
        self._counts, self._tail = counts, tail
        self._position = 0
        self._in_tail: dict[int, int] = {}
        self._in_cells: dict[int, float] = {}
        self._plain = not counts.ledger.cells.weighted

    def allows_plain(self, event: int) -> bool:
        """Whether there are no weights, and this event's cell holds something."""
        in_tail = self._in_tail
        unread = self._tail[self._position :]
        self._position += len(unread)
        for other in unread:
            step = 1
            if type(other) is tuple:
                other, step = other
                self._plain &= step == -1
            in_tail[other] = in_tail.get(other, 0) + step
        if event not in self._in_cells:
            self._in_cells[event] = self._counts.ledger.cells.get(_cell(event))
        return self._plain and self._in_cells[event] + in_tail.get(event, 0) > 0

    def take(self, event: int, weight: float) -> None:
        """Subtract from the cells at once. The tail must be empty."""
        cells, cell = self._counts.ledger.cells, _cell(event)
        true, predicted = (self._counts.classes.values[code] for code in cell)
        events, held, squares = (cells.get(cell, name) for name in (None, WEIGHT, SQUARED_WEIGHT))
        if not events:
            raise self.empty_cell(true, predicted)
        # Sums of floats are rounded, by up to this much after the heaviest event left.
        slack = 1e-9 * max(held, self._counts.heaviest_reverted)
        fits = abs(held - weight) <= slack if events == 1 else weight <= held + slack
        if not fits or not (cells.weighted or weight == 1):
            raise InputError(
                f"cannot revert a weight of {weight:g} from true {shown(true)}, predicted "
                f"{shown(predicted)}: its {events:,} event(s) weigh {held:g} in all"
            )
        entry = keyed(np.array([event]))
        if cells.weighted:
            taken = {WEIGHT: held, SQUARED_WEIGHT: squares}
            if events > 1:
                taken = {WEIGHT: min(weight, held), SQUARED_WEIGHT: min(weight * weight, squares)}
            entry.sums = {name: np.array([value]) for name, value in taken.items()}
        self._counts.ledger.add(entry.negated())
        self._counts.heaviest_reverted = max(self._counts.heaviest_reverted, weight)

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
