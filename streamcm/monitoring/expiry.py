"""Which panes are recent: the latest of the stream, and those that `keep=` lets go."""

from __future__ import annotations

import numpy as np

from streamcm.counting.durations import DAY, microseconds
from streamcm.metrics.margins import Array
from streamcm.monitoring.counts import MonitorCounts
from streamcm.monitoring.panes import TIMELESS
from streamcm.monitoring.rows import PANE
from streamcm.monitoring.stream_clock import stream_clock, trusted_panes

_STRAY_GAP_IN_PANES, _SHORTEST_STRAY_GAP = 100, 30 * DAY


def events_by_pane(counts: MonitorCounts) -> tuple[Array, Array]:
    """The ascending starts of the panes that have events, and how many each has."""
    starts, events = counts.panes.starts(), np.zeros(len(counts.panes), np.int64)
    for part in counts.cells.frozen().chunks():
        np.add.at(events, part.codes[PANE], part.events)
    order = starts.argsort()
    order = order[(starts[order] != TIMELESS) & (events[order] > 0)]
    return starts[order], events[order]


def latest_pane(counts: MonitorCounts) -> int | None:
    """The start of the newest pane, passing over strays that lie far beyond the rest."""
    assert counts.settings.window is not None
    reach = max(_STRAY_GAP_IN_PANES * counts.settings.window.nominal_pane, _SHORTEST_STRAY_GAP)
    starts, events = events_by_pane(counts)
    # After a real pause the stream should show at once, so any few events will do.
    trusted = trusted_panes(starts, events, reach, share=0)
    return int(starts[trusted - 1]) if trusted else None


def expire(counts: MonitorCounts) -> None:
    """Fold the panes that ended `keep` or more before the pane of the stream's clock began."""
    window, keep = counts.settings.window, counts.settings.keep
    if window is None or keep is None:
        return
    reach = microseconds(keep, "keep")
    starts, events = events_by_pane(counts)
    clock = stream_clock(starts, events, reach + 2 * window.nominal_pane)
    if clock is not None:
        ends = window.panes(starts)[1]
        # The horizon stops where the folded panes do, so a merge folds no more than is needed.
        expired = ends[ends <= clock - reach]
        if len(expired):
            counts.fold_before(int(expired[-1]))
