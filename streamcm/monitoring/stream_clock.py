"""How far a stream has come, judged so that stray timestamps cannot move it."""

from __future__ import annotations

import numpy as np

from streamcm.metrics.margins import Array

_WITNESSES = 3


def newest_pane(starts: Array, events: Array, reach: int) -> int | None:
    """The last of these ascending panes, but for a lone event or two after a gap of `reach`."""
    newest, earlier = None, 0
    for run in _runs(starts, reach):
        held = int(events[run].sum())
        if held >= min(_WITNESSES, earlier + 1):
            newest = int(starts[run.stop - 1])
        earlier += held
    return newest


def stream_clock(starts: Array, events: Array, reach: int, expired: int) -> int | None:
    """The start of the latest trusted pane that enough events have reached.

    Enough is three, or 1% of the events in the last `reach` if that is more.
    """
    trusted = _trusted_panes(starts, events, reach, expired)
    if not trusted:
        return None
    starts, events = starts[:trusted], events[:trusted]
    place = events[::-1].cumsum().searchsorted(max(_WITNESSES, _pace(starts, events, reach) // 100))
    return int(starts[-1 - place]) if place < trusted else None


def _trusted_panes(starts: Array, events: Array, reach: int, expired: int) -> int:
    """How many panes belong to the stream, rather than lying beyond it.

    Panes after a gap are trusted once they move on at a quarter of the earlier pace, or hold half
    as many events as all before them. A placeholder date or one wrong clock does neither, however
    long its events pile up.
    """
    trusted, pace, earlier = 0, 0, expired
    for run in _runs(starts, reach):
        held, own_pace = int(events[run].sum()), _pace(starts[run], events[run], reach)
        moves_on = run.stop - run.start >= _WITNESSES and 4 * own_pace >= pace
        if not trusted or (held >= _WITNESSES and (moves_on or 2 * held >= earlier)):
            trusted, pace = run.stop, own_pace
        earlier += held
    return trusted


def _pace(starts: Array, events: Array, reach: int) -> int:
    """The events in the last `reach`."""
    return int(events[starts.searchsorted(starts[-1] - reach) :].sum())


def _runs(starts: Array, reach: int) -> list[slice]:
    """The stretches of panes between gaps longer than `reach`."""
    breaks = (np.flatnonzero(np.diff(starts) > reach) + 1).tolist()
    return list(map(slice, [0, *breaks], [*breaks, len(starts)])) if len(starts) else []
