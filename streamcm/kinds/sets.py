"""The kind for sets of labels: a cell for each label of an event, and one for the event."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.class_rules import ClassRules
from streamcm.counting.codes.encoder import Encoder
from streamcm.counting.codes.vocabulary import MISSING, Classes
from streamcm.counting.entries import Entries
from streamcm.counting.kind import Coded, Event, EventsByValue, Kind, SavedColumns
from streamcm.counting.rows import COLUMN, NO_TRUTH, PANE, ROW, SKIPPED, SLICE, Rows
from streamcm.counting.sets.label_sets import NO_ANSWER, TP, LabelSets, packed, unpacked
from streamcm.counting.settings import Settings
from streamcm.counting.table import Table
from streamcm.errors import InputError, RowError, shown
from streamcm.inputs.columns import is_scalar
from streamcm.inputs.labels import Label, Spelling, as_label, composed, plain, spelled_if_text
from streamcm.inputs.set_columns import SetColumn, as_indicators, as_sets, split_sets
from streamcm.inputs.spellings import Named, any_spelled, as_spelling
from streamcm.kinds.classes import places, resolved, undeclared
from streamcm.kinds.groups.label_sets import LabelSetGroups
from streamcm.kinds.labels import LabelKind
from streamcm.kinds.reading import Measured, Reading, table_of, with_interval
from streamcm.metrics.multilabel import EVENT_ROW, ask_of_sets
from streamcm.metrics.names import USUAL
from streamcm.metrics.question import AVERAGES, class_question

_OUTCOMES = ("tp", "fp", "fn")
# How the first piece of "['cat', 'sofa']" or "[3, 7]" begins, however it was split.
_PRINTED_LIST = re.compile(r"""[\[{](['"]|[0-9]+([, ]|[\]}]?$))|(\[\]|set\(\))$""")


class SetKind(Kind):
    """A label exists once it has been named, whether or not any event still has it."""

    missing_hints = LabelKind.missing_hints[:1] * 2

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._names, declared = (settings.true, *settings.predictions), settings.rules.labels
        self.labels = Classes([None, *(declared if declared and settings.is_alone else ())])
        self._declared = None if declared is None else Named(declared)
        self._spells = isinstance(settings.multilabel, str)
        self.sets = LabelSets(self.labels, Encoder(self._code), declared)
        self.vocabularies = [self.labels, self.sets.columns]

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self.labels.values), len(self.sets.columns.values)

    def one(self, values: Mapping[str, Any]) -> Event:
        true, predicted = self._names
        if self.settings.is_alone:
            cells = self.sets.one(values[true], values[predicted])
            if isinstance(cells, str):
                return [MISSING if cells == true else 0], [MISSING], ()
            return cells[0], cells[1], ()
        rows = Rows(
            {name: [values[name]] for name in self._names}, 1, (), self.settings.bad_rows == "skip"
        )
        try:
            self.encode(rows)
        except RowError as error:
            raise InputError(f"{error.column}: {error.cause}") from None
        rows.left_out()
        if rows.codes.min() < 0:
            return [min(rows.codes[[SLICE, ROW], 0].tolist())], [rows.codes.item(COLUMN, 0)], ()
        self.spread(rows)
        found = rows.codes[ROW:, rows.counted()].tolist()
        return found[0], found[1], ()

    def encode(self, rows: Rows) -> None:
        columns = [self._column(rows, name) for name in self._names]
        if self.settings.indicators:
            columns = self._indicator_columns(rows, columns)
        elif self.settings.indicators is not None:
            columns = [replace(column, all_lists=False) for column in columns]
        is_untyped = any(name in rows.untyped for name in self._names)
        if (spells := is_untyped or isinstance(self.settings.multilabel, str)) != self._spells:
            self._spells = spells
            self.sets.forget()
        try:
            keeps = self.settings.unanswered == "wrong"
            rows.sets = self.sets.many(*columns, keeps_unanswered=keeps)
        except RowError as error:
            name = dict(zip(("y_true", "y_pred"), self._names, strict=True)).get(error.column)
            raise RowError(
                error.cause, error.row, self.settings.place(name or error.column)
            ) from None
        true, predicted = rows.sets.left_out
        rows.codes[ROW], rows.codes[COLUMN] = np.where(true == MISSING, NO_TRUTH, true), predicted
        rows.all_count &= not rows.sets.left_out.any()

    def spread(self, rows: Rows) -> Array:
        cells = rows.sets
        assert cells is not None
        rows.codes = np.vstack([*map(cells.spread, rows.codes[:ROW]), cells.codes])
        rows.weights = None if rows.weights is None else cells.spread(rows.weights)
        if self.settings.retention is not None:
            order = cells.spread(np.arange(cells.lengths.shape[1])).argsort(kind="stable")
            rows.codes = rows.codes[:, order]
            rows.weights = None if rows.weights is None else rows.weights[order]
        return cells.named

    def counts_events(self, rows: Array) -> Array:
        is_whole: Array = rows == EVENT_ROW
        return is_whole

    def values(self) -> tuple[Sequence[Any], Sequence[Any]]:
        return list(self.labels.values), list(self.sets.columns.values)

    def adopt(self, rows: Sequence[Any], columns: Sequence[Any]) -> tuple[Array, Array]:
        if not all(type(triple) is int and 0 <= triple < 2 * NO_ANSWER for triple in columns):
            raise InputError("an outcome is not a number of labels")
        codes = map(self.labels.code, rows), map(self.sets.columns.code, columns)
        return np.fromiter(codes[0], np.int32), np.fromiter(codes[1], np.int32)

    def forget(self) -> None:
        self.sets.forget()

    def save(self, out: SavedColumns, rows: Coded, columns: Coded) -> None:
        out.write_coded("label", *rows)
        if not self.settings.is_alone:
            out.write_coded("outcome", *columns)
            return
        triples = np.array(columns[1])[columns[0]]
        for name, numbers in zip(_OUTCOMES, unpacked(triples), strict=True):
            out.write(name, numbers)
        if (triples >= NO_ANSWER).any():
            out.write("unanswered", triples >= NO_ANSWER)

    def load(self, saved: SavedColumns) -> tuple[Coded, Coded]:
        rows = saved.read_coded("label")
        labels = rows[1]
        if len(set(labels)) < len(labels):
            raise ValueError("a label is null or repeated")
        if not self.settings.is_alone:
            return rows, saved.read_coded("outcome")
        outcomes = np.array([saved.read(name, np.int64) for name in _OUTCOMES])
        if ((outcomes < 0) | (outcomes > len(labels))).any():
            raise ValueError("a cell has impossible outcomes")
        own = packed(outcomes)
        if "unanswered" in saved:
            own[saved.read("unanswered", np.bool_)] |= NO_ANSWER
        triples, places = np.unique(own, return_inverse=True)
        return rows, (places, triples.tolist())

    def check_loaded(self, cells: Entries) -> None:
        """In each pane and slice, the labels' cells must add up to what the events' say."""
        labels, rows, events = len(self.labels) - 1, cells.codes[ROW], cells.events
        if self.settings.is_alone and not all(
            map(self.settings.rules.allows, self.labels.values[1:])
        ):
            raise ValueError("a label is not declared")
        places = cells.codes[PANE].astype(np.int64) << 32 | cells.codes[SLICE]
        groups = np.unique(places, return_inverse=True)[1]
        triples = np.array(self.sets.columns.values, np.int64)[cells.codes[COLUMN]]
        outcomes, whole = unpacked(triples), rows == EVENT_ROW
        sizes = outcomes.sum(axis=0)
        if (sizes > labels).any() or ((sizes != 1) | (triples >= NO_ANSWER))[~whole].any():
            raise ValueError("a cell has impossible outcomes")
        gaps = np.zeros((groups.max(initial=0) + 1, 3), np.int64)
        np.add.at(gaps, groups, (outcomes * np.where(whole, events, -events)).T)
        _, firsts, places = np.unique(groups * (labels + 1) + rows, True, True)
        sizes = np.bincount(groups, events * whole)
        if gaps.any() or (np.bincount(places, events) > sizes[groups[firsts]]).any():
            raise ValueError("the counts of labels and of events disagree")

    def reading(self, events: EventsByValue) -> SetReading:
        values, rules = self.labels.values[1:], self.settings.rules
        if rules.labels is not None:
            rules, (labels, _, _) = resolved(rules, values, [], events)
        else:
            labels = _unfused(values)
        return SetReading(rules, labels, np.array(self.sets.columns.values))

    def _column(self, rows: Rows, name: str) -> SetColumn:
        separator, column = self.settings.multilabel, rows.columns[name]
        if isinstance(column, SetColumn):
            return column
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
                causes = dict.fromkeys(np.flatnonzero(bad).tolist(), error.cause + hint)
                rows.refuse(bad, self.settings.place(name), causes.__getitem__)
                column = [None if skip else v for skip, v in zip(bad, column, strict=True)]

    def _indicator_columns(self, rows: Rows, columns: list[SetColumn]) -> list[SetColumn]:
        """Without declared labels, the rows so far, or else most of these, give their number."""
        lengths = np.concatenate([column.lengths for column in columns])
        width = len(self.labels) - 1 or int(np.bincount(lengths, lengths > 0).argmax())
        names, found = list(self.settings.rules.labels or range(width)), []
        for column, name in zip(columns, self._names, strict=True):
            indicators, is_bad = as_indicators(column, names)
            if is_bad.any():
                rows.refuse(
                    is_bad,
                    self.settings.place(name),
                    lambda row: f"this is not {len(names):,} values of 0 or 1",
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
            return MISSING if is_missing else self.labels.code(label)
        if (place := self._declared.place(label)) is None:
            return undeclared(self.settings, label)
        declared = self._declared.labels[place]
        return self.labels.code(as_spelling(declared) if isinstance(label, Spelling) else label)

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
        groups = self.groups(cells)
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

    def groups(self, cells: Entries) -> LabelSetGroups:
        """One group always exists, even to have no events."""
        nothing = Entries(np.array([[0], [EVENT_ROW], [TP]]), np.zeros(1, np.int64))
        return LabelSetGroups(cells if len(cells) else nothing, self._triples, len(self.labels))

    def alone(self, cells: Entries) -> Table:
        kind = SetKind(Settings.alone(self._rules, pred="y_pred", multilabel=True))
        return table_of(kind, [None, *self.labels], self._triples.tolist(), cells)
