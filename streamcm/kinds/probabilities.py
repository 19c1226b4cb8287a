"""The kind for a probability for each class.

An event adds to three parts of the table, which lie one under another:

scores: for each class, a cell in the row (class, is the truth), at its probability's bin.
ranks:  a cell at the number of classes that come before the truth, with the event's log loss.
pairs:  a cell in the truth's row, at the likeliest class. Only this one needs no label.

A monitor's pairs lie in columns after all others: a run for each class, by its probability.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.axes.bins import bins_for
from streamcm.counting.axes.confidence import BINS, LOG_ODDS, confidence_bins
from streamcm.counting.class_rules import ClassRules
from streamcm.counting.codes.vocabulary import BAD, IGNORED, MISSING, Vocabulary
from streamcm.counting.entries import WEIGHT, Entries
from streamcm.counting.kind import Coded, Event, EventsByValue, Kind, SavedColumns
from streamcm.counting.live.events import distribution
from streamcm.counting.rows import COLUMN, ROW, SKIPPED, Rows, ValueColumn
from streamcm.counting.settings import Settings
from streamcm.counting.table import Table
from streamcm.errors import InputError, RowError
from streamcm.inputs.labels import as_label, spells_missing
from streamcm.inputs.numbers import as_numbers
from streamcm.inputs.probabilities import distributions, of_lists
from streamcm.inputs.spellings import Named
from streamcm.kinds.claims import Claims
from streamcm.kinds.classes import resolved, undeclared
from streamcm.kinds.groups.rankings import LOG_LOSS, Rankings
from streamcm.kinds.labels import MatrixReading
from streamcm.kinds.reading import Measured, Reading, table_of, with_interval
from streamcm.metrics.names import USUAL, needs_scores
from streamcm.metrics.question import MEAN_AUC, TOP_K
from streamcm.metrics.score_cells import loss_of

MOST_CLASSES = 100_000
_PARTS = ["pairs", "ranks", "scores"]
_VALUES_AT_ONCE = 1 << 20


class ProbabilityKind(Kind):
    sum_names = (LOG_LOSS,)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._labels = settings.rules.labels or ()
        self._classes: list[object] = list(self._labels)
        self.width = classes = len(self._labels)
        if not 2 <= classes <= MOST_CLASSES:
            raise InputError(f"labels must name 2 to {MOST_CLASSES:,} classes, in column order")
        self._declared, self._ignored = Named(self._labels), Named(settings.rules.ignore)
        self._bins, self._ranks, self._pairs = bins_for(), 2 * classes, 2 * classes + 1
        place, skips = settings.place(settings.true), settings.bad_rows == "skip"
        self.truth = ValueColumn(settings.true, place, Vocabulary(), as_label, self._row, skips)
        self.vocabularies, self._runs = [], max(len(self._bins), classes + 1)

    @property
    def sizes(self) -> tuple[int, int]:
        return self.no_truth() + 1, self._runs + self.width * BINS * (not self.settings.is_alone)

    def no_truth(self) -> int:
        return self._pairs + self.width

    def no_answer(self) -> int:
        return self.width

    def _row(self, label: Any) -> int:
        if self._ignored.place(label) is not None:
            return IGNORED
        if (place := self._declared.place(label)) is not None:
            return self._pairs + place
        if label is not None and not spells_missing(label):
            return undeclared(self.settings, label)
        return MISSING if self.settings.is_alone else self.no_truth()

    def one(self, values: Mapping[str, Any]) -> Event:
        settings = self.settings
        if len(settings.predictions) == 1:
            given = values[settings.predictions[0]]
            if len(plain := distribution(given, self._classes)):
                return [self.truth.one(values[settings.true])], [0], list(plain)
        columns: dict[str, Any] = {
            name: [values[name]] for name in (settings.true, *settings.predictions)
        }
        rows = Rows(columns, 1, (), settings.bad_rows == "skip")
        try:
            self.encode(rows)
        except RowError as error:
            raise InputError(f"{error.column}: {error.cause}") from None
        column = SKIPPED if rows.left_out()["bad_row"] else rows.codes.item(COLUMN, 0)
        return [rows.codes.item(ROW, 0)], [column], rows.numbers[0].tolist()

    def encode(self, rows: Rows) -> None:
        self.truth.encode(rows, rows.codes[ROW])
        names = self.settings.predictions
        if len(names) > 1:
            read = [as_numbers(rows.columns[name], text=True) for name in names]
            for name, (_, causes) in zip(names, read, strict=True):
                rows.refuse_each(causes, self.settings.place(name))
            matrix = np.stack([numbers for numbers, _ in read], axis=1)
        elif getattr(matrix := rows.columns[names[0]], "shape", ())[1:] != (self.width,):
            matrix, causes = of_lists(matrix, self._labels)
            rows.refuse_each(causes, self.settings.place(names[0]))
        rows.numbers, unscored, causes = distributions(matrix)
        rows.refuse_each(causes, self.settings.place(names[0]))
        if unscored.any():
            rows.codes[COLUMN, unscored], rows.all_count = MISSING, False
            self.keep_unanswered(rows.codes)

    def cells_of(self, rows: Rows) -> Iterator[Entries]:
        counted, step = np.flatnonzero(rows.counted()), _VALUES_AT_ONCE // self.width
        for start in range(0, len(counted), step):
            part = counted[start : start + step]
            matrix = np.ascontiguousarray(rows.numbers[part], np.float64)
            yield self._cells(rows.codes[:, part], matrix, rows.sums(part))

    def _cells(self, codes: Array, matrix: Array, sums: dict[str, Array]) -> Entries:
        """Shaped (events, classes + 2) before they are flattened: scores, rank, pair."""
        (events, classes), is_answered = matrix.shape, codes[COLUMN] != self.no_answer()
        each, true = np.arange(events), (codes[ROW] - self._pairs).clip(max=classes - 1)
        own = matrix[each, true][:, None]
        cells = codes[:, :, None].repeat(classes + 2, axis=2)
        rows, columns = cells[ROW], cells[COLUMN]
        rows[:, :classes], rows[:, -2] = 2 * np.arange(classes), self._ranks
        rows[each, true] += 1
        self._bins.codes(matrix.ravel(), bins := np.empty(matrix.size, np.int32))
        tied_ahead = (matrix == own) & (np.arange(classes) > true[:, None])
        columns[:, :classes] = bins.reshape(matrix.shape)
        columns[:, -2] = ((matrix > own) | tied_ahead).sum(axis=1)
        likeliest = matrix.argmax(axis=1)
        if not self.settings.is_alone:
            likeliest = self._runs + likeliest * BINS + confidence_bins(matrix[each, likeliest])
        columns[is_answered, -1] = likeliest[is_answered]
        rows[~is_answered | (codes[ROW] == self.no_truth()), :-1] = MISSING
        losses = np.zeros(rows.shape)
        losses[:, -2] = loss_of(own[:, 0]) * sums.get(WEIGHT, 1)
        sums = {name: values.repeat(classes + 2) for name, values in sums.items()}
        return Entries(cells.reshape(4, -1), None, sums | {LOG_LOSS: losses.ravel()})

    def counts_events(self, rows: Array) -> Array:
        is_pair: Array = rows >= self._pairs
        return is_pair

    @cached_property
    def _values(self) -> tuple[Sequence[Any], Sequence[Any]]:
        """A row that is no truth is named by its number, in a tuple."""
        return (*zip(range(self._pairs)), *self._labels, None), range(self.sizes[1])

    def values(self) -> tuple[Sequence[Any], Sequence[Any]]:
        return self._values

    def adopt(self, rows: Sequence[Any], columns: Sequence[Any]) -> tuple[Array, Array]:
        codes = [
            v[0] if isinstance(v, tuple) else self.no_truth() if v is None else self._row(v)
            for v in rows
        ]
        places = np.arange(len(columns)) if isinstance(columns, range) else np.array(columns)
        return np.array(codes, np.int32), places.astype(np.int32)

    def reading(self, events: EventsByValue) -> ProbabilityReading:
        rules = resolved(self.settings.rules, [], [], events)[0]
        return ProbabilityReading(rules, self._runs, has_runs=not self.settings.is_alone)

    def save(self, out: SavedColumns, rows: Coded, columns: Coded) -> None:
        part = (rows[0] < self._pairs).astype(np.int32) + (rows[0] < self._ranks)
        out.write_coded("part", part, _PARTS)
        out.write("row", np.choose(part, [rows[0] - self._pairs, columns[0], rows[0]]))
        out.write("column", columns[0] * (part != 1))

    def load(self, saved: SavedColumns) -> tuple[Coded, Coded]:
        (part, names), classes = saved.read_coded("part"), self.width
        rows, columns = saved.read("row", np.int32), saved.read("column", np.int32)
        if names != _PARTS:
            raise ValueError("a part is unknown")
        sizes = np.array([[classes + 1, classes, 2 * classes], [self.sizes[1], 1, len(self._bins)]])
        is_stray = (part == 0) & (columns > classes) & (columns < self._runs)
        is_within = (np.array([rows, columns]) >= 0) & ([rows, columns] < sizes[:, part])
        if is_stray.any() or not is_within.all():
            raise ValueError("a code is out of range")
        true, others = self.values()
        return (
            (np.choose(part, [rows + self._pairs, self._ranks, rows]), true),
            (np.where(part == 1, rows, columns), others),
        )

    def check_loaded(self, cells: Entries) -> None:
        super().check_loaded(cells)
        scored = cells[(cells.codes[ROW] < self._pairs) | (cells.codes[COLUMN] != self.no_answer())]
        events = np.zeros(self.sizes[0], np.int64)
        np.add.at(events, scored.codes[ROW], scored.events)
        by_class = events[: self._ranks].reshape(-1, 2).sum(axis=1)
        if {*by_class.tolist(), int(events[self._pairs : -1].sum())} != {int(events[self._ranks])}:
            raise ValueError("the parts differ in their events")


class ProbabilityReading(Reading):
    losses = (LOG_LOSS,)

    def __init__(self, rules: ClassRules, columns: int, *, has_runs: bool) -> None:
        self._rules, self.labels = rules, list(rules.labels or ())
        classes = len(self.labels)
        self._pairs, self.sizes = 2 * classes + 1, (3 * classes + 1, columns)
        self.rows = np.append(np.arange(self.sizes[0], dtype=np.int32), np.int32(MISSING))
        self.columns = np.arange(columns, dtype=np.int32)
        self._matrix = MatrixReading(
            rules, self.labels, self.rows[:classes], self.columns[: classes + 1]
        )
        if has_runs:
            self.columns = np.append(self.columns, self.columns[:classes].repeat(BINS))

    def check(self, metrics: Sequence[str] | None, per_class: bool) -> list[str]:
        if metrics is None:
            return list(USUAL["class" if per_class else "probabilities"])
        for name in metrics:
            if not needs_scores(name):
                self._matrix.check([name], per_class)
            elif not (name == LOG_LOSS or TOP_K.fullmatch(name) or MEAN_AUC.fullmatch(name)):
                raise InputError(
                    f"{name} is about the scores of one class. Probabilities have log_loss, "
                    "top_K_accuracy, macro_roc_auc and weighted_roc_auc"
                )
            elif per_class and name != "roc_auc":
                raise InputError(f"{name} is about all classes, so it has no row for each")
            elif (top := TOP_K.fullmatch(name)) and not int(top[1]):
                raise InputError("k must be a whole number, 1 or more, not 0")
        return list(metrics)

    def as_matrix(self, wanted: str) -> tuple[MatrixReading, Array, Array]:
        true = (self.rows[:-1] - self._pairs).clip(min=MISSING)
        return self._matrix, true, self.columns[: self.sizes[1]].clip(max=len(self.labels))

    def claims(self, classes: Sequence[Any] = ()) -> Claims:
        pairs = np.append(np.full(self._pairs, BAD), [*range(len(self.labels)), MISSING])
        log_odds = np.append(np.full(self.sizes[1], np.nan), np.tile(LOG_ODDS, len(self.labels)))
        columns = self.columns.clip(max=len(self.labels))
        return Claims(self._matrix.with_classes(self.over), pairs, columns, columns, log_odds)

    def rankings(self, cells: Entries) -> Rankings:
        return Rankings(cells, len(self.labels))

    def measure(
        self, cells: Entries, metrics: Sequence[str], per_class: bool, z: float | None = None
    ) -> Measured:
        of_labels = [name for name in metrics if not needs_scores(name)]
        measured = self._matrix.with_classes(self.over).measure(
            self.pairs(cells), of_labels, per_class, z
        )
        rankings = self.rankings(cells)
        chosen = (
            None
            if self.over is None
            else [self.labels.index(c) for c in self.over if c in self.labels]
        )
        each = None if measured.classes is None else (measured.groups, measured.classes)
        for name in filter(needs_scores, metrics):
            measured.metrics[name] = rankings.answer(name, each, chosen)
            if z is not None:
                with_interval(measured.metrics, name, rankings.interval(name, z, 0, each, chosen))
        return measured

    def unanswered_in(self, cells: Entries) -> int:
        is_miss = self.whole_events(cells.codes[-2]) & (cells.codes[-1] == len(self.labels))
        return int(cells.events[is_miss].sum())

    def whole_events(self, rows: Array) -> Array:
        is_pair: Array = rows >= self._pairs
        return is_pair

    def alone(self, cells: Entries) -> Table:
        kind = ProbabilityKind(Settings.alone(self._rules, probabilities="y_proba"))
        return table_of(kind, *kind.values(), cells)
