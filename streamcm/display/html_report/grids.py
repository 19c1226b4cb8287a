"""What the page shows of each slice and period: metrics, and a matrix, curves or labels."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.entries import Entries
from streamcm.display.html_report.periods import axis
from streamcm.display.report import ranked_labels
from streamcm.errors import InputError
from streamcm.kinds.reading import Reading
from streamcm.kinds.scores import ScoreReading
from streamcm.kinds.sets import SetReading
from streamcm.metrics import curves
from streamcm.metrics.catalog import METRICS
from streamcm.metrics.intervals import normal_quantile
from streamcm.metrics.score_cells import ScoreCells
from streamcm.query.grouped import Grouped, Part, SliceGroups
from streamcm.query.view import View
from streamcm.query.waiting import Waiting, incomplete_keys
from streamcm.query.window_plan import WindowPlan

LEVEL = 0.95

# A matrix is whole up to MOST_CLASSES. Of a larger one, CHOSEN_CLASSES are shown.
MOST_CLASSES, CHOSEN_CLASSES, MOST_PAIRS = 20, 12, 10
MOST_LABELS = 15
_CURVE_POINTS, _DIGITS = 60, 4


class Grids:
    """Every grid is read from one view, so they agree while the monitor moves on."""

    def __init__(self, view: View, metrics: Sequence[str]) -> None:
        self._view, self._reading, self._metrics = view, view.reading, metrics
        # Their intervals are a formula. The others' are resampled.
        self.shares = [name for name in metrics if name in METRICS and METRICS[name].share]
        self._has_matrix = False
        with suppress(InputError):  # sets, and scores without a threshold, have no matrix
            self._has_matrix = bool(view.reading.as_matrix(""))
        self.labels = list(view.reading.labels)
        if self._has_matrix and view.unanswered():
            self.labels.append(None)

    def bytes_each(self, intervals: Sequence[str] = ()) -> int:
        """About what one slice and period adds to the page."""
        classes = len(self._reading.labels) if self._has_matrix else 0
        is_whole = classes <= MOST_CLASSES
        cell = 3 if self._view.settings.weight is None else 8
        cells = classes**2 if is_whole else (CHOSEN_CLASSES + 1) ** 2 + 4 * MOST_PAIRS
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
        grouped = Grouped(self._view, plan, groups)
        for part in grouped.labelled():
            periods, slices, cells = part
            for asked, z in ((intervals, normal_quantile(LEVEL)), (others, None)):
                if asked:
                    measured = grouped.measure(part, asked, False, z)
                    n[slices, periods] = measured.n
                    for name in values.keys() & measured.metrics:
                        values[name][slices, periods] = measured.metrics[name]
            for name, made in (
                ("matrices", matrices and self._matrices(cells)),
                ("extras", extras and self._extras(grouped, part)),
            ):
                if made:
                    found[name][slices, periods] = np.fromiter(made, object, len(made))
        if (self._reading.rows < 0).any():
            incomplete = incomplete_keys(grouped)
            for name in names[len(self._metrics) :]:
                values[name][np.divmod(incomplete, groups.count)[::-1]] = np.nan
            waiting = Waiting(grouped)
            np.add.at(unlabelled, np.divmod(waiting.keys, groups.count)[::-1], waiting.cells.events)
        return {"n": n, "unlabelled": unlabelled, "values": values, **found}

    def _matrices(self, cells: Entries) -> list[Any]:
        if not self._has_matrix:
            return []
        return matrices_of(self._reading.pairs(cells), len(self.labels))

    def _extras(self, grouped: Grouped, part: Part) -> list[Any]:
        if not isinstance(self._reading, ScoreReading | SetReading):
            return []
        cells = part.cells
        if self._view.unknowns and self._view.settings.curves:  # an open metric has no curve
            is_open = np.isnan(grouped.measure(part, ["roc_auc"], False).metrics["roc_auc"])
            cells = cells[~is_open[cells.codes[0]]]
        edges = cells.codes[0].searchsorted(np.arange(len(part.windows) + 1))
        parts = (cells[own] for own in map(slice, edges[:-1], edges[1:]))
        return [curves_or_labels(self._reading, p.at(*p.codes[1:]).as_one_group()) for p in parts]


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
    data["values"] = {name: plain(v[:, kept]) for name, v in grid["values"].items()}
    for name in ("unlabelled", "matrices", "extras"):
        if grid[name].astype(bool).any():
            data[name] = grid[name][:, kept].tolist()
    return data


def plain(values: Array) -> list[Any]:
    """Lists for JSON. Undefined values are None, and small ones keep their leading digits."""
    if values.dtype.kind != "f":
        return list(values.tolist())
    defined = np.isfinite(values)
    size = np.where(defined & (values != 0), abs(values), 1).clip(min=1e-200)
    scale = 10.0 ** (_DIGITS - np.floor(np.log10(size * 100)).clip(max=0))
    rounded = (np.round(values * scale) / scale).astype(object)
    rounded[~defined] = None
    return list(rounded.tolist())


def matrices_of(cells: Entries, classes: int) -> list[Any]:
    """For each group of (group, true, predicted) cells, its matrix row by row, or an excerpt."""
    groups, rows, columns = cells.codes
    count, amounts = int(groups[-1]) + 1, cells.amounts
    if classes <= MOST_CLASSES:
        places = (groups.astype(np.int64) * classes + rows) * classes + columns
        grids = np.bincount(places, amounts, count * classes**2).astype(amounts.dtype)
        return plain(grids.reshape(count, -1))
    edges = groups.searchsorted(np.arange(count + 1))
    parts = map(slice, edges[:-1], edges[1:])
    return [_excerpt(rows[part], columns[part], amounts[part], classes) for part in parts]


def _excerpt(rows: Array, columns: Array, amounts: Array, classes: int) -> dict[str, Any]:
    """The classes of the largest errors, then all others as one; and those errors."""
    errors = np.flatnonzero((rows != columns) & (amounts > 0))
    errors = errors[np.argsort(-amounts[errors], kind="stable")[: 4 * CHOSEN_CLASSES]]
    support = np.bincount(rows, amounts)
    confused = np.stack([rows[errors], columns[errors]], axis=1).ravel().tolist()
    chosen = dict.fromkeys(confused)
    if len(chosen) < CHOSEN_CLASSES:
        largest = np.argsort(-support, kind="stable")[:CHOSEN_CLASSES]
        chosen |= dict.fromkeys(largest[support[largest] > 0].tolist())
    kept = sorted(list(chosen)[:CHOSEN_CLASSES])
    places, side = np.full(classes, len(kept)), len(kept) + 1
    places[kept] = np.arange(len(kept))
    grid = np.bincount(places[rows] * side + places[columns], amounts, side**2)
    top = errors[:MOST_PAIRS]
    sizes = plain(np.stack([amounts[top], support[rows[top]].astype(amounts.dtype)]))
    return {
        "classes": kept,
        "cells": plain(grid.astype(amounts.dtype)),
        "pairs": list(zip(rows[top].tolist(), columns[top].tolist(), *sizes, strict=True)),
    }


def curves_or_labels(reading: Reading, cells: Entries) -> object:
    """For one group."""
    if isinstance(reading, SetReading):
        return _worst_labels(reading.groups(cells).outcomes())
    if isinstance(reading, ScoreReading) and reading.bins and len(cells):
        return _curves(reading.histograms(cells).scores)
    return None


def _curves(scores: ScoreCells) -> dict[str, Any]:
    roc, ranking = curves.roc_curve(scores), curves.precision_recall_curve(scores)
    calibration = curves.calibration_curve(scores, 10)
    # The last point of precision and recall is a convention, and has no threshold.
    return {
        "roc": _thinned(*roc),
        "precision": _thinned(ranking.recall[:-1], ranking.precision[:-1], ranking.thresholds),
        "calibration": plain(np.stack([calibration.predicted, calibration.observed])),
    }


def _thinned(x: Array, y: Array, thresholds: Array) -> list[Any]:
    """Points evenly spaced along the curve."""
    points = np.stack([x, y, np.where(abs(thresholds) < 1e300, thresholds, np.nan)])
    if len(x) > _CURVE_POINTS:
        along = np.append(0, np.nan_to_num(np.hypot(np.diff(x), np.diff(y))).cumsum())
        points = points[:, np.unique(along.searchsorted(np.linspace(0, along[-1], _CURVE_POINTS)))]
    return plain(points)


def _worst_labels(outcomes: Array) -> list[Any]:
    """Rows of a label's place, precision, recall, F1, TP, FP and FN."""
    values, order = ranked_labels(outcomes)
    places = order[np.isfinite(values[-1, order])][:MOST_LABELS]
    columns = places.tolist(), *plain(values[:, places]), *plain(outcomes[:3, places])
    return list(zip(*columns, strict=True))
