"""Outcomes that are a true class and the side of the threshold on which a score falls."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamcm.accumulators.class_rules import ClassRules
from streamcm.counting.numbers import as_number, as_numbers
from streamcm.counting.vocabulary import MISSING
from streamcm.errors import InputError, shown
from streamcm.metrics.margins import Array
from streamcm.monitoring.label_outcomes import resolved
from streamcm.monitoring.matrix_reading import MatrixReading
from streamcm.monitoring.outcomes import ClassColumns, Outcomes
from streamcm.monitoring.rows import COLUMN, ROW, SKIPPED, Rows, place_of
from streamcm.monitoring.settings import Settings


class ScoreOutcomes(Outcomes):
    def __init__(self, settings: Settings) -> None:
        assert settings.score is not None
        if settings.threshold is None:
            raise InputError("label metrics from scores need threshold= (--threshold)")
        self._settings, self._score, self._threshold = settings, settings.score, settings.threshold
        self._range = (0.0, 1.0) if settings.scale == "probability" else (-math.inf, math.inf)
        self._classes = ClassColumns(settings)
        self.truth = self._classes.column(settings.true, is_truth=True)
        self.vocabularies = [self._classes.all_classes, self.truth.vocabulary]

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self.truth.vocabulary), 2

    def one(self, values: Mapping[str, Any]) -> tuple[int, int]:
        row = self.truth.one(values[self.truth.name])
        try:
            score = as_number(values[self._score], text=True)
            if score < self._range[0] or score > self._range[1]:
                raise InputError(_not_a_probability(score))
        except InputError as error:
            if self._settings.bad_rows == "skip":
                return row, SKIPPED
            raise InputError(f"{place_of(self._score)}: {error}") from None
        return row, MISSING if math.isnan(score) else int(score >= self._threshold)

    def encode(self, rows: Rows) -> None:
        self.truth.encode(rows, rows.codes[ROW])
        scores, causes = as_numbers(rows.columns[self._score], text=True)
        bad = (scores < self._range[0]) | (scores > self._range[1])
        bad[list(causes)] = True
        if bad.any():
            rows.refuse(bad, self._score, lambda r: causes.get(r) or _not_a_probability(scores[r]))
        rows.codes[COLUMN] = scores >= self._threshold
        if (missing := np.isnan(scores)).any():
            rows.codes[COLUMN, missing], rows.all_count = MISSING, False

    def values(self) -> tuple[list[Any], list[Any]]:
        return list(self.truth.vocabulary.values), [0, 1]

    def adopt(self, rows: list[Any], columns: list[Any]) -> tuple[Array, Array]:
        return self._classes.adopt(self.truth, rows), np.array(
            [(0, 1)[c] for c in columns], np.int32
        )

    def forget(self) -> None:
        self.truth.forget()

    def reading(self) -> MatrixReading:
        rules, (true,) = resolved(self._settings.rules, [self.values()[0]])
        positive = 1 if rules.positive is None else rules.positive
        others = [label for label in rules.shown_labels({*true} - {None}) if label != positive]
        if rules.positive is None and (strays := [label for label in others if label != 0]):
            raise InputError(
                f"the truth {shown(strays[0])} is neither 0 nor 1, so say which class the scores "
                "are for with positive= (--positive)"
            )
        pair: list[Any] = [0, 1] if rules.positive is None else [f"not {positive}", str(positive)]
        pair = [others[0], positive] if len(others) == 1 else pair
        labels = sorted(pair)
        columns = np.array([labels.index(label) for label in pair], np.int32)
        rows = [MISSING if label is None else columns[int(label == positive)] for label in true]
        rules = ClassRules(positive=None if rules.positive is None else pair[1])
        return MatrixReading(rules, labels, np.array(rows, np.int32), columns)


def _not_a_probability(score: float) -> str:
    return f"{shown(score)} is not a probability; for other scores give scale='logit' (--scale)"
