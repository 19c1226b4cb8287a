"""Pairs of small integers under decay by events."""

from __future__ import annotations

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.direct.integer_pairs import IntegerPairs
from streamcm.counting.retention.decay_clock import DecayClock

_LONGEST_KEPT = 1 << 16


class DecayingPairs(IntegerPairs):
    """Moves the clock, and weighs events on its scale. Count them before that scale changes."""

    keeps_order = True

    def __init__(self, clock: DecayClock, low: int, width: int) -> None:
        super().__init__(low, width)
        self._clock, self._start = clock, clock.now or 0
        self._end = self._start + int(min(clock.room(), 2**62))
        self._growth = np.empty(0)  # of the weights in a batch, from its first

    def add(self, true: Array, predicted: Array, weights: Array | None = None) -> bool:
        clock, rows = self._clock, len(true)
        growth, now = self._growth, clock.now or 0
        if now + rows > self._end:
            return False
        if rows > len(growth):
            growth = clock.boost(clock.landmark + np.arange(rows))
            self._growth = growth[:_LONGEST_KEPT].copy()
        boosts = growth[:rows] * clock.boost(now + 1)
        try:
            added = self.weigh(true, predicted, boosts if weights is None else boosts * weights)
            clock.now = now + rows * added
        except BaseException:  # after Ctrl-C, only the sums know if the batch is in them
            clock.now = self._start + (
                0 if self.weighted is None else int(self.weighted[..., 0].sum())
            )
            raise
        return added
