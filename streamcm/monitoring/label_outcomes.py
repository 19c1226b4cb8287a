"""Outcomes that are a true class and a predicted class."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamcm.accumulators.class_rules import ClassRules
from streamcm.counting.labels import Spelling
from streamcm.counting.vocabulary import MISSING
from streamcm.metrics.margins import Array
from streamcm.monitoring.matrix_reading import MatrixReading
from streamcm.monitoring.outcomes import ClassColumns, Outcomes
from streamcm.monitoring.rows import COLUMN, ROW, Rows
from streamcm.monitoring.settings import Settings
from streamcm.monitoring.spellings import (
    Named,
    any_spelled,
    as_spelling,
    check_columns_agree,
    resolved_classes,
)


class LabelOutcomes(Outcomes):
    def __init__(self, settings: Settings) -> None:
        assert settings.pred is not None
        self._rules, self._classes = settings.rules, ClassColumns(settings)
        self.truth = self._classes.column(settings.true, is_truth=True)
        self.prediction = self._classes.column(settings.pred, is_truth=False)
        self._columns = self.truth, self.prediction
        self.vocabularies = [self._classes.all_classes, *(c.vocabulary for c in self._columns)]

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self.truth.vocabulary), len(self.prediction.vocabulary)

    def one(self, values: Mapping[str, Any]) -> list[tuple[int, int]]:
        truth, prediction = self._columns
        return [(truth.one(values[truth.name]), prediction.one(values[prediction.name]))]

    def encode(self, rows: Rows) -> None:
        self.truth.encode(rows, rows.codes[ROW])
        self.prediction.encode(rows, rows.codes[COLUMN])

    def values(self) -> tuple[list[Any], list[Any]]:
        return list(self.truth.vocabulary.values), list(self.prediction.vocabulary.values)

    def adopt(self, rows: list[Any], columns: list[Any]) -> tuple[Array, Array]:
        adopt = self._classes.adopt
        return adopt(self.truth, rows), adopt(self.prediction, columns)

    def forget(self) -> None:
        self.truth.forget()
        self.prediction.forget()

    def reading(self) -> MatrixReading:
        values = self.values()
        rules, (true, predicted) = resolved(self._rules, values)
        labels = rules.shown_labels({*true, *predicted} - {None})
        reading = MatrixReading(rules, labels, places(true, labels), places(predicted, labels))
        if self._rules.labels is None and any(map(any_spelled, values)):
            reading.check_data = lambda: check_columns_agree(true, predicted)
        return reading


def places(classes: Sequence[Any], labels: Sequence[Any]) -> Array:
    place = {label: position for position, label in enumerate(labels)}
    return np.array([place.get(label, MISSING) for label in classes], np.int32)


def resolved(rules: ClassRules, columns: Sequence[list[Any]]) -> tuple[ClassRules, list[list[Any]]]:
    """The settings and each column's values, as typed classes of one kind."""
    named = [*(rules.labels or ()), *rules.ignore, *filter(None, [rules.positive])]
    if not any(map(any_spelled, [named, *columns])):
        return rules, list(columns)
    if rules.labels is not None:
        declared = Named(rules.labels + rules.ignore)
        is_text = any(isinstance(value, str) for column in columns for value in column)
        found = _typed(declared.labels, is_text)
        classes = [[_at(found, declared.place(value)) for value in column] for column in columns]
        labels = found[: len(rules.labels)]
    else:
        classes, labels = resolved_classes(*columns), None
        found = list({label for column in classes for label in column} - {None})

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
