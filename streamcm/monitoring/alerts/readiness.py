"""Which windows can be judged: those that are over, and whose labels have come."""

from __future__ import annotations

from typing import Any

import numpy as np

from streamcm.counting.stores import ranks_in
from streamcm.counting.timestamps import TimeReader
from streamcm.errors import InputError, shown
from streamcm.metrics.margins import Array, ratio
from streamcm.monitoring.alerts.history import History
from streamcm.monitoring.panes import TIMELESS
from streamcm.monitoring.stream_clock import stream_clock
from streamcm.monitoring.windows import Window

_STRAY_AFTER = 24  # usual gaps between windows
_NEARLY_FULL = 0.8
_RECENT_WINDOWS = 7
_COVERAGE_MEMORY = 64
_NEARLY_COVERED = 0.9


def closed_before(history: History, window: Window, complete: bool | None, now: Any) -> int:
    """The instant by which a window must have ended to be over."""
    if now is not None:
        instant = TimeReader(window.tz, None).one(now)
        if instant is None:
            raise InputError(f"now: {shown(now)} is not a time")
        return int(window.panes([instant])[0][0])
    events = np.bincount(history.windows, history.events, len(history.starts)).astype(np.int64)
    timed = np.flatnonzero(events[1:]) + 1
    if not len(timed):
        return TIMELESS
    starts, ends, folded, events = (
        history.starts[timed],
        history.ends[timed],
        events[0],
        events[timed],
    )
    pace = int(np.median(np.diff(starts))) if len(starts) > 2 else window.nominal_pane
    reach = _STRAY_AFTER * pace
    # What `keep=` has passed is the stream's own, however long the gap that folding left.
    kept = (
        0
        if history.horizon is None
        else min(int(ends.searchsorted(history.horizon, "right")), len(ends) - 1)
    )
    clock = stream_clock(starts[kept:], events[kept:], reach, int(folded))
    newest = kept if clock is None else int(starts.searchsorted(clock))
    if complete is False:
        return int(starts[newest])
    # The clock lags while few events have reached the windows that follow on from it.
    last = newest
    while last + 1 < len(starts) and starts[last + 1] == ends[last]:
        last += 1
    recent = events[max(last - _RECENT_WINDOWS, 0) : last]
    is_full = not len(recent) or events[last] >= _NEARLY_FULL * np.median(recent)
    return int(ends[last] if complete or is_full else starts[last])


def labels_have_come(history: History, final_before: int | None) -> Array:
    """For each row. Nothing after a window that still waits is judged, so verdicts stand."""
    ranks, rows = ranks_in(history.slices), np.arange(len(history))
    if final_before is not None:
        waits = (history.labelled < history.events) & (history.ends[history.windows] > final_before)
        waiting = np.append(0, waits.cumsum())
        settled: Array = waiting[rows + 1] == waiting[rows - ranks]
        return settled
    # With no date after which labels stop, the sign is coverage well below the slice's usual.
    oldest = rows - ranks.clip(max=_COVERAGE_MEMORY)
    sums = (np.append(0, counts.cumsum()) for counts in (history.labelled, history.events))
    labelled, events = (total[rows] - total[oldest] for total in sums)
    usual = ratio(labelled, events, 0.0)
    expected = usual * history.events
    by_chance = expected - 3 * np.sqrt(expected * (1 - usual))
    covered: Array = history.labelled >= np.minimum(_NEARLY_COVERED * expected, by_chance)
    return covered
