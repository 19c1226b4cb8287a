"""What the page shows of one window and slice: its matrix, its curves or its labels."""

from __future__ import annotations

from typing import Any

import numpy as np

from streamcm.accumulators.multilabel import MultilabelReads
from streamcm.accumulators.score_reads import ScoreReads
from streamcm.arrays import Array
from streamcm.counting.entries import Entries
from streamcm.metrics.margins import one_against_rest
from streamcm.metrics.question import ask

# A matrix is whole up to MOST_CLASSES. Of a larger one, CHOSEN_CLASSES are shown.
MOST_CLASSES, CHOSEN_CLASSES, MOST_PAIRS = 20, 12, 10
MOST_LABELS = 15
_CURVE_POINTS = 60


def plain(values: Array, digits: int = 4) -> list[Any]:
    """Lists for JSON. Undefined values are None, and small ones keep their leading digits."""
    if values.dtype.kind != "f":
        return list(values.tolist())
    defined = np.isfinite(values)
    size = np.where(defined & (values != 0), abs(values), 1).clip(min=1e-200)
    scale = 10.0 ** (digits - np.floor(np.log10(size * 100)).clip(max=0))
    rounded = (np.round(values * scale) / scale).astype(object)
    rounded[~defined] = None
    return list(rounded.tolist())


def matrices(cells: Entries, classes: int) -> list[Any]:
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


def curves_or_labels(frozen: Any) -> Any:
    if isinstance(frozen, MultilabelReads):
        return _worst_labels(frozen)
    return _curves(frozen) if isinstance(frozen, ScoreReads) and frozen.n else None


def _curves(scores: ScoreReads) -> dict[str, Any]:
    roc, ranking = scores.roc_curve(), scores.precision_recall_curve()
    calibration = scores.calibration_curve()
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


def _worst_labels(sets: MultilabelReads) -> list[Any]:
    """Rows of a label's place, precision, recall, F1, TP, FP and FN."""
    _, outcomes = sets._by_label()
    values = np.array([one_against_rest(ask(m), *outcomes) for m in ("precision", "recall", "f1")])
    # A label that never occurred has no F1, and NaN sorts last.
    places = np.lexsort([-(outcomes[0] + outcomes[2]), values[-1]])[:MOST_LABELS]
    places = places[np.isfinite(values[-1, places])]
    columns = places.tolist(), *plain(values[:, places]), *plain(outcomes[:3, places])
    return list(zip(*columns, strict=True))
