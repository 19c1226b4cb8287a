"""Cells whose weights fade as the stream's clock moves on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.cells import Cells
from streamcm.counting.entries import Entries
from streamcm.counting.retention.ledgers import CountsEvents, DecayLedger, Kept
from streamcm.counting.retention.stream_clock import Clock
from streamcm.counting.retention.windows import Decay
from streamcm.counting.rows import Rows
from streamcm.inputs.times.durations import microseconds

_TICKS_IN_A_HALF_LIFE = 4
_MOST_DATED = 1 << 16  # entries, beyond which those behind the clock are kept together
_NEVER = 2**62


class TimedLedger(DecayLedger):
    """Events ahead of the clock weigh nothing until it reaches them, and it may go back.

    So the entries are also kept by tick, each with the moment as of which its weights stand.
    """

    def __init__(self, sizes: tuple[int, ...], counts_events: CountsEvents, window: Decay) -> None:
        super().__init__(sizes, counts_events, window)
        self._half_life = microseconds(str(window.half_life), "half_life")
        self.tick = max(self._half_life // _TICKS_IN_A_HALF_LIFE, 1)
        self.stream = Clock()
        self.reached: int | None = None  # by `advance`
        self._dated: list[tuple[Entries, Array]] = []
        self._loose = 0  # entries since they were last summed by tick
        self._end, self._first_ahead = -_NEVER, _NEVER  # of the clock's tick, and beyond it

    def quiet_span(self) -> tuple[int, int]:
        """From when and up to when an event is sure to change no other's weight."""
        return (self._end - self.tick, self._end) if self._first_ahead == _NEVER else (0, 0)

    def moment(self, time: object) -> int:
        self.clock.note_latest(moment := self.clock.moment(time))
        return moment

    def moments(self, times: object, rows: Rows) -> Array:
        return self.clock.moments(times, rows.counted())

    def add_events(self, parts: Iterable[Entries], moments: Array | None) -> None:
        if moments is None or not len(moments):
            return
        self._note(*np.unique(moments // self.tick * self.tick, return_counts=True))
        for cells in filter(len, map(Entries.counted, parts)):
            places = self._places(cells)
            self._add(cells[np.arange(len(cells))], moments[places])
            moments = moments[places[-1] + 1 :]

    def run_on_to(self, time: object) -> None:
        self._reach(self.clock.read(time))

    def _reach(self, moment: int) -> None:
        self.reached = moment if self.reached is None else max(self.reached, moment)
        self._note(np.array([moment // self.tick * self.tick]), np.zeros(1, np.int64))
        self._add(Entries.none(len(self._sizes)), np.empty(0, np.int64))

    def kept(self, windowed: bool) -> Kept:
        if not windowed:
            return Kept(decayed=True)
        cells, dates = self._summed()
        clock = self.stream.as_json() | {"reached": self.reached}
        return Kept(decayed=True, cells=cells, dates=dates, clock=clock)

    def restore(self, kept: Kept, parts: Sequence[Entries], events: int) -> None:
        assert kept.cells is not None
        assert kept.dates is not None
        assert kept.clock is not None
        stream, theirs, reached = self.stream, kept.clock, kept.clock["reached"]
        stream.earlier += theirs["earlier"]
        self.reached = max((r for r in (self.reached, reached) if r is not None), default=None)
        if theirs["now"] is None:
            if reached is not None:
                self._reach(reached)
        elif stream.now is None:
            self.stream = Clock(theirs["now"], theirs["ticks"], stream.earlier)
        else:
            stream.now = max(stream.now, theirs["now"])
            self._note(*np.array(theirs["ticks"], np.int64).T)
        self._add(kept.cells, kept.dates)

    def _add(self, entries: Entries, dates: Array) -> None:
        """Add entries that the stream's clock already knows of."""
        if self.stream.now is None:
            return
        reached = -_NEVER if self.reached is None else self.reached
        end = max(self.stream.now, reached // self.tick * self.tick) + self.tick
        self._dated.append((entries, dates))
        self.n += self._events_in(entries)
        self._loose += len(entries)
        self.clock.latest = int(dates.max(initial=max(self.clock.latest or reached, reached)))
        must_reweigh, self._end = not self._end <= end <= self._first_ahead, end
        if must_reweigh:
            entries, dates = self._summed()
            self._cells, self._first_ahead = Cells(*self._sizes), _NEVER
            self.clock.now = None
        is_ahead = dates >= end
        self._first_ahead = int(dates[is_ahead].min(initial=self._first_ahead))
        self.advance(now := int(dates[~is_ahead].max(initial=max(reached, end - self.tick))))
        self._cells.add(entries.scaled(self.clock.boost(dates.clip(max=now)) * ~is_ahead))
        if self._loose > _MOST_DATED or len(self._dated) > 256:
            self._summed()

    def _note(self, starts: Array, events: Array) -> None:
        self.stream.note(starts, events, self.tick, reached=self.reached, expires=False)

    def _summed(self) -> tuple[Entries, Array]:
        """One entry for each tick and cell."""
        if not self._dated:
            return Entries.none(len(self._sizes)), np.empty(0, np.int64)
        if self._loose or len(self._dated) > 1:
            entries = Entries.joined([part for part, _ in self._dated])
            dates = np.concatenate([own for _, own in self._dated])
            first, last = self.stream.ticks[[0, -1], 0].tolist()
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
