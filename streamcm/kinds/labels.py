"""The kind whose cells are a true class and a predicted class."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.class_rules import ClassRules
from streamcm.counting.entries import Entries
from streamcm.counting.kind import Coded, Event, EventsByValue, Kind, SavedColumns
from streamcm.counting.rows import COLUMN, ROW, Rows
from streamcm.counting.settings import Settings
from streamcm.counting.table import Table
from streamcm.errors import InputError
from streamcm.inputs.labels import Label
from streamcm.inputs.spellings import Named
from streamcm.kinds.claims import Claims
from streamcm.kinds.classes import ClassColumns, in_use, misspelling, places, resolved
from streamcm.kinds.reading import Measured, Reading, table_of, with_interval
from streamcm.kinds.spelled_classes import Odd, is_lone
from streamcm.metrics.question import Question, ask, class_question

NEVER_A_CLASS = "a missing value is never a class; "


class LabelKind(Kind):
    """An event that has no answer is predicted as None, which has a code but is no class."""

    missing_hints = (
        f"{NEVER_A_CLASS}missing='skip' leaves such events out",
        f"{NEVER_A_CLASS}missing='wrong' counts such events as misses, and "
        "missing='skip' leaves them out",
    )

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._classes, (pred,) = ClassColumns(settings), settings.predictions
        self.classes = self._classes.all_classes
        self.truth = self._classes.column(settings.true, is_truth=True)
        if settings.is_alone and settings.unanswered == "skip" and not settings.rules.ignore:
            self.prediction = copy.copy(self.truth)  # so that each value is looked into only once
            self.prediction.name = self.prediction.place = pred
        else:
            self.prediction = self._classes.column(pred, is_truth=False)
        own = [] if settings.is_alone else [self.truth.vocabulary, self.prediction.vocabulary]
        self.vocabularies = [self.classes, *own]

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self.truth.vocabulary.values), len(self.prediction.vocabulary.values)

    def one(self, values: Mapping[str, Any]) -> Event:
        truth, prediction = self.truth, self.prediction
        return self.one_cell(truth.one(values[truth.name]), prediction.one(values[prediction.name]))

    def encode(self, rows: Rows) -> None:
        self.truth.encode(rows, rows.codes[ROW])
        self.prediction.encode(rows, rows.codes[COLUMN])
        if not rows.all_count:
            self.keep_unanswered(rows.codes)

    def no_answer(self) -> int:
        return self.prediction.vocabulary.code(None)

    def is_plain(self, column: int) -> bool:
        return self.prediction.vocabulary.values[column] is not None

    def values(self) -> tuple[Sequence[Any], Sequence[Any]]:
        true = list(self.truth.vocabulary.values)
        return true, true if self.settings.is_alone else list(self.prediction.vocabulary.values)

    def values_in_use(self, events: EventsByValue) -> tuple[Sequence[Any], Sequence[Any]]:
        if not self.settings.is_alone:
            return self.values()
        used = in_use(self.classes.values, np.add(*events()))
        return used, used

    def adopt(self, rows: Sequence[Any], columns: Sequence[Any]) -> tuple[Array, Array]:
        true = self._classes.adopt(self.truth, rows)
        is_same = columns is rows and self.settings.is_alone
        return true, true if is_same else self._classes.adopt(self.prediction, columns)

    def forget(self) -> None:
        self.truth.forget()
        self.prediction.forget()

    def reading(self, events: EventsByValue) -> MatrixReading:
        settings, values = self.settings, self.values_in_use(events)
        rules, (true, predicted, problem) = resolved(settings.rules, *values, events)
        labels = rules.shown_labels({*true, *predicted} - {None, *Odd})
        rows, columns = places(true, labels), places(predicted, labels)
        is_a_miss = settings.unanswered == "wrong" or settings.is_alone
        misses = (None, Odd.WRONG) if is_a_miss else (Odd.WRONG,)
        columns[[label in misses for label in predicted]] = len(labels)
        if settings.is_alone:
            return MatrixReading(rules, labels, rows, columns)
        if _is_binary_but_for_one_event(rules, labels, rows, columns, events):
            rules = replace(rules, positive=1)
        reading = MatrixReading(rules, labels, rows, columns)
        reading.problem, reading.misspelling = problem, misspelling(rules, true, predicted, events)
        return reading

    def save(self, out: SavedColumns, rows: Coded, columns: Coded) -> None:
        out.write_coded("true", *rows)
        out.write_coded("predicted", *columns)

    def load(self, saved: SavedColumns) -> tuple[Coded, Coded]:
        return saved.read_coded("true"), saved.read_coded("predicted")

    def check_loaded(self, cells: Entries) -> None:
        super().check_loaded(cells)
        allows = self.settings.rules.allows
        if self.settings.is_alone and not all(c is None or allows(c) for c in self.classes.values):
            raise ValueError("a class is not declared")


def _is_binary_but_for_one_event(
    rules: ClassRules, labels: list[Any], rows: Array, columns: Array, events: EventsByValue
) -> bool:
    if rules.positive is not None or rules.labels or len(labels) > 4 or not {0, 1} < {*labels}:
        return False
    others = [place for place, label in enumerate(labels) if label not in (0, 1, *rules.ignore)]
    if not others:
        return False
    sides = list(zip((rows, columns), events(), strict=True))
    most = max(int(counts[np.isin(codes, others)].sum()) for codes, counts in sides)
    return is_lone(most, int(sides[0][1].sum()) - 1)


class MatrixReading(Reading):
    """The column after the last class is for events that have no answer."""

    log_odds: Array | None = None  # of each stored column's confidence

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
            from streamcm.metrics.names import USUAL

            has_positive = self.rules.has_positive(self.labels)
            metrics = USUAL["class" if per_class else "binary" if has_positive else "multiclass"]
        for name in metrics:
            if per_class:
                class_question(name)
            elif (question := ask(name)).metric.scope == "ordinal":
                self.rules.declared_grades(question.name)
            else:
                self._code(question)
        return list(metrics)

    def measure(
        self, cells: Entries, metrics: Sequence[str], per_class: bool, z: float | None = None
    ) -> Measured:
        from streamcm.kinds.groups.matrices import EACH_CLASS, Matrices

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

    def claims(self, classes: Sequence[Any] = ()) -> Claims:
        wider = copy.copy(self)
        if self.rules.labels is None:
            labels = [*self.labels, *Named(self.labels).found(classes)]
            wider.labels = list(dict.fromkeys(labels + [0, 1] * ({*labels} <= {0, 1})))
        columns = np.where(self.columns == len(self.labels), len(wider.labels), self.columns)
        log_odds = np.full(len(columns), np.nan) if self.log_odds is None else self.log_odds
        return Claims(wider, self.rows, columns, columns, log_odds)

    def alone(self, cells: Entries) -> Table:
        self.check_data()
        kind = LabelKind(Settings.alone(self.rules, pred="y_pred"))
        values = [*self.labels, None] if self.unanswered_in(cells) else self.labels
        return table_of(kind, values, values, cells)

    def _code(self, question: Question) -> int:
        if not question.needs_class:
            return -1
        if self.misspelling:
            raise InputError(self.misspelling)
        positive = self.rules.positive_among(self.labels, question.name)
        return self.labels.index(positive) if positive in self.labels else -1
