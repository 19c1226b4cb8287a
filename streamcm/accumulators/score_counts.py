"""The (true class, bin) cells of one score histogram."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamcm.accumulators.ledger_counts import LedgerCounts
from streamcm.accumulators.matrix_counts import FADED
from streamcm.accumulators.score_classes import check_truth, positive_of
from streamcm.counting.axes.bins import Bins
from streamcm.counting.cells import Cells
from streamcm.counting.class_rules import ClassRules
from streamcm.counting.codes.vocabulary import IGNORED, MISSING
from streamcm.counting.entries import Entries
from streamcm.counting.retention.windows import Decay, Last
from streamcm.inputs.labels import Label, as_label
from streamcm.metrics.score_cells import SCORE_SUMS, ScoreCells


class ScoreCounts(LedgerCounts[Cells]):
    """Label metrics are read at `threshold`. Events without a score lie one past the last bin."""

    def __init__(
        self,
        rules: ClassRules,
        bins: Bins,
        window: Last | Decay | None = None,
        threshold: float | None = None,
    ) -> None:
        self.bins, self.threshold = bins, threshold
        super().__init__(rules.without_misses(), window, Cells)

    def _sizes(self) -> tuple[int, int]:
        return max(len(self.classes), 2), len(self.bins) + 1

    def _empty(self) -> ScoreCounts:
        return ScoreCounts(self.rules, self.bins, None, self.threshold)

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), **self.bins.as_settings(), "threshold": self.threshold}

    def true_code(self, value: Any) -> int:
        label = as_label(value)
        if label is None:
            return MISSING
        if label in self.rules.ignore:
            return IGNORED
        check_truth(self.rules, label)
        return self.classes.code(label)

    def recoded(self, values: Sequence[Label | None], entries: Entries) -> Entries:
        return entries.mapped(self._codes_for(values, entries.codes[0], self.true_code))

    def present(self) -> tuple[list[Label], Entries]:
        """The true classes that occur, and the cells as (is positive, bin), sorted by bin."""
        cells = self.ledger.present()
        if 0 < cells.amounts.sum(dtype=float) < FADED:
            cells = cells.scaled(0.0)
        rows, bins = cells.codes
        truths = [self.classes.values[row] for row in np.flatnonzero(np.bincount(rows)).tolist()]
        positive = rows == self.classes.codes.get(positive_of(self.rules), -1)
        return truths, cells.at(positive, bins)[np.argsort(2 * bins + positive, kind="stable")]


def scored(bins: Bins, cells: Entries) -> Entries:
    """The cells of the events that have a score. Their last axis is the bin."""
    has_score = cells.codes[-1] < len(bins)
    return cells if has_score.all() else cells[has_score]


def one_group(bins: Bins, cells: Entries) -> ScoreCells:
    """Cells from `ScoreCounts.present`, ready for the metrics."""
    cells = scored(bins, cells)
    sums = {name: cells.sum(name) for name in SCORE_SUMS}
    groups = np.zeros(len(cells), np.int32)
    return ScoreCells(bins.axis, groups, cells.codes[1], cells.codes[0] == 1, cells.amounts, sums)
