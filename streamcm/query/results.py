"""The table of metrics by window and slice."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from streamcm.arrays import Array, run_starts
from streamcm.counting.axes.panes import TIMELESS
from streamcm.counting.cells import Cells, FrozenCells
from streamcm.counting.entries import Entries
from streamcm.counting.rows import COLUMN, PANE, ROW, SLICE
from streamcm.errors import InputError, shown
from streamcm.inputs.arrow import to_arrow, values_to_arrow
from streamcm.inputs.times.durations import DAY
from streamcm.inputs.times.reader import EARLIEST, LATEST
from streamcm.query.view import View
from streamcm.query.waiting import Waiting, incomplete_keys
from streamcm.query.window_plan import WindowPlan

_CELLS_AT_ONCE = 1 << 20


class SliceGroups:
    """Slices rolled up to some of their columns, in sorted order with empty values last."""

    def __init__(self, view: View, by: Sequence[str], where: Mapping[str, Any] | None) -> None:
        columns = [view.slice_values(name) for name in by]
        keys = list(zip(*columns, strict=True)) if columns else [()] * view.slice_count
        groups = sorted(set(keys), key=lambda key: [(value is None, value) for value in key])
        places = {key: place for place, key in enumerate(groups)}
        self.count = len(groups)
        self.of_slice = np.array([places[key] for key in keys], np.int32)
        self.of_slice[~view.chosen_slices(where)] = -1
        self.columns = {
            name: values_to_arrow([key[place] for key in groups]) for place, name in enumerate(by)
        }


def grouped_cells(
    view: View, plan: WindowPlan, groups: SliceGroups, *, in_order: bool = True
) -> Iterator[tuple[Array, Array, Entries]]:
    """Runs of groups: each one's window and slices, and its (group, row, column) cells."""
    tables = plan.first, groups.of_slice, view.reading.rows, view.reading.columns
    if in_order or plan.span > 1 or any(np.bincount(t[t >= 0]).max(initial=0) > 1 for t in tables):
        parts = _added_up(view, plan, groups)
    else:  # no two cells meet, so they can be read as they are stored
        parts = (part.mapped(*tables).counted() for part in view.cells.chunks(whole_axes=2))
    for part in filter(len, parts):
        pairs = part.codes[PANE].astype(np.int64) * groups.count + part.codes[SLICE]
        starts = run_starts(pairs)
        group = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(pairs)))
        windows, slices = part.codes[PANE, starts], part.codes[SLICE, starts]
        yield windows, slices, part.at(group, part.codes[ROW], part.codes[COLUMN])


def _added_up(view: View, plan: WindowPlan, groups: SliceGroups) -> Iterator[Entries]:
    for panes in _pane_runs(view, plan):
        cells = Cells(len(plan.starts), groups.count, *view.reading.sizes)
        for part in view.resolved(plan.first, groups.of_slice, panes):
            cells.add(part)
        if plan.span > 1:
            cells = _moving_sums(cells, plan)
        yield from cells.frozen(np.flatnonzero(plan.shown)).chunks(whole_axes=2)


