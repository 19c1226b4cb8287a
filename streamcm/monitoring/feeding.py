"""How events, batches and other monitors get into a monitor's counts, from any thread."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any, Self

from streamcm.accumulators.base import Accumulator, State, check_mergeable
from streamcm.counting.large_batches import LARGE_BATCH, counted_apart
from streamcm.counting.retention.expiry import Expiry
from streamcm.counting.settings import MonitorKeywords, Settings
from streamcm.counting.sums import Addends, outline_of, total_of
from streamcm.counting.table import Export, Table
from streamcm.inputs.columns import check_lengths
from streamcm.inputs.labels import can_be_a_key
from streamcm.inputs.numbers import HEAVIEST, as_weight
from streamcm.inputs.tables import batch_columns, event_values
from streamcm.monitoring.single_events import (
    LONGEST_TAIL,
    READ_TIME,
    ROW_SHIFT,
    SLICE_SHIFT,
    EventFields,
    checked_event,
    checked_predictions,
    count_tail,
)
from streamcm.runtime.interrupts import uninterrupted
from streamcm.runtime.threads import HAS_GIL


class Feeding(MonitorKeywords, Accumulator):
    """The half of `Monitor` that writes. The other half reads `_settled()` under the lock."""

    def _begin(self, settings: Settings) -> None:
        self._start(Table(settings))

    def _start(self, counts: Table) -> None:
        settings = self.settings = counts.settings
        self._counts, self._lock = counts, threading.Lock()
        self._expiry, counts.is_share = Expiry(), False
        self._addends: Addends | None = None  # until they are added, the counts have no cells
        self._tail: list[Any] = []
        # A value's share of an event's number, for the values that `update` has checked.
        self._rows: dict[Any, int] = {}
        self._columns = checked_predictions(counts)
        self._slices: dict[Any, int] = {}
        self._fields = EventFields(settings)

    @classmethod
    def _around(cls, counts: Table) -> Self:
        monitor = cls.__new__(cls)
        monitor._start(counts)
        return monitor

    def update(self, event: Mapping[str, Any]) -> None:
        """Count one event: a mapping of column names to values."""
        at, tail = self._fields, self._tail
        try:
            true = event.get(at.true) if at.get_true is None else at.get_true(event)
            guess = event[at.guess] if at.get_guess is None else at.get_guess(event)
            where = event[at.by] if at.get_by is None else at.get_by(event)
            codes = self._rows[true] + self._columns[guess] + self._slices[where]
            time = 0
            if at.has_time:
                time = event[at.time] if at.get_time is None else at.get_time(event)
                if not (type(time) is int and at.low < time < at.high):
                    time = at.times.one(time) - READ_TIME  # type: ignore[operator]  # None fails
            # The tail grows in one step, which the GIL keeps whole.
            if at.has_weight:
                w = event[at.weight] if at.get_weight is None else at.get_weight(event)
                if not (type(w) is float and w >= 0.0 and w <= HEAVIEST):
                    w = as_weight(w, text=True)
                tail += (time, codes, guess, w) if at.has_score else (time, codes, w)
            else:
                tail += (time, codes, guess) if at.has_score else (time, codes)
            if len(tail) < LONGEST_TAIL:
                return
            is_in_tail = True
        except (LookupError, TypeError, ValueError, AttributeError):
            is_in_tail = False
        with self._lock:
            if not is_in_tail:
                self._update_checked(event)
            if len(tail) >= LONGEST_TAIL:
                self._settled(exactly=False)

    def update_many(self, batch: Any) -> None:
        """Count a table (Arrow, pandas, Polars), a dict of columns or a list of events.

        If the batch is refused, none of it counts.
        """
        columns = batch_columns(batch, self.settings.columns, self._required())
        if len(columns[self.settings.true]) >= LARGE_BATCH:
            self._absorb_counts(counted_apart(self.settings, columns, check_lengths(columns)))
            return
        with self._lock:
            self._summed().add(columns)
            self._expiry.run_if_due(self._counts, exactly=False)

    def __add__(self, other: State) -> Self:
        # keep= bounds what there is to copy, and must expire windows as they come.
        if not isinstance(other, Feeding) or self.settings.keep is not None:
            return super().__add__(other)
        with self._lock:
            ours = (self._counts if self._addends else self._settled()).export()
            addends = self._addends or Addends.of(ours)
        theirs = other._export()
        outline, addends = outline_of(ours, theirs), addends.plus(theirs)
        if not addends.can_wait(outline):
            return self._around(total_of(addends.parts))
        total = self._around(outline)
        total._addends = addends
        return total

    def _required(self) -> tuple[str, ...]:
        """Keys whose absence from the first events can only be a mistake in their name."""
        if self._counts.events or self._tail:
            return ()
        optional = self.settings.true, *self.settings.by
        return tuple(name for name in self.settings.columns if name not in optional)

    def _update_checked(self, event: Any) -> None:
        settings = self.settings
        values = event_values(event, settings.columns, self._required())
        checked = checked_event(self._summed(), values)
        if isinstance(checked, str):
            self._counts.left_out[checked] += 1
            return
        self._tail.extend(checked)
        # Whether an event without an answer counts depends on its truth too.
        is_answered = not self._counts.outcomes.is_no_answer(checked[1] % (1 << ROW_SHIFT))
        keys = [
            values[name] for name in (settings.true, settings.pred or settings.true, *settings.by)
        ]
        if not settings.multilabel and HAS_GIL and is_answered and all(map(can_be_a_key, keys)):
            slice_code, rest = divmod(checked[1], 1 << SLICE_SHIFT)
            row, column = divmod(rest, 1 << ROW_SHIFT)
            slice_key = (
                tuple(keys[2:]) if len(keys) > 3 else keys[2] if settings.by else type(event)
            )
            self._slices[slice_key] = slice_code << SLICE_SHIFT
            if settings.pred is not None:
                self._columns[keys[1]] = column
            self._rows[keys[0]] = row << ROW_SHIFT

    def _summed(self) -> Table:
        """The counts, fit to be changed. Hold the lock."""
        if self._addends is not None:
            self._counts, self._addends = total_of(self._addends.parts), None
        return self._counts

    def _settled(self, *, exactly: bool = True) -> Table:
        """The counts with every event in them. Hold the lock."""
        if self._tail:
            self._count_tail()
        self._expiry.run_if_due(self._summed(), exactly=exactly)
        return self._counts

    @uninterrupted
    def _count_tail(self) -> None:
        # Other threads append without the lock, so the list itself must stay.
        tail = self._tail[:]
        del self._tail[: len(tail)]
        count_tail(self._counts, tail)

    def _export(self) -> Export:
        with self._lock:
            return self._settled().export()

    def _copy(self) -> Self:
        return self._around(total_of([self._export()]))

    def _absorb(self, other: Any) -> None:
        check_mergeable(self, other, Feeding)
        export = other._export()
        with self._lock:
            self._settled(exactly=False).absorb(export)
            self.settings = self._counts.settings
            self._expiry.run_if_due(self._counts, exactly=False)

    def _absorb_counts(self, counts: Table) -> None:
        """Add counts that nobody else holds."""
        counts.check_not_day_numbers()
        with self._lock:
            ours = self._settled(exactly=False)
            if ours.is_untouched:
                self._counts, counts.is_share = counts, False
            else:
                ours.absorb(counts.export())
            self._expiry.run_if_due(self._counts, exactly=False)
