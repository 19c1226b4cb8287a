"""The (true class, bin) cells of one score histogram."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamcm.accumulators.base import check_room, check_same_settings
from streamcm.accumulators.class_rules import ClassRules
from streamcm.accumulators.ledgers import DecayLedger, Ledger, new_ledger
from streamcm.accumulators.matrix_counts import FADED
from streamcm.accumulators.score_classes import check_truth, positive_of
from streamcm.accumulators.windows import Decay, Last, check_window_merges
from streamcm.counting.bins import Bins
from streamcm.counting.cells import Cells
from streamcm.counting.entries import Entries
from streamcm.counting.labels import Label, as_label
from streamcm.counting.vocabulary import IGNORED, MISSING
from streamcm.errors import InputError
from streamcm.metrics.score_cells import SCORE_SUMS, ScoreCells


class ScoreCounts:
    """Not thread-safe: its owner holds the lock. Label metrics are read at `threshold`."""

    def __init__(
        self,
        rules: ClassRules,
        bins: Bins,
        window: Last | Decay | None = None,
        threshold: float | None = None,
    ) -> None:
        self.rules, self.bins, self.threshold = rules, bins, threshold
        self.classes = rules.new_classes()
        self.ledger: Ledger[Cells] = new_ledger(window, Cells, 2, len(bins))
        self.left_out: Counter[str] = Counter()

    def true_code(self, value: Any) -> int:
        label = as_label(value)
        if label is None:
            return MISSING
        if label in self.rules.ignore:
            return IGNORED
        check_truth(self.rules, label)
        return self.classes.code(label)

    def reserve(self) -> None:
        """Call after classes have joined."""
        self.ledger.reserve(len(self.classes), len(self.bins))

    def recoded(self, values: Sequence[Label], entries: Entries) -> Entries:
        """Entries whose rows point into `values`, under our codes. New classes join, or none."""
        used = np.flatnonzero(np.bincount(entries.codes[0]))
        codes, known = np.zeros(len(values), np.int32), len(self.classes)
        try:
            codes[used] = [self.true_code(values[row]) for row in used.tolist()]
        except InputError:
            self.classes.truncate(known)
            raise
        self.reserve()
        return entries.mapped(codes)

    def copy(self, *, windowed: bool = True) -> ScoreCounts:
        """Without the window, the present counts."""
        twin = ScoreCounts(self.rules, self.bins, None, self.threshold)
        if windowed:
            twin.ledger = self.ledger.like(2, len(self.bins))
        twin.ledger.expired, twin.left_out = self.ledger.expired, self.left_out.copy()
        entries = self.ledger.contents() if windowed else self.ledger.present()
        twin.ledger.add(twin.recoded(self.classes.values, entries))
        return twin

    def absorb(self, other: ScoreCounts) -> None:
        for counts in (self, other):
            check_window_merges(counts.ledger.window)
        check_same_settings(self._settings(), other._settings())
        check_room(self.ledger.n + other.ledger.n)
        entries = self.recoded(other.classes.values, other.ledger.present())
        if isinstance(self.ledger, DecayLedger) and isinstance(other.ledger, DecayLedger):
            self.ledger.add_decayed(entries, other.ledger.clock.now)
        else:
            self.ledger.add(entries)
        self.left_out += other.left_out
        self.ledger.expired += other.ledger.expired

    def present(self) -> tuple[list[Label], Entries]:
        """The true classes that occur, and the cells as (is positive, bin), sorted by bin."""
        cells = self.ledger.present()
        if 0 < cells.amounts.sum(dtype=float) < FADED:
            cells = cells.scaled(0.0)
        rows, bins = cells.codes
        truths = [self.classes.values[row] for row in np.flatnonzero(np.bincount(rows)).tolist()]
        positive = rows == self.classes.codes.get(positive_of(self.rules), -1)
        return truths, cells.at(positive, bins)[np.argsort(2 * bins + positive, kind="stable")]

    def _settings(self) -> dict[str, Any]:
        return {
            **self.rules.as_settings(),
            **self.bins.as_settings(),
            "threshold": self.threshold,
            "window": self.ledger.window,
        }


def one_group(bins: Bins, cells: Entries) -> ScoreCells:
    """Cells from `ScoreCounts.present`, ready for the metrics."""
    sums = {name: cells.sum(name) for name in SCORE_SUMS}
    groups = np.zeros(len(cells), np.int32)
    return ScoreCells(bins.axis, groups, cells.codes[1], cells.codes[0] == 1, cells.amounts, sums)
