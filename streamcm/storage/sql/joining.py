"""A partition that joins predictions with late labels."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from sqlalchemy import Connection

from streamcm.arrays import Array, run_starts
from streamcm.counting.codes.vocabulary import Vocabulary
from streamcm.counting.rows import COLUMN, ROW, SLICE
from streamcm.counting.settings import Settings
from streamcm.inputs.columns import check_lengths
from streamcm.inputs.spellings import as_spelling, comparable
from streamcm.inputs.tables import batch_columns
from streamcm.join.delays import delays_of
from streamcm.join.events import count_events
from streamcm.join.intake import Intake
from streamcm.join.records import UNDATED, record_type
from streamcm.join.rules import NO_TRUTH, Outcome, Rules
from streamcm.join.screening import check_default, check_default_kind
from streamcm.join.settings import JoinSettings
from streamcm.storage.sql import blocks
from streamcm.storage.sql.database import Database
from streamcm.storage.sql.id_rows import IdRows
from streamcm.storage.sql.partition import Moment, Partition, read_up_to
from streamcm.storage.sql.terms import Terms

IDS_AT_ONCE = 1 << 16


class JoiningPartition(Partition):
    def __init__(
        self, database: Database, terms: Terms, settings: Settings, row: Any, join: JoinSettings
    ) -> None:
        self._join = join
        self._ids = IdRows(database, row.number, record_type(settings, join))
        self._same_class, self._same_slice = _Sameness(), _Sameness()
        super().__init__(database, terms, settings, row)

    def add(self, batch: object, untyped: Collection[str] = ()) -> dict[int, str]:
        self._check_alive()
        columns = batch_columns(
            batch, self._join.prediction_columns(self._settings), (), self._settings.probabilities
        )
        pred, default = self._settings.pred, self._join.default_label
        is_first = not (self._terms.values(COLUMN) or self._intake.predicted.values)
        if is_first and pred and default is not None and self._settings.rules.labels is None:
            check_default_kind(default, columns[pred], pred in untyped)
        self.unsaved += (size := check_lengths(columns))
        return self._intake.add_predictions(columns, untyped) if size else {}

    def add_labels(self, batch: object, untyped: Collection[str] = ()) -> dict[int, str]:
        self._check_alive()
        columns = batch_columns(batch, self._join.label_columns(self._settings), ())
        self.unsaved += (size := check_lengths(columns))
        return self._intake.add_labels(columns, untyped) if size else {}

    def _start_afresh(self) -> None:
        super()._start_afresh()
        check_default(self._counts, self._join.default_label)  # it decides text or numbers
        self._intake = Intake(self._counts, self._join)

    def _save(self, labels_caught_up: bool | Moment, predictions_caught_up: bool | Moment) -> None:
        progress, patience = self._progress, self._join.patience
        arrived, rules = self._arrivals()
        progress.left_out.update(self._intake.left_out)
        progress.labels.update(self._intake.labels_left_out)
        change = _Change(self._terms)

        def look_up(connection: Connection) -> None:
            for part in _by_bucket(arrived):
                buckets = part["bucket"][run_starts(part["bucket"])]
                self._note(change, rules.joined(self._ids.known(connection, buckets), part))

        self._read(look_up)
        if patience:
            progress.clock.follow(np.concatenate([np.empty(0, np.int64), *change.times]), patience)
        if self._join.truth_time and (window := self._settings.window):
            times = np.concatenate([labels["time"] for labels in self._intake.labels])
            progress.label_clock.follow_labels(times[times != UNDATED], window.nominal_pane)
        self._apply(change)
        if (now := read_up_to(labels_caught_up, progress.clock.now)) is not None:
            # Labels that expire now came a horizon ago, so it is enough to have caught up since.
            then = read_up_to(predictions_caught_up, now)
            self._age(rules, now, then is not None and then > now - (self._join.horizon or 0))

    def _arrivals(self) -> tuple[Array, Rules]:
        """What was added, under the store's codes, and the rules by which to join it."""
        intake, join = self._intake, self._join
        default = None if join.default_label is None else intake.truths.code(join.default_label)
        slices, truths, predicted = self._terms.codes(
            intake.slices.values, intake.truths.values, intake.predicted.values
        )
        now = self._progress.clock.now
        for records in intake.predictions:
            records["slice"] = slices[records["slice"]]
            if join.horizon:  # the clock may be the one that is wrong, so it gets time to go back
                is_old = now is not None and records["time"] <= now - join.horizon
                records["since"] = np.where(is_old, now or 0, UNDATED)
            if self._settings.pred:
                records["code"] = predicted[records["code"]]
        for records in intake.labels:
            records["code"] = truths[records["code"]]
            if join.horizon:
                records["since"] = UNDATED if now is None else now
                if join.truth_time:  # its prediction came before that, but may not be read yet
                    records["since"] = np.maximum(records["since"], records["time"])
        return np.concatenate(intake.predictions + intake.labels), Rules(
            join,
            self._same_class.of(self._terms.values(ROW)),
            self._same_slice.of(self._terms.values(SLICE)),
            NO_TRUTH if default is None else int(truths[default]),
            self._forgotten(),
            self._settings.sampling_weight is not None,
        )

    def _forgotten(self) -> list[list[int]]:
        progress, horizon = self._progress, self._join.horizon or 0
        if progress.clock.forgotten is None:  # schema 1 kept only the time of the last expiry
            end = (progress.expired_to or 0) - horizon + 1
            progress.clock.forgotten = [[UNDATED, end]] if progress.predictions["expired"] else []
        return progress.clock.forgotten

    def _age(self, rules: Rules, now: int, predictions_caught_up: bool) -> None:
        """Apply defaults and the horizon, in transactions that stay short after any backlog."""
        progress = self._progress
        for known in self._to_age(now):
            change, outcome = _Change(self._terms), rules.aged(known, now, predictions_caught_up)
            self._note(change, outcome)
            change.emptied = np.setdiff1d(known["bucket"], outcome.records["bucket"])
            progress.clock.forget(outcome.forgotten_times, self._join.patience or 0)
            self._apply(change)
        if progress.aged_to != now:
            progress.aged_to = now
            self._apply(_Change(self._terms))

    def _to_age(self, now: int) -> Iterator[Array]:
        wait, aged_to = self._join.default_after, self._progress.aged_to
        if wait and aged_to is not None and aged_to - now > wait // 8:
            # The clock was wrong, and no index finds the defaults that it gave too soon.
            yield from _by_bucket(self._read(partial(self._ids.sample, most=2**62)))
        while len(known := self._read(partial(self._ids.due, now=now, most=IDS_AT_ONCE))):
            yield known

    def _note(self, change: _Change, outcome: Outcome) -> None:
        values = [self._terms.values(axis) for axis in (SLICE, ROW, COLUMN)]
        count_events(change.entering, outcome.entering, *values)
        count_events(change.leaving, outcome.leaving, *values)
        for sign, events in (1, outcome.entering), (-1, outcome.leaving):
            delays = delays_of(events, self._settings, self._join.default_label, *values[1:])
            self._progress.delays.update({key: sign * count for key, count in delays.items()})
        change.rows.append((outcome.records, outcome.due))
        change.times.append(outcome.new_times)
        self._progress.left_out.update(outcome.left_out)
        self._progress.labels.update(outcome.labels)
        self._progress.predictions.update(outcome.predictions)

    def _apply(self, change: _Change) -> None:
        def write_ids(connection: Connection) -> None:
            for records, due in change.rows:
                self._ids.write(connection, records, due)
            self._ids.forget(connection, change.emptied)

        self._progress.left_out.update(change.entering.left_out)
        self._progress.left_out.subtract(change.leaving.left_out)
        starts, leaving = blocks.coded(change.leaving, self._terms)
        entering = blocks.coded(change.entering, self._terms)
        self._commit([entering, (starts, leaving.negated())], write_ids)


