"""Which windows can be judged: those that are over, and whose labels have come."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from streamcm.analysis.alerts.history import History
from streamcm.arrays import Array, ranks_in
from streamcm.counting.axes.panes import TIMELESS
from streamcm.counting.retention.expiry import pane_of_clock
from streamcm.counting.settings import Settings
from streamcm.errors import InputError, shown
from streamcm.inputs.times.reader import TimeReader
from streamcm.inputs.times.windows import Window
from streamcm.query.completeness import are_incomplete

_NEARLY_FULL = 0.8
_RECENT_WINDOWS = 7


def closed_before(
    history: History, settings: Settings, window: Window, complete: bool | None, now: Any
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


def labels_have_come(history: History, final_before: int | None) -> Array:
    """For each row. Nothing after a window that still waits is judged, so verdicts stand."""
    ends = history.ends[history.windows]
    waits = are_incomplete(history.slices, ends, history.labelled, history.events, final_before)
    if final_before is None:
        return ~waits
    rows, waiting = np.arange(len(history)), np.append(0, waits.cumsum())
    settled: Array = waiting[rows + 1] == waiting[rows - ranks_in(history.slices)]
    return settled
