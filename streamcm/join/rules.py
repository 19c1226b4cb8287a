"""The rules of the join: some ids' records and what arrives for them in, their new records out.

A prediction is always in exactly one cell: that of its label, of the default, or of no truth.
Counts and tallies change by the difference between before and after, so they always add up.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamcm.arrays import Array, run_heads
from streamcm.join.records import CONFLICT, COPIES, DEFAULTED, LABEL, NEVER, PREDICTION, UNDATED
from streamcm.join.settings import JoinSettings

NO_TRUTH, _ABSENT = -1, -2


class Events(NamedTuple):
    """Predictions, with the code of each one's truth or NO_TRUTH, and what came with that."""

    records: Array
    truths: Array
    holds_default: Array
    label_times: Array  # or UNDATED
    sampling_weights: Array


@dataclass
class Outcome:
    records: Array  # in order of their keys
    due: Array  # when time next matters to each record, or NEVER
    entering: Events
    leaving: Events
    left_out: Counter[str]  # changes to the predictions' tally
    labels: Counter[str]
    predictions: Counter[str]  # as in `LabelStatus`
    new_times: Array  # of the predictions that count for the first time, if time matters
    forgotten_times: Array  # of those whose ids were let go


@dataclass
class Rules:
    """same_class, same_slice: for each code, the first code that means the same, as 1 and "1" do.
    default:    the default label's code.
    forgotten:  the start and end of each span of time whose ids have been let go, in order.
    """

    join: JoinSettings
    same_class: Array
    same_slice: Array
    default: int = NO_TRUTH
    forgotten: Sequence[Sequence[int]] = ()
    has_sampling_weights: bool = False

    def joined(self, known: Array, arrived: Array) -> Outcome:
        """`arrived` is in the order of its log, and `known` holds all records of its ids."""
        ids = _Ids(known, arrived)
        before = self._standing(ids, ids.is_known)
        kept, left_out = np.zeros(len(ids.records), bool), Counter[str]()
        kept[self._first_predictions(ids, left_out)] = True
        kept[self._winning_labels(ids)] = True
        after = self._standing(ids, kept)
        outcome = self._outcome(ids, before, after, kept, left_out)
        received = int(np.count_nonzero(arrived["state"] == LABEL))
        outcome.labels["superseded"] += received - outcome.labels.total()
        return outcome

    def aged(self, known: Array, now: int, predictions_caught_up: bool) -> Outcome:
        """Give defaults, or take them back, and let ids go, as of the stream's time `now`."""
        ids = _Ids(known, known[:0])
        records, join = ids.records, self.join
        before = self._standing(ids, ids.is_known)
        if join.default_after:
            is_late = records["time"] <= now - join.default_after
            records["state"][before.is_waiting & is_late] = DEFAULTED
            records["state"][(records["state"] == DEFAULTED) & ~is_late] = PREDICTION
        after = self._standing(ids, ids.is_known)
        if not join.horizon:
            return self._outcome(ids, before, after, ids.is_known, Counter())
        old = ids.is_prediction & (_kept_from(records) <= now - join.horizon)
        is_label, lives = ~ids.is_prediction, ids.any(ids.is_prediction & ~old)
        orphans = is_label & ~ids.any(ids.is_prediction) & (records["since"] <= now - join.horizon)
        # While predictions lag, the stream's time says nothing about how long a label has waited.
        reprieved = orphans & ((records["since"] == UNDATED) | (not predictions_caught_up))
        records["since"][reprieved] = now
        orphans &= ~reprieved
        gone = old | orphans | (is_label & ids.any(old) & ~lives)
        outcome = self._outcome(ids, before, after, ~gone, Counter())
        expired = int(np.count_nonzero(orphans & (records["state"] == LABEL)))
        outcome.labels.update(waiting=-expired, expired=expired)
        unlabelled = int(np.count_nonzero(old & (after.events.truths == NO_TRUTH)))
        outcome.predictions.update(expired=int(old.sum()), expired_unlabelled=unlabelled)
        outcome.forgotten_times = records["time"][old]
        return outcome

    def _first_predictions(self, ids: _Ids, left_out: Counter[str]) -> Array:
        records, rows = ids.records, np.flatnonzero(ids.is_prediction)
        versions = (
            records["model"][rows] if self.join.model else self.same_slice[records["slice"][rows]]
        )
        order = np.lexsort((versions, ids.number[rows]))
        firsts: Array = rows[order[run_heads(ids.number[rows[order]], versions[order])]]
        left_out["duplicate"] = len(rows) - len(firsts)
        if self.forgotten:
            # Its id may have been forgotten, and then counting it would count it twice.
            edges = np.ravel(self.forgotten).searchsorted(records["time"][firsts], "right")
            is_old = edges % 2 == 1
            is_old &= ~ids.is_known[firsts]
            left_out["past_horizon"], firsts = int(is_old.sum()), firsts[~is_old]
        return firsts

    def _winning_labels(self, ids: _Ids) -> Array:
        """Each id's last label at its greatest time, which takes in the copies of itself."""
        records, rows = ids.records, np.flatnonzero(~ids.is_prediction)
        if self.join.truth_time:
            rows = rows[np.lexsort((records["time"][rows], ids.number[rows]))]
        if not len(rows):
            return rows
        heads = run_heads(ids.number[rows])
        firsts, own = np.flatnonzero(heads), heads.cumsum() - 1
        winners: Array = rows[np.append(firsts[1:], len(rows)) - 1]
        ties = np.ones(len(rows), bool)
        if self.join.truth_time:
            ties = records["time"][rows] == records["time"][winners][own]
        classes = self.same_class[records["code"][rows]]
        agrees = classes == self.same_class[records["code"][winners]][own]
        agrees &= records["state"][rows] == LABEL
        if self.join.ties == "conflict":
            records["state"][winners[np.logical_or.reduceat(ties & ~agrees, firsts)]] = CONFLICT
        else:
            ties &= agrees
        records[COPIES][winners] = np.add.reduceat(records[COPIES][rows] * ties, firsts)
        return winners

    def _standing(self, ids: _Ids, present: Array) -> _Standing:
        records, state = ids.records, ids.records["state"]
        predictions = present & ids.is_prediction
        labels, conflicts = present & (state == LABEL), present & (state == CONFLICT)
        truths = np.where(predictions, ids.of_label("code", labels, NO_TRUTH), _ABSENT)
        times = ids.of_label("time", labels & bool(self.join.truth_time), UNDATED)
        weights = ids.of_label("weight", labels & self.has_sampling_weights, 1.0)
        unlabelled = predictions & ~ids.any(labels | conflicts)
        if "unobserved" in (records.dtype.names or ()):
            unlabelled &= records["unobserved"] == 0
        defaulted = unlabelled & (state == DEFAULTED)
        truths[defaulted] = self.default
        matched = labels & ids.any(predictions)
        tally = Counter(
            counted=int(matched.sum()),
            waiting=int((labels & ~matched).sum()),
            duplicate=int((records[COPIES][labels] - 1).sum()),
            conflict=int(records[COPIES][conflicts].sum()),
        )
        events = Events(records, truths, defaulted, times, weights)
        return _Standing(events, unlabelled & (state == PREDICTION), tally)

    def _outcome(
        self, ids: _Ids, before: _Standing, after: _Standing, kept: Array, left_out: Counter[str]
    ) -> Outcome:
        records, join = ids.records, self.join
        due = np.full(len(records), NEVER)
        if join.horizon:
            alone = ~ids.any(ids.is_prediction & kept)
            due[alone] = records["since"][alone] + join.horizon
            due[ids.is_prediction] = _kept_from(records)[ids.is_prediction] + join.horizon
        if join.default_after:
            due[after.is_waiting] = records["time"][after.is_waiting] + join.default_after
        moved = np.logical_or.reduce(list(map(np.not_equal, before.events[1:], after.events[1:])))

        def events(standing: _Standing) -> Events:
            chosen = np.flatnonzero(moved & (standing.events.truths != _ABSENT))
            return Events(*(each.take(chosen) for each in standing.events))

        labels = after.labels.copy()
        labels.subtract(before.labels)
        defaults = int(after.events.holds_default.sum() - before.events.holds_default.sum())
        is_new = (before.events.truths == _ABSENT) & (after.events.truths != _ABSENT)
        times = records["time"][is_new] if join.patience else np.empty(0, np.int64)
        return Outcome(
            records.compress(kept),
            due[kept],
            events(after),
            events(before),
            left_out,
            labels,
            Counter(defaulted=defaults),
            times,
            times[:0],
        )