def results_table(
    view: View,
    plan: WindowPlan,
    groups: SliceGroups,
    metrics: Sequence[str],
    per_class: bool,
    z: float | None = None,
) -> pa.Table:
    names = [name + end for name in metrics for end in ("", "_low", "_high")[: 3 if z else 1]]
    row_keys, parts = [np.empty(0, np.int64)], []
    # Seeded resampling depends on the order of a group's cells.
    for windows, slices, cells in grouped_cells(view, plan, groups, in_order=per_class or bool(z)):
        parts.append(measured := view.reading.measure(cells, metrics, per_class, z))
        row_keys.append((windows.astype(np.int64) * groups.count + slices)[measured.groups])
    keys = np.concatenate(row_keys)
    order = keys.argsort(kind="stable")
    keys = measured_keys = keys[order]
    grouped = partial(grouped_cells, plan=plan, groups=groups)
    waiting = None if view.label_status is None else Waiting(view, plan, grouped, groups.count)
    if z is not None and len(incomplete := incomplete_keys(view, plan, grouped, groups.count)):
        for own, part in zip(row_keys[1:], parts, strict=True):
            for name in set(names) - set(metrics):
                part.metrics[name] = np.where(np.isin(own, incomplete), np.nan, part.metrics[name])
    if waiting is not None and not per_class:  # a window with no label yet has a row too
        keys = np.union1d(keys, waiting.keys)

    def column(arrays: list[Any], nothing: Any) -> pa.Array:
        values = np.concatenate(arrays)[order] if arrays else np.full(0, nothing)
        if len(keys) > len(values):
            values, found = (
                np.full(len(keys), nothing if values.dtype.kind in "fb" else 0, values.dtype),
                values,
            )
            values[keys.searchsorted(measured_keys)] = found
        return to_arrow(values)

    windows, slices = np.divmod(keys, max(groups.count, 1))
    columns = key_columns(plan, groups, windows, slices)
    if per_class:
        places = column([part.classes for part in parts], 0)
        columns.append(("label", values_to_arrow(view.reading.labels).take(places)))
    columns.append(("n", column([part.n for part in parts], 0)))
    if view.settings.weight is not None:
        columns.append(("total_weight", column([part.total_weight for part in parts], 0.0)))
    columns += [(name, column([part.metrics[name] for part in parts], np.nan)) for name in names]
    if z is not None and metrics:
        columns.append(("sparse", column([part.metrics["sparse"] for part in parts], False)))
    if any(part.unanswered.any() for part in parts):
        columns.append(("unanswered", column([part.unanswered for part in parts], 0)))
    return named_table(columns + (waiting.columns(keys, windows) if waiting else []))


def key_columns(
    plan: WindowPlan, groups: SliceGroups, windows: Array, slices: Array
) -> list[tuple[str, pa.Array]]:
    columns = []
    if plan.window is not None:
        # The last window of 9999 ends where no datetime can follow.
        margin = 0 if plan.window.tz == "UTC" else DAY
        kind = pa.timestamp("us", plan.window.tz)
        for name, times in (("window_start", plan.starts), ("window_end", plan.ends)):
            instants = times.clip(EARLIEST + margin, LATEST - margin)[windows]
            columns.append((name, to_arrow(instants, times[windows] != TIMELESS, kind)))
    return columns + [(n, values.take(to_arrow(slices))) for n, values in groups.columns.items()]


def named_table(columns: list[tuple[str, pa.Array]]) -> pa.Table:
    names = [name for name, _ in columns]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"the slice column {shown(name)} has the name of a result; rename it")
    return pa.Table.from_arrays([column for _, column in columns], names)


def _pane_runs(view: View, plan: WindowPlan) -> Iterator[Array]:
    """Panes in runs of whole windows, so that memory follows the run and not the monitor."""
    panes = np.flatnonzero(plan.first >= 0)
    if plan.span > 1:
        yield panes
        return
    sizes = np.bincount(plan.first[panes], view.cells.sizes(panes), len(plan.starts))
    runs = (sizes.cumsum() // _CELLS_AT_ONCE)[plan.first[panes]]
    for run in np.unique(runs):
        yield panes[runs == run]


def _moving_sums(cells: Cells, plan: WindowPlan) -> Cells:
    """Each window's cells added to those of the next `span` - 1 windows.

    The reach doubles at each step, so a long span costs its logarithm, and nothing is ever
    subtracted, so weights leave no residue.
    """
    places = np.arange(len(plan.starts), dtype=np.int32)

    def add_later(target: Cells, source: FrozenCells, by: int) -> None:
        later = np.where(places + by < len(places), places + by, -1).astype(np.int32)
        if by and not plan.cumulative:
            later[0] = -1  # what expired belongs to no window
        for part in source.chunks():
            target.add(part.mapped(later).counted())

    single, reach = cells.frozen(), 1
    for bit in f"{plan.span:b}"[1:]:
        add_later(cells, cells.frozen(), reach)
        reach *= 2
        if bit == "1":
            add_later(cells, single, reach)
            reach += 1
    return cells
