"""The metrics that need a probability for each class, and their intervals, for many groups."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from streamcm.arrays import Array, looked_up, ratio, run_heads
from streamcm.counting.axes.bins import bins_for
from streamcm.counting.cells import Cells
from streamcm.counting.class_rules import ClassRules
from streamcm.counting.entries import Entries
from streamcm.kinds.groups.histograms import Histograms, by_group_and_bin
from streamcm.kinds.groups.matrices import Matrices
from streamcm.metrics.intervals import Bounds
from streamcm.metrics.question import TOP_K, ask

LOG_LOSS = "log_loss"
# The group and the class of each value wanted.
Each = tuple[Array, Array] | None


class Rankings:
    """`cells` are (group, row, column) in order, as `kinds.probabilities` lays them out.

    AUC is for `each` class against the rest, or else the mean over the true classes, or over
    those of them that are `chosen`.
    """

    def __init__(self, cells: Entries, classes: int) -> None:
        self._classes, self._count = classes, int(cells.codes[0].max(initial=0)) + 1
        _, rows, columns = cells.codes
        self._cells, self._ranks = cells, cells[rows == 2 * classes]
        self._unanswered = cells[(rows > 2 * classes) & (columns == classes)]

    def answer(self, name: str, each: Each = None, chosen: Sequence[int] | None = None) -> Array:
        ranks = self._ranks
        if name == LOG_LOSS:
            return ratio(self._sum(ranks, ranks.sum(LOG_LOSS)), self._sum(ranks, ranks.amounts))
        if top := TOP_K.fullmatch(name):
            hits = self._sum(ranks, ranks.amounts * (ranks.codes[2] < int(top[1])))
            return ratio(hits, sum(self._sum(c, c.amounts) for c in (ranks, self._unanswered)))
        slots, histograms = self._by_class()
        return self._of_classes(name, slots, histograms, histograms.answer("roc_auc"), each, chosen)

    def interval(
        self, name: str, z: float, seed: int, each: Each = None, chosen: Sequence[int] | None = None
    ) -> Bounds:
        if name == LOG_LOSS:
            return self._of_log_loss(z, seed)
        if top := TOP_K.fullmatch(name):
            ranks, misses = self._ranks.with_weights_only(), self._unanswered.with_weights_only()
            cells = Entries.joined([ranks, misses])
            is_miss = (cells.codes[2] >= int(top[1])) | (np.arange(len(cells)) >= len(ranks))
            pairs = cells.at(cells.codes[0], 0 * is_miss, is_miss)
            return Matrices(pairs, ClassRules(), [0, 1]).interval(ask("accuracy"), -1, z)
        slots, histograms = self._by_class()
        wanted = slots[histograms.scores.positives.total > 0] if each is None else self._slots(each)
        slots, histograms = self._by_class(wanted)
        found = histograms.interval("roc_auc", z, seed) if len(slots) else Bounds(*np.empty((3, 0)))
        low, high, sparse = (
            self._of_classes(name, slots, histograms, b, each, chosen) for b in found
        )
        # The counts do not say which classes err together, so a mean allows for all of them to.
        return Bounds(low, high, (sparse != 0) | (each is None))

    def _sum(self, cells: Entries, values: Array) -> Array:
        return np.bincount(cells.codes[0], values, self._count)

    def _slots(self, each: tuple[Array, Array]) -> Array:
        slots: Array = each[0].astype(np.int64) * self._classes + each[1]
        return slots

    def _by_class(self, only: Array | None = None) -> tuple[Array, Histograms]:
        """A histogram for each class of each group, or `only` for some, and their slots."""
        cells = self._cells[self._cells.codes[1] < 2 * self._classes]
        slots = self._slots((cells.codes[0], cells.codes[1] >> 1))
        if only is not None:
            is_wanted = np.isin(slots, only)
            cells, slots = cells[is_wanted], slots[is_wanted]
        heads = run_heads(slots)
        cells = cells.with_weights_only().at(heads.cumsum() - 1, cells.codes[1] & 1, cells.codes[2])
        return slots[heads], Histograms(by_group_and_bin(cells), bins_for())

    def _of_classes(
        self,
        name: str,
        slots: Array,
        histograms: Histograms,
        values: Array,
        each: Each,
        chosen: Sequence[int] | None,
    ) -> Array:
        if each is not None:
            return looked_up(slots, values, self._slots(each), np.nan)
        support, (groups, classes) = (
            histograms.scores.positives.total,
            np.divmod(slots, self._classes),
        )
        shares = support if name.startswith("weighted") else (support > 0) * 1.0
        shares = shares if chosen is None else shares * np.isin(classes, chosen)
        sums = np.bincount(groups, np.where(shares > 0, values, 0.0) * shares, self._count)
        return ratio(sums, np.bincount(groups, shares, self._count))

    def _of_log_loss(self, z: float, seed: int) -> Bounds:
        """The truths' binned probabilities give the spread, and the exact value gives the place."""
        rows = self._cells.codes[1]
        own, bins = self._cells[(rows < 2 * self._classes) & (rows & 1 == 1)], bins_for()
        low, high = np.full((2, self._count), np.nan)
        scored, places = np.unique(own.codes[0], return_inverse=True)
        is_sparse = np.zeros(self._count, bool)
        if len(own):
            pooled = Cells(len(scored), 2, len(bins))
            pooled.add(own.with_weights_only().at(places, np.ones(len(own)), own.codes[2]))
            cells = pooled.entries()
            sums = {
                name: s * cells.amounts for name, s in bins.sums(bins.edges[cells.codes[2]]).items()
            }
            histograms = Histograms(Entries(cells.codes, cells.counts, cells.sums | sums), bins)
            errors = self._sum(self._ranks, self._ranks.amounts * (self._ranks.codes[2] > 0))
            is_sparse[scored] = histograms.too_few(errors[scored])
            found = histograms.interval(LOG_LOSS, z, seed, is_sparse[scored])
            shift = self.answer(LOG_LOSS)[scored] - histograms.answer(LOG_LOSS)
            low[scored], high[scored] = (found.low + shift).clip(min=0), found.high + shift
        return Bounds(low, high, is_sparse)
