"""Label metrics and their intervals, for many matrices at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from streamcm.arrays import Array, ratio, run_starts
from streamcm.counting.class_rules import ClassRules
from streamcm.counting.entries import SQUARED_WEIGHT, WEIGHT, Entries
from streamcm.inputs.labels import Label
from streamcm.kinds.groups.resampling import resampled_bounds, widened
from streamcm.metrics.intervals import (
    FEWEST_ERRORS,
    FEWEST_EVENTS,
    Bounds,
    effective_trials,
    wilson,
)
from streamcm.metrics.margins import RaggedMargins, class_totals
from streamcm.metrics.ordinal import ordinal_kappa
from streamcm.metrics.question import Question

EACH_CLASS = -2


class Matrices:
    """`cells` are (group, true, predicted): groups from 0 without gaps, classes by their labels.

    A `code` is the place of the class that a question is about, -1 for one that is absent or
    not needed, or EACH_CLASS for an answer for every class of every group.
    The label None stands for no answer. Averages are `over` those classes, if they are given.
    """

    def __init__(
        self,
        cells: Entries,
        rules: ClassRules,
        labels: Sequence[Label | None],
        over: Sequence[Label] | None = None,
    ) -> None:
        chosen = np.zeros(0, np.int64)
        if over is not None:
            places = {label: place for place, label in enumerate(dict.fromkeys([*labels, *over]))}
            labels, chosen = list(places), np.array([places[label] for label in over])
        self.cells, self._rules, self._labels, self._over = cells, rules, labels, over
        self.count = int(cells.codes[0].max()) + 1
        slots = cells.codes[0].astype(np.int64) * len(labels) + cells.codes[1:]
        always = (np.arange(self.count)[:, None] * len(labels) + chosen).ravel()
        if self.count * len(labels) <= 16 * len(cells):
            occurs = np.zeros(self.count * len(labels), bool)
            occurs[slots] = occurs[always] = True
            filled = np.flatnonzero(occurs)
            self._slots = (occurs.cumsum(dtype=np.int32) - 1)[slots]
        else:
            filled, inverse = np.unique(np.append(slots, always), return_inverse=True)
            self._slots = inverse[: slots.size].reshape(slots.shape)
        # One entry for each class that occurs in a group.
        self.groups, self.classes = np.divmod(filled, len(labels))
        self._starts = run_starts(self.groups)
        if over is None:
            ignored = [labels.index(label) for label in (*rules.ignore, None) if label in labels]
            self.averaged = ~np.isin(self.classes, ignored)
        else:
            self.averaged = np.isin(self.classes, chosen)

    @property
    def true_slots(self) -> Array:
        """For each cell, the place of its true class among `groups` and `classes`."""
        slots: Array = self._slots[0]
        return slots

    @cached_property
    def margins(self) -> RaggedMargins:
        return self._margins_of(self.cells.amounts)

    @cached_property
    def events(self) -> RaggedMargins:
        return self._margins_of(self.cells.events) if self.cells.sums else self.margins

    def answer(self, question: Question, code: int) -> Array:
        if question.metric.scope == "ordinal":
            grades, cells = self._rules.declared_grades(question.name), self.cells
            return ordinal_kappa(question, cells.codes, cells.amounts, self.count, grades)
        if code == EACH_CLASS:
            return self.margins.each_class(question)
        return self.margins.answer(question, code)

    def interval(self, question: Question, code: int, z: float, seed: int = 0) -> Bounds:
        """Wilson's for a share of events; resampled, and widened where sparse, for the rest."""
        if question.average is None and question.metric.share is not None:
            return self._wilson(question, code, z)
        is_binary = code == 1 and len(self._labels) == 2
        if code == EACH_CLASS or (question.needs_class and code >= 0 and not is_binary):
            sums = {name: self._margins_of(sums) for name, sums in self.cells.sums.items()}
            return binary_matrices(self.events, sums, code).interval(question, 1, z, seed)

        def statistic(cells: Entries) -> Array:
            return Matrices(cells, self._rules, self._labels, self._over).answer(question, code)

        low, high = resampled_bounds(self.cells, statistic, z, seed)
        margins = self.margins
        sparse = self._effective(lambda m: m.tp + m.fn) < FEWEST_EVENTS
        sparse |= self._effective(lambda m: m.fp + m.fn) < FEWEST_ERRORS
        sparse |= self._effective(lambda m: m.tp) < FEWEST_ERRORS  # hits can be as rare
        sparse &= self.classes == code if question.needs_class else self.averaged
        if sparse.any():
            others = [statistic(cells) for cells in self._with_unseen(sparse, z)]
            low, high = widened(low, high, self.answer(question, code), others)
        highest = question.metric.highest
        return Bounds(low, high, margins.sum(sparse) > 0).clipped(question.metric.lowest, highest)

    def _margins_of(self, amounts: Array) -> RaggedMargins:
        tp, fp, fn = class_totals(self._slots[0], self._slots[1], amounts, len(self.groups))
        return RaggedMargins(tp, fp, fn, self.averaged, self.classes, self._starts)

    @cached_property
    def _squares(self) -> RaggedMargins:
        return self._margins_of(self.cells.sum(SQUARED_WEIGHT))

    def _effective(self, part: Callable[[RaggedMargins], Array]) -> Array:
        """Kish's effective number of the events in a part of each class."""
        return ratio(part(self.margins) ** 2.0, part(self._squares), 0.0)

    def _wilson(self, question: Question, code: int, z: float) -> Bounds:
        share = question.metric.share
        assert share is not None

        def fraction(margins: RaggedMargins) -> tuple[Array, Array]:
            parts = margins.tp, margins.fp, margins.fn, margins.tn
            if not question.needs_class:
                parts = tuple(map(margins.sum, parts))
            elif code != EACH_CLASS:
                parts = margins.of_class(code)
            hits, trials = share(*parts)
            return hits * 1.0, trials * 1.0

        hits, total = fraction(self.margins)
        trials = total
        if WEIGHT in self.cells.sums:
            trials = effective_trials(hits, total, *fraction(self._squares))
            hits = ratio(hits, total, 0.0) * trials
        low, high, sparse = wilson(hits, trials, z)
        if question.metric.is_count:
            low, high = low * total, high * total
        return Bounds(low, high, sparse)

    def _with_unseen(self, sparse: Array, z: float) -> Iterator[Entries]:
        """The cells with a few more misses in each sparse class; and then with a few more hits.

        z squared events could have gone unseen in one class. Many classes are not all unlucky
        at once, so their shares shrink as independent errors would.
        """
        margins, rest = self.margins, np.flatnonzero(sparse)
        typical = ratio(self._squares.total, margins.total, 0.0)
        weights = margins.spread(z * z * typical / np.sqrt(margins.sum(sparse).clip(min=1)))[rest]
        own = self.classes[rest]
        # A miss goes to the group's largest other class, or else to any other.
        support = margins.tp + margins.fn
        order = np.lexsort([-support, self.groups])
        first, second = (order[np.minimum(self._starts + n, len(order) - 1)] for n in (0, 1))
        largest, next_largest = (margins.spread(self.classes[at])[rest] for at in (first, second))
        alone = margins.spread(margins.sum(np.ones(len(order), bool)) == 1)[rest]
        others = np.where(own == largest, next_largest, largest)
        others = np.where(alone, (own + 1) % len(self._labels), others)
        for predicted in (others, own):
            codes = np.array([self.groups[rest], own, predicted], np.int32)
            yield Entries.joined([self.cells, Entries(codes, None, {WEIGHT: weights})])


def binary_matrices(
    events: RaggedMargins, sums: Mapping[str, RaggedMargins], code: int = EACH_CLASS
) -> Matrices:
    """One class or each class of each group against the rest, as a group of its own."""

    def cells_of(margins: RaggedMargins) -> Array:
        every = margins.tp, margins.fp, margins.fn, margins.tn
        tp, fp, fn, tn = every if code == EACH_CLASS else margins.of_class(code)
        return np.stack([tn, fp, fn, tp], axis=1).ravel()

    counts = cells_of(events)
    places = np.arange(len(counts))
    codes = np.array([places >> 2, places >> 1 & 1, places & 1], np.int32)
    cells = Entries(codes, counts, {name: cells_of(s) for name, s in sums.items()})
    return Matrices(cells[cells.events > 0], ClassRules(), [0, 1])
