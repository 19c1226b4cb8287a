"""Kind that are a true class and the bin in which a score falls."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from streamcm.accumulators.score_classes import check_truth
from streamcm.arrays import Array
from streamcm.counting.axes.bins import Bins, bins_for, edge_codes
from streamcm.counting.codes.vocabulary import MISSING
from streamcm.counting.kind import ClassColumns, Kind, Reading
from streamcm.counting.rows import COLUMN, ROW, SKIPPED, Rows, place_of
from streamcm.counting.settings import Settings
from streamcm.errors import InputError
from streamcm.inputs.labels import Spelling
from streamcm.inputs.spellings import comparable
from streamcm.kinds.labels import misspelling, resolved
from streamcm.kinds.spelled_classes import EventsByValue
from streamcm.metrics.score_cells import SCORE_SUMS
from streamcm.monitoring.score_reading import ScoreReading


class ScoreKind(Kind):
    """Without `curves` there are two bins, one on each side of the threshold, and no sums.

    The column after the last bin is for events that have no score.
    """

    column_name = "edge"

    def __init__(self, settings: Settings) -> None:
        assert settings.score is not None
        self.settings, self._score = settings, settings.score
        self.bins = bins_for(settings.scale, settings.threshold)
        self._edges: Array = self.bins.edges
        if settings.curves:
            self.sum_names = SCORE_SUMS
        else:
            self._edges = np.array([-np.inf, settings.threshold])
        self._classes = ClassColumns(settings)
        check = None if settings.rules.labels else partial(_check_truth, settings)
        self.truth = self._classes.column(settings.true, is_truth=True, check=check)
        self.vocabularies = [self._classes.all_classes, self.truth.vocabulary]
        for label in settings.rules.labels or ():
            _check_truth(settings, label)

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self.truth.vocabulary), len(self._edges) + 1

    def one(self, values: Mapping[str, Any]) -> list[tuple[int, int]]:
        """The bin waits for `place`, which takes many scores at once."""
        row = self.truth.one(values[self.truth.name])
        try:
            score = self.bins.score(values[self._score], text=True)
        except InputError as error:
            if self.settings.bad_rows == "skip":
                return [(row, SKIPPED)]
            raise InputError(f"{place_of(self._score)}: {error}") from None
        return self.one_cell(row, 0 if score == score else MISSING)

    def encode(self, rows: Rows) -> None:
        self.truth.encode(rows, rows.codes[ROW])
        scores = self.bins.scores(rows.columns[self._score], text=True)
        if scores.bad is not None:
            rows.refuse(scores.bad, self._score, scores.cause)
        rows.sums = self.place(scores.values, rows.codes[COLUMN])
        if scores.missing is not None:
            rows.codes[COLUMN, scores.missing], rows.all_count = MISSING, False
            self.keep_unanswered(rows.codes)

    def no_answer(self) -> int:
        return len(self._edges)

    def place(self, scores: Array, out: Array) -> dict[str, Array]:
        """Write each score's column to `out`, and return its sums."""
        no_score = np.flatnonzero(np.isnan(scores))
        if self.settings.curves:
            self.bins.codes(scores, out)
        else:
            out[:] = scores >= self._edges[1]
        out[no_score] = self.no_answer()
        if not self.settings.curves:
            return {}
        sums = self.bins.sums(scores)
        if len(no_score):
            sums = {name: np.nan_to_num(values) for name, values in sums.items()}
        return sums

    def values(self) -> tuple[list[Any], list[Any]]:
        edges = self.bins.edge_list if self.settings.curves else self._edges.tolist()
        return list(self.truth.vocabulary.values), [*edges, None]

    def adopt(self, rows: list[Any], columns: list[Any]) -> tuple[Array, Array]:
        for label in rows:
            if not isinstance(label, Spelling):
                _check_truth(self.settings, label)
        codes = edge_codes(self._edges, columns)
        return self._classes.adopt(self.truth, rows), codes

    def forget(self) -> None:
        self.truth.forget()

    def reading(self, events: EventsByValue) -> Reading:
        rules, (true, _, _) = resolved(
            self.settings.rules, self.truth.vocabulary.values, [], events
        )
        bins: Bins | None = self.bins if self.settings.curves else None
        reading = ScoreReading(rules, true, self._edges, self.settings.threshold, bins)
        reading.misspelling = misspelling(rules, true, [], events)
        if self.settings.unanswered == "skip":
            reading.columns[-1] = MISSING
        return reading


def _check_truth(settings: Settings, label: Any) -> None:
    rules = settings.rules
    says_missing = label is None or (isinstance(label, Spelling) and label.says_missing)
    if (
        rules.positive is None
        and not says_missing
        and comparable(label) not in comparable(rules.ignore)
    ):
        check_truth(rules, comparable(label))
