"""Which panes are recent: the latest of the stream, and those that `keep=` lets go."""

from __future__ import annotations

from streamcm.counting.durations import DAY, microseconds
from streamcm.metrics.margins import Array
from streamcm.monitoring.counts import MonitorCounts
from streamcm.monitoring.panes import TIMELESS
from streamcm.monitoring.stream_clock import newest_pane, stream_clock

_STRAY_GAP_IN_PANES, _SHORTEST_STRAY_GAP = 100, 30 * DAY


def events_by_pane(counts: MonitorCounts) -> tuple[Array, Array]:
    """The ascending starts of the panes that have events, and how many each has."""
    starts, events = counts.panes.starts(), counts.activity().events
    order = starts.argsort()
    order = order[
        ((starts != TIMELESS) & ~counts.panes.is_early(starts))[order] & (events[order] > 0)
    ]
    return starts[order], events[order]


def latest_pane(counts: MonitorCounts) -> int | None:
    """The start of the newest pane, passing over strays that lie far beyond the rest."""
    assert counts.settings.window is not None
    reach = max(_STRAY_GAP_IN_PANES * counts.settings.window.nominal_pane, _SHORTEST_STRAY_GAP)
    return newest_pane(*events_by_pane(counts), reach)


class Expiry:
    """Expiry passes over every cell, so between reads it waits for several new panes."""

    def __init__(self) -> None:
        self._panes, self._events = 0, -1

    def run_if_due(self, counts: MonitorCounts, *, exactly: bool) -> None:
        if counts.settings.keep is None or counts.events == self._events:
            return
        if exactly or len(counts.panes) > 1.125 * self._panes + 2:
            _expire(counts)
            self.note(counts)

    def note(self, counts: MonitorCounts) -> None:
        """Nothing more expires until these counts change."""
        self._panes, self._events = len(counts.panes), counts.events


def _expire(counts: MonitorCounts) -> None:
    """Fold the panes that ended `keep` or more before the pane of the stream's clock began."""
    window, keep = counts.settings.window, counts.settings.keep
    if window is None or keep is None:
        return
    reach = microseconds(keep, "keep")
    starts, events = events_by_pane(counts)
    clock = stream_clock(
        starts, events, reach + 2 * window.nominal_pane, counts.events - int(events.sum())
    )
    if clock is not None:
        ends = window.panes(starts)[1]
        # The horizon stops where the folded panes do, so a merge folds no more than is needed.
        expired = ends[ends <= clock - reach]
        if len(expired):
            counts.fold_before(int(expired[-1]))
