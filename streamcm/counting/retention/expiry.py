"""Which panes are recent: the latest of the stream, and those that `keep=` lets go."""

from __future__ import annotations

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.axes.panes import TIMELESS
from streamcm.counting.retention.stream_clock import clock_of
from streamcm.counting.settings import Settings
from streamcm.inputs.times.durations import microseconds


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


def horizon_of(settings: Settings, starts: Array, clock: int | None) -> int | None:
    """The end of the last of these panes that ended `keep` or more before that of the clock.

    The horizon stops where the folded panes do, so a merge folds no more than is needed.
    """
    if clock is None or settings.window is None or settings.keep is None:
        return None
    ends = settings.window.panes(starts[starts != TIMELESS])[1]
    expired = ends[ends <= clock - microseconds(settings.keep, "keep")]
    return int(expired.max()) if len(expired) else None
