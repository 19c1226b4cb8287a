"""Cells from which single events can be taken back."""

from __future__ import annotations

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from .log import BITS, MASK, Log, floats, integers

REFUSED: Final = -1.0
_ROUNDING: Final = 1e-9  # of a sum of weights, as a share of the heaviest that was ever in it
_RESIDUE: Final = 1e-14  # what is left of less than this share of a cell's peak is rounding
_FREE: Final = -1


def weight_left(events: i64, held: float, weight: float, peak: float, heaviest: float) -> float:
    """What a cell weighs without one event, or REFUSED if it cannot have had such an event."""
    if events > 1 and held - weight >= peak * _RESIDUE:
        return held - weight
    slack = _ROUNDING * (held if held > heaviest else heaviest)
    return 0.0 if events > 0 and -slack <= held - weight <= slack else REFUSED


@final
class HeldCells:
    """A packed hash table that takes over a log's events. Unless IS_ATOMIC, hold the lock."""

    def __init__(self, log: Log, heaviest: float) -> None:
        self.log, self.heaviest = log, heaviest  # of the weights that were taken back
        self.position: i64 = 0  # how much of the log is in the cells
        self.is_in_use = self.is_weighted = False
        self._start(16)

    def _start(self, slots: i64) -> None:
        self.keys, self.events = vec[i64]([_FREE] * slots), vec[i64]([0] * slots)
        self.weights, self.squares = vec[float]([0.0] * slots), vec[float]([0.0] * slots)
        self._peaks = vec[float]([0.0] * slots)  # of each weight, since it was last 0
        self._free = slots // 2

    def _slot(self, key: i64) -> i64:
        mask = len(self.keys) - 1
        slot = ((key >> BITS) * 0x9E3779B1 + (key & MASK) * 0x85EBCA6B) >> 11 & mask
        while self.keys[slot] != key and self.keys[slot] != _FREE:
            slot = (slot + 1) & mask
        return slot

    def put(self, key: i64, events: i64, weight: float, square: float) -> None:
        slot = self._slot(key)
        if self.keys[slot] == _FREE:
            if not self._free:
                self._rebuild()
                slot = self._slot(key)
            self.keys[slot] = key
            self._free -= 1
        self.events[slot] += events
        self.weights[slot] += weight
        self.squares[slot] += square

    def borrow(self, keys: object, events: object, weights: object, squares: object) -> None:
        self._put_all(integers(keys), integers(events), floats(weights), floats(squares))

    def _put_all(
        self, keys: vec[i64], events: vec[i64], weights: vec[float], squares: vec[float]
    ) -> None:
        for at in range(len(keys)):
            if events[at]:
                self.put(keys[at], events[at], weights[at], squares[at])

    def _rebuild(self) -> None:
        """With room to spare, and without the cells that have been emptied."""
        keys, events, weights, squares = self.keys, self.events, self.weights, self.squares
        filled: i64 = 0
        slots = len(keys)
        for slot in range(slots):
            if events[slot]:
                filled += 1
        self._start(2 * slots if 8 * filled > slots else slots)
        self._put_all(keys, events, weights, squares)

    def catch_up(self) -> None:
        log = self.log
        while self.position < log.used:
            weight = log.weights[self.position]
            self.put(log.keys[self.position], 1, weight, weight * weight)
            self.position += 1
        self.is_weighted |= log.is_weighted

    def take(self, key: i64, weight: float) -> bool:
        self.catch_up()
        slot = self._slot(key)
        events, held = self.events[slot], self.weights[slot]
        if self.is_weighted:
            peak = held if held > self._peaks[slot] else self._peaks[slot]
            left = weight_left(events, held, weight, peak, self.heaviest)
            self._peaks[slot] = peak if left else 0.0
        else:
            left = held - 1.0 if events and weight == 1.0 else REFUSED
        if left == REFUSED:
            return False
        self.events[slot], self.weights[slot] = events - 1, left
        self.squares[slot] = self.squares[slot] - weight * weight if left else 0.0
        if weight > self.heaviest and self.is_weighted:
            self.heaviest = weight
        self.is_in_use = True
        return True
