"""The kind whose cells are a true class, and a predicted class with the bin of its confidence."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.axes.confidence import BINS, EDGES, LOG_ODDS, NAMES, confidence_bins
from streamcm.counting.entries import Entries
from streamcm.counting.kind import Coded, Event, EventsByValue, Kind, SavedColumns
from streamcm.counting.live.log import BITS
from streamcm.counting.rows import COLUMN, SKIPPED, Rows
from streamcm.counting.settings import Settings
from streamcm.errors import InputError, place_of, shown
from streamcm.inputs.numbers import as_number, as_numbers
from streamcm.inputs.probabilities import ROUNDING
from streamcm.kinds.labels import LabelKind, MatrixReading

MOST_CLASSES = (1 << BITS) // BINS


class ConfidenceKind(Kind):
    """Each predicted class has a run of columns. Until `cells_of`, an event is in the first."""

    width, plain_scores = 1, (0.0, 1.0)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._labels, self._name = LabelKind(settings), settings.confidence or ""
        self.truth, self.vocabularies = self._labels.truth, self._labels.vocabularies

    @property
    def sizes(self) -> tuple[int, int]:
        self._check_classes()
        truths, predicted = self._labels.sizes
        return truths, predicted * BINS

    def _check_classes(self) -> None:
        if self._labels.sizes[1] > MOST_CLASSES:
            raise InputError(f"with confidence=, the limit is {MOST_CLASSES:,} predicted classes")

    def one(self, values: Mapping[str, Any]) -> Event:
        rows, (column,), _ = self._labels.one(values)
        try:
            confidence = as_number(values[self._name], text=True)
            if abs(confidence - 0.5) > 0.5 + ROUNDING:
                raise InputError(_not_a_confidence(confidence))
        except InputError as error:
            if self.settings.bad_rows == "skip":
                return rows, [SKIPPED], ()
            raise InputError(f"{place_of(self._name)}: {error}") from None
        self._check_classes()
        return rows, [column if column < 0 else column * BINS], [confidence]

    def encode(self, rows: Rows) -> None:
        self._labels.encode(rows)
        self.blanks = self._labels.blanks
        rows.codes[COLUMN] *= np.where(rows.codes[COLUMN] < 0, 1, BINS)
        confidences, causes = as_numbers(rows.columns[self._name], text=True)
        is_bad = abs(confidences - 0.5) > 0.5 + ROUNDING
        is_bad[list(causes)] = True
        if is_bad.any():
            rows.refuse(
                is_bad,
                place_of(self._name),
                lambda row: causes.get(row) or _not_a_confidence(confidences[row]),
            )
        rows.numbers = confidences[:, None]

    def cells_of(self, rows: Rows) -> Iterator[Entries]:
        rows.codes[COLUMN] += confidence_bins(rows.numbers[:, 0]) * (rows.codes[COLUMN] >= 0)
        return super().cells_of(rows)

    def no_answer(self) -> int:
        return self._labels.no_answer() * BINS

    def is_plain(self, column: int) -> bool:
        return self._labels.is_plain(column // BINS)

    def values(self) -> tuple[Sequence[Any], Sequence[Any]]:
        true, predicted = self._labels.values()
        return true, [(label, edge) for label in predicted for edge in NAMES]

    def adopt(self, rows: Sequence[Any], columns: Sequence[Any]) -> tuple[Array, Array]:
        true, predicted = self._labels.adopt(rows, [label for label, _ in columns])
        bins = np.array([NAMES.index(edge) for _, edge in columns], np.int32)
        return true, predicted * BINS + bins

    def forget(self) -> None:
        self._labels.forget()

    def reading(self, events: EventsByValue) -> MatrixReading:
        def by_class() -> tuple[Array, Array]:
            true, columns = events()
            return true, columns.reshape(-1, BINS).sum(axis=1)

        reading = self._labels.reading(by_class)
        reading.log_odds = np.tile(LOG_ODDS, len(reading.columns))
        reading.columns = reading.columns.repeat(BINS)
        return reading

    def save(self, out: SavedColumns, rows: Coded, columns: Coded) -> None:
        classes, bins = np.divmod(columns[0], BINS)
        self._labels.save(out, rows, (classes, [label for label, _ in columns[1][::BINS]]))
        out.write("confidence", EDGES.take(bins, mode="clip"), bins < len(EDGES))

    def load(self, saved: SavedColumns) -> tuple[Coded, Coded]:
        rows, (classes, labels) = self._labels.load(saved)
        bins, edges = saved.read_edges("confidence")
        return rows, (classes * len(edges) + bins, [(c, edge) for c in labels for edge in edges])


def _not_a_confidence(value: float) -> str:
    return f"a confidence is from 0 to 1, not {shown(value)}. Divide percentages by 100"
