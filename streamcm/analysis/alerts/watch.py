"""One look at a monitor: which windows can be judged, and the alarms that a series raises."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from streamcm.analysis.alerts.baselines import (
    Baseline,
    check_kept,
    first_windows,
    reference_of,
    saved_history,
)
from streamcm.analysis.alerts.estimated import Estimated, Interval
from streamcm.analysis.alerts.measuring import Observed
from streamcm.analysis.alerts.rules import USUAL_BASELINE
from streamcm.analysis.history import History
from streamcm.arrays import Array, ranks_in
from streamcm.counting.axes.panes import TIMELESS
from streamcm.counting.holder import Holder, table_in
from streamcm.counting.retention.baseline_panes import first_pane
from streamcm.counting.retention.expiry import pane_of_clock
from streamcm.counting.settings import Settings
from streamcm.errors import InputError, shown
from streamcm.inputs.times.reader import TimeReader
from streamcm.inputs.times.windows import Tumbling, Window
from streamcm.metrics.evidence.episodes import Reference, episodes
from streamcm.metrics.evidence.shared_swings import without_shared_swings
from streamcm.metrics.evidence.variation import Shares, learned_variation
from streamcm.query.completeness import are_incomplete

# Against a noiseless limit, successive tests overlap less and raise more separate incidents.
_PORTION_FOR_A_LIMIT = 0.65

_NEARLY_FULL = 0.8
_RECENT_WINDOWS = 7


@dataclass(frozen=True)
class Finding:
    """An incident. Times are the starts of windows; `text` and `why` leave the slice unnamed."""

    slice: int
    fired: int
    resolved: int | None
    metric: str
    value: float
    baseline: float
    text: str
    why: str | None = None
    estimate: Interval | None = None  # if it rests on one


class Alarm(NamedTuple):
    slice: int
    rows: Array  # the evidence, whose last row fired
    fired: int
    resolved: int | None
    value: float
    pooled_value: float

    def finding(
        self, metric: str, subject: str, against: str, level: float, why: str | None = None
    ) -> Finding:
        span = "" if len(self.rows) == 1 else f" over {len(self.rows)} windows"
        text = f"{subject} was {self.pooled_value:.4g}{span}, {against}"
        return Finding(self.slice, self.fired, self.resolved, metric, self.value, level, text, why)

    def estimated_finding(
        self, metric: str, against: str, level: float, estimated: Estimated
    ) -> Finding:
        last = self.rows[-1]
        found = self.finding(metric, f"estimated {metric}", against, level, estimated.grounds(last))
        value = np.nan if estimated.is_open[last] else self.value
        low, high = estimated.bounds[:, last] if estimated.is_open[last] else (value, value)
        return replace(found, value=value, estimate=(self.value, low, high))


class Watch:
    def __init__(
        self,
        monitor: Holder,
        by: Sequence[str],
        where: Mapping[str, Any] | None,
        budget: float,
        complete: bool | None,
        now: object,
        reference: object = None,
    ) -> None:
        if (own := monitor.settings.window) is None:
            raise InputError("alerts need windows of time: give time= and window= (--window)")
        # Sliding windows overlap, and would count each event's evidence many times.
        self.window = own if own.span == 1 else Tumbling(own.length, own.tz)
        self.monitor, self.where, self.reference = monitor, where, reference
        status = table_in(monitor).label_status
        self.is_joined = status is not None
        self.final_before: int | None = None if status is None else status.final_before
        history = self.history = History(monitor, self.window, by, where)
        if where and not len(history) and table_in(monitor).events:
            raise InputError(f"no slice matches where={shown(where, 200)}, so no rule could fire")
        self.judged: list[int] = []  # the first window of each test that has been made
        self.passed_over: str | None = None  # why the latest windows have no estimate
        self.closed_before = _closed_before(history, monitor.settings, self.window, complete, now)
        self.starts, self.ends = history.starts[history.windows], history.ends[history.windows]
        began = first_pane(history.starts, history.window_events, self.window, history.horizon)
        self.has_begun = (history.windows > 0) & (self.starts >= began)
        self.is_closed = self.has_begun & (self.ends <= self.closed_before)
        self.horizon = TIMELESS if history.horizon is None else history.horizon
        # The slices of each window share its budget, so later slices change no earlier verdict.
        self.budgets = budget / np.bincount(history.windows)[history.windows]

    @cached_property
    def is_final(self) -> Array:
        final: Array = self.is_closed & _labels_have_come(self.history, self.final_before)
        return final

    @cached_property
    def finest(self) -> History:
        """The same windows by every slice column."""
        return History(self.monitor, self.window, self.monitor.settings.by, self.where)

    def finer(self, rows: Array) -> Array:
        """The rows of `finest` that make up these rows of one slice."""
        finest, slices = self.finest, self._finer_slices == self.history.slices[rows[0]]
        windows = np.isin(finest.starts, self.starts[rows])
        return np.flatnonzero(slices[finest.slices] & windows[finest.windows])

    @cached_property
    def _finer_slices(self) -> Array:
        names = list(self.history.columns)
        codes = {key: code for code, key in enumerate(self.history.keys(names))}
        return np.array([codes.get(key, -1) for key in self.finest.keys(names)])

    def saved(self, baseline: int | Holder) -> History | None:
        """The history of a rule's baseline, or None if that is a number of first windows."""
        if isinstance(baseline, Holder):
            return saved_history(baseline, self.history, self.window, self.where)
        check_kept(baseline, self.monitor.settings.keep)
        return None

    def against_baseline(
        self,
        seen: Observed,
        baseline: Baseline,
        past: Observed,
        least: Array,
        portion: Array,
        doubt: Array | None = None,
    ) -> Iterator[Alarm]:
        """`past` is for the baseline's rows; `least` and `portion`, of the budget, for slices."""
        windows = baseline.history.windows[baseline.rows]
        lessons = Shares(baseline.slices, windows, past.share, past.trials)
        reference = reference_of(lessons, self.history.slice_count)
        timed = lessons.at(windows > 0), baseline.known_after[windows > 0]
        taught = timed if baseline.has_windows else None
        return self._alarms(seen, baseline.judged, reference, taught, least, portion, doubt)

    def against_limit(
        self, seen: Observed, rows: Array, limit: float, doubt: Array | None = None
    ) -> Iterator[Alarm]:
        ones = np.ones(self.history.slice_count)
        reference = Reference(limit * ones, np.inf * ones, ones, ones)
        return self._alarms(
            seen, rows, reference, None, 0 * ones, _PORTION_FOR_A_LIMIT * ones, doubt
        )

    def _alarms(
        self,
        seen: Observed,
        rows: Array,
        reference: Reference,
        taught: tuple[Shares, Array] | None,
        least: Array,
        portion: Array,
        doubt: Array | None,
    ) -> Iterator[Alarm]:
        history = self.history
        shares = Shares(history.slices, history.windows, seen.share, seen.trials)
        # With no baseline's windows to show how windows vary, the first ones judged must.
        first = shares.at(first_windows(history, rows, USUAL_BASELINE).rows)
        rows = rows[self.starts[rows] >= self.horizon]
        self.judged += [int(self.starts[rows].min())] if len(rows) else []
        judged, count = shares.at(rows), history.slice_count
        lessons, known_after = taught or (first, first.times)
        variation = learned_variation(lessons, known_after, judged, count, healthy=bool(taught))
        reference = Reference(*(column[judged.series] for column in reference))
        if taught is None:
            size = np.minimum(judged.trials, reference.trials)
            reference = Reference(reference.share, reference.trials, size, np.ones(len(rows)))
        else:
            judged = without_shared_swings(judged, reference, variation, *taught)
        budgets = self.budgets[rows] * portion[judged.series]
        doubts = 0.0 if doubt is None else doubt[rows]
        for found in episodes(judged, reference, variation, budgets, least[judged.series], doubts):
            span, last = rows[found.first : found.fired + 1], rows[found.fired]
            resolved = None if found.resolved is None else int(self.starts[rows[found.resolved]])
            pooled = float(np.average(seen.values[span], weights=seen.trials[span]))
            fired, value = int(self.starts[last]), float(seen.values[last])
            yield Alarm(int(history.slices[last]), span, fired, resolved, value, pooled)


