"""The table of metrics by window and slice."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamcm.arrays import Array
from streamcm.counting.axes.panes import TIMELESS
from streamcm.errors import InputError, shown
from streamcm.inputs.arrow import to_arrow, values_to_arrow
from streamcm.inputs.times.durations import DAY
from streamcm.inputs.times.reader import EARLIEST, LATEST
from streamcm.metrics.names import metric_named, needs_scores
from streamcm.query.grouped import Grouped, SliceGroups
from streamcm.query.waiting import Waiting, incomplete_keys
from streamcm.query.window_plan import WindowPlan


def results_table(
    grouped: Grouped, metrics: Sequence[str], per_class: bool, z: float | None = None
) -> pa.Table:
    view, plan, groups = grouped.view, grouped.plan, grouped.slices
    grouped.check_size(per_class)
    names = [name + end for name in metrics for end in ("", "_low", "_high")[: 3 if z else 1]]
    row_keys, parts = [np.empty(0, np.int64)], []
    needs_sums = z or any(needs_scores(m) and not metric_named(m).order_doubt for m in metrics)
    # Seeded resampling depends on the order of a group's cells.
    for part in grouped.labelled(in_order=per_class or bool(z), sums=None if needs_sums else ()):
        parts.append(measured := view.reading.measure(part.cells, metrics, per_class, z))
        row_keys.append(grouped.keys(part)[measured.groups])
    keys = np.concatenate(row_keys)
    order = keys.argsort(kind="stable")
    keys = measured_keys = keys[order]
    waiting = None if view.label_status is None else Waiting(grouped)
    if z is not None and len(incomplete := incomplete_keys(grouped)):
        for own, found in zip(row_keys[1:], parts, strict=True):
            for name in set(names) - set(metrics):
                found.metrics[name] = np.where(
                    np.isin(own, incomplete), np.nan, found.metrics[name]
                )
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
