"""Every threshold that divides one group's scores differently, and the choice among them."""

from __future__ import annotations

import math

import numpy as np

from streamcm.arrays import Array
from streamcm.errors import InputError
from streamcm.metrics.margins import Margins
from streamcm.metrics.question import Question
from streamcm.metrics.score_cells import ScoreCells


class Sweep:
    """Ascending thresholds, from one that flags every event to one that flags none.

    `unscored` is the amount of negatives, and of positives, that are misses at every threshold.
    """

    def __init__(self, cells: ScoreCells, unscored: tuple[float, float] = (0, 0)) -> None:
        self._unscored = unscored
        levels, edges = cells.levels, cells.axis.edges
        bins = np.append(levels.bins, levels.bins[-1:] + 1)
        bins = bins[bins < len(edges)]  # no threshold lies above an infinite score
        self.thresholds: Array = edges[bins]
        # Each is summed from its own end, since a difference of weights would leave residue.
        sides = levels.positives, levels.negatives
        self.tp, self.fp = (np.append(s[::-1].cumsum()[::-1], 0)[: len(bins)] for s in sides)
        self.fn, self.tn = (np.append(0, s.cumsum())[: len(bins)] for s in sides)
        self.flagged: Array = self.tp + self.fp

    def values(self, question: Question) -> Array:
        if question.metric.scope == "ordinal":
            raise InputError(f"with two classes, {question.name} is kappa; ask for that")
        (negatives, positives), none = self._unscored, np.zeros_like(self.tp)
        tp = np.stack([self.tn, self.tp, none], axis=-1)
        fp = np.stack([self.fn, self.fp, none + negatives + positives], axis=-1)
        fn = np.stack([self.fp + negatives, self.fn + positives, none], axis=-1)
        return Margins(tp, fp, fn, (tp + fp + fn > 0) & [True, True, False]).answer(question, 1)

    def best(self, gains: Array, allowed: Array) -> float:
        """Ties go to the fewest errors, then to the highest threshold. NaN if none is defined."""
        candidates = np.flatnonzero(allowed & ~np.isnan(gains))
        if not len(candidates):
            return math.nan
        tied = candidates[gains[candidates] == gains[candidates].max()][::-1]
        return float(self.thresholds[tied[(self.fp + self.fn)[tied].argmin()]])
