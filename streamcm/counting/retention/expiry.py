"""Which panes are recent: the latest of the stream, and those that `keep=` lets go."""

from __future__ import annotations

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.axes.panes import TIMELESS
from streamcm.counting.retention.stream_clock import clock_of
from streamcm.counting.settings import Settings
from streamcm.counting.table import Table
from streamcm.inputs.times.durations import microseconds


def latest_pane(counts: Table) -> int | None:
    """The start of the pane in which the stream's clock stands."""
    panes = counts.panes
    events = counts.activity().events[: len(panes)]
    return pane_of_clock(counts.settings, panes.starts(), events, panes.horizon, expires=False)


def pane_of_clock(
    settings: Settings, starts: Array, events: Array, horizon: int | None, *, expires: bool
) -> int | None:
    """For panes or windows in any order, of which those before `horizon` may have been folded."""
    assert settings.window is not None
    is_timed, reached = (starts != TIMELESS) & (events > 0), None
    if horizon is not None and settings.keep and events[~is_timed].any():
        is_timed &= starts >= horizon
        reached = horizon + microseconds(settings.keep, "keep")
    order = np.flatnonzero(is_timed)[starts[is_timed].argsort()]
    earlier, tick = int(events[~is_timed].sum()), settings.window.nominal_pane
    return clock_of(
        starts[order], events[order], tick, earlier=earlier, reached=reached, expires=expires
    )


class Expiry:
    """Expiry passes over every cell, so between reads it waits for several new panes."""

    def __init__(self) -> None:
        self._panes, self._events = 0, -1

    def run_if_due(self, counts: Table, *, exactly: bool) -> None:
        if counts.settings.keep is None or counts.events == self._events:
            return
        if exactly or len(counts.panes) > 1.125 * self._panes + 2:
            _expire(counts)
            self.note(counts)

    def note(self, counts: Table) -> None:
        """Nothing more expires until these counts change."""
        self._panes, self._events = len(counts.panes), counts.events


def _expire(counts: Table) -> None:
    """Fold the panes that ended `keep` or more before the pane of the stream's clock began."""
    window, keep = counts.settings.window, counts.settings.keep
    if window is None or keep is None:
        return
    starts = counts.panes.starts()
    events = counts.activity().events[: len(starts)]
    clock = pane_of_clock(counts.settings, starts, events, counts.panes.horizon, expires=True)
    ends = window.panes(starts[(starts != TIMELESS) & (events > 0)])[1]
    # The horizon stops where the folded panes do, so a merge folds no more than is needed.
    expired = ends[:0] if clock is None else ends[ends <= clock - microseconds(keep, "keep")]
    counts.move_horizon(int(expired.max()) if len(expired) else None)
