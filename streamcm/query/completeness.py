"""Which windows of a join still wait for their labels, so that those in hand are no fair sample."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from streamcm.arrays import Array, ranks_in, ratio
from streamcm.counting.axes.panes import TIMELESS
from streamcm.counting.codes.vocabulary import MISSING
from streamcm.counting.marks import UNOBSERVED
from streamcm.counting.rows import PANE, ROW
from streamcm.counting.table import Table
from streamcm.inputs.times.windows import Window, iso

_COVERAGE_MEMORY = 64
_NEARLY_COVERED = 0.9


def are_incomplete(
    series: Array,
    ends: Array,
    labelled: Array,
    events: Array,
    final_before: int | None,
    nearly: float = _NEARLY_COVERED,
) -> Array:
    """For windows in order of their series, and then of time."""
    if final_before is not None:
        waits: Array = (labelled < events) & (ends > final_before)
        return waits
    # With no date after which labels stop, the sign is coverage well below the series' usual.
    rows = np.arange(len(series))
    oldest = rows - ranks_in(series).clip(max=_COVERAGE_MEMORY)
    sums = (np.append(0, counts.cumsum()) for counts in (labelled, events))
    covered, recent = (total[rows] - total[oldest] for total in sums)
    usual = ratio(covered, recent, 0.0)
    expected = usual * events
    by_chance = expected - 3 * np.sqrt(expected * (1 - usual))
    is_short: Array = labelled < np.minimum(nearly * expected, by_chance)
    return is_short


def incomplete_panes(counts: Table, rows: Array) -> Array:
    """Their ascending codes. `rows` are those of the counts' reading."""
    if counts.label_status is None:
        return np.empty(0, np.int64)
    starts, window = counts.panes.starts(), counts.settings.window
    labelled, events = np.zeros((2, len(starts)))
    for part in counts.frozen().chunks():
        part = counts.kind.events_in(part)
        has_label = rows[part.codes[ROW]] != MISSING
        observable = part.events - part.sum(UNOBSERVED) * ~has_label
        events += np.bincount(part.codes[PANE], observable, len(starts))
        labelled += np.bincount(part.codes[PANE], part.events * has_label, len(starts))
    order = np.flatnonzero(events)[starts[events > 0].argsort()]
    starts = starts[order]
    ends = np.full(len(order), counts.panes.horizon or -TIMELESS - 1)
    if window is not None:
        ends[starts != TIMELESS] = window.panes(starts[starts != TIMELESS])[1]
    final_before = counts.label_status.final_before
    waits = are_incomplete(0 * order, ends, labelled[order], events[order], final_before)
    return np.sort(order[waits])


def without_panes(table: Table, panes: Array) -> Table:
    export = table.export()
    cells = export.cells.only(np.setdiff1d(np.arange(len(export.starts)), panes))
    events = sum(int(table.kind.events_in(part).events.sum()) for part in cells.chunks())
    return table.filled_from(replace(export, cells=cells, events=events))


def incomplete_text(starts: Array, window: Window | None) -> str | None:
    if not len(starts):
        return None
    timed = np.sort(starts[starts != TIMELESS]).tolist()
    which = ""
    if window is not None and timed:
        first, last = (iso(start, window.tz) for start in (timed[0], timed[-1]))
        many = f"{len(timed):,} windows, from {first} to that of {last}"
        which = f" in the window of {first}" if len(timed) == 1 else f" in {many}"
    return f"Labels are incomplete{which}: no gate, explanation or interval rests on those."
