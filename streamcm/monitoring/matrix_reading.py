"""Label metrics for many groups at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamcm.accumulators.matrix_counts import MatrixCounts, declared_grades
from streamcm.accumulators.matrix_reads import class_question
from streamcm.accumulators.snapshot import Snapshot
from streamcm.arrays import Array
from streamcm.counting.class_rules import ClassRules
from streamcm.counting.entries import Entries
from streamcm.counting.kind import Measured, Reading, with_interval
from streamcm.errors import InputError
from streamcm.inputs.labels import Label
from streamcm.kinds.groups.matrices import EACH_CLASS, Matrices
from streamcm.metrics.names import USUAL
from streamcm.metrics.question import Question, ask


class MatrixReading(Reading):
    """The column after the last class is for events that have no answer."""

    def __init__(self, rules: ClassRules, labels: list[Label], rows: Array, columns: Array) -> None:
        self.rules, self.labels, self.rows, self.columns = rules, labels, rows, columns
        self.sizes = len(labels), len(labels) + 1
        # Why nothing can be answered, and why nothing about the positive class.
        self.problem: str | None = None
        self.misspelling: str | None = None

    def check_data(self) -> None:
        if self.problem:
            raise InputError(self.problem)

    def check(self, metrics: Sequence[str] | None, per_class: bool) -> list[str]:
        self.check_data()
        if metrics is None:
            has_positive = self.rules.has_positive(self.labels)
            metrics = USUAL["class" if per_class else "binary" if has_positive else "multiclass"]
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
        is_miss = cells.codes[2] == len(self.labels)
        misses = cells[is_miss]
        labels = [*self.labels, None] if len(misses) else self.labels
        matrices, values = Matrices(cells, self.rules, labels, self.over), {}
        for name in metrics:
            question = ask(name)
            code = EACH_CLASS if per_class else self._code(question)
            values[name] = matrices.answer(question, code)
            if z is not None:
                with_interval(values, name, matrices.interval(question, code, z))
        margins, events = matrices.margins, matrices.events
        unanswered = np.zeros(len(matrices.groups), np.int64)
        np.add.at(unanswered, matrices.true_slots[is_miss], misses.events)
        if not per_class:
            groups = np.arange(matrices.count)
            return Measured(groups, events.total, margins.total, values, events.sum(unanswered))
        is_row = (matrices.classes < len(self.labels)) & (self.over is None or matrices.averaged)
        groups, classes = matrices.groups[is_row], matrices.classes[is_row]
        support, weight = events.tp + events.fn, margins.tp + margins.fn
        values = {name: column[is_row] for name, column in values.items()}
        return Measured(
            groups, support[is_row], weight[is_row], values, unanswered[is_row], classes
        )

    def classes_seen(self) -> tuple[set[Any], set[Any]]:
        true, predicted = (
            {self.labels[code] for code in codes.tolist() if 0 <= code < len(self.labels)}
            for codes in (self.rows, self.columns)
        )
        return true, predicted

    def as_matrix(self, wanted: str) -> tuple[MatrixReading, Array, Array]:
        same = np.arange(len(self.labels) + 1, dtype=np.int32)
        return self, same[:-1], same

    def snapshot(self, cells: Entries) -> Snapshot:
        self.check_data()
        counts = MatrixCounts(self.rules)
        counts.ledger.add(counts.recoded([*self.labels, None], cells))
        return Snapshot._around(counts)

    def _code(self, question: Question) -> int:
        if not question.needs_class:
            return -1
        if self.misspelling:
            raise InputError(self.misspelling)
        positive = self.rules.positive_among(self.labels, question.name)
        return self.labels.index(positive) if positive in self.labels else -1
