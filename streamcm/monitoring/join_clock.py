"""The time of a stream of predictions, which defaults and the horizon follow."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from streamcm.counting.durations import DAY, HOUR, SECOND
from streamcm.metrics.margins import Array
from streamcm.monitoring.stream_clock import stream_clock

_TICKS = (
    DAY,
    6 * HOUR,
    HOUR,
    600 * SECOND,
    60 * SECOND,
    10 * SECOND,
    *(10**n for n in range(6, -1, -1)),
)
_FEWEST_TICKS = 50  # in one wait
_MOST_AHEAD = 2000  # ticks beyond the clock that are remembered


@dataclass
class Clock:
    """`ticks` pairs the start of each recent stretch of time with its number of predictions."""

    now: int | None = None
    ticks: list[list[int]] = field(default_factory=list)
    earlier: int = 0  # predictions before those ticks

    def note(self, times: Array, wait: int) -> None:
        """Move on by these predictions. `wait` is the shortest length that the clock must time."""
        if not len(times):
            return
        tick = next((size for size in _TICKS if size * _FEWEST_TICKS <= wait), 1)
        held = Counter({pair[0]: pair[1] for pair in self.ticks})
        new, counts = np.unique(times // tick * tick, return_counts=True)
        held.update(dict(zip(new.tolist(), counts.tolist(), strict=True)))
        starts, events = np.array(sorted(held.items()), np.int64).T
        found = stream_clock(starts, events, wait, self.earlier)
        if found is not None and (self.now is None or found > self.now):
            self.now = found
        first = 0 if self.now is None else int(starts.searchsorted(self.now - wait))
        stop = _MOST_AHEAD + (0 if self.now is None else int(starts.searchsorted(self.now)))
        self.earlier += int(events[:first].sum())
        self.ticks = np.array([starts, events]).T[first:stop].tolist()
