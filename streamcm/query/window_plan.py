"""Which result windows there are, and which panes each one sums."""

from __future__ import annotations

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.axes.panes import TIMELESS
from streamcm.errors import InputError
from streamcm.inputs.times.windows import Tumbling, Window, iso
from streamcm.query.view import View


class WindowPlan:
    """Windows in order of time, after the timeless row at place 0.

    A pane belongs to `span` neighbouring windows, from `first[pane]` on; or to none, for -1.
    Only the windows marked `shown` give rows.
    """

    def __init__(
        self,
        view: View,
        window: Window | None,
        *,
        cumulative: bool = False,
        panes: Array | None = None,
        with_baselines: bool = False,
    ) -> None:
        """Of the marked `panes`, or all in range. Baselines lie before the horizon."""
        panes = view.in_range if panes is None else panes
        horizon = None if with_baselines else view.horizon
        self.first = panes.astype(np.int32) - 1
        self.starts = self.ends = np.array([TIMELESS])
        self.shown = np.ones(1, bool)
        self.window, self.span, self.cumulative = window, 1, cumulative
        if window is None:
            return
        if cumulative:
            window = Tumbling(window.every, window.tz)
        timed = np.flatnonzero(
            panes & (view.starts >= (TIMELESS + 1 if horizon is None else horizon))
        )
        self.window, self.span = window, window.span
        _check_recut(view, window, view.starts[timed])
        steps = window.panes(view.starts[timed])[0]
        starts, ends = _covering(window, np.unique(steps))
        self.starts, self.ends = (np.concatenate([[TIMELESS], part]) for part in (starts, ends))
        self.first[timed] = self.starts.searchsorted(steps) - (self.span - 1)

        # A window that reaches outside the range, or into what expired, would be incomplete.
        earliest = max(t for t in (view.start, horizon, TIMELESS) if t is not None)
        self.shown = (self.starts >= earliest) & (view.end is None or self.ends <= view.end)
        self.shown[0] = True
        if self.span == 1:
            self.first[timed] *= self.shown[self.first[timed]]
        if cumulative:
            self.span = len(self.starts)

    def show_only_those_with(self, panes: Array) -> None:
        """Hide the windows that hold none of the marked panes."""
        firsts = self.first[panes & (self.first >= 0)]
        opened = np.bincount(firsts[firsts > 0], minlength=len(self.starts)).cumsum()
        closed = np.concatenate([np.zeros(self.span, np.int64), opened])[: len(opened)]
        changed = opened > closed
        changed[: None if self.cumulative else 1] |= (firsts == 0).any()
        self.shown &= changed
        shown_before = np.concatenate([[0], self.shown.cumsum()])
        last = np.minimum(self.first + self.span, len(self.starts))
        self.first[shown_before[last] == shown_before[self.first]] = -1


def _covering(window: Window, panes: Array) -> tuple[Array, Array]:
    """The distinct windows that hold any of these ascending panes."""
    # A pane brings no new window unless it is the first or last within a window's reach.
    stretches = panes // (max(window.span * 3 // 4, 1) * window.nominal_pane)
    edges = np.diff(stretches, prepend=TIMELESS // 2, append=-(TIMELESS // 2)) != 0
    starts, ends = window.covering(panes if window.span < 8 else panes[edges[:-1] | edges[1:]])
    starts, places = np.unique(starts, return_index=True)
    return starts, ends.ravel()[places]


def _check_recut(view: View, window: Window, starts: Array) -> None:
    own = view.settings.window
    if own is None:
        raise InputError("window= needs windows of time to cut, and this monitor has none")
    if window is own or not len(starts):
        return
    edges = np.concatenate(window.panes(starts))
    before, after = own.panes(edges)
    if (stray := np.flatnonzero(before != edges)).size:
        edge = stray[edges[stray].argmin()]
        raise InputError(
            f"{window} cannot be cut from panes of {own.every}: its boundary "
            f"{iso(edges[edge], own.tz)} falls inside one. The nearest valid boundaries are "
            f"{iso(before[edge], own.tz)} and {iso(after[edge], own.tz)}"
        )
