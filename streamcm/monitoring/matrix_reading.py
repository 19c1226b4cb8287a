"""Label metrics for many groups at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streamcm.accumulators.class_rules import ClassRules
from streamcm.accumulators.grouped import EACH_CLASS, Matrices
from streamcm.accumulators.matrix_counts import MatrixCounts, declared_grades
from streamcm.accumulators.matrix_reads import class_question
from streamcm.accumulators.snapshot import Snapshot
from streamcm.counting.entries import Entries
from streamcm.counting.labels import Label
from streamcm.metrics.margins import Array
from streamcm.metrics.names import USUAL
from streamcm.metrics.question import Question, ask
from streamcm.monitoring.outcomes import Measured, Reading, with_interval


class MatrixReading(Reading):
    def __init__(self, rules: ClassRules, labels: list[Label], rows: Array, columns: Array) -> None:
        self.rules, self.labels, self.rows, self.columns = rules, labels, rows, columns
        self.sizes = len(labels), len(labels)
        self.check_data: Callable[[], None] = lambda: None

    def check(self, metrics: Sequence[str] | None, per_class: bool) -> list[str]:
        self.check_data()
        if metrics is None:
            has_positive = self.rules.has_positive(self.labels)
            return list(USUAL["class" if per_class else "binary" if has_positive else "multiclass"])
        for name in metrics:
            if per_class:
                class_question(name)
            elif (question := ask(name)).metric.scope == "ordinal":
                declared_grades(self.rules, question)
            else:
                self._code(question)
        return list(metrics)

    def measure(
        self, cells: Entries, metrics: Sequence[str], per_class: bool, z: float | None = None
    ) -> Measured:
        matrices, values = Matrices(cells, self.rules, self.labels), {}
        for name in metrics:
            question = ask(name)
            code = EACH_CLASS if per_class else self._code(question)
            values[name] = matrices.answer(question, code)
            if z is not None:
                with_interval(values, name, matrices.interval(question, code, z))
        margins, events = matrices.margins, matrices.events
        if per_class:
            support, weight = events.tp + events.fn, margins.tp + margins.fn
            return Measured(matrices.groups, support, weight, values, matrices.classes)
        return Measured(np.arange(matrices.count), events.total, margins.total, values)

    def classes_seen(self) -> tuple[set[Any], set[Any]]:
        true, predicted = (codes[codes >= 0].tolist() for codes in (self.rows, self.columns))
        return {self.labels[c] for c in true}, {self.labels[c] for c in predicted}

    def as_matrix(self, wanted: str) -> tuple[MatrixReading, Array, Array]:
        same = np.arange(len(self.labels), dtype=np.int32)
        return self, same, same

    def snapshot(self, cells: Entries) -> Snapshot:
        self.check_data()
        counts = MatrixCounts(self.rules)
        counts.ledger.add(counts.recoded(self.labels, cells))
        return Snapshot._around(counts)

    def _code(self, question: Question) -> int:
        if not question.needs_class:
            return -1
        positive = self.rules.positive_among(self.labels, question.name)
        return self.labels.index(positive) if positive in self.labels else -1
