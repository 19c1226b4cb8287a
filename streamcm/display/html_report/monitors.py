"""What the page holds of a monitor, and what it must pool or leave out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from streamcm.counting.holder import Holder, held
from streamcm.display.html_report.grids import Grids, embedded
from streamcm.display.html_report.periods import Calendar
from streamcm.display.series import goodness, worst_first
from streamcm.display.text import clipped, value_text
from streamcm.inputs.times.windows import Window
from streamcm.query.grouped import OWN_WINDOW, Query, SliceGroups
from streamcm.query.window_plan import WindowPlan

MOST_SLICES, MOST_PERIODS = 250, 750
_BYTES_FOR_SLICES = 4_000_000


def monitor_contents(
    monitor: Holder,
    metrics: Sequence[str] | None,
    alerted: Sequence[Mapping[str, Any]],
    *,
    by: str | Iterable[str] | None = None,
    window: Window | str | None = OWN_WINDOW,
    start: Any = None,
    end: Any = None,
    where: Mapping[str, Any] | None = None,
    average_over: Iterable[Any] | None = None,
) -> dict[str, Any]:
    """`alerted` are slices to keep before any other."""
    own = monitor.settings.window
    with held(monitor) as table:
        clock = table.latest_pane() if own else None
    grouped = Query(window, by, start, end, where).of(monitor)
    view, cut, slices = grouped.view, grouped.plan.window, grouped.slices
    names, columns = view.measuring(metrics, False, average_over), list(slices.columns)
    everything = SliceGroups(view, (), where)
    everything.count = 1  # even before the first event
    whole, grids = WindowPlan(view, None), Grids(view, names)

    notes, keys = list[str](), list[list[str]]()
    made = {"total": embedded(grids.grid(whole, everything, names))}
    if columns:
        keys = _keep_the_worst(grids, whole, slices, names[0], alerted, notes)
    if keys:
        made["slices"] = embedded(grids.grid(whole, slices, grids.shares))
    if cut is not None:
        calendar = Calendar(view, cut, everything.of_slice >= 0)
        notes += calendar.notes
        plan, pooled = calendar.periods(MOST_PERIODS)
        made["totalByTime"] = embedded(grids.grid(plan, everything, grids.shares), plan, clock)
        if pooled:
            notes.append(f"Too many windows to draw: each point pools {pooled:,} x {cut.every}.")
        if keys:
            room = _BYTES_FOR_SLICES // len(keys)
            plan, more = calendar.periods(min(room // grids.bytes_each(), MOST_PERIODS))
            has_room = plan.shown.sum() * grids.bytes_each(grids.shares) <= room
            grid = grids.grid(plan, slices, grids.shares if has_room else (), extras=False)
            made["slicesByTime"] = embedded(grid, plan, clock)
            if more != pooled:
                notes.append(
                    f"For single slices, each point and matrix pools {more:,} x {cut.every}. "
                    "Fewer slices or a shorter range would show every window."
                )
    return {
        "metrics": names,
        "labels": grids.labels,
        "grids": made,
        "by": list(map(value_text, columns)),
        "slices": keys,
        "window": cut and {"name": _window_name(cut), "zone": cut.tz},
        "facts": _facts(monitor, where, view.reading.over),
        "weighted": monitor.settings.weight is not None,
        "notes": notes,
    }


def _keep_the_worst(
    grids: Grids,
    whole: WindowPlan,
    slices: SliceGroups,
    metric: str,
    alerted: Sequence[Mapping[str, Any]],
    notes: list[str],
) -> list[list[str]]:
    """Narrow `slices` to those that the page has room for, and give their values as text."""
    columns = [map(value_text, values.to_pylist()) for values in slices.columns.values()]
    keys = list(zip(*columns, strict=True))
    kept = np.unique(slices.of_slice[slices.of_slice >= 0])
    if len(kept) > MOST_SLICES:
        grid = grids.grid(whole, slices, matrices=False, extras=False)
        values, events = grid["values"][metric][kept, 0], grid["n"][kept, 0]
        order = worst_first(goodness(metric, values), events, kept, np.zeros(len(kept)))
        wanted = {tuple(value_text(s.get(name)) for name in slices.columns) for s in alerted}
        notes.append(
            f"Of {len(kept):,} slices, {MOST_SLICES} are listed: those with alerts firing, then "
            f"the worst by {metric}. The totals include them all."
        )
        kept = np.sort(sorted(order, key=lambda place: keys[place] not in wanted)[:MOST_SLICES])
    places = np.full(slices.count + 1, -1, np.int32)
    places[kept] = np.arange(len(kept))
    slices.of_slice, slices.count = places[slices.of_slice], len(kept)
    return [list(keys[place]) for place in kept]


def _window_name(window: Window) -> str:
    return f"{window.length} windows" + (f", every {window.every}" if window.span > 1 else "")


def _facts(monitor: Holder, where: Mapping[str, Any] | None, over: list[Any] | None) -> list[str]:
    settings = monitor.settings
    facts = [
        f"{', '.join(map(value_text, settings.predictions))} against {value_text(settings.true)}"
    ]
    if settings.threshold is not None:
        facts.append(f"threshold {settings.threshold:g}")
    if settings.rules.positive is not None:
        facts.append(f"positive: {value_text(settings.rules.positive)}")
    if settings.weight is not None:
        facts.append(f"weighted by {value_text(settings.weight)}")
    if over is not None:
        facts.append(f"averages over {', '.join(map(value_text, over))}")
    for name, values in (where or {}).items():
        listed = values if isinstance(values, list | tuple | set) else [values]
        facts.append(f"only {value_text(name)} = {', '.join(map(value_text, listed))}")
    return [clipped(fact, 120) for fact in facts]
