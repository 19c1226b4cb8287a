"""How far a stream has come.

The stream's clock is the time of its latest event, leaving aside times in the future, and any last
stretch that holds at most an eighth of the events and is far thinner than the stream has been.

It is a function of the events in each stretch of time, so their order and batches do not matter.
"""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamcm.arrays import Array, run_starts

# Wrong clocks in a tenth of the events make a tail of a ninth of the pace. Both leave a margin.
_SHARE, _THIN = 1 / 8, 1 / 5
_BUSY = 3 * _THIN  # the most that a tick counts for, so that a placeholder date is just one tick
_DEEPER, _CHANCE = 1.5, 20  # a lull may be so much deeper than any before, and by so many events
_TICKS_BEHIND, _TICKS_AHEAD = 500, 2000  # that a `Clock` remembers


def clock_of(
    starts: Array,
    events: Array,
    tick: int,
    *,
    earlier: int = 0,
    reached: int | None = None,
    witnesses: int = 1,
    expires: bool = True,
) -> int | None:
    """The start of the clock's tick, among ascending ones that are about `tick` long.

    earlier:   events before these ticks.
    reached:   a time that the stream is known to have reached.
    witnesses: how many events it takes to bear out a leap.
    expires:   False where nothing is lost by it, to follow a stream that is mostly in the future.
    """
    past = int(starts.searchsorted(time.time_ns() // 1000, "right"))
    if expires or events[past:].sum() <= earlier + events[:past].sum():
        starts, events = starts[:past], events[:past]
    onward = events[::-1].cumsum()[::-1]
    total = earlier + int(events.sum())
    sure = int(np.count_nonzero((onward > _SHARE * total) & (onward >= witnesses))) - 1
    if reached is not None:
        sure = max(sure, int(starts.searchsorted(reached, "right")) - 1)
    if not len(starts) or (sure < 0 and total < witnesses):
        return None
    return int(starts[_end_of_stream(starts, events, tick, max(sure, 0))])


def _end_of_stream(starts: Array, events: Array, tick: int, sure: int) -> int:
    """The last tick that carries on from those up to `sure`."""
    if sure == len(starts) - 1:
        return sure
    so_far = events[: sure + 1].cumsum()
    first, middle = so_far.searchsorted([_SHARE * so_far[-1], so_far[-1] / 2])
    recent = np.sort(events[middle : sure + 1])
    pace = recent.sum() / (starts[sure] - starts[middle] + tick)
    usual = recent[recent.cumsum().searchsorted(recent.sum() / 2)]
    # How far the stream is ahead of a thin one, after each tick; and how far it fell before each.
    gains = np.minimum(events[first:], _BUSY * usual)
    lead = gains.cumsum() - _THIN * pace * (starts[first:] - starts[first])
    lulls = np.append(0.0, np.maximum.accumulate(lead)[:-1] - (lead - gains)[1:])
    peak = sure - first + int(lead[sure - first :].argmax())
    usual_lull = max(lulls[: peak + 1].max(), _THIN * pace * tick)
    is_deep = lulls[peak + 1 :] > _DEEPER * usual_lull + _THIN * _CHANCE
    start = first + peak + 1
    stop = start + int(np.append(is_deep, True).argmax())
    # A quiet end is the stream's own, unless it is only the beginning of a longer trickle.
    return int((stop if events[start:stop].sum() >= events[stop:].sum() else start) - 1)


def beginning_of(starts: Array, events: Array, tick: int) -> int:
    """The place of the stream's first tick, after any thin stretch such as slow clocks leave."""
    if not events.any():
        return 0
    before, ages = events.cumsum() - events, starts - starts[0]
    first, last = before.searchsorted(events.sum() * np.array([_SHARE, 1 - _SHARE]), "right") - 1
    pace = events[first : last + 1].sum() / (ages[last] - ages[first] + tick)
    place = int((before - _THIN * pace * ages)[: first + 1].argmin())
    # A stream that merely grew keeps its beginning.
    reach, apart = min(ages[place], ages[-1] + tick - ages[place]), ages - ages[place]
    earlier, later = (events[(at <= apart) & (apart < at + reach)].sum() for at in (-reach, 0))
    return place if earlier <= _THIN * later else 0


@dataclass
class Clock:
    """For an endless stream: `ticks` pairs the start of each recent tick with its events."""

    now: int | None = None
    ticks: Array = field(default_factory=lambda: np.empty(0))
    earlier: int = 0  # events before those ticks

    def __post_init__(self) -> None:
        self.ticks = np.array(self.ticks, np.int64).reshape(-1, 2)

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"ticks": self.ticks.tolist()}

    def note(
        self,
        starts: Array,
        events: Array,
        tick: int,
        *,
        reached: int | None = None,
        witnesses: int = 1,
        expires: bool = True,
    ) -> None:
        """Add events to these distinct ticks, and set `now`, which may go back."""
        held, counted = self.ticks.T
        if self.earlier and self.now is not None:
            behind = held[: held.searchsorted(self.now, "right")].tolist() or [self.now]
            reached = max(behind[len(behind) // 2], behind[0] if reached is None else reached)
        starts, events = np.append(held, starts), np.append(counted, events)
        order = starts.argsort(kind="stable")
        firsts = run_starts(starts := starts[order])
        starts, events = starts[firsts], np.add.reduceat(events[order], firsts)
        self.now = clock_of(
            starts,
            events,
            tick,
            earlier=self.earlier,
            reached=reached,
            witnesses=witnesses,
            expires=expires,
        )
        place = 0 if self.now is None else int(starts.searchsorted(self.now))
        first, stop = max(place - _TICKS_BEHIND, 0), place + _TICKS_AHEAD
        self.earlier += int(events[:first].sum())
        if stop < len(starts):  # a thin stream must still be able to outgrow its share
            events[stop - 1] += events[stop:][starts[stop:] <= time.time_ns() // 1000].sum()
        self.ticks = np.array([starts, events]).T[first:stop]