class _Change:
    """What one transaction will write."""

    def __init__(self, terms: Terms) -> None:
        self.entering, self.leaving = terms.new_counts(), terms.new_counts()
        self.rows: list[tuple[Array, Array]] = []
        self.times: list[Array] = []
        self.emptied: Array = np.empty(0, np.uint32)


class _Sameness:
    """Numbers the values of a growing list alike where only their type or spelling differs."""

    def __init__(self) -> None:
        self._meanings = Vocabulary()
        self._numbers: Array = np.empty(0, np.int32)

    def of(self, values: Sequence[object]) -> Array:
        new = [self._meanings.code(_meaning(value)) for value in values[len(self._numbers) :]]
        self._numbers = np.append(self._numbers, np.array(new, np.int32))
        return self._numbers


def _meaning(value: object) -> object:
    if isinstance(value, tuple):  # a slice, where 1.0 and 1 may be two versions
        return tuple(map(as_spelling, value))
    return value if isinstance(value, str) else comparable(value)


def _by_bucket(records: Array) -> list[Array]:
    """Parts of bounded size in order of bucket, which never divide one. Ties keep their order."""
    records = records.take(records["bucket"].argsort(kind="stable"))
    buckets = np.ascontiguousarray(records["bucket"])
    cuts = buckets.searchsorted(buckets[IDS_AT_ONCE::IDS_AT_ONCE])
    return [part for part in np.split(records, cuts) if len(part)]
