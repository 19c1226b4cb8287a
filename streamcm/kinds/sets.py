"""Kind that are sets of labels: a cell for each label of an event, and one for the event."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streamcm.accumulators.matrix_reads import class_question
from streamcm.accumulators.multilabel import MultilabelSnapshot
from streamcm.accumulators.multilabel_counts import MultilabelCounts
from streamcm.arrays import Array
from streamcm.counting.class_rules import ClassRules
from streamcm.counting.codes.encoder import Encoder
from streamcm.counting.codes.vocabulary import MISSING, UNDECLARED, Classes
from streamcm.counting.entries import Entries
from streamcm.counting.kind import Kind, Measured, Reading, with_interval
from streamcm.counting.rows import COLUMN, NO_TRUTH, PANE, ROW, SKIPPED, SLICE, Rows, place_of
from streamcm.counting.sets.label_sets import NO_ANSWER, LabelSets, SetCells
from streamcm.counting.settings import Settings
from streamcm.errors import InputError, RowError, shown
from streamcm.inputs.columns import is_scalar
from streamcm.inputs.labels import Label, Spelling, as_label, composed, plain, spelled_if_text
from streamcm.inputs.set_columns import SetColumn, as_indicators, as_sets, split_sets
from streamcm.inputs.spellings import Named, any_spelled, as_spelling
from streamcm.kinds.groups.label_sets import LabelSetGroups
from streamcm.kinds.labels import places, resolved
from streamcm.kinds.spelled_classes import EventsByValue
from streamcm.metrics.multilabel import EVENT_ROW, ask_of_sets
from streamcm.metrics.names import USUAL
from streamcm.metrics.question import AVERAGES

# How the first piece of "['cat', 'sofa']" or "[3, 7]" begins, however it was split.
_PRINTED_LIST = re.compile(r"""[\[{](['"]|[0-9]+([, ]|[\]}]?$))|(\[\]|set\(\))$""")


class SetKind(Kind):
    row_name, column_name = "label", "outcome"

    def __init__(self, settings: Settings) -> None:
        assert settings.pred is not None
        self.settings, self._names = settings, (settings.true, settings.pred)
        self._labels = Classes([None])
        self._declared = None if settings.rules.labels is None else Named(settings.rules.labels)
        self._spells = isinstance(settings.multilabel, str)
        self._sets = LabelSets(self._labels, Encoder(self._code), settings.rules.labels)
        self.vocabularies = [self._labels, self._sets.columns]
        self._cells: SetCells | None = None

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self._labels), len(self._sets.columns)

    def one(self, values: Mapping[str, Any]) -> list[tuple[int, int]]:
        columns = {name: [values[name]] for name in self._names}
        rows = Rows(columns, 1, (), self.settings.bad_rows == "skip")
        rows.codes.fill(0)
        try:
            self.encode(rows)
        except RowError as error:
            raise InputError(f"{error.column}: {error.cause}") from None
        rows.left_out()
        if rows.codes.min() < 0:
            return [(min(rows.codes[[SLICE, ROW], 0].tolist()), int(rows.codes[COLUMN, 0]))]
        return list(zip(*self.cells_of(rows).counted().codes[ROW:].tolist(), strict=True))

    def encode(self, rows: Rows) -> None:
        columns = [self._column(rows, name) for name in self._names]
        if self.settings.indicators:
            columns = self._indicator_columns(rows, columns)
        elif self.settings.indicators is not None:
            columns = [replace(column, all_lists=False) for column in columns]
        is_untyped = any(name in rows.untyped for name in self._names)
        if (spells := is_untyped or isinstance(self.settings.multilabel, str)) != self._spells:
            self._spells = spells
            self._sets.forget()
        try:
            keeps = self.settings.unanswered == "wrong"
            self._cells = self._sets.many(*columns, keeps_unanswered=keeps)
        except RowError as error:
            name = dict(zip(("y_true", "y_pred"), self._names, strict=True)).get(error.column)
            raise RowError(error.cause, error.row, place_of(name or error.column)) from None
        true, predicted = self._cells.left_out
        rows.codes[ROW], rows.codes[COLUMN] = np.where(true == MISSING, NO_TRUTH, true), predicted
        rows.all_count &= not self._cells.left_out.any()

    def cells_of(self, rows: Rows) -> Entries:
        cells, self._cells = self._cells, None
        assert cells is not None
        codes = np.vstack(
            [cells.spread(rows.codes[PANE]), cells.spread(rows.codes[SLICE]), cells.codes]
        )
        return Entries(codes, None, {name: cells.spread(s) for name, s in rows.sums.items()})

    def events_in(self, cells: Entries) -> Entries:
        return cells[cells.codes[ROW] == EVENT_ROW]

    def values(self) -> tuple[list[Any], list[Any]]:
        return list(self._labels.values), list(self._sets.columns.values)

    def adopt(self, rows: list[Any], columns: list[Any]) -> tuple[Array, Array]:
        if not all(type(triple) is int and 0 <= triple < 2 * NO_ANSWER for triple in columns):
            raise InputError("an outcome is not a number of labels")
        codes = map(self._labels.code, rows), map(self._sets.columns.code, columns)
        return np.fromiter(codes[0], np.int32), np.fromiter(codes[1], np.int32)

    def forget(self) -> None:
        self._sets.forget()

    def reading(self, events: EventsByValue) -> Reading:
        values, rules = self._labels.values[1:], self.settings.rules
        if rules.labels is not None:
            rules, (labels, _, _) = resolved(rules, values, [], events)
        else:
            labels = _unfused(values)
        return SetReading(rules, labels, np.array(self._sets.columns.values))

    def _column(self, rows: Rows, name: str) -> SetColumn:
        separator, column = self.settings.multilabel, rows.columns[name]
        if isinstance(separator, str):
            column = split_sets(column, separator)
        while True:
            try:
                return as_sets(column, name)
            except RowError as error:  # a value that is no set at all
                column = column.to_pylist() if hasattr(column, "to_pylist") else list(column)
                bad = np.array([_is_one_value(value) for value in column])
                bad[error.row] = True
                hint = "; for text, give the separator as multilabel='|' (--separator)"
                rows.refuse(bad, name, lambda row, cause=error.cause + hint: cause)  # type: ignore[misc]
                column = [None if skip else v for skip, v in zip(bad, column, strict=True)]

    def _indicator_columns(self, rows: Rows, columns: list[SetColumn]) -> list[SetColumn]:
        """Without declared labels, the rows so far, or else most of these, give their number."""
        lengths = np.concatenate([column.lengths for column in columns])
        width = len(self._labels) - 1 or int(np.bincount(lengths, lengths > 0).argmax())
        names, found = list(self.settings.rules.labels or range(width)), []
        for column, name in zip(columns, self._names, strict=True):
            indicators, is_bad = as_indicators(column, names)
            if is_bad.any():
                rows.refuse(
                    is_bad, name, lambda row: f"this is not {len(names):,} values of 0 or 1"
                )
            found.append(indicators)
        return found

    def _code(self, value: Any) -> int:
        try:
            label = value if isinstance(value, Spelling) else self._label(value)
        except InputError:
            if self.settings.bad_rows == "skip":
                return SKIPPED
            raise
        if label is None:
            return MISSING
        if self._declared is None:
            is_missing = isinstance(label, Spelling) and label.is_never_a_class
            return MISSING if is_missing else self._labels.code(label)
        if (place := self._declared.place(label)) is None:
            return UNDECLARED
        declared = self._declared.labels[place]
        return self._labels.code(as_spelling(declared) if isinstance(label, Spelling) else label)

    def _label(self, value: Any) -> Label | Spelling | None:
        """Labels meet within their event, so 1 and "1" must be one from the start."""
        if not self._spells:
            return as_label(value)
        label = as_spelling(spelled_if_text(as_label, value))
        if label and isinstance(self.settings.multilabel, str) and _PRINTED_LIST.match(label.text):
            raise InputError(
                f"{shown(label.text)} is from a printed list. Join the labels with the separator "
                "alone, or save real lists as JSON Lines or Parquet for multilabel=True "
                "(--multilabel)"
            )
        return label and Spelling(composed(label.text))


def _is_one_value(value: Any) -> bool:
    return is_scalar(value) and plain(value) is not None


def _unfused(values: list[Any]) -> list[Any]:
    """Spellings that one event could hold side by side must stay apart."""
    if not any_spelled(values):
        return values
    spelled = [as_spelling(value) for value in values]
    are_numbers = all(v and str(v.number) == v.text for v in spelled)
    return [v and (v.number if are_numbers else v.text) for v in spelled]


class SetReading(Reading):
    def __init__(self, rules: ClassRules, found: list[Any], triples: Array) -> None:
        self._rules = rules
        self.labels = sorted({*found}) if rules.labels is None else list(rules.labels)
        self.rows = np.append(np.int32(EVENT_ROW), places(found, self.labels) + 1)
        self._triples, columns = np.unique(triples, return_inverse=True)
        self.columns = columns.astype(np.int32)
        self.sizes = len(self.labels) + 1, len(triples)

    def check(self, metrics: Sequence[str] | None, per_class: bool) -> list[str]:
        if metrics is None:
            return list(USUAL["class" if per_class else "sets"])
        for name in metrics:
            if per_class:
                class_question(name)
            elif ask_of_sets(name).needs_class:
                raise InputError(
                    f"{name} is about one label: ask for rows per class, or average, as in "
                    f"'micro_{name}', 'macro_{name}' or 'samples_{name}'"
                )
        return list(metrics)

    def measure(
        self, cells: Entries, metrics: Sequence[str], per_class: bool, z: float | None = None
    ) -> Measured:
        groups = LabelSetGroups(cells, self._triples, len(self.labels))
        counts, values = groups.counts, {}
        chosen = None if self.over is None else places(self.over, [None, *self.labels])
        for name in metrics:
            question = ask_of_sets(name)
            if chosen is not None and question.average in AVERAGES:
                if z is not None:
                    raise InputError("an average over chosen labels of sets has no interval")
                values[name] = counts.margins_of(chosen).answer(question)
                continue
            values[name] = (
                counts.margins.each_class(question) if per_class else counts.answer(question)
            )
            if z is not None:
                bounds = (
                    groups.each_label(question, z)
                    if per_class
                    else groups.interval(question, -1, z)
                )
                with_interval(values, name, bounds)
        if not per_class:
            return Measured(
                np.arange(len(counts.n)), counts.n, counts.total_weight, values, counts.unanswered
            )
        margins, events = counts.margins, groups.events
        is_label = margins.averaged & (chosen is None or np.isin(margins.codes, chosen))
        return Measured(
            margins.spread(np.arange(len(counts.n)))[is_label],
            (events.tp + events.fn)[is_label],
            (margins.tp + margins.fn)[is_label],
            {name: column[is_label] for name, column in values.items()},
            margins.spread(counts.unanswered)[is_label],
            margins.codes[is_label] - 1,
        )

    def unanswered_in(self, cells: Entries) -> int:
        return int(cells.events[self._triples[cells.codes[-1]] >= NO_ANSWER].sum())

    def whole_events(self, rows: Array) -> Array:
        is_whole: Array = rows == EVENT_ROW
        return is_whole

    def design_effect(self, cells: Entries, metric: str) -> float:
        if ask_of_sets(metric).average not in ("macro", "weighted"):
            return 1.0
        group = cells.at(np.zeros(len(cells), np.int32), *cells.codes[1:])
        return LabelSetGroups(group, self._triples, len(self.labels)).design_effect()

    def snapshot(self, cells: Entries) -> MultilabelSnapshot:
        counts = MultilabelCounts(self._rules)
        counts.add_contents(self.labels, self._triples, cells)
        return MultilabelSnapshot._around(counts)
