"""Binned scores of any number of groups: windows, slices, classes or resampled copies."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamcm.arrays import Array, ratio, run_starts
from streamcm.metrics.formulas import N

# A probability leans to one class. Its doubt is what it leaves for the other: min(p, 1 - p).
# Sums of these hold whichever class is true, and keep their digits near both 0 and 1.
SCORE_SUMS = DOUBT, SQUARED_DOUBT, LOSS_IF_RIGHT, LOSS_IF_WRONG = (
    "doubt",
    "squared_doubt",
    "loss_if_right",
    "loss_if_wrong",
)
_EPSILON = 2.0**-52  # scikit-learn clips probabilities here


def doubt_of(score: N, is_logit: bool) -> N:
    if is_logit:
        odds = np.exp(-np.abs(score))
        return odds / (1 + odds)
    return np.minimum(score, 1 - score)


def loss_of(probability: N) -> N:
    return -np.log(np.minimum(np.maximum(probability, _EPSILON), 1 - _EPSILON))


def score_terms(doubt: N) -> tuple[N, N, N, N]:
    """One event's part of each of SCORE_SUMS."""
    return doubt, doubt * doubt, loss_of(1 - doubt), loss_of(doubt)


class ScoreAxis(NamedTuple):
    """What metrics need to know of each bin."""

    edges: Array  # its lowest score
    probabilities: Array  # that score as a probability
    leans_positive: Array
    single_valued: Array  # whether it has room for one float only, so that its ties are real


class Levels(NamedTuple):
    """The filled bins of each group, ascending, with the amounts of both classes."""

    groups: Array
    bins: Array
    positives: Array
    negatives: Array
    starts: Array  # of each group


class ScoreCells:
    """Cells sorted by (group, bin), with groups counted from 0 and no gaps.

    A bin may have several cells. `positive` marks those of the positive class, `amounts` are
    counts or weights, and `sums` holds SCORE_SUMS, which the ranking metrics do without.
    """

    def __init__(
        self,
        axis: ScoreAxis,
        groups: Array,
        bins: Array,
        positive: Array,
        amounts: Array,
        sums: Mapping[str, Array],
    ) -> None:
        self.axis, self.groups, self.bins = axis, groups, bins
        self.positive, self.amounts, self.sums = positive, amounts, sums

    @cached_property
    def starts(self) -> Array:
        return run_starts(self.groups)

    def mean(self, sums: Array) -> Array:
        """Each group's total of a quantity of its cells, for one unit of weight."""
        return ratio(np.add.reduceat(sums, self.starts), np.add.reduceat(self.amounts, self.starts))

    @cached_property
    def leans_right(self) -> Array:
        right: Array = self.axis.leans_positive[self.bins] == self.positive
        return right

    @cached_property
    def levels(self) -> Levels:
        firsts = run_starts(self.groups, self.bins)
        positives, negatives = (
            np.add.reduceat(self.amounts * side, firsts) for side in (self.positive, ~self.positive)
        )
        groups = self.groups[firsts]
        return Levels(groups, self.bins[firsts], positives, negatives, run_starts(groups))

    @cached_property
    def positives(self) -> Side:
        return Side(self.levels, self.levels.positives)

    @cached_property
    def negatives(self) -> Side:
        return Side(self.levels, self.levels.negatives)

    def ranked(self, values: Array) -> Array:
        """Each group's value, or NaN for a group that lacks one of the classes."""
        return np.where((self.positives.total > 0) & (self.negatives.total > 0), values, np.nan)


class Side:
    """One class over the levels. Shares are of its total in the group, or 0 without any."""

    def __init__(self, levels: Levels, amounts: Array) -> None:
        self._levels, self._amounts = levels, amounts
        self.total = np.add.reduceat(amounts, levels.starts)
        self.level_totals = self.total[levels.groups]
        self.share = ratio(amounts, self.level_totals, 0.0)

    @cached_property
    def rate(self) -> Array:
        """The share at each level or above it: TPR or FPR with that level as the threshold."""
        if self._amounts.dtype.kind != "f":
            return ratio(self._from_top(self._amounts), self.level_totals, 0.0)
        rate: Array = self._from_top(self.share).clip(self.share, 1)
        return rate

    def _from_top(self, values: Array) -> Array:
        groups, starts = self._levels.groups, self._levels.starts
        # A slot between groups takes the running sum back to nothing, so that its rounding does
        # not grow with their number. What is left over is subtracted.
        places = np.arange(len(values)) + groups + 1
        slots = np.append(starts + np.arange(len(starts)), len(values) + len(starts))
        padded = np.zeros(len(values) + len(slots), values.dtype)
        padded[places], padded[slots[:-1]] = values, -np.add.reduceat(values, starts)
        running = padded[::-1].cumsum()[::-1]
        result: Array = running[places] - running[slots[1:]][groups]
        return result
