"""Cells whose weights fade as the stream's clock moves on."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.cells import Cells
from streamcm.counting.entries import Entries
from streamcm.counting.retention.ledgers import DecayLedger, Store
from streamcm.counting.retention.stream_clock import Clock
from streamcm.counting.retention.windows import Decay
from streamcm.inputs.times.durations import microseconds

_TICKS_IN_A_HALF_LIFE = 4
_MOST_DATED = 1 << 16  # entries, beyond which those behind the clock are kept together
_NEVER = 2**62


class TimedLedger(DecayLedger[Store]):
    """Events ahead of the clock weigh nothing until it reaches them, and it may go back.

    So the entries are also kept by tick, each with the moment as of which its weights stand.
    """

    def __init__(self, window: Decay, store: type[Store], *sizes: int) -> None:
        super().__init__(window, store, *sizes)
        self._half_life = microseconds(str(window.half_life), "half_life")
        self.tick = max(self._half_life // _TICKS_IN_A_HALF_LIFE, 1)
        self.stream = Clock()
        self.reached: int | None = None  # by `advance`
        self._dated: list[tuple[Entries, Array]] = []
        self._loose = 0  # entries since they were last summed by tick
        self._end, self._first_ahead = -_NEVER, _NEVER  # of the clock's tick, and beyond it

    def leaves_clock(self, moment: int) -> bool:
        """Whether an event at this moment is sure to change no other's weight."""
        return self._end - self.tick <= moment < self._end and self._first_ahead == _NEVER

    def add_events(self, events: Entries, times: Any = None) -> None:
        moments = self.clock.moments(times, events.codes.min(axis=0) >= 0)
        self.add_dated(events.counted(), moments)

    def add_dated(self, events: Entries, moments: Array) -> None:
        """Count events whose moments have been checked."""
        if len(moments):
            self._note(*np.unique(moments // self.tick * self.tick, return_counts=True))
            self.restore(events[np.arange(len(events))], moments)

    def run_on_to(self, time: Any) -> None:
        self.reach(self.clock.read(time))

    def reach(self, moment: int) -> None:
        self.reached = moment if self.reached is None else max(self.reached, moment)
        self._note(np.array([moment // self.tick * self.tick]), np.zeros(1, np.int64))
        self.restore(Entries.none(len(self._sizes)), np.empty(0, np.int64))

    def absorb(self, contents: Entries, other: TimedLedger[Any]) -> None:
        """Add another ledger, whose `contents` are under our codes."""
        stream, theirs = self.stream, other.stream
        if theirs.now is None:
            return
        stream.earlier += theirs.earlier
        stream.now = theirs.now if stream.now is None else max(stream.now, theirs.now)
        self.reached = max(
            (r for r in (self.reached, other.reached) if r is not None), default=None
        )
        self._note(*np.array(theirs.ticks, np.int64).T)
        self.restore(contents, other.dates())

    def restore(self, entries: Entries, dates: Array | None) -> None:
        """Add entries that the stream's clock already knows of."""
        if self.stream.now is None or dates is None:
            return
        reached = -_NEVER if self.reached is None else self.reached
        end = max(self.stream.now, reached // self.tick * self.tick) + self.tick
        self._dated.append((entries, dates))
        self.n += int(entries.events.sum())
        self._loose += len(entries)
        self.clock.latest = int(dates.max(initial=max(self.clock.latest or reached, reached)))
        must_reweigh, self._end = not self._end <= end <= self._first_ahead, end
        if must_reweigh:
            entries, dates = self._summed()
            self._cells, self._first_ahead = self._new_store(*self._sizes), _NEVER
            self.clock.now = None
        is_ahead = dates >= end
        self._first_ahead = int(dates[is_ahead].min(initial=self._first_ahead))
        self.advance(now := int(dates[~is_ahead].max(initial=max(reached, end - self.tick))))
        self._cells.add(entries.scaled(self.clock.boost(dates.clip(max=now)) * ~is_ahead))
        if self._loose > _MOST_DATED or len(self._dated) > 256:
            self._summed()

    def contents(self) -> Entries:
        return self._summed()[0]

    def dates(self) -> Array:
        return self._summed()[1]

    def like(self, *sizes: int) -> TimedLedger[Store]:
        twin = TimedLedger(self.window, self._new_store, *sizes)
        twin.stream, twin.reached = copy.copy(self.stream), self.reached
        return twin

    def _note(self, starts: Array, events: Array) -> None:
        self.stream.note(starts, events, self.tick, reached=self.reached, expires=False)

    def _summed(self) -> tuple[Entries, Array]:
        """One entry for each tick and cell."""
        if not self._dated:
            return Entries.none(len(self._sizes)), np.empty(0, np.int64)
        if self._loose or len(self._dated) > 1:
            entries = Entries.joined([part for part, _ in self._dated])
            dates = np.concatenate([own for _, own in self._dated])
            (first, _), (last, _) = self.stream.ticks[0], self.stream.ticks[-1]
            is_kept = dates < max(last + self.tick, self._end)
            summed = self._by_tick(entries.scaled(is_kept), np.where(is_kept, dates, last), first)
            if len(summed[0]) > _MOST_DATED:
                summed = self._by_tick(*summed, self._end - self.tick)
            self._dated, self._loose = [summed], 0
        return self._dated[0]

    def _by_tick(self, entries: Entries, dates: Array, first: int) -> tuple[Entries, Array]:
        """Those before the tick that starts at `first` join it."""
        ticks, places = np.unique(dates.clip(min=first) // self.tick, return_inverse=True)
        latest = np.full(len(ticks), -_NEVER)
        np.maximum.at(latest, places, dates)
        entries = entries.scaled(np.exp2((dates - latest[places]) / self._half_life))
        total = Cells(max(len(ticks), 1), *self._sizes)
        total.add(entries.at(places, *entries.codes))
        cells = total.entries()
        return cells.at(*cells.codes[1:]), latest[cells.codes[0]]
