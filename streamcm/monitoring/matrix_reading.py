"""Label metrics for many groups at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from streamcm.accumulators.class_rules import ClassRules
from streamcm.accumulators.matrix_counts import MatrixCounts, declared_grades
from streamcm.accumulators.matrix_reads import class_question
from streamcm.accumulators.snapshot import Snapshot
from streamcm.counting.entries import WEIGHT, Entries
from streamcm.counting.labels import Label
from streamcm.counting.pair_cells import class_totals
from streamcm.counting.stores import run_starts
from streamcm.metrics.margins import Array, RaggedMargins
from streamcm.metrics.ordinal import ordinal_kappa
from streamcm.metrics.question import Question, ask
from streamcm.monitoring.outcomes import Measured, Reading


def usual_metrics(has_positive: bool, per_class: bool) -> list[str]:
    if per_class:
        return ["precision", "recall", "f1"]
    if has_positive:
        return ["accuracy", "precision", "recall", "f1", "macro_f1"]
    return ["accuracy", "macro_f1", "weighted_f1"]


class MatrixReading(Reading):
    def __init__(self, rules: ClassRules, labels: list[Label], rows: Array, columns: Array) -> None:
        self._rules, self.labels, self.rows, self.columns = rules, labels, rows, columns
        self.sizes = len(labels), len(labels)
        self.check_data: Callable[[], None] = lambda: None

    def check(self, metrics: Sequence[str] | None, per_class: bool) -> list[str]:
        self.check_data()
        if metrics is None:
            return usual_metrics(self._rules.has_positive(self.labels), per_class)
        for name in metrics:
            if per_class:
                class_question(name)
            elif (question := ask(name)).metric.scope == "ordinal":
                declared_grades(self._rules, question)
            else:
                self._code(question)
        return list(metrics)

    def measure(self, cells: Entries, metrics: Sequence[str], per_class: bool) -> Measured:
        margins, groups, events = self._margins(cells)
        support, weight = events[0] + events[2], margins.tp + margins.fn
        if per_class:
            values = {name: margins.each_class(ask(name)) for name in metrics}
            return Measured(groups, support, weight, values, margins.codes)
        count, values = int(groups[-1]) + 1, {}
        for name in metrics:
            question = ask(name)
            if question.metric.scope == "ordinal":
                grades = declared_grades(self._rules, question)
                values[name] = ordinal_kappa(question, cells.codes, cells.amounts, count, grades)
            else:
                values[name] = margins.answer(question, self._code(question))
        return Measured(np.arange(count), margins.sum(support), margins.total, values)

    def snapshot(self, cells: Entries) -> Snapshot:
        self.check_data()
        counts = MatrixCounts(self._rules)
        counts.ledger.add(counts.recoded(self.labels, cells))
        return Snapshot._around(counts)  # type: ignore[no-any-return]

    def _code(self, question: Question) -> int:
        if not question.needs_class:
            return -1
        positive = self._rules.positive_among(self.labels, question.name)
        return self.labels.index(positive) if positive in self.labels else -1

    def _margins(self, cells: Entries) -> tuple[RaggedMargins, Array, Array]:
        """Margins over each (group, class) that occurs, its group, and its tp, fp, fn events."""
        classes = len(self.labels)
        slots = cells.codes[0].astype(np.int64) * classes + cells.codes[1:]
        size = (int(cells.codes[0, -1]) + 1) * classes
        if size <= 16 * len(cells):
            occurs = np.zeros(size, bool)
            occurs[slots] = True
            filled = np.flatnonzero(occurs)
            slots = (occurs.cumsum(dtype=np.int32) - 1)[slots]
        else:
            filled, inverse = np.unique(slots, return_inverse=True)
            slots = inverse.reshape(slots.shape)
        amounts = events = class_totals(slots[0], slots[1], cells.events, len(filled))
        if WEIGHT in cells.sums:
            amounts = class_totals(slots[0], slots[1], cells.amounts, len(filled))
        groups, codes = np.divmod(filled, classes)
        averaged = np.array([label not in self._rules.ignore for label in self.labels])[codes]
        tp, fp, fn = amounts
        return RaggedMargins(tp, fp, fn, averaged, codes, run_starts(groups)), groups, events
