"""Multilabel metrics and their intervals, for many groups at once."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from streamcm.arrays import Array, ratio
from streamcm.counting.class_rules import ClassRules
from streamcm.counting.entries import SQUARED_WEIGHT, WEIGHT, Entries
from streamcm.counting.sets.label_sets import NO_ANSWER, packed, set_counts, unpacked
from streamcm.kinds.groups.matrices import Matrices, binary_matrices
from streamcm.kinds.groups.resampling import resampled_bounds, widened
from streamcm.metrics.intervals import FEWEST_ERRORS, FEWEST_EVENTS, Bounds
from streamcm.metrics.margins import RaggedMargins
from streamcm.metrics.multilabel import EVENT_ROW
from streamcm.metrics.question import Question, ask


class LabelSetGroups:
    """`cells` are (group, row, column) in order, and `triples` is what each column stands for."""

    def __init__(self, cells: Entries, triples: Array, labels: int) -> None:
        self.cells, self._triples, self._labels = cells, triples, labels
        self.counts = set_counts(cells, triples, labels)

    @cached_property
    def events(self) -> RaggedMargins:
        return replace(self.counts, amounts=self.cells.events).margins

    def outcomes(self) -> Array:
        """In one group, rows tp, fp, fn and tn for each label, whether or not it occurs."""
        margins = self.counts.margins
        outcomes = np.zeros((4, self._labels + 1), margins.tp.dtype)
        outcomes[3] = self.counts.total_weight
        outcomes[:, margins.codes] = margins.tp, margins.fp, margins.fn, margins.tn
        return outcomes[:, 1:]

    def design_effect(self) -> float:
        """In one group, the variance of an event's errors over that if labels erred apart."""
        counts = self.counts
        chances = counts.events * (counts.rows == EVENT_ROW) / counts.n
        errors, rates = counts.triples[1:].sum(axis=0), (self.events.fp + self.events.fn) / counts.n
        together, apart = chances @ (errors - chances @ errors) ** 2, rates @ (1 - rates)
        return max(float(together / apart), 1.0) if apart > 0 else 1.0

    def interval(self, question: Question, row: int, z: float, seed: int = 0) -> Bounds:
        margins = self.counts.margins
        if question.average not in ("macro", "weighted") and not question.needs_class:
            return self._of_whole_events(question, z, seed)
        low, high, sparse = self.each_label(question, z, seed)
        if question.needs_class:
            chosen = margins.codes == row
            ends = (margins.sum(np.where(chosen, end, 0.0)) for end in (low, high))
            low, high = (np.where(margins.sum(chosen) > 0, end, np.nan) for end in ends)
            return Bounds(low, high, margins.sum(sparse & chosen) > 0)
        # The counts do not say which labels err together, so this allows for all of them to.
        support = margins.tp + margins.fn if question.average == "weighted" else 1
        shares = support * margins.averaged
        low, high = (
            ratio(margins.sum(np.where(np.isnan(end), widest, end) * shares), margins.sum(shares))
            for end, widest in ((low, 0.0), (high, 1.0))
        )
        return Bounds(low, high, np.ones(len(low), bool))

    def each_label(self, question: Question, z: float, seed: int = 0) -> Bounds:
        """For each slot of `counts.margins`."""
        sums = {
            name: replace(self.counts, amounts=s).margins for name, s in self.cells.sums.items()
        }
        alone = replace(question, average=None)
        return binary_matrices(self.events, sums).interval(alone, 1, z, seed)

    def _of_whole_events(self, question: Question, z: float, seed: int) -> Bounds:
        """These depend only on each event's triple, and events are independent."""
        events = self.cells[self.cells.codes[1] == EVENT_ROW]
        groups, amounts = events.codes[0], events.amounts * 1.0
        triples = self._triples[events.codes[2]]
        is_wrong: Array = (unpacked(triples)[1:].sum(axis=0) > 0) | (triples >= NO_ANSWER)
        if question.name == "subset_accuracy":
            pairs = events.at(groups, np.ones_like(groups), ~is_wrong)
            return Matrices(pairs, ClassRules(), [0, 1]).interval(ask("accuracy"), -1, z)

        def statistic(cells: Entries) -> Array:
            return LabelSetGroups(cells, self._triples, self._labels).counts.answer(question)

        low, high = resampled_bounds(events, statistic, z, seed)
        squares = events.sum(SQUARED_WEIGHT)
        typical = ratio(np.bincount(groups, squares), np.bincount(groups, amounts), 0.0)
        size, errors = (
            ratio(np.bincount(groups, amounts * p), typical, 0.0) for p in (1, is_wrong)
        )
        sparse = (size < FEWEST_EVENTS) | (errors < FEWEST_ERRORS)
        if sparse.any():
            few, others = np.flatnonzero(sparse), []
            # A few more events with one hit, then with one stray, then with one miss.
            for column in self._triples.searchsorted(packed(np.eye(3, dtype=np.int64))):
                codes = np.array([few, 0 * few + EVENT_ROW, 0 * few + column], np.int32)
                more = Entries.joined(
                    [events, Entries(codes, None, {WEIGHT: z * z * typical[few]})]
                )
                others.append(statistic(more[more.codes[0].argsort(kind="stable")]))
            low, high = widened(low, high, statistic(events), others)
        return Bounds(low, high, sparse).clipped(0, question.metric.highest)
