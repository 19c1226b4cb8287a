"""Kappa for ordered classes, in time that follows the cells, not classes squared."""

from __future__ import annotations

import numpy as np

from streamcm.arrays import Array, ratio
from streamcm.metrics.question import Question


def ordinal_kappa(
    question: Question, cells: Array, amounts: Array, matrices: int, grades: int
) -> Array:
    """One value a matrix. `cells` has three rows: matrix, true grade and predicted grade.

    A prediction of `grades` or more is off the scale, and as wrong as one can be.
    """
    matrix, true, predicted = cells.astype(np.int64)
    power = question.metric.power
    shares = ratio(amounts, np.bincount(matrix, amounts, matrices)[matrix], 0.0)
    off_scale = predicted >= grades
    distance = np.where(off_scale, grades - 1, abs(true - predicted))
    observed = np.bincount(matrix, shares * distance**power, matrices)

    def by_grade(grade: Array, weights: Array) -> Array:
        flat = np.bincount(matrix * grades + grade, weights, matrices * grades)
        return flat.reshape(matrices, grades)

    truth = by_grade(true, shares)
    guesses = by_grade(np.minimum(predicted, grades - 1), shares * ~off_scale)
    expected = _distance_upward(truth, guesses, power) + _distance_upward(guesses, truth, power)
    expected = expected + np.bincount(matrix, shares * off_scale, matrices) * (grades - 1) ** power
    return ratio(expected - observed, expected, question.undefined)


def _distance_upward(lower: Array, upper: Array, power: int) -> Array:
    """The sum over i < j of lower[i] * upper[j] * (j - i) ** power."""
    # Summing twice gives distances; a third time gives triangular numbers, hence squares.
    distances = lower.cumsum(axis=1).cumsum(axis=1)
    if power == 2:
        distances = 2 * distances.cumsum(axis=1) - distances
    result: Array = (distances[:, :-1] * upper[:, 1:]).sum(axis=1)
    return result
