"""Cells under a window: every event, the latest n, or all with fading weights.

A ledger knows nothing of what its cells mean.
"""

from __future__ import annotations

from collections import deque
from typing import Any, Generic, TypeVar

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.cells import Cells
from streamcm.counting.entries import Entries
from streamcm.counting.retention.decay_clock import DecayClock
from streamcm.counting.retention.windows import Decay, Last
from streamcm.errors import InputError

Store = TypeVar("Store", bound=Cells)
_CACHED = 1 << 14  # events whose weights stay in the cache


class Ledger(Generic[Store]):
    """Keeps every event."""

    window: Last | Decay | None = None

    def __init__(self, store: type[Store], *sizes: int) -> None:
        self._new_store, self._sizes = store, sizes
        self._cells = store(*sizes)
        self.n = 0
        self.expired = 0

    @property
    def cells(self) -> Store:
        """Multiply their weights by `scale` to get the present ones."""
        return self._cells

    @property
    def scale(self) -> float:
        return 1.0

    def reserve(self, *sizes: int) -> None:
        if sizes != self._sizes:
            self._cells.reserve(*sizes)
            self._sizes = sizes

    def add_events(self, events: Entries, times: Any = None) -> None:
        """Count events in their order, but for those with a negative code."""
        if times is not None:
            raise InputError("t= belongs to decay by time, as in Decay(half_life='10m')")
        self.add(events.counted())

    def add(self, entries: Entries) -> None:
        """Add entries whose weights are on the scale of `cells`."""
        self._cells.add(entries)
        self.n += len(entries) if entries.counts is None else int(entries.counts.sum())

    def run_on_to(self, time: Any) -> None:
        raise InputError("advance belongs to decay by time, as in Decay(half_life='10m')")

    def present(self) -> Entries:
        """The filled cells, with their present weights."""
        return self.cells.entries()

    def contents(self) -> Entries:
        """What `restore` needs to rebuild this ledger, with `dates`."""
        return self.cells.entries()

    def dates(self) -> Array | None:
        """Under decay by time, the moment as of which each of the contents has its weights."""
        return None

    def restore(self, entries: Entries, dates: Array | None) -> None:
        self.add(entries)

    def like(self, *sizes: int) -> Ledger[Store]:
        """An empty ledger at the same point of the stream."""
        return Ledger(self._new_store, *sizes)


class LastLedger(Ledger[Store]):
    """Keeps the events themselves, so that each can leave exactly when its turn comes."""

    window: Last

    def __init__(self, window: Last, store: type[Store], *sizes: int) -> None:
        super().__init__(store, *sizes)
        self.window = window
        self._events: deque[Entries] = deque()
        self._stale = False

    @property
    def cells(self) -> Store:
        if self._stale:
            self._cells = self._new_store(*self._sizes)
            self._cells.add(self.contents())
            self._stale = False
        return self._cells

    def add(self, entries: Entries) -> None:
        arrived, room = len(entries), self.window.n
        if not arrived:
            return
        entries = entries[np.arange(max(arrived - room, 0), arrived)]  # a copy
        self._events.append(entries)
        leaving = self._pop(self.n + len(entries) - room)
        self.expired += max(self.n + arrived - room, 0)
        self.n = min(self.n + arrived, room)
        # Taking a weight away leaves rounding residue, so those cells are recounted when read.
        self._stale |= arrived >= room or bool(leaving and (entries.sums or self._cells.has_sums))
        if not self._stale:
            self._cells.add(Entries.joined([entries, *(part.negated() for part in leaving)]))
        if len(self._events) > max(1024, self.n // 256):  # joining copies every event
            self.contents()

    def contents(self) -> Entries:
        if not self._events:
            return Entries.none(len(self._sizes))
        self._events = deque([Entries.joined(self._events)])
        return self._events[0]

    def like(self, *sizes: int) -> Ledger[Store]:
        return LastLedger(self.window, self._new_store, *sizes)

    def oldest(self, events: int) -> Entries:
        parts = [Entries.none(len(self._sizes))]
        for part in self._events:
            if events <= 0:
                break
            parts.append(part[:events])
            events -= len(part)
        return Entries.joined(parts)

    def _pop(self, events: int) -> list[Entries]:
        popped = []
        while events > 0:
            part = self._events.popleft()
            if len(part) > events:
                self._events.appendleft(part[events:])
            popped.append(part[:events])
            events -= len(part)
        return popped


class DecayLedger(Ledger[Store]):
    """Gives new events ever larger weights, rather than shrinking all the old ones each time."""

    window: Decay

    def __init__(self, window: Decay, store: type[Store], *sizes: int) -> None:
        super().__init__(store, *sizes)
        self.window = window
        self.clock = DecayClock(window)

    @property
    def scale(self) -> float:
        return self.clock.scale

    def add_events(self, events: Entries, times: Any = None) -> None:
        counted = events.codes.min(axis=0) >= 0
        moments = self.clock.moments(times, counted)
        if len(moments):
            self.advance(int(moments.max()))
            events = events.counted()
            for start in range(0, len(events), _CACHED):
                part = slice(start, start + _CACHED)
                self.add(events[part].scaled(self.clock.boost(moments[part])))

    def advance(self, moment: int) -> None:
        factor = self.clock.advance(moment)
        if factor is not None:
            shrunk = self._cells.entries().scaled(factor)
            self._cells = self._new_store(*self._sizes)
            self._cells.add(shrunk)

    def present(self) -> Entries:
        return self._cells.entries().scaled(self.scale)

    def like(self, *sizes: int) -> Ledger[Store]:
        twin = DecayLedger(self.window, self._new_store, *sizes)
        twin.clock.now, twin.clock.landmark = self.clock.now, self.clock.landmark
        return twin
