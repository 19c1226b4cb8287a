"""The kind whose cells are a true class and the bin in which a score falls."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.axes.bins import Bins, bins_for, edge_codes
from streamcm.counting.cells import Cells
from streamcm.counting.class_rules import ClassRules, positive_of
from streamcm.counting.codes.vocabulary import MISSING
from streamcm.counting.entries import Entries
from streamcm.counting.kind import Coded, Event, EventsByValue, Kind, SavedColumns
from streamcm.counting.rows import COLUMN, ROW, SKIPPED, Rows
from streamcm.counting.settings import Settings
from streamcm.counting.table import Table
from streamcm.errors import InputError, shown
from streamcm.inputs.labels import Label, Spelling, check_same_kind, spells_missing
from streamcm.inputs.spellings import comparable
from streamcm.kinds.claims import Claims
from streamcm.kinds.classes import ClassColumns, in_use, misspelling, places, resolved
from streamcm.kinds.groups.histograms import Histograms, by_group_and_bin
from streamcm.kinds.labels import MatrixReading
from streamcm.kinds.reading import Measured, Reading, table_of, with_interval
from streamcm.kinds.spelled_classes import Odd
from streamcm.metrics.catalog import SCORE_METRICS
from streamcm.metrics.intervals import Bounds
from streamcm.metrics.names import USUAL
from streamcm.metrics.question import ask
from streamcm.metrics.score_cells import SCORE_SUMS

_PART = 1 << 20  # rows whose sums are held at once


class ScoreKind(Kind):
    """Without `curves` there are two bins, one on each side of the threshold, and no sums.

    The column after the last bin is for events that have no score.
    """

    width = 1

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        (self._score,) = settings.predictions
        self.bins = bins_for(settings.scale, settings.thresholds or settings.threshold)
        self.plain_scores = self.bins.low, self.bins.high
        if settings.curves:
            self._edges, self._columns, self.sum_names = (
                self.bins.edges,
                self.bins.columns,
                SCORE_SUMS,
            )
        else:
            self._edges = np.array([-np.inf, settings.threshold])
            self._columns = (*self._edges.tolist(), None)
        self._classes = ClassColumns(settings)
        check = None if settings.rules.labels else partial(_check_truth, settings)
        self.truth = self._classes.column(settings.true, is_truth=True, check=check)
        self.vocabularies = list(
            {id(v): v for v in (self._classes.all_classes, self.truth.vocabulary)}.values()
        )
        for label in settings.rules.labels or ():
            _check_truth(settings, label)

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self.truth.vocabulary), len(self._columns)

    def one(self, values: Mapping[str, Any]) -> Event:
        """The bin waits for `cells_of`, which takes many scores at once."""
        row, settings = self.truth.one(values[self.truth.name]), self.settings
        try:
            score = self.bins.score(values[self._score], text=not settings.is_alone)
        except InputError as error:
            if settings.bad_rows == "skip":
                return [row], [SKIPPED], ()
            raise InputError(f"{settings.place(self._score)}: {error}") from None
        return self.one_cell(row, 0 if score == score else MISSING, [score])

    def encode(self, rows: Rows) -> None:
        self.truth.encode(rows, rows.codes[ROW])
        scores = self.bins.scores(rows.columns[self._score], text=not self.settings.is_alone)
        if scores.bad is not None:
            rows.refuse(scores.bad, self.settings.place(self._score), scores.cause)
        rows.numbers = scores.values[:, None]
        if scores.missing is not None:
            rows.codes[COLUMN, scores.missing], rows.all_count = MISSING, False
            self.keep_unanswered(rows.codes)

    def no_answer(self) -> int:
        return len(self._edges)

    def is_plain(self, column: int) -> bool:
        return column == 0

    def cells_of(self, rows: Rows) -> Iterator[Entries]:
        for start in range(0, len(rows.numbers), _PART):
            part = slice(start, start + _PART)
            codes, scores = rows.codes[:, part], rows.numbers[part, 0]
            weights = None if rows.weights is None else rows.weights[part]
            no_score = np.flatnonzero(np.isnan(scores))
            unanswered = codes[COLUMN, no_score] == self.no_answer()
            if self.settings.curves:
                self.bins.codes(scores, codes[COLUMN])
                sums = rows.sums(part) | self.bins.sums(scores, weights)
                for name in SCORE_SUMS:
                    sums[name][no_score] = 0.0
            else:
                codes[COLUMN], sums = scores >= self._edges[1], rows.sums(part)
            codes[COLUMN, no_score] = np.where(unanswered, self.no_answer(), MISSING)
            yield Entries(codes, None, sums)

    def values(self) -> tuple[Sequence[Any], Sequence[Any]]:
        return list(self.truth.vocabulary.values), self._columns

    def values_in_use(self, events: EventsByValue) -> tuple[Sequence[Any], Sequence[Any]]:
        truths, columns = self.values()
        return in_use(truths, events()[0]) if self.settings.is_alone else truths, columns

    def adopt(self, rows: Sequence[Any], columns: Sequence[Any]) -> tuple[Array, Array]:
        for label in rows:
            if not isinstance(label, Spelling):
                _check_truth(self.settings, label)
        if columns is self._columns:
            codes = np.arange(len(columns), dtype=np.int32)
        else:
            codes = edge_codes(self._edges, columns)
        return self._classes.adopt(self.truth, rows), codes

    def reading(self, events: EventsByValue) -> ScoreReading:
        settings, truths = self.settings, self.values_in_use(events)[0]
        rules, (true, _, _) = resolved(settings.rules, truths, [], events)
        bins = self.bins if settings.curves else None
        reading = ScoreReading(rules, true, self._edges, settings.threshold, bins)
        if not settings.is_alone:
            reading.misspelling = misspelling(rules, true, [], events)
            reading.columns[-1] = MISSING if settings.unanswered == "skip" else self.no_answer()
        return reading

    def save(self, out: SavedColumns, rows: Coded, columns: Coded) -> None:
        """A bin is saved as its edge, so that the file means something by itself."""
        out.write_coded("true", *rows)
        out.write("edge", self._edges.take(columns[0], mode="clip"), columns[0] != self.no_answer())

    def load(self, saved: SavedColumns) -> tuple[Coded, Coded]:
        codes, edges = saved.read_edges("edge")
        if any(edge > self.bins.high for edge in edges[:-1]):
            raise ValueError("an edge is not one of the bins'")
        return saved.read_coded("true"), (codes, edges)


class TwoClasses(NamedTuple):
    rules: ClassRules  # of the matrix
    negative: Label
    positive: Label


def check_truth(rules: ClassRules, label: Label) -> None:
    if rules.positive is not None:
        check_same_kind(label, rules.positive)
    elif label not in (0, 1) and label not in rules.ignore:
        raise InputError(
            f"the truth {shown(label)} is neither 0 nor 1, so say which class the scores "
            "are for with positive= (--positive)"
        )


def two_classes(rules: ClassRules, truths: Collection[Label]) -> TwoClasses:
    """The negative class keeps its name if it is the only one; otherwise it is "not ..."."""
    positive = positive_of(rules)
    others = [v for v in rules.shown_labels(truths) if v != positive and v not in rules.ignore]
    for label in others:
        check_truth(rules, label)
    if rules.positive is None:
        return TwoClasses(ClassRules(), 0, 1)
    if len(others) == 1:
        return TwoClasses(ClassRules(positive), others[0], positive)
    return TwoClasses(ClassRules(str(positive)), f"not {positive}", str(positive))


def _check_truth(settings: Settings, label: Any) -> None:
    rules = settings.rules
    says_missing = label is None or spells_missing(label)
    if settings.is_alone and not says_missing:
        check_truth(rules, label)
    elif (
        rules.positive is None
        and not says_missing
        and comparable(label) not in comparable(rules.ignore)
    ):
        check_truth(rules, comparable(label))


class ScoreReading(Reading):
    """Rows are the true classes and columns are bins. Without `bins`, they are the two sides.

    One more column is for events that have no score: misses, which score metrics cannot place.
    """

    def __init__(
        self,
        rules: ClassRules,
        true: list[Any],
        edges: Array,
        threshold: float | None,
        bins: Bins | None,
    ) -> None:
        self._rules, self._threshold, self.bins, self._edges = rules, threshold, bins, edges
        self.truths = sorted({*true} - {None, *Odd})
        self.sizes = len(self.truths), len(edges) + 1
        self.rows, self.columns = (
            places(true, self.truths),
            np.arange(self.sizes[1], dtype=np.int32),
        )
        self.misspelling: str | None = None
        self.two = two_classes(rules, self.truths)
        self.labels = sorted([self.two.negative, self.two.positive])
        self._is_positive = np.array([c == positive_of(rules) for c in self.truths], np.int32)
        self.losses = ("log_loss", "brier") if bins else ()

    def _matrix_at(self, threshold: float) -> tuple[MatrixReading, Array, Array]:
        sides = places([self.two.negative, self.two.positive], self.labels)
        both = np.arange(2, dtype=np.int32)
        predicted = np.append(sides[(self._edges >= threshold).astype(int)], np.int32(2))
        return (
            MatrixReading(self.two.rules, self.labels, both, both),
            sides[self._is_positive],
            predicted,
        )

    @cached_property
    def _matrix(self) -> tuple[MatrixReading, Array, Array]:
        return self._matrix_at(self._threshold or 0)

    def check(self, metrics: Sequence[str] | None, per_class: bool) -> list[str]:
        if self.misspelling:
            raise InputError(self.misspelling)
        if metrics is None and not per_class:
            if self._threshold is None:
                return list(USUAL["scores"])
            return [*self._matrix[0].check(None, False), *(["roc_auc"] if self.bins else [])]
        for name in USUAL["class"] if metrics is None else metrics:
            if not isinstance(name, str) or name not in SCORE_METRICS:
                try:
                    ask(name)
                except InputError as error:
                    raise InputError(
                        f"{error}. Scores also have {', '.join(SCORE_METRICS)}"
                    ) from None
                self.as_matrix(name)[0].check([name], per_class)
            elif per_class:
                raise InputError(f"{name} is about both classes, so it has no row for each")
            elif self.bins is None:
                raise InputError(f"{name} needs the scores' bins, which curves=False leaves out")
        return list(USUAL["class"] if metrics is None else metrics)

    def classes_seen(self) -> tuple[set[Any], set[Any]]:
        return set(self.truths), set()

    def as_matrix(self, wanted: str) -> tuple[MatrixReading, Array, Array]:
        if self._threshold is None:
            raise InputError(
                f"{wanted} needs threshold= (--threshold), to turn scores into predictions. "
                f"Without one there are {', '.join(SCORE_METRICS)}"
            )
        return self._matrix

    def measure(
        self, cells: Entries, metrics: Sequence[str], per_class: bool, z: float | None = None
    ) -> Measured:
        groups = np.arange(cells.codes[0, -1] + 1, dtype=np.int32)
        matrix, true, predicted = self._matrix
        pairs = Cells(len(groups), 2, 3)
        pairs.add(cells.with_weights_only().mapped(groups, true, predicted))
        of_labels = [name for name in metrics if name not in SCORE_METRICS]
        measured = matrix.with_classes(self.over).measure(pairs.entries(), of_labels, per_class, z)
        if len(of_labels) == len(metrics) or self.bins is None:
            return measured
        has_scores = measured.unanswered < measured.n
        histograms = self.histograms(cells.mapped(has_scores.cumsum(dtype=np.int32) - 1))
        cells = histograms.cells
        for name in filter(SCORE_METRICS.__contains__, metrics):
            values, low, high = np.full((3, len(groups)), np.nan)
            sparse = np.zeros(len(groups), bool)
            if len(cells):
                values[has_scores] = histograms.answer(name)
            if len(cells) and z is not None:
                low[has_scores], high[has_scores], sparse[has_scores] = histograms.interval(name, z)
            measured.metrics[name] = values
            if z is not None:
                with_interval(measured.metrics, name, Bounds(low, high, sparse))
        return measured

    def claims(self, classes: Sequence[Any] = ()) -> Claims:
        both = copy.copy(self)
        both._is_positive = np.arange(2, dtype=np.int32)
        vars(both).pop("_matrix", None)
        rows = np.where(
            self.rows < 0, self.rows, np.append(self._is_positive, 0)[self.rows.clip(0)]
        )
        log_odds = np.full(len(self._edges), np.nan) if self.bins is None else self.bins.log_odds
        is_flagged = log_odds >= 0 if self._threshold is None else self._edges >= self._threshold
        sides = np.append(is_flagged, 2)
        return Claims(both, rows, self.columns, sides, np.append(log_odds, np.nan), of_scores=True)

    def by_side(self, cells: Entries) -> Entries:
        """Groups of cells as (group, is positive, bin)."""
        groups, rows, bins = cells.codes
        return cells.at(groups, self._is_positive[rows], bins)

    def histograms(self, cells: Entries) -> Histograms:
        """Of the events that have a score."""
        assert self.bins is not None
        has_score = cells.codes[-1] < len(self.bins)
        scored = cells if has_score.all() else cells[has_score]
        return Histograms(by_group_and_bin(self.by_side(scored)), self.bins)

    def at(self, cells: Entries, threshold: float) -> Table:
        """One group's matrix at an edge."""
        matrix, true, predicted = self._matrix_at(threshold)
        return matrix.alone(
            cells.with_weights_only().at(true[cells.codes[-2]], predicted[cells.codes[-1]])
        )

    def alone(self, cells: Entries) -> Table:
        if self.bins is None:
            return self.at(cells, self._threshold or 0)
        bins = {"scale": self.bins.scale, "thresholds": self.bins.thresholds}
        rules = replace(self._rules, labels=None)
        settings = Settings.alone(rules, score="y_score", threshold=self._threshold, **bins)
        return table_of(ScoreKind(settings), self.truths, self.bins.columns, cells)
