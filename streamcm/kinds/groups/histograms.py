"""Score metrics and their intervals, for many histograms at once."""

from __future__ import annotations

from functools import cached_property
from statistics import NormalDist

import numpy as np

from streamcm.arrays import Array, ratio, run_starts
from streamcm.counting.axes.bins import Bins
from streamcm.counting.entries import SQUARED_WEIGHT, Entries
from streamcm.kinds.groups.resampling import resampled_bounds, widened
from streamcm.metrics import score_formulas
from streamcm.metrics.catalog import SCORE_METRICS
from streamcm.metrics.intervals import FEWEST_ERRORS, FEWEST_EVENTS, Bounds
from streamcm.metrics.score_cells import SCORE_SUMS, ScoreCells

_STRAY = 1 / 20  # of z squared events: chosen by simulation


def by_group_and_bin(cells: Entries) -> Entries:
    group, positive, bins = cells.codes.astype(np.int64)
    keys = group << 32 | bins << 1 | positive
    return cells if (keys[1:] >= keys[:-1]).all() else cells[keys.argsort(kind="stable")]


class Histograms:
    """`cells` are (group, is positive, bin), sorted by group and bin, with groups from 0."""

    def __init__(self, cells: Entries, bins: Bins) -> None:
        self.cells, self._bins = cells, bins

    @cached_property
    def scores(self) -> ScoreCells:
        (groups, positive, bins), cells = self.cells.codes, self.cells
        sums = {name: cells.sum(name) for name in SCORE_SUMS}
        return ScoreCells(self._bins.axis, groups, bins, positive == 1, cells.amounts, sums)

    def total(self, values: Array) -> Array:
        return np.add.reduceat(values, self.scores.starts)

    def answer(self, name: str) -> Array:
        return SCORE_METRICS[name].of_scores(self.scores)

    def interval(self, name: str, z: float, seed: int = 0, sparse: Array | None = None) -> Bounds:
        def statistic(cells: Entries) -> Array:
            return Histograms(cells, self._bins).answer(name)

        metric = SCORE_METRICS[name]
        value, (low, high) = self.answer(name), resampled_bounds(self.cells, statistic, z, seed)
        # Noise only ever adds to a largest gap or to a sum of gaps, and resampling sees too
        # little of that. So these two reach further down.
        if name == "ks":
            low = np.minimum(low, self._lowest_ks(value, low, high, z))
        elif name == "ece":
            low = np.minimum(low, value - self._noise_in_ece(z))
        if sparse is None:
            # The fewest events that any threshold gets wrong is about 1 - KS of a class.
            errors = (1 - score_formulas.ks(self.scores)) * np.sqrt(self._sizes.prod(axis=0))
            sparse = (self._sizes.min(axis=0) < FEWEST_EVENTS) | (errors < FEWEST_ERRORS)
            # Where nearly all scores are alike, the few others decide everything.
            levels = self.scores.levels
            commonest = np.maximum.reduceat(levels.positives + levels.negatives, levels.starts)
            others = self.total(self.cells.amounts) - commonest
            sparse |= others < FEWEST_EVENTS * self._typical_weight
        if metric.feels_strays:
            # A good ranking owes much of its shortfall to rare events that rank far off.
            stray = self._with_unseen(~sparse, z * z * _STRAY * self._typical_weight, 1)
            low, high = widened(low, high, value, [statistic(stray)])
        if sparse.any():
            weights = z * z / 2 * self._typical_weight
            unseen = [statistic(self._with_unseen(sparse, weights, wrong)) for wrong in (1, 0)]
            low, high = widened(low, high, value, unseen)
        if metric.order_doubt:  # scores that crowd into one bin could rank either way
            hidden = score_formulas.hidden_order(self.scores) * metric.order_doubt
            sparse = sparse | (hidden > (high - low) / 2)
            low, high = np.minimum(low, value - hidden), np.maximum(high, value + hidden)
        return Bounds(low, high, sparse).clipped(0, metric.highest)

    def _lowest_ks(self, value: Array, low: Array, high: Array, z: float) -> Array:
        tail = NormalDist().cdf(-z)
        # The most that chance gives where the classes do not differ, after Smirnov.
        chance = np.sqrt(np.log(2 / tail) / 2 * ratio(1.0, self._sizes).sum(axis=0))
        bias = (value - (low + high) / 2).clip(min=0)
        lowest: Array = np.where(value < 1.5 * chance, value - chance, low - bias)
        return lowest

    def _noise_in_ece(self, z: float) -> Array:
        """A bound on the sum, over the bands, of how far each one's gap is off."""
        (groups, positive, bins), squares = self.cells.codes, self.cells.sum(SQUARED_WEIGHT)
        chances = self._bins.axis.probabilities[bins]
        bands = run_starts(groups, (chances * 10).astype(int).clip(max=9))
        seen, promised = (
            np.add.reduceat(squares * each, bands)
            for each in ((positive - chances) ** 2, chances * (1 - chances))
        )
        variances, groups = np.maximum(seen, promised), groups[bands]
        mean = np.bincount(groups, np.sqrt(variances * 2 / np.pi))
        spread = np.sqrt(np.bincount(groups, variances) * (1 - 2 / np.pi))
        return ratio(mean + z * spread, self.total(self.cells.amounts))

    def too_few(self, errors: Array) -> Array:
        """For groups with one class only, given the amount of their errors."""
        is_few: Array = self._sizes.max(axis=0) < FEWEST_EVENTS
        return is_few | (errors < FEWEST_ERRORS * self._typical_weight)

    @cached_property
    def _sizes(self) -> Array:
        """Each group's effective number of positives, and of negatives."""
        amounts, squares = self.cells.amounts * 1.0, self.cells.sum(SQUARED_WEIGHT)
        sides = self.scores.positive, ~self.scores.positive
        return np.array(
            [ratio(self.total(amounts * s) ** 2, self.total(squares * s), 0.0) for s in sides]
        )

    @cached_property
    def _typical_weight(self) -> Array:
        return ratio(
            self.total(self.cells.sum(SQUARED_WEIGHT)), self.total(self.cells.amounts), 0.0
        )

    def _with_unseen(self, sparse: Array, weights: Array, wrong: int) -> Entries:
        """A few more events at both ends of each sparse group's scores, wrong or right."""
        groups, starts = np.flatnonzero(sparse), self.scores.starts
        parts = [self.cells]
        for positive, ends in ((wrong, starts), (1 - wrong, np.roll(starts, -1) - 1)):
            bins = self.cells.codes[2, ends[groups]]
            codes = np.array([groups, np.full(len(groups), positive), bins], np.int32)
            parts.append(
                Entries(codes, None, self._bins.sums(self._bins.edges[bins], weights[groups]))
            )
        return by_group_and_bin(Entries.joined(parts))
