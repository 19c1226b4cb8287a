"""Kind that are a true class and a predicted class."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.class_rules import ClassRules
from streamcm.counting.codes.vocabulary import BAD, MISSING
from streamcm.counting.kind import ClassColumns, Kind
from streamcm.counting.rows import COLUMN, ROW, Rows
from streamcm.counting.settings import Settings
from streamcm.inputs.labels import Spelling
from streamcm.inputs.spellings import Named, any_spelled, as_spelling
from streamcm.kinds.spelled_classes import EventsByValue, Meanings, Odd, is_lone, meanings_of
from streamcm.monitoring.matrix_reading import MatrixReading


class LabelKind(Kind):
    def __init__(self, settings: Settings) -> None:
        assert settings.pred is not None
        self.settings, self._classes = settings, ClassColumns(settings)
        self.truth = self._classes.column(settings.true, is_truth=True)
        self.prediction = self._classes.column(settings.pred, is_truth=False)
        self._columns = self.truth, self.prediction
        self.vocabularies = [self._classes.all_classes, *(c.vocabulary for c in self._columns)]

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self.truth.vocabulary), len(self.prediction.vocabulary)

    def one(self, values: Mapping[str, Any]) -> list[tuple[int, int]]:
        truth, prediction = self._columns
        return self.one_cell(truth.one(values[truth.name]), prediction.one(values[prediction.name]))

    def encode(self, rows: Rows) -> None:
        self.truth.encode(rows, rows.codes[ROW])
        self.prediction.encode(rows, rows.codes[COLUMN])
        if not rows.all_count:
            self.keep_unanswered(rows.codes)

    def no_answer(self) -> int:
        return self.prediction.vocabulary.code(None)

    def is_no_answer(self, column: int) -> bool:
        return self.prediction.vocabulary.values[column] is None

    def values(self) -> tuple[list[Any], list[Any]]:
        return list(self.truth.vocabulary.values), list(self.prediction.vocabulary.values)

    def adopt(self, rows: list[Any], columns: list[Any]) -> tuple[Array, Array]:
        adopt = self._classes.adopt
        return adopt(self.truth, rows), adopt(self.prediction, columns)

    def forget(self) -> None:
        self.truth.forget()
        self.prediction.forget()

    def reading(self, events: EventsByValue) -> MatrixReading:
        rules, (true, predicted, problem) = resolved(self.settings.rules, *self.values(), events)
        labels = rules.shown_labels({*true, *predicted} - {None, *Odd})
        rows, columns = places(true, labels), places(predicted, labels)
        misses = (None, Odd.WRONG) if self.settings.unanswered == "wrong" else (Odd.WRONG,)
        columns[[label in misses for label in predicted]] = len(labels)
        if _is_binary_but_for_one_event(rules, labels, rows, columns, events):
            rules = replace(rules, positive=1)
        reading = MatrixReading(rules, labels, rows, columns)
        reading.problem, reading.misspelling = problem, misspelling(rules, true, predicted, events)
        return reading


def places(classes: Sequence[Any], labels: Sequence[Any]) -> Array:
    place = {label: position for position, label in enumerate(labels)} | {Odd.STRAY: BAD}
    return np.array([place.get(label, MISSING) for label in classes], np.int32)


def misspelling(
    rules: ClassRules, true: list[Any], predicted: list[Any], events: EventsByValue
) -> str | None:
    """What to say if the positive class never occurs, and more than one event has its like."""
    if rules.positive in [*true, *predicted] or not (near := rules.like_positive(true + predicted)):
        return None
    sides = zip((true, predicted), events(), strict=True)
    most = max(sum(n for c, n in zip(*side, strict=False) if c == near) for side in sides)
    return rules.misspelt(near) if most > 1 else None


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


def resolved(
    rules: ClassRules, true: list[Any], predicted: list[Any], events: EventsByValue
) -> tuple[ClassRules, Meanings]:
    """The settings and each column's values, as typed classes of one kind."""
    named = [*(rules.labels or ()), *rules.ignore, *filter(None, [rules.positive])]
    if not any(map(any_spelled, [named, true, predicted])):
        return rules, Meanings(true, predicted)
    if rules.labels is not None:
        declared = Named(rules.labels + rules.ignore)
        found = _typed(declared.labels, any(isinstance(value, str) for value in true + predicted))
        classes = Meanings(
            [_at(found, declared.place(value)) for value in true],
            [_at(found, declared.place(value)) for value in predicted],
        )
        labels = found[: len(rules.labels)]
    else:
        classes, labels = meanings_of(true, predicted, events, rules.positive), None
        found = list({*classes.true, *classes.predicted} - {None, *Odd})

    def among_found(setting: Any) -> Any:
        spelled = as_spelling(setting)
        assert spelled is not None
        label = _at(found, Named(found).place(spelled))
        is_text = isinstance(found[0] if found else setting, str)
        return _typed([spelled], is_text)[0] if label is None else label

    positive = None if rules.positive is None else among_found(rules.positive)
    kind = type(found[0]) if found else None if positive is None else type(positive)
    ignore = [label for label in map(among_found, rules.ignore) if type(label) is kind]
    if positive is not None and found:
        Named(found).place(positive)  # refuses text against numbers
    return ClassRules.checked(positive, labels, ignore), classes


def _typed(settings: list[Any], is_text: bool) -> list[Any]:
    if not any_spelled(settings):
        return settings
    spellings: list[Spelling] = settings
    numbers = [spelled.number for spelled in spellings]
    if is_text or None in numbers or len(set(numbers)) < len(set(spellings)):
        return [spelled.text for spelled in spellings]
    return numbers


def _at(values: list[Any], place: int | None) -> Any:
    return None if place is None else values[place]
