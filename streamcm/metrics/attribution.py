"""A change between two sets of counts, split into traffic mix and change within slices.

With w a slice's share of the traffic and q a cell's share of its slice, the cell's share of all
changes by mean(w) * change(q) + change(w) * mean(q), exactly. A metric that is a mean over
events inherits that split; any other follows it through its slope midway between the two sides.
"""

from __future__ import annotations

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from streamcm.arrays import Array, ratio
from streamcm.metrics.margins import Margins
from streamcm.metrics.question import Question

_NUMBERS_AT_ONCE = 1 << 19
_STEP = 1e-6  # of the classes concerned
_BY_CHANCE = 0.01  # how often a pair may be named where all moved alike


class Shift(NamedTuple):
    """Each cell's share of all events midway between the sides, and the two parts of its change."""

    middle: Array
    mix: Array
    within: Array


def shift_of(slices: Array, amounts: Array) -> Shift:
    """`amounts` is (before and after, cells). A slice on one side only is a change of mix."""
    totals = np.array([np.bincount(slices, side)[slices] for side in amounts])
    traffic = totals / amounts.sum(axis=1, keepdims=True)
    shares = ratio(amounts, totals)
    shares = np.where(np.isnan(shares), np.nan_to_num(shares[::-1]), shares)
    usual_traffic, usual_shares = traffic.mean(axis=0), shares.mean(axis=0)
    return Shift(
        usual_traffic * usual_shares,
        (traffic[1] - traffic[0]) * usual_shares,
        usual_traffic * (shares[1] - shares[0]),
    )


def beyond_class_mix(groups: Array, change: Array, middle: Array) -> Array:
    """The part of each cell's change that its group's growing or shrinking does not give."""
    growth = ratio(np.bincount(groups, change), np.bincount(groups, middle), 0.0)
    rest: Array = change - growth[groups] * middle
    return rest


def stands_out(
    top: int, pulls: Array, true: Array, is_error: Array, amounts: Array, events: Array
) -> bool:
    """Whether one cell of a slice moved more than its rivals, by more than chance explains.

    Its rivals are the other errors of its true class, and the likeliest of each other class.
    `amounts` and `events` are (before and after, cells).
    """
    rivals = np.flatnonzero(is_error & (np.arange(len(true)) != top))
    if not (pulls[rivals] > 0).any():
        return True
    sizes, counts = (np.array([np.bincount(true, s)[true] for s in a]) for a in (amounts, events))
    rates = ratio(amounts, sizes, 0.0)
    changes = (rates[1] - rates[0]) * np.sign(rates[1, top] - rates[0, top])
    pooled = ratio(amounts.sum(axis=0), sizes.sum(axis=0), 0.0)
    variances = pooled * (1 - pooled) * ratio(1.0, counts, 0.0).sum(axis=0)
    z = NormalDist().inv_cdf(1 - _BY_CHANCE / (len(rivals) + 1))
    rivals = rivals[np.argsort(-changes[rivals], kind="stable")]
    own, others = rivals[true[rivals] == true[top]], rivals[true[rivals] != true[top]]
    for group in own, others[np.sort(np.unique(true[others], return_index=True)[1])]:
        if len(group):
            typical = group[len(group) // 2]
            if changes[top] - changes[typical] <= z * (variances[top] + variances[typical]) ** 0.5:
                return False
    return True


def slopes(question: Question, code: int, margins: Margins, true: Array, predicted: Array) -> Array:
    """How fast the metric moves as events join each of these cells of one matrix."""
    base, classes = margins.answer(question, code), len(margins.tp)
    sizes = margins.tp + margins.fp + margins.fn
    result, at_once = np.zeros(len(true)), max(_NUMBERS_AT_ONCE // classes, 1)
    for start in range(0, len(true), at_once):
        rows, columns = true[start : start + at_once], predicted[start : start + at_once]
        steps = _STEP * np.minimum(sizes[rows], sizes[columns])
        tp, fp, fn = (np.tile(p, (len(rows), 1)) for p in (margins.tp, margins.fp, margins.fn))
        each, missed = np.arange(len(rows)), steps * (rows != columns)
        tp[each, rows] += steps - missed
        fn[each, rows] += missed
        fp[each, columns] += missed
        moved = Margins(tp, fp, fn, margins.averaged).answer(question, code)
        result[start : start + at_once] = ratio(moved - base, steps, 0.0)
    return np.nan_to_num(result)
