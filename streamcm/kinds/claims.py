"""What a model claimed of each event, and the cells that unlabelled events would fill.

A score claims that its event is positive, and a predicted class claims to be right. So whatever
the kind, an event has one outcome: its claim holds, or it does not.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamcm.arrays import Array, matches, numbered, ratio
from streamcm.counting.entries import WEIGHT, Entries
from streamcm.kinds.reading import Measured, Reading

_TOLERANCE = 0.01  # how far unknown outcomes may move a metric that is still given
_NEIGHBOURS, _UNSEEN_ERRORS = 8, 2.0


@dataclass(frozen=True)
class Claims:
    """The arrays are by stored row or column. Cells here are (group, our row, stored column).

    rows:      MISSING for no label. Of scores, 1 for the positive class and 0 for any other.
    columns:   as `reading` has them.
    predicted: the class's place; or of scores, 1 from the threshold up. Then one for no answer.
    log_odds:  that the model gave its claim, or NaN.
    """

    reading: Reading
    rows: Array
    columns: Array
    predicted: Array
    log_odds: Array
    of_scores: bool = False

    @property
    def classes(self) -> int:
        return len(self.reading.labels)

    def holds(self, rows: Array, columns: Array) -> Array:
        holds: Array = rows == (1 if self.of_scores else self.predicted[columns])
        return holds

    def measure(
        self,
        labelled: Entries,
        unlabelled: Entries,
        chances: Array,
        metrics: Sequence[str],
        per_class: bool,
        errors: Entries | None = None,
    ) -> Measured:
        """As `Reading.measure`, with each unlabelled cell split by the chance that its claim holds.

        Wrong events go to the true classes of the `errors`, which are (group, true, predicted)
        and include the `unseen_errors`.
        """
        groups, own = unlabelled.codes[0], self.columns[unlabelled.codes[2]]
        known = labelled.at(*labelled.codes[:2], self.columns[labelled.codes[2]])
        if self.of_scores:
            # Side by side, so that cells which came in order stay so.
            both = unlabelled[np.arange(len(unlabelled)).repeat(2)]
            both.codes[1], both.codes[2] = np.arange(len(both)) & 1, own.repeat(2)
            cells = both.scaled(np.column_stack([1 - chances, chances]).ravel())
            cells = Entries.joined([known, cells]) if len(known) else cells
        else:
            chances = chances * (own < self.classes)
            holding = unlabelled.at(groups, own, own).scaled(chances)[own < self.classes]
            cells = Entries.joined([known.with_weights_only(), holding.with_weights_only()])
            errors = self.unseen_errors(unlabelled) if errors is None else errors
            wrong = self._spread(groups, own, unlabelled.amounts * (1 - chances), cells, errors)
            cells = Entries.joined([cells, wrong])
        if (np.diff(cells.codes[0]) < 0).any():
            cells = cells[cells.codes[0].argsort(kind="stable")]
        return self.reading.measure(cells, metrics, per_class)

    def left_open(
        self,
        labelled: Entries,
        unlabelled: Entries,
        chances: Array,
        metrics: Sequence[str],
        rows: Measured,
    ) -> dict[str, Array]:
        """In which `rows` each metric hangs on the unlabelled cells whose chance is NaN."""
        is_right = self.predicted[unlabelled.codes[2]] == 1 if self.of_scores else True
        best, worst = (
            self.measure(
                labelled,
                unlabelled,
                np.where(np.isnan(chances), holds, chances),
                metrics,
                rows.classes is not None,
            ).values_at(rows.keys(self.classes), self.classes)
            for holds in (is_right, np.logical_not(is_right))
        )
        return {
            name: ~np.isclose(best[name], worst[name], _TOLERANCE / 10, _TOLERANCE, equal_nan=True)
            for name in metrics
        }

    def unseen_errors(self, unlabelled: Entries) -> Entries:
        """A few of each predicted class, in the next few, so that new errors have a place."""
        size, others = self.classes + 1, min(self.classes - 1, _NEIGHBOURS)
        if self.of_scores or not others:
            return Entries.none(3)
        groups, _, columns = unlabelled.codes
        keys = numbered(groups.astype(np.int64) * size + self.predicted[columns])[0]
        groups, predicted = np.divmod(keys.repeat(others), size)
        true = (predicted + np.arange(len(groups)) % others + 1) % self.classes
        weights = np.full(len(groups), _UNSEEN_ERRORS / others)
        return Entries(np.array([groups, true, predicted], np.int32), None, {WEIGHT: weights})

    def _spread(
        self, groups: Array, predicted: Array, amounts: Array, rest: Entries, errors: Entries
    ) -> Entries:
        """Wrong events by their true class, beside the `rest` of their groups' cells."""
        classes = self.classes
        keys, places = numbered(groups.astype(np.int64) * (classes + 1) + predicted)
        totals, (groups, predicted) = np.bincount(places, amounts), np.divmod(keys, classes + 1)
        if classes == 1:  # with no other class to be, a wrong event is simply a miss
            return Entries(
                np.array([groups, 0 * keys, 0 * keys + 1], np.int32), None, {WEIGHT: totals}
            )
        owners, found = matches(
            keys, errors.codes[0].astype(np.int64) * (classes + 1) + errors.codes[2]
        )
        true, weights = errors.codes[1, found], errors.amounts[found]
        wrong = Entries(np.array([groups[owners], true, predicted[owners]], np.int32))

        def shared(weights: Array) -> Array:
            amounts: Array = totals[owners] * ratio(
                weights, np.bincount(owners, weights)[owners], 0
            )
            return amounts

        # A class that probably does not occur must not join the averages, unless nothing else can.
        slots = [c.codes[0].astype(np.int64) * (classes + 1) + c.codes[1:] for c in (wrong, rest)]
        places = numbered(np.append(slots[0][0], slots[1]))[1]
        expected = np.bincount(places, np.append(shared(weights), np.ones(2 * len(rest))))
        likely = expected[places[: len(wrong)]].clip(max=np.log(2))
        np.maximum.at(likeliest := np.zeros(len(keys)), owners, likely)
        is_kept = likely == likeliest[owners]
        wrong.sums = {WEIGHT: shared(weights * is_kept)}
        return wrong[is_kept]
