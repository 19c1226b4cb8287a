"""Metrics by window of event time and by slice."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self

from streamcm.accumulators.base import Accumulator, check_mergeable
from streamcm.accumulators.matrix_reads import tally_of
from streamcm.counting.columns import check_lengths
from streamcm.counting.interrupts import uninterrupted
from streamcm.counting.labels import can_be_a_key
from streamcm.monitoring.counts import Export, MonitorCounts
from streamcm.monitoring.expiry import Expiry, latest_pane
from streamcm.monitoring.large_batches import LARGE_BATCH, counted_apart
from streamcm.monitoring.outcomes import Reading
from streamcm.monitoring.queries import OWN_WINDOW, Changes, answer
from streamcm.monitoring.settings import MAX_SLICES, Settings
from streamcm.monitoring.single_events import (
    LONGEST_TAIL,
    ROW_SHIFT,
    SLICE_SHIFT,
    checked_event,
    checked_predictions,
    count_tail,
    event_fields,
)
from streamcm.monitoring.tables import batch_columns, event_values
from streamcm.monitoring.view import View, time_range, unreadable
from streamcm.monitoring.windows import Window

if TYPE_CHECKING:
    import pyarrow as pa

_HAS_GIL = getattr(sys, "_is_gil_enabled", lambda: True)()


class Monitor(Accumulator):
    """One mergeable state that answers "how did the model do, each hour, in each country?".

    >>> monitor = Monitor(true="label", pred="guess", time="ts", window="1h", by="country")
    >>> monitor.update({"label": "cat", "guess": "cat", "ts": "2026-01-01 09:30", "country": "DE"})
    >>> monitor.results(["accuracy"], window=None).to_pylist()
    [{'country': 'DE', 'n': 1, 'accuracy': 1.0}]

    true, pred, score, weight, time, by: columns; "payload.label" reaches into a record.
    threshold: with `score`, an event is predicted positive when its score is at least this.
    scale:     "probability", or "logit" for any real score.
    curves:    False keeps only the matrix at `threshold`: far smaller, but without AUC.
    multilabel: True if `true` and `pred` hold lists of labels, or their separator in text.
    window:    `Tumbling`, `Sliding`, a length such as "1h", or None for all time.
    positive, labels, ignore: as for `ConfusionMatrix`.
    input_tz, time_format: how to read times that do not say.
    keep:      how long to keep windows apart; older ones fold into one row.
    bad_rows:  "skip" tallies a row with an unreadable value, which is otherwise refused.
    """

    def __init__(
        self,
        *,
        true: str,
        pred: str | None = None,
        score: str | None = None,
        threshold: float | None = None,
        scale: str = "probability",
        curves: bool = True,
        multilabel: bool | str = False,
        weight: str | None = None,
        time: str | None = None,
        window: Window | str | None = None,
        by: str | Iterable[str] | None = None,
        positive: Any = None,
        labels: Iterable[Any] | None = None,
        ignore: Any = None,
        input_tz: str | None = None,
        time_format: str | None = None,
        keep: str | timedelta | None = None,
        max_slices: int = MAX_SLICES,
        bad_rows: str = "raise",
    ) -> None:
        keywords = {name: value for name, value in locals().items() if name != "self"}
        self._start(MonitorCounts(Settings.checked(**keywords)))

    def _start(self, counts: MonitorCounts) -> None:
        settings = self.settings = counts.settings
        self._counts, self._lock = counts, threading.Lock()
        self._expiry, counts.is_share = Expiry(), False
        self._tail: list[Any] = []
        # A value's share of an event's number, for the values that `update` has checked.
        self._rows: dict[Any, int] = {}
        self._columns = checked_predictions(counts)
        self._slices: dict[Any, int] = {}
        self._fields = event_fields(settings)

    @classmethod
    def _around(cls, counts: MonitorCounts) -> Self:
        monitor = cls.__new__(cls)
        monitor._start(counts)
        return monitor

    def update(self, event: Mapping[str, Any]) -> None:
        """Count one event: a mapping of column names to values."""
        is_flat, true, pred, time, get_slice, get_numbers, read_time = self._fields
        try:
            if is_flat:
                codes = self._rows[event.get(true)] + self._columns[event[pred]]
                micros = 0 if time is None else read_time(event[time])
            else:
                codes = self._rows[true(event)] + self._columns[pred(event)]
                micros = 0 if time is None else read_time(time(event))
            codes += self._slices[get_slice(event)]
            if micros is not None:
                tail = self._tail
                # Each is one step, which the GIL keeps whole.
                if get_numbers is None:
                    tail += micros, codes
                else:
                    tail += (micros, codes) + get_numbers(event)  # noqa: RUF005
                if len(tail) < LONGEST_TAIL:
                    return
        except (LookupError, TypeError, ValueError, AttributeError):
            micros = None
        with self._lock:
            if micros is None:
                self._update_checked(event)
            if len(self._tail) >= LONGEST_TAIL:
                self._settled(exactly=False)

    def update_many(self, batch: Any) -> None:
        """Count a table (Arrow, pandas, Polars), a dict of columns or a list of events.

        If the batch is refused, none of it counts.
        """
        columns = batch_columns(batch, self.settings.columns, self._required())
        if (rows := check_lengths(columns)) >= LARGE_BATCH:
            self._absorb_counts(counted_apart(self.settings, columns, rows))
            return
        with self._lock:
            self._counts.add(columns)
            self._expiry.run_if_due(self._counts, exactly=False)

    def results(
        self,
        metrics: str | Sequence[str] | None = None,
        *,
        by: str | Iterable[str] | None = None,
        window: Window | str | None = OWN_WINDOW,
        start: Any = None,
        end: Any = None,
        where: Mapping[str, Any] | None = None,
        cumulative: bool = False,
        per_class: bool = False,
        interval: float | None = None,
    ) -> pa.Table:
        """A row for each window and slice that has events, in order.

        by:         the slice columns to keep; all by default, and [] rolls every slice up.
        window:     coarser windows to cut the panes into, or None for all time together.
        start, end: the range of time, on pane boundaries.
        where:      `{column: value or values}`, the slices to take.
        cumulative: each row totals everything up to its window's end.
        per_class:  a row for each class, whose `n` is its true events.
        interval:   a confidence level, for the columns METRIC_low, METRIC_high and sparse.
        """
        options = cumulative, per_class, interval
        return answer(self, None, metrics, by, window, start, end, where, *options)

    def alerts(self, rules: Any, **options: Any) -> pa.Table:
        """A row for each incident that the rules find. See `Drop` and its neighbours."""
        from streamcm.monitoring.alerts.incidents import alerts

        return alerts(self, rules, **options)

    def changes(self) -> Changes:
        """A cursor whose `results` gives only the windows that changed since it last asked."""
        return Changes(self)

    def snapshot(
        self, start: Any = None, end: Any = None, where: Mapping[str, Any] | None = None
    ) -> Any:
        """The immutable matrix of the events from `start` to just before `end`, in those slices."""
        with self._lock:
            counts = self._settled()
            view = View(counts, *time_range(counts, start, end, self.settings.window)).freeze(
                counts
            )
        return view.snapshot(where)

    def latest(self, where: Mapping[str, Any] | None = None) -> Any:
        """The snapshot of the newest window. A stray time far beyond the rest is passed over."""
        window = self.settings.window
        with self._lock:
            counts = self._settled()
            pane = None if window is None else latest_pane(counts)
            if window is None or pane is None:
                view = View(counts)
            else:
                starts, ends = window.covering([pane])
                view = View(counts, int(starts[0, 0]), int(ends[0, 0]))
            view.freeze(counts)
        return view.snapshot(where)

    @property
    def tally(self) -> dict[str, int]:
        """The rows received, those counted, and the rest by reason."""
        with self._lock:
            counts = self._settled()
            reasons = unreadable(counts)
            return tally_of(counts.events - reasons.total(), reasons + counts.left_out)

    @property
    def label_tally(self) -> dict[str, int] | None:
        """As `tally`, for labels that were joined by id; None if they came with the predictions."""
        status = self._counts.label_status
        return None if status is None else status.tally

    @property
    def join_tally(self) -> dict[str, int] | None:
        """How many predictions hold the default label, and how many ids have expired."""
        status = self._counts.label_status
        return None if status is None else dict(status.predictions)

    def plot(
        self, metrics: str | Sequence[str] | None = None, axes: Any = None, **query: Any
    ) -> Any:
        """Draw `results(metrics, **query)` over time, a line for each slice. Returns the axes."""
        from streamcm.display.timeline import results_timeline

        return results_timeline(self.results(metrics, **query), axes)

    def __repr__(self) -> str:
        settings, tally = self.settings, self.tally
        parts = {"window": settings.window, "by": list(settings.by), **tally}
        described = ", ".join(f"{name}={value!r}" for name, value in parts.items() if value != [])
        return f"<Monitor {described}>"

    def _reading(self) -> Reading:
        with self._lock:
            return self._settled().outcomes.reading()

    def _required(self) -> tuple[str, ...]:
        """Keys whose absence from the first events can only be a mistake in their name."""
        if self._counts.events or self._tail:
            return ()
        optional = self.settings.true, *self.settings.by
        return tuple(name for name in self.settings.columns if name not in optional)

    def _update_checked(self, event: Any) -> None:
        settings = self.settings
        values = event_values(event, settings.columns, self._required())
        checked = checked_event(self._counts, values)
        if isinstance(checked, str):
            self._counts.left_out[checked] += 1
            return
        self._tail.extend(checked)
        keys = [
            values[name] for name in (settings.true, settings.pred or settings.true, *settings.by)
        ]
        if not settings.multilabel and _HAS_GIL and all(map(can_be_a_key, keys)):
            slice_code, rest = divmod(checked[1], 1 << SLICE_SHIFT)
            row, column = divmod(rest, 1 << ROW_SHIFT)
            slice_key = (
                tuple(keys[2:]) if len(keys) > 3 else keys[2] if settings.by else type(event)
            )
            self._slices[slice_key] = slice_code << SLICE_SHIFT
            if settings.pred is not None:
                self._columns[keys[1]] = column
            self._rows[keys[0]] = row << ROW_SHIFT

    def _settled(self, *, exactly: bool = True) -> MonitorCounts:
        """The counts with every event in them. Hold the lock."""
        if self._tail:
            self._count_tail()
        self._expiry.run_if_due(self._counts, exactly=exactly)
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
        counts = MonitorCounts(self.settings)
        counts.absorb(self._export())
        return self._around(counts)

    def _absorb(self, other: Any) -> None:
        check_mergeable(self, other, Monitor)
        export = other._export()
        with self._lock:
            self._settled(exactly=False).absorb(export)
            self._expiry.run_if_due(self._counts, exactly=False)

    def _absorb_counts(self, counts: MonitorCounts) -> None:
        """Add counts that nobody else holds."""
        counts.check_not_day_numbers()
        with self._lock:
            ours = self._settled(exactly=False)
            if ours.is_untouched:
                self._counts, counts.is_share = counts, False
            else:
                ours.absorb(counts.export())
            self._expiry.run_if_due(self._counts, exactly=False)
