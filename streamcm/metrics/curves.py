"""ROC, precision-recall and calibration curves."""

from __future__ import annotations

from numbers import Integral
from typing import NamedTuple

import numpy as np

from streamcm.arrays import Array, ratio, run_starts
from streamcm.errors import InputError, shown
from streamcm.metrics.score_cells import DOUBT, ScoreCells

MOST_BANDS = 1000


class RocCurve(NamedTuple):
    fpr: Array
    tpr: Array
    thresholds: Array


class PrecisionRecallCurve(NamedTuple):
    precision: Array
    recall: Array
    thresholds: Array


class CalibrationCurve(NamedTuple):
    observed: Array
    predicted: Array
    amounts: Array


def precisions(cells: ScoreCells) -> Array:
    """With each level as the threshold."""
    hits, false_alarms = (s.rate * s.level_totals for s in (cells.positives, cells.negatives))
    return ratio(hits, hits + false_alarms, 1.0)


def calibration(cells: ScoreCells, bands: int) -> tuple[Array, Array, Array, Array]:
    """For each filled band of probability: its group, summed probability, positives and amount."""
    if isinstance(bands, bool) or not isinstance(bands, Integral) or not 1 <= bands <= MOST_BANDS:
        raise InputError(f"bands must be a whole number from 1 to 1,000, not {shown(bands)}")
    lowest = cells.axis.probabilities[cells.bins]
    firsts = run_starts(cells.groups, (np.arange(1, bands) / bands).searchsorted(lowest, "right"))
    doubt = cells.sums[DOUBT]
    probability = np.where(cells.axis.leans_positive[cells.bins], cells.amounts - doubt, doubt)
    predicted, observed, amounts = (
        np.add.reduceat(values, firsts)
        for values in (probability, cells.amounts * cells.positive, cells.amounts)
    )
    return cells.groups[firsts], predicted, observed, amounts


# The curves are of one group, with their points in scikit-learn's order.


def roc_curve(cells: ScoreCells) -> RocCurve:
    fpr, tpr = (
        np.append(0.0, side.rate[::-1]) * (1 if side.total.any() else np.nan)
        for side in (cells.negatives, cells.positives)
    )
    return RocCurve(fpr, tpr, np.append(np.inf, cells.axis.edges[cells.levels.bins[::-1]]))


def precision_recall_curve(cells: ScoreCells) -> PrecisionRecallCurve:
    return PrecisionRecallCurve(
        np.append(precisions(cells), 1.0),
        roc_curve(cells).tpr[::-1],
        cells.axis.edges[cells.levels.bins],
    )


def calibration_curve(cells: ScoreCells, bands: int) -> CalibrationCurve:
    _, predicted, observed, amounts = calibration(cells, bands)
    predicted, observed, amounts = (part[amounts > 0] for part in (predicted, observed, amounts))
    return CalibrationCurve(observed / amounts, predicted / amounts, amounts)
