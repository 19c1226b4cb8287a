"""Score metrics and their intervals, for many histograms at once."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from streamcm.accumulators.resampling import resampled_bounds, widened
from streamcm.counting.bins import Bins
from streamcm.counting.entries import SQUARED_WEIGHT, Entries
from streamcm.metrics import score_catalog
from streamcm.metrics.intervals import FEWEST_ERRORS, FEWEST_EVENTS, Bounds
from streamcm.metrics.margins import Array, ratio
from streamcm.metrics.score_catalog import SCORE_METRICS
from streamcm.metrics.score_cells import SCORE_SUMS, ScoreCells


def by_group_and_bin(cells: Entries) -> Entries:
    group, positive, bins = cells.codes.astype(np.int64)
    return cells[np.argsort(group << 32 | bins << 1 | positive, kind="stable")]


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
        return SCORE_METRICS[name].function(self.scores)

    def interval(self, name: str, z: float, seed: int = 0) -> Bounds:
        def statistic(cells: Entries) -> Array:
            return Histograms(cells, self._bins).answer(name)

        low, high = resampled_bounds(self.cells, statistic, z, seed)
        amounts, squares = self.cells.amounts * 1.0, self.cells.sum(SQUARED_WEIGHT)
        positives, negatives = (
            ratio(self.total(amounts * side) ** 2, self.total(squares * side), 0.0)
            for side in (self.scores.positive, ~self.scores.positive)
        )
        # The fewest events that any threshold gets wrong is about 1 - KS of a class.
        errors = (1 - score_catalog.ks(self.scores)) * np.sqrt(positives * negatives)
        sparse = (np.minimum(positives, negatives) < FEWEST_EVENTS) | (errors < FEWEST_ERRORS)
        if sparse.any():
            weights = z * z / 2 * ratio(self.total(squares), self.total(amounts), 0.0)
            others = [statistic(self._with_unseen(sparse, weights, wrong)) for wrong in (1, 0)]
            low, high = widened(low, high, self.answer(name), others)
        return Bounds(low, high, sparse).clipped(0, np.inf if name == "log_loss" else 1)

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