class _Standing(NamedTuple):
    events: Events  # of all records, whose truth is _ABSENT unless they are predictions that count
    is_waiting: Array  # for a label or the default
    labels: Counter[str]


class _Ids:
    """Records grouped by id, each group in order of arrival."""

    def __init__(self, known: Array, arrived: Array) -> None:
        records = np.concatenate([known, arrived])
        order = np.lexsort((records["check"], records["bucket"]))
        self.records, self.is_known = records.take(order), order < len(known)
        heads = run_heads(self.records["bucket"], self.records["check"])
        self.number, self.count = heads.cumsum() - 1, int(heads.sum())
        self.is_prediction = self.records["state"] < LABEL

    def of_label(self, field: str, labels: Array, otherwise: float) -> Array:
        """For each record, a field of its id's label among those marked."""
        if not labels.any():
            return np.full(len(labels), otherwise)
        found = np.full(self.count, otherwise)
        found[self.number[labels]] = self.records[field][labels]
        values: Array = found[self.number]
        return values

    def any(self, flags: Array) -> Array:
        """For each record, whether any of its id's has the flag."""
        found = np.zeros(self.count, bool)
        found[self.number[flags]] = True
        flagged: Array = found[self.number]
        return flagged


def _kept_from(records: Array) -> Array:
    later: Array = np.maximum(records["time"], records["since"])
    return later
