"""Cells under a retention: every event, the latest n, or all with fading weights.

A ledger knows nothing of what its cells mean, but for which of them count each event once. Where
an event has several, they come together, with that one last.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.cells import Cells, FrozenCells
from streamcm.counting.entries import Entries
from streamcm.counting.retention.decay_clock import DecayClock
from streamcm.counting.retention.windows import Decay, Last
from streamcm.counting.rows import Rows
from streamcm.errors import InputError

# A decayed class below this weight is gone: any lighter, and floats lose their precision.
FADED = 1e-280
_CACHED = 1 << 14  # cells whose weights stay in the cache
_NOT_BY_TIME = "belongs to decay by time, as in Decay(half_life='10m')"

CountsEvents = Callable[[Array], Array | None]


class Kept(NamedTuple):
    """What a ledger has besides its present cells, or under a retention in their place."""

    expired: int = 0
    decayed: bool = False  # even if the weights no longer fade, as in a snapshot
    heaviest_reverted: float = 0.0
    cells: Entries | None = None
    dates: Array | None = None  # under decay by time, the moment as of which each has its weights
    clock: dict[str, Any] | None = None

    def mapped(self, *tables: Array) -> Kept:
        return (
            self if self.cells is None else Kept(*self[:3], self.cells.mapped(*tables), *self[4:])
        )


class Ledger:
    """Keeps every event."""

    n = expired = 0
    decayed, heaviest_reverted = False, 0.0
    scale = 1.0  # from the weights of `cells` to the present ones

    def __init__(self, sizes: tuple[int, ...], counts_events: CountsEvents) -> None:
        self._sizes, self._counts_events = sizes, counts_events
        self._cells = Cells(*sizes)

    @property
    def cells(self) -> Cells:
        return self._cells

    def replace(self, cells: Cells) -> None:
        """With the same events under other codes."""
        self._cells, self._sizes = cells, ()

    def reserve(self, *sizes: int) -> None:
        if sizes != self._sizes:
            self._cells.reserve(*sizes)
            self._sizes = sizes

    def moment(self, time: object) -> int:
        """When an event happened, if that matters."""
        if time is not None:
            raise InputError(f"t= {_NOT_BY_TIME}")
        return 0

    def moments(self, times: object, rows: Rows) -> Array | None:
        """The same for the rows of a batch that count."""
        self.moment(times)
        return None

    def run_on_to(self, time: object) -> None:
        raise InputError(f"advance {_NOT_BY_TIME}")

    def add_events(self, parts: Iterable[Entries], moments: Array | None) -> None:
        """Count events in their order, but for those with a negative code."""
        raise NotImplementedError

    def present(self, firsts: Array | None = None) -> FrozenCells:
        return self.cells.frozen(firsts)

    def kept(self, windowed: bool) -> Kept:
        return Kept(self.expired, self.decayed, self.heaviest_reverted)

    def restore(self, kept: Kept, parts: Sequence[Entries], events: int) -> None:
        """Add what another ledger has `kept`, with any cells that are not in that."""
        for part in parts:
            self._cells.add(part)
        self.n += events if kept.cells is None else 0
        self.expired += kept.expired
        self.decayed |= kept.decayed
        self.heaviest_reverted = max(self.heaviest_reverted, kept.heaviest_reverted)

    def _ends(self, cells: Entries) -> Array | None:
        """Where each event's cells stop, unless each has just one."""
        marks = self._counts_events(cells.codes[-2])
        return None if marks is None else np.flatnonzero(marks) + 1

    def _events_in(self, cells: Entries) -> int:
        marks = self._counts_events(cells.codes[-2])
        return int((cells.events if marks is None else cells.events[marks]).sum())


