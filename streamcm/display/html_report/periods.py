"""The page's axis of time: windows, pooled where they are too many, and without strays."""

from __future__ import annotations

from itertools import chain, count
from typing import Any

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.axes.panes import TIMELESS
from streamcm.counting.rows import PANE, SLICE
from streamcm.display.series import breaks, strays
from streamcm.display.text import counted
from streamcm.inputs.times.windows import Tumbling, Window
from streamcm.inputs.times.zones import iso_time
from streamcm.query.view import View
from streamcm.query.window_plan import WindowPlan

_ROUND_NUMBERS = (1, 2, 3, 4, 6, 12, 24, 48, 72, 168)


class Calendar:
    """The panes that belong on the axis. The rest count in the totals alone."""

    def __init__(self, view: View, window: Window, chosen_slices: Array) -> None:
        self._view, self._window, self.notes = view, window, list[str]()
        self._step = Tumbling(window.every, window.tz)
        events = np.zeros(len(view.starts))
        for part in view.cells.chunks():
            amounts = part.events * chosen_slices[part.codes[SLICE]]
            events += np.bincount(part.codes[PANE], amounts, len(events))
        steps = WindowPlan(view, self._step)
        if events[steps.first == 0].any():
            self.notes.append(
                "Events older than keep=, or in a window that the range cuts through, count in "
                "the totals but are not drawn over time."
            )
        self._drawn = (events > 0) & (steps.first > 0)
        if self._drawn.any():
            places = steps.first[self._drawn]
            far = strays(steps.starts[places], steps.ends[places], events[self._drawn])
            self._drawn[self._drawn] = ~far
            if far.any():
                first = wall_time(steps.starts[places[far].min()], window.tz)
                self.notes.append(
                    f"Not drawn over time, but in the totals: "
                    f"{counted(len(set(places[far])), 'window')} far from the rest, from {first}."
                )

    def periods(self, most: int) -> tuple[WindowPlan, int]:
        """A plan with at most so many periods, and how many steps each pools, or 0 for none."""
        windows, plan = self._plan(self._window), self._plan(self._step)
        # Sliding windows that reach past the newest pane are mostly still to come.
        windows.shown &= windows.ends <= plan.ends[-1]
        if windows.shown[1:].sum() <= most:
            return windows, 0
        starts, ends = plan.starts[1:], plan.ends[1:]
        # Counted from the epoch, so that a refresh leaves the periods where they were.
        steps = np.round(starts / self._step.nominal_pane).astype(np.int64)
        sizes = chain(_ROUND_NUMBERS, (_ROUND_NUMBERS[-1] << n for n in count(1)))
        size = next(size for size in sizes if len(np.unique(steps // size)) <= max(most, 2))
        _, firsts, pools = np.unique(steps // size, return_index=True, return_inverse=True)
        plan.first[self._drawn] = pools[plan.first[self._drawn] - 1] + 1
        plan.starts = np.append(TIMELESS, starts[firsts])
        plan.ends = np.append(TIMELESS, np.maximum.reduceat(ends, firsts))
        plan.shown = np.ones(len(plan.starts), bool)
        return plan, size

    def _plan(self, window: Window) -> WindowPlan:
        return WindowPlan(self._view, window, panes=self._drawn)


def axis(starts: Array, ends: Array, window: Window, clock: int | None) -> dict[str, Any]:
    """Each period's bounds in milliseconds and on the wall clock, where lines must lift, and the
    latest by the stream's `clock`.
    """
    latest = len(ends) if clock is None else int(ends.searchsorted(clock, "right"))
    if latest < len(starts) and clock is not None and starts[latest] > clock:
        latest = max(latest - 1, 0)
    times = [[wall_time(at, window.tz) for at in edge.tolist()] for edge in (starts, ends)]
    return {
        "starts": (starts // 1000).tolist(),
        "ends": (ends // 1000).tolist(),
        "from": times[0],
        "to": times[1],
        "latest": min(latest, len(ends) - 1),
        "breaks": breaks(starts, ends, np.zeros(len(starts))).tolist(),
    }


def wall_time(micros: int, zone: str) -> str:
    day, clock = iso_time(int(micros), zone).split("T")
    return f"{day} {clock.replace('-', '+').partition('+')[0]}".removesuffix(":00")
