"""Batches of predictions and labels, checked and held as records until they are joined."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.codes.vocabulary import UNDECLARED, Vocabulary
from streamcm.counting.kind import predicted_in
from streamcm.counting.marks import UNOBSERVED, sampling_weights
from streamcm.counting.rows import COLUMN, SLICE
from streamcm.counting.table import Table
from streamcm.errors import InputError, place_of
from streamcm.inputs.columns import Column, check_lengths
from streamcm.inputs.labels import spells_missing
from streamcm.inputs.numbers import as_numbers
from streamcm.inputs.spellings import comparable
from streamcm.join.ids import id_keys, without_decimals
from streamcm.join.records import COPIES, LABEL, UNDATED, number_fields, record_type
from streamcm.join.screening import (
    Absent,
    absent_rows,
    add_good_rows,
    distinct_labels,
    encoded,
    slice_tuples,
    spelled_in_stores,
    taken,
    truth_code,
    why_no_label,
)
from streamcm.join.settings import JoinSettings


class Intake:
    """The records' codes point into `slices`, `truths` and `predicted`.

    `judge` is empty counts. Every value passes through them, so what is taken here can be counted.
    """

    def __init__(self, judge: Table, join: JoinSettings) -> None:
        self._judge, self._settings, self._join = judge, judge.settings, join
        self._type = record_type(judge.settings, join)
        self.slices, self.truths, self.predicted = Vocabulary(), Vocabulary(), Vocabulary()
        self.predictions: list[Array] = [np.empty(0, self._type)]
        self.labels: list[Array] = [np.empty(0, self._type)]
        self.left_out: Counter[str] = Counter()
        self.labels_left_out: Counter[str] = Counter()

    def add_predictions(
        self, columns: Mapping[str, Column], untyped: Collection[str]
    ) -> dict[int, str]:
        settings, join = self._settings, self._join
        records, no_id, bad = self._identified(columns, untyped)
        absent = dict.fromkeys(np.flatnonzero(no_id).tolist(), ("missing_id", join.id))
        if join.model:
            keys, _, causes = id_keys(columns[join.model], join.model in untyped)
            records["model"], bad = keys["check"], _placed(causes, join.model) | bad
        if time := join.time_column(settings):
            records["time"], no_time, causes = self._times(columns[time], time)
            absent |= dict.fromkeys(np.flatnonzero(no_time).tolist(), ("missing_time", time))
            bad = causes | bad
        rows = np.delete(np.arange(len(records)), list(bad | absent))
        of_labels, empty = {settings.true, settings.sampling_weight}, np.full(len(records), np.nan)
        given = {name: empty if name in of_labels else columns[name] for name in settings.columns}
        untyped = {*spelled_in_stores(settings, columns, untyped)} - of_labels
        refused = add_good_rows(self._judge, _only(given, rows), untyped, explain_absent=False)
        bad |= {int(rows[row]): cause for row, cause in refused.items()}
        rows = np.delete(rows, list(refused))
        reasons = Counter(reason for row, (reason, _) in absent.items() if row not in bad)
        self.left_out.update(reasons, bad_row=len(bad))
        lacking: dict[int, str] = {
            row: Absent(f"{place_of(name)} is empty") for row, (_, name) in absent.items()
        }
        if len(rows):
            found = self._take(records.take(rows), _only(given, rows), untyped)
            lacking |= {int(rows[row]): cause for row, cause in found.items()}
        return dict(sorted((lacking | bad).items()))

    def add_labels(self, columns: Mapping[str, Column], untyped: Collection[str]) -> dict[int, str]:
        name, join = self._settings.true, self._join
        records, no_id, bad = self._identified(columns, untyped)
        records["state"], records[COPIES] = LABEL, 1
        if join.truth_time:
            times, no_time, causes = self._times(columns[join.truth_time], join.truth_time)
            records["time"], bad = np.where(no_time, UNDATED, times), causes | bad
        if weight := self._settings.sampling_weight:
            records["weight"], causes = sampling_weights(columns[weight])
            bad = _placed(causes, weight) | bad
        untyped = spelled_in_stores(self._settings, columns, untyped)
        values, places = distinct_labels(columns[name], name in untyped)
        for row in np.flatnonzero(places < 0).tolist():
            bad[row] = f"{place_of(name)}: {why_no_label(columns[name], row, name in untyped)}"
        usable = ~no_id
        usable[list(bad)] = False
        seen = np.bincount(places[usable], minlength=len(values))
        codes = np.full(len(values) + 1, -1, np.int32)
        truths, predicted = self._judge.kind.values()
        truths = [truth for truth in truths if not isinstance(truth, tuple)]  # which is no class
        predicted = list(map(predicted_in, predicted if self._settings.pred else ()))
        are_numbers = _are_numbers([*values, *truths, *predicted])
        lacking: dict[int, str] = {}
        # The commonest goes first, so that a stray does not decide between text and numbers.
        for place in np.argsort(-seen, kind="stable")[: np.count_nonzero(seen)].tolist():
            value = values[place]
            try:
                if value is None or (are_numbers and spells_missing(value)):
                    self.labels_left_out["missing_label"] += int(seen[place])
                    rows = np.flatnonzero(usable & (places == place)).tolist()
                    lacking |= dict.fromkeys(rows, Absent(f"{place_of(name)} is empty"))
                elif truth_code(self._judge, value) == UNDECLARED:
                    self.labels_left_out["undeclared_label"] += int(seen[place])
                else:
                    codes[place] = self.truths.code(value)
            except InputError as error:
                rows = np.flatnonzero(usable & (places == place)).tolist()
                bad |= dict.fromkeys(rows, str(error))
        records["code"] = codes[np.where(usable, places, -1)]
        self.labels.append(records.compress(records["code"] >= 0))
        no_id[list(bad)] = False
        self.labels_left_out.update(bad_row=len(bad), missing_id=int(no_id.sum()))
        lacking |= dict.fromkeys(
            np.flatnonzero(no_id).tolist(), Absent(f"{place_of(join.id)} is empty")
        )
        return dict(sorted((lacking | bad).items()))

    def _take(
        self, records: Array, columns: Mapping[str, Column], untyped: Collection[str]
    ) -> dict[int, str]:
        settings = self._settings
        counts, rows = encoded(settings, columns, untyped)
        self.left_out.update(rows.left_out())
        for field, name in number_fields(settings).items():
            records[field] = as_numbers(columns[name], text=True)[0]
        if settings.unobserved:
            records["unobserved"] = rows.marks[UNOBSERVED]
        if settings.probabilities:
            records["probabilities"] = rows.numbers
        counted = rows.counted()
        records, codes = records.compress(counted), rows.codes[:, counted]
        records["slice"] = _recoded(codes[SLICE], slice_tuples(counts), self.slices)
        if settings.pred:
            records["code"] = _recoded(codes[COLUMN], counts.kind.values()[1], self.predicted)
        self.predictions.append(records)
        return absent_rows(settings, rows)

    def _identified(
        self, columns: Mapping[str, Column], untyped: Collection[str]
    ) -> tuple[Array, Array, dict[int, str]]:
        name, records = self._join.id, np.zeros(check_lengths(columns), self._type)
        column = columns[name]
        if not self._settings.is_inherited:
            column = without_decimals(column)
        keys, missing, causes = id_keys(column, name in untyped)
        records["bucket"], records["check"] = keys["bucket"], keys["check"]
        return records, missing, _placed(causes, name)

    def _times(self, column: Column, name: str) -> tuple[Array, Array, dict[int, str]]:
        """Microseconds, whether each is missing, and what is wrong with each bad one."""
        reader, size = self._settings.time_reader, len(column)
        try:
            times = reader.many(column, check_range=True)
            micros = times.micros.copy()
            missing = np.zeros(size, bool) if times.missing is None else times.missing.copy()
            doubtful = [] if times.bad is None else np.flatnonzero(times.bad).tolist()
        except InputError:  # one value can be refused for the whole column
            micros, missing = np.zeros(size, np.int64), np.zeros(size, bool)
            doubtful = list(range(size))
        causes = {}
        for row in doubtful:
            try:
                value = column[row]
                instant = reader.one(value.as_py() if hasattr(value, "as_py") else value)
                micros[row], missing[row] = instant or 0, instant is None
            except (ValueError, OverflowError) as error:
                causes[row] = str(error)
        return micros, missing, _placed(causes, name)


def _placed(causes: Mapping[int, str], name: str) -> dict[int, str]:
    return {row: f"{place_of(name)}: {cause}" for row, cause in causes.items()}


def _only(columns: Mapping[str, Column], rows: Array) -> Mapping[str, Column]:
    return columns if len(rows) == check_lengths(columns) else taken(columns, rows)


def _recoded(codes: Array, values: Sequence[object], vocabulary: Vocabulary) -> Array:
    table = np.zeros(len(values), np.int32)
    used = np.flatnonzero(np.bincount(codes))
    table[used] = [vocabulary.code(values[code]) for code in used.tolist()]
    return table.take(codes)


def _are_numbers(values: list[object]) -> bool:
    """Among spelled numbers NA is a missing label; among text it may be a class."""
    present = [v for v in values if v is not None and not spells_missing(v)]
    return bool(present) and all(isinstance(value, int) for value in comparable(present))