class LastLedger(Ledger):
    """Keeps the events themselves, so that each can leave exactly when its turn comes."""

    def __init__(self, sizes: tuple[int, ...], counts_events: CountsEvents, window: Last) -> None:
        super().__init__(sizes, counts_events)
        self.window = window
        self._events: deque[tuple[Entries, Array | None]] = deque()  # with their `_ends`
        self._stale, self._unread = False, window.n  # events since the cells were last read

    @property
    def cells(self) -> Cells:
        self._unread = 0
        if self._stale:
            self._cells = Cells(*self._sizes)
            self._cells.add(self._contents())
            self._stale = False
        return self._cells

    def add_events(self, parts: Iterable[Entries], moments: Array | None) -> None:
        for part in parts:
            self._add(part.counted())

    def _add(self, cells: Entries) -> None:
        ends, room = self._ends(cells), self.window.n
        if not (arrived := len(cells if ends is None else ends)):
            return
        first = 0 if arrived <= room else arrived - room if ends is None else ends[-room - 1]
        cells = cells[first:]
        cells = Entries(
            cells.codes.copy(),
            copy(cells.counts),
            {name: s.copy() for name, s in cells.sums.items()},
        )
        self._events.append((cells, self._ends(cells)))
        leaving = self._pop(self.n + min(arrived, room) - room)
        self.expired += max(self.n + arrived - room, 0)
        self.n = min(self.n + arrived, room)
        # Taking a weight away leaves rounding residue, so those cells are recounted when read.
        self._stale |= bool(leaving and (cells.sums or self._cells.has_sums))
        self._unread += arrived
        self._stale |= self._unread >= room  # and then recounting is the cheaper
        if not self._stale:
            self._cells.add(Entries.joined([cells, *(part.negated() for part in leaving)]))
        if len(self._events) > max(1024, self.n // 256):  # joining copies every event
            self._contents()

    def kept(self, windowed: bool) -> Kept:
        return Kept(self.expired, cells=self._contents() if windowed else None)

    def restore(self, kept: Kept, parts: Sequence[Entries], events: int) -> None:
        self.add_events([kept.cells] if kept.cells else [], None)
        self.expired = kept.expired

    def oldest(self, cells: int) -> Entries:
        parts = [Entries.none(len(self._sizes))]
        for part, _ in self._events:
            if cells <= 0:
                break
            parts.append(part[:cells])
            cells -= len(part)
        return Entries.joined(parts)

    def _contents(self) -> Entries:
        if not self._events:
            return Entries.none(len(self._sizes))
        cells = Entries.joined([part for part, _ in self._events])
        self._events = deque([(cells, self._ends(cells))])
        return cells

    def _pop(self, events: int) -> list[Entries]:
        popped = []
        while events > 0:
            part, ends = self._events.popleft()
            size, stop = len(part if ends is None else ends), len(part)
            if size > events:
                stop = events if ends is None else int(ends[events - 1])
                self._events.appendleft(
                    (part[stop:], None if ends is None else ends[events:] - stop)
                )
            popped.append(part[:stop])
            events -= size
        return popped


class DecayLedger(Ledger):
    """Gives new events ever larger weights, rather than shrinking all the old ones each time."""

    decayed = True

    def __init__(self, sizes: tuple[int, ...], counts_events: CountsEvents, window: Decay) -> None:
        super().__init__(sizes, counts_events)
        self.window, self.clock = window, DecayClock(window)

    @property
    def scale(self) -> float:  # type: ignore[override]
        return self.clock.scale

    def add_events(self, parts: Iterable[Entries], moments: Array | None) -> None:
        for cells in map(Entries.counted, parts):
            if not len(cells):
                continue
            ages = self._places(cells) + (self.clock.now or 0) + 1
            self.advance(int(ages[-1]))
            for start in range(0, len(cells), _CACHED):
                part = slice(start, start + _CACHED)
                self._cells.add(cells[part].scaled(self.clock.boost(ages[part])))
            self.n += int(ages[-1] - ages[0]) + 1

    def quiet_span(self) -> tuple[int, int]:
        """From when and up to when an event is sure to change no other's weight."""
        first = (self.clock.now or 0) + 1
        return first, first + int(
            min(self.clock.room(), 2**60) if self.clock.now else min(self.clock.half_life, 2**60)
        )

    def _places(self, cells: Entries) -> Array:
        """For each cell, the place of its event among those that the cells are of."""
        ends = self._ends(cells)
        places = np.arange(len(cells if ends is None else ends))
        return places if ends is None else places.repeat(np.diff(ends, prepend=0))

    def advance(self, moment: int) -> None:
        factor = self.clock.advance(moment)
        if factor is not None:
            shrunk = self._cells.entries().scaled(factor)
            self._cells = Cells(*self._sizes)
            self._cells.add(shrunk)

    def present(self, firsts: Array | None = None) -> FrozenCells:
        return self._cells.frozen(firsts).scaled(self.scale)

    def kept(self, windowed: bool) -> Kept:
        if not windowed:
            return Kept(decayed=True)
        clock = {"now": self.clock.now, "landmark": self.clock.landmark}
        return Kept(decayed=True, cells=self._cells.entries(), clock=clock)

    def restore(self, kept: Kept, parts: Sequence[Entries], events: int) -> None:
        assert kept.cells is not None
        assert kept.clock is not None
        self.clock.now, self.clock.landmark = kept.clock["now"], kept.clock["landmark"]
        self._cells.add(kept.cells)
        self.n = events
