"""The table of metrics by window and slice."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from streamcm.arrays import Array
from streamcm.counting.axes.panes import TIMELESS
from streamcm.counting.marks import DEFAULTED, UNOBSERVED
from streamcm.errors import InputError, shown
from streamcm.inputs.arrow import to_arrow, values_to_arrow
from streamcm.inputs.times.durations import DAY
from streamcm.inputs.times.reader import EARLIEST, LATEST
from streamcm.metrics.names import needs_sums
from streamcm.query.grouped import Grouped, Part, SliceGroups
from streamcm.query.waiting import Waiting, incomplete_keys
from streamcm.query.window_plan import WindowPlan

if TYPE_CHECKING:
    from streamcm.analysis.estimates.estimate import Estimates


def results_table(
    grouped: Grouped,
    metrics: Sequence[str],
    per_class: bool,
    z: float | None = None,
    estimates: Estimates | None = None,
) -> pa.Table:
    view, plan, groups = grouped.view, grouped.plan, grouped.slices
    grouped.check_size(per_class)
    names = [name + end for name in metrics for end in ("", "_low", "_high")[: 3 if z else 1]]
    classes = max(len(view.reading.labels), 1) if per_class else 1
    row_keys, parts, defaults = [np.empty(0, np.int64)], [], []
    sums = None if z or any(map(needs_sums, metrics)) else ()
    # Seeded resampling depends on the order of a group's cells.
    for part in grouped.labelled(in_order=per_class or bool(z), sums=sums):
        parts.append(measured := grouped.measure(part, metrics, per_class, z))
        row_keys.append(measured.keys(classes, grouped.keys(part)))
        if view.unknowns.counts_defaults:
            defaults.append(_defaults_in(grouped, part, measured.groups))
    keys = np.concatenate(row_keys)
    order = keys.argsort(kind="stable")
    keys = measured_keys = keys[order]
    waiting = None if view.label_status is None and estimates is None else Waiting(grouped)
    if z is not None and len(incomplete := incomplete_keys(grouped)):
        for own, found in zip(row_keys[1:], parts, strict=True):
            for name in set(names) - set(metrics):
                found.metrics[name] = np.where(
                    np.isin(own // classes, incomplete), np.nan, found.metrics[name]
                )
    if waiting is not None and not per_class:  # a window with no label yet has a row too
        keys = np.union1d(keys, waiting.keys)
    unseen_keys, unseen = grouped.unobserved
    if len(unseen) and not per_class:
        keys = np.union1d(keys, unseen_keys)
    keys = keys if estimates is None else estimates.keys

    def column(arrays: list[Any], nothing: Any) -> pa.Array:
        values = np.concatenate(arrays)[order] if arrays else np.full(0, nothing)
        if len(keys) > len(values):
            values, found = (
                np.full(len(keys), nothing if values.dtype.kind in "fb" else 0, values.dtype),
                values,
            )
            values[keys.searchsorted(measured_keys)] = found
        return to_arrow(values)

    windows, slices = np.divmod(keys // classes, max(groups.count, 1))
    columns = key_columns(plan, groups, windows, slices)
    if per_class:
        places = to_arrow(keys % classes)
        columns.append(("label", values_to_arrow(view.reading.labels).take(places)))
    columns.append(("n", column([part.n for part in parts], 0)))
    if view.settings.weight is not None:
        columns.append(("total_weight", column([part.total_weight for part in parts], 0.0)))
    for metric in metrics:
        for name in (metric, f"{metric}_low", f"{metric}_high")[: 3 if z else 1]:
            columns.append((name, column([part.metrics[name] for part in parts], np.nan)))
        columns += estimates.columns_of(metric, columns[-3 if z else -1][1]) if estimates else []
    if z is not None and metrics:
        columns.append(("sparse", column([part.metrics["sparse"] for part in parts], False)))
    if any(part.unanswered.any() for part in parts):
        columns.append(("unanswered", column([part.unanswered for part in parts], 0)))
    if view.unknowns.counts_defaults:
        columns.append((DEFAULTED, column([events for events, _ in defaults], 0)))
        columns.append(("only_defaults", column([flags for _, flags in defaults], False)))
    if view.settings.unobserved is not None:
        totals = np.append(0, unseen.events.cumsum())
        first, last = (unseen_keys.searchsorted(keys // classes, end) for end in ("left", "right"))
        columns.append((UNOBSERVED, to_arrow(totals[last] - totals[first])))
    columns += waiting.columns(keys // classes, windows) if waiting else []
    return named_table(columns + ([estimates.note_column()] if estimates else []))


def _defaults_in(grouped: Grouped, part: Part, groups: Array) -> tuple[Array, Array]:
    """For these groups: how many labels are defaults, and whether a flagged class has no other."""
    view, cells = grouped.view, part.cells
    once = cells.sum(DEFAULTED) * view.reading.whole_events(cells.codes[1])
    events = np.bincount(cells.codes[0], once).round().astype(np.int64)
    return events[groups], np.isin(groups, view.unknowns.only_defaults(cells))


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
