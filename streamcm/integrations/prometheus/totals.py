"""A monitor's or a store's cells summed over all time, reading only the panes that still change."""

from __future__ import annotations

import copy
from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from streamcm.accumulators.monitor import Monitor
from streamcm.arrays import Array
from streamcm.counting.activity import ValueEvents
from streamcm.counting.axes.panes import TIMELESS
from streamcm.counting.cells import Cells
from streamcm.counting.entries import Entries
from streamcm.counting.holder import held
from streamcm.counting.kind import predicted_in
from streamcm.counting.rows import COLUMN, PANE, ROW, SLICE
from streamcm.kinds.tables import new_table
from streamcm.query.view import View

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from streamcm.storage.sql.store import Store

_CHANGES_REMEMBERED = 30  # reads for which a pane that changed is expected to change again


@dataclass
class Recent:
    """A state at one moment, with its cells from some time on."""

    view: View
    left_out: Counter[str]
    events: int  # of all time
    parts: Iterable[tuple[Array, Entries]]  # the panes' starts, and cells that point into them
    events_in: Callable[[Entries], Entries]
    sizes: tuple[int, ...]
    arrivals: list[Any]  # classes in an order that outlives this process, if there is one


class RunningTotals:
    """Panes before a cut are summed once. If they gain an event, the total of events shows it."""

    def __init__(self) -> None:
        self._events_by_pane: dict[int, int] = {}
        self._changes: deque[int] = deque(maxlen=_CHANGES_REMEMBERED)
        self._cut, self._before, self._events_before = TIMELESS, Entries.none(3), 0

    def summed(self, read: Callable[[int], Recent]) -> tuple[Recent, Entries]:
        """The state, and its (slice, row, column) cells."""
        return self._summed(read, max(self._cut, min(self._changes, default=TIMELESS)))

    def _summed(self, read: Callable[[int], Recent], cut: int) -> tuple[Recent, Entries]:
        recent = read(self._cut)
        before, after = Cells(*recent.sizes), Cells(*recent.sizes)
        before.add(self._before)
        by_pane: Counter[int] = Counter()
        for starts, cells in recent.parts:
            is_before = (starts < cut)[cells.codes[PANE]]
            timeless = cells.at(*cells.codes[SLICE:])
            before.add(timeless[is_before])
            after.add(timeless[~is_before])
            once = recent.events_in(cells)
            events = np.zeros(len(starts), np.int64)
            np.add.at(events, once.codes[PANE], once.events)
            filled = np.flatnonzero(events)
            by_pane.update(dict(zip(starts[filled].tolist(), events[filled].tolist(), strict=True)))
        if self._cut != TIMELESS and self._events_before + by_pane.total() != recent.events:
            self._cut, self._before, self._events_before = TIMELESS, Entries.none(3), 0
            return self._summed(read, TIMELESS)
        self._cut, self._before = cut, before.entries()
        self._events_before += sum(n for start, n in by_pane.items() if start < cut)
        # A label that joins its prediction moves between cells, and no total shows that.
        if recent.view.label_status is None:
            self._note_changes(by_pane)
        after.add(self._before)
        return recent, after.entries()

    def _note_changes(self, by_pane: Counter[int]) -> None:
        known = self._events_by_pane
        if changed := [start for start, events in by_pane.items() if known.get(start) != events]:
            self._changes.append(min(changed) if known else max(changed))
        known.update(by_pane)


def recent_of_monitor(monitor: Monitor, start: int) -> Recent:
    with held(monitor) as counts:
        view = View(counts, start).freeze(counts)
        parts = ((view.starts, cells) for cells in view.cells.chunks())
        sizes = len(counts.slices), *counts.kind.sizes
        events_in = counts.kind.events_in
        return Recent(view, counts.left_out.copy(), counts.events, parts, events_in, sizes, [])


class StoreTotals:
    """Slices and classes keep the store's order, which is the same for every reader."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._start_on(None)

    def _start_on(self, server: object) -> None:
        from streamcm.storage.sql.terms import NO_LIMIT

        self.server, self._totals = server, RunningTotals()
        self._counts = new_table(replace(self._store.settings, max_slices=NO_LIMIT))
        self._codes = [np.empty(0, np.int32)] * 3
        self._arrivals: list[Any] = []

    def summed(self) -> tuple[Recent, Entries]:
        def in_one_view(connection: Connection) -> tuple[RunningTotals, tuple[Recent, Entries]]:
            if (server := self._store.database.server(connection)) != self.server:
                self._start_on(server)  # a failover may have lost some of what was summed
            totals = copy.deepcopy(self._totals)  # the database may void this read and repeat it
            return totals, totals.summed(lambda start: self._recent(connection, start))

        self._totals, found = self._store.database.read(in_one_view)
        (recent, cells), kind = found, self._counts.kind
        # What a stray is depends on all the cells, which these counts do not hold.
        recent.view.reading = kind.reading(lambda: ValueEvents([cells]).of(kind.sizes))
        return found

    def _recent(self, connection: Connection, start: int) -> Recent:
        from sqlalchemy import func, select

        from streamcm.storage.sql import blocks, reading, schema

        counts, join = self._counts, self._store.join
        self._adopt_terms(connection)
        progress = list(reading.progress_by_name(connection).values())
        counts.label_status = None if join is None else reading.label_status(progress, join)
        parts = (
            (starts, cells.mapped(np.arange(len(starts)), *self._codes))
            for starts, cells in blocks.saved(connection, start)
        )
        return Recent(
            View(counts),
            sum((part.left_out for part in progress), Counter()),
            int(connection.scalar(select(func.sum(schema.blocks.c.events))) or 0),
            parts,
            counts.kind.events_in,
            (len(counts.slices), *counts.kind.sizes),
            self._arrivals,
        )

    def _adopt_terms(self, connection: Connection) -> None:
        from sqlalchemy import select

        from streamcm.storage.sql import schema
        from streamcm.storage.sql.terms import adopt

        terms, table, settings = self._store.terms, schema.terms, self._store.settings
        columns_are_classes = settings.pred is not None and not settings.multilabel
        terms.refresh(connection)
        newer = select(table.c.axis).where(table.c.number >= sum(map(len, self._codes)))
        new: dict[int, list[Any]] = {SLICE: [], ROW: [], COLUMN: []}
        for axis in connection.scalars(newer.order_by(table.c.number)).all():
            value = terms.values(axis)[len(self._codes[axis - SLICE]) + len(new[axis])]
            new[axis].append(value)
            if axis == ROW or (axis == COLUMN and columns_are_classes):
                self._arrivals.append(value if axis == ROW else predicted_in(value))
        if any(new.values()):
            codes = adopt(self._counts, *new.values())
            self._codes = [np.append(*pair) for pair in zip(self._codes, codes, strict=True)]
