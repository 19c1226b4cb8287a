"""A monitor's metrics and details for each slice and period, within a budget."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.entries import Entries
from streamcm.display.html_report import details
from streamcm.display.html_report.periods import axis
from streamcm.errors import InputError
from streamcm.metrics.catalog import METRICS
from streamcm.metrics.intervals import normal_quantile
from streamcm.monitoring.matrix_reading import MatrixReading
from streamcm.query.results import SliceGroups, grouped_cells
from streamcm.query.view import View, unanswered
from streamcm.query.waiting import Waiting, incomplete_keys
from streamcm.query.window_plan import WindowPlan

LEVEL = 0.95


class Grids:
    """Every grid is read from one view, so they agree while the monitor moves on."""

    def __init__(self, view: View, metrics: Sequence[str]) -> None:
        self._view, self._reading, self._metrics = view, view.reading, metrics
        # Their intervals are a formula. The others' are resampled.
        self.shares = [name for name in metrics if name in METRICS and METRICS[name].share]
        self._as_matrix: tuple[MatrixReading, Array, Array] | None = None
        with suppress(InputError):  # sets, and scores without a threshold, have no matrix
            self._as_matrix = view.reading.as_matrix("")
        self.labels = list(view.reading.labels)
        if self._as_matrix and unanswered(view):
            self.labels.append(None)

    def bytes_each(self, intervals: Sequence[str] = ()) -> int:
        """About what one slice and period adds to the page."""
        classes = len(self._reading.labels) if self._as_matrix else 0
        is_whole = classes <= details.MOST_CLASSES
        cell = 3 if self._view.settings.weight is None else 8
        cells = (
            classes**2 if is_whole else (details.CHOSEN_CLASSES + 1) ** 2 + 4 * details.MOST_PAIRS
        )
        return 8 * (len(self._metrics) + 2 * len(intervals) + 2) + cell * cells

    def grid(
        self,
        plan: WindowPlan,
        groups: SliceGroups,
        intervals: Sequence[str] = (),
        *,
        matrices: bool = True,
        extras: bool = True,
    ) -> dict[str, Any]:
        """Arrays shaped (slices, periods). `extras` are curves or the worst labels."""
        shape = groups.count, len(plan.starts)
        n, unlabelled = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
        names = [*self._metrics, *(name + end for name in intervals for end in ("_low", "_high"))]
        values = {name: np.full(shape, np.nan) for name in names}
        found = {name: np.full(shape, None) for name in ("matrices", "extras")}
        others = [name for name in self._metrics if name not in intervals]
        for periods, slices, cells in grouped_cells(self._view, plan, groups):
            for asked, z in ((intervals, normal_quantile(LEVEL)), (others, None)):
                if asked:
                    measured = self._reading.measure(cells, asked, False, z)
                    n[slices, periods] = measured.n
                    for name in values.keys() & measured.metrics:
                        values[name][slices, periods] = measured.metrics[name]
            for name, made in (
                ("matrices", matrices and self._matrices(cells)),
                ("extras", extras and self._extras(cells)),
            ):
                if made:
                    found[name][slices, periods] = np.fromiter(made, object, len(made))
        if (self._reading.rows < 0).any():
            grouped = partial(grouped_cells, plan=plan, groups=groups)
            incomplete = incomplete_keys(self._view, plan, grouped, groups.count)
            for name in names[len(self._metrics) :]:
                values[name][np.divmod(incomplete, groups.count)[::-1]] = np.nan
            waiting = Waiting(self._view, plan, grouped, groups.count)
            np.add.at(
                unlabelled, np.divmod(waiting.keys, groups.count)[::-1], waiting._cells.events
            )
        return {"n": n, "unlabelled": unlabelled, "values": values, **found}

    def _matrices(self, cells: Entries) -> list[Any]:
        if not self._as_matrix:
            return []
        _, true, predicted = self._as_matrix
        groups = np.arange(cells.codes[0, -1] + 1, dtype=np.int32)
        return details.matrices(cells.mapped(groups, true, predicted), len(self.labels))

    def _extras(self, cells: Entries) -> list[Any]:
        if isinstance(self._reading, MatrixReading):
            return []
        edges = cells.codes[0].searchsorted(np.arange(cells.codes[0, -1] + 2))
        parts = (cells[part] for part in map(slice, edges[:-1], edges[1:]))
        snapshots = (self._reading.snapshot(part.at(*part.codes[1:])) for part in parts)
        return list(map(details.curves_or_labels, snapshots))


def embedded(
    grid: dict[str, Any], plan: WindowPlan | None = None, clock: int | None = None
) -> dict[str, Any]:
    """A grid as JSON data, over the periods that have events; without what it has none of."""
    data: dict[str, Any] = {}
    kept: Array = np.ones(1, bool)
    if plan is not None and plan.window is not None:
        kept = (grid["n"] + grid["unlabelled"]).any(axis=0)
        data["axis"] = axis(plan.starts[kept], plan.ends[kept], plan.window, clock)
    data["n"] = grid["n"][:, kept].tolist()
    data["values"] = {name: details.plain(v[:, kept]) for name, v in grid["values"].items()}
    for name in ("unlabelled", "matrices", "extras"):
        if grid[name].astype(bool).any():
            data[name] = grid[name][:, kept].tolist()
    return data