def _closed_before(
    history: History, settings: Settings, window: Window, complete: bool | None, now: object
) -> int:
    """The instant by which a window must have ended to be over."""
    if now is not None:
        instant = TimeReader(window.tz, None).one(now)
        if instant is None:
            raise InputError(f"now: {shown(now)} is not a time")
        return int(window.panes([instant])[0][0])
    events, settings = history.window_events, replace(settings, window=window)
    clock = pane_of_clock(settings, history.starts, events, history.horizon, expires=False)
    if clock is None:
        return TIMELESS
    if complete is False:
        return clock
    timed = np.flatnonzero(events[1:]) + 1
    starts, ends, events = history.starts[timed], history.ends[timed], events[timed]
    last = int(starts.searchsorted(clock))
    recent = events[max(last - _RECENT_WINDOWS, 0) : last]
    is_full = not len(recent) or events[last] >= _NEARLY_FULL * np.median(recent)
    return int(ends[last] if complete or is_full else starts[last])


def _labels_have_come(history: History, final_before: int | None) -> Array:
    """For each row. Nothing after a window that still waits is judged, so verdicts stand."""
    ends = history.ends[history.windows]
    observable = history.events - history.unobserved
    waits = are_incomplete(history.slices, ends, history.labelled, observable, final_before)
    if final_before is None:
        return ~waits
    rows, waiting = np.arange(len(history)), np.append(0, waits.cumsum())
    settled: Array = waiting[rows + 1] == waiting[rows - ranks_in(history.slices)]
    return settled
