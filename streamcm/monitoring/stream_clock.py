"""How far a stream has come, judged so that stray timestamps cannot move it."""

from __future__ import annotations

import numpy as np

from streamcm.metrics.margins import Array

_FEWEST_WITNESSES = 3


def trusted_panes(starts: Array, events: Array, reach: int, share: float = 0.5) -> int:
    """How many of these ascending panes belong to the stream, rather than lying beyond it.

    After a gap longer than `reach`, panes are trusted once they hold three events, and
    `share` of those in the last `reach` before the gap.
    """
    totals = np.concatenate([[0], events.cumsum()])
    trusted, needed = 0, 0.0
    breaks = (np.flatnonzero(np.diff(starts) > reach) + 1).tolist()
    for first, stop in zip([0, *breaks], [*breaks, len(starts)], strict=True):
        if stop > first and totals[stop] - totals[first] >= needed:
            recent = totals[stop] - totals[starts.searchsorted(starts[stop - 1] - reach)]
            trusted, needed = stop, max(recent * share, _FEWEST_WITNESSES)
    return trusted


def stream_clock(starts: Array, events: Array, reach: int) -> int | None:
    """The start of the latest trusted pane that enough events have reached.

    Enough is three, or 1% of the events in the last `reach` if that is more.
    """
    trusted = trusted_panes(starts, events, reach)
    if not trusted:
        return None
    starts, events = starts[:trusted], events[:trusted]
    recent = events[starts >= starts[-1] - reach].sum()
    place = events[::-1].cumsum().searchsorted(max(_FEWEST_WITNESSES, recent // 100))
    return int(starts[-1 - place]) if place < trusted else None
