"""The time of a stream of predictions, which defaults and the horizon follow."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.retention import stream_clock
from streamcm.inputs.times.durations import DAY, HOUR, SECOND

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
_WITNESSES = 3  # forgetting an id cannot be undone
_MOST_SPANS = 500
_FEWEST_BATCHES, _BATCH = 4, 5  # with fewer labels at a time, they are merely rare


@dataclass
class Clock(stream_clock.Clock):
    """`forgotten` has the start and end of each span of time whose ids have been let go.

    It is None where that was not recorded, and then any id past the horizon may have been.
    """

    forgotten: list[list[int]] | None = None

    def follow(self, times: Array, wait: int) -> None:
        """Move by these predictions. `wait` is the shortest length that the clock must time."""
        tick = _tick_for(wait)
        starts, events = np.unique(times // tick * tick, return_counts=True)
        self.note(starts, events, tick, witnesses=_WITNESSES)

    def follow_labels(self, times: Array, pane: int) -> None:
        """Move by these labels, to the middle of the tick that they have reached."""
        if len(times):
            tick = max(pane // 8, 1)
            middles, labels = np.unique(times // tick * tick + tick // 2, return_counts=True)
            self.note(middles, labels, tick, expires=False)

    def label_gap(self) -> int | None:
        """The time between the batches in which labels come, or None if most came at once."""
        times, labels = self.ticks.T
        if len(times) < _FEWEST_BATCHES or 3 * labels.max() > labels.sum() + self.earlier:
            return None
        return int(np.median(np.diff(times))) if np.median(labels) >= _BATCH else 0

    def forget(self, times: Array, wait: int) -> None:
        """Record that the ids of predictions at these times are gone."""
        if not len(times):
            return
        old = np.array(self.forgotten or [], np.int64).reshape(-1, 2)
        starts, ends = np.append(old[:, 0], times), np.append(old[:, 1], times + 1)
        order = starts.argsort()
        starts, ends = starts[order], np.maximum.accumulate(ends[order])
        gaps = starts[1:] - ends[:-1]
        widest = np.sort(gaps.argsort()[::-1][:_MOST_SPANS])
        cuts = widest[gaps[widest] > _tick_for(wait)]
        spans = starts[np.append(0, cuts + 1)], ends[np.append(cuts, len(ends) - 1)]
        self.forgotten = np.array(spans).T.tolist()


def _tick_for(wait: int) -> int:
    return next((size for size in _TICKS if size * _FEWEST_TICKS <= wait), 1)
