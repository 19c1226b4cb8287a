"""Estimates, and what the model claimed, for the rows of a history."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamcm.analysis.alerts.measuring import Observed, Scale
from streamcm.analysis.estimates.estimate import CONTRADICTED, Estimate, Estimates, estimates_of
from streamcm.analysis.history import History
from streamcm.arrays import Array, looked_up, ratio
from streamcm.counting.codes.vocabulary import MISSING
from streamcm.display.text import counted
from streamcm.metrics.intervals import normal_quantile

Interval = tuple[float, float, float]  # an estimate, its low and its high
_Z = normal_quantile(0.95)
# Of a window's sampling variance, at least this much is in its outcomes and not in its scores: a
# bound for the accuracy of two classes. No more than the second share of an interval is put to it.
_LUCK, _MOST_LUCK = 0.5, 0.6


def estimates_by_row(history: History, metrics: Sequence[str], reference: object) -> Estimates:
    """A history has every pane, as estimates need."""
    found = estimates_of(history.grouped, metrics, False, _Z, reference)
    rows = found.keys.searchsorted(_keys(history, history.windows, history.slices))
    return Estimates(
        found.keys[rows],
        found.facts[rows],
        {name: Estimate(*(part[..., rows] for part in e)) for name, e in found.metrics.items()},
        {note: holds[rows] for note, holds in found.notes.items()},
    )


@dataclass(frozen=True)
class Estimated:
    """One metric in each row. `doubt` is the error, on its `Scale`, that pooling cannot lessen."""

    open_share: Array
    seen: Observed
    doubt: Array
    bounds: Array
    past_error: Array
    notes: dict[str, Array]

    @classmethod
    def nowhere(cls, measured: Observed) -> Estimated:
        zeros = np.zeros(len(measured.values))
        return cls(zeros, measured, zeros, zeros, zeros, {})

    @classmethod
    def of(
        cls, history: History, scale: Scale, reference: object, measured: Observed, trials: Array
    ) -> Estimated:
        """`trials` are those that each row would have with all its labels, or NaN if unknown."""
        found = estimates_by_row(history, [scale.name], reference)
        (values, bounds, record), open_share = found.metrics[scale.name], found.facts["open_share"]
        share = scale.badness(values)
        # Only the chance that the truth is better than the estimate can make an alarm false.
        variance = ((share - scale.badness(bounds).min(axis=0)) / _Z) ** 2
        # Part of that is the luck of the missing outcomes, which trials already allow for.
        spread = share * (1 - share) * open_share
        luck = np.minimum(np.nan_to_num(ratio(_LUCK * spread, trials)), _MOST_LUCK * variance)
        doubt = np.nan_to_num(np.sqrt(variance - luck)) * (open_share > 0)
        implied = ratio(spread, variance, np.inf).clip(1, history.events)
        trials = np.where(np.isnan(trials), implied, trials)
        own = values, share, np.where(np.isnan(share), 0.0, trials)
        seen = Observed(*np.where(open_share > 0, own, measured))
        return cls(open_share, seen, doubt, bounds, record["error"], found.notes)

    @cached_property
    def is_open(self) -> Array:
        return self.open_share > 0

    def grounds(self, row: int) -> str:
        if not self.is_open[row]:
            return "the last window is measured, but earlier ones are estimated"
        (low, high), error = self.bounds[:, row], self.past_error[row]
        record = "" if np.isnan(error) else f"; past estimates were off by {error:.2g} on average"
        return (
            f"{100 * self.open_share[row]:.3g}% of the last window's events have no label, and its "
            f"estimate is {low:.3g} to {high:.3g}{record}"
        )

    def gaps(self, history: History, rows: Array) -> str | None:
        """Which slices have no estimate in the last of these rows, and why."""
        latest = rows[np.diff(history.slices[rows], append=-1) != 0]
        latest = latest[self.is_open[latest] & np.isnan(self.seen.values[latest])]
        for note, holds in self.notes.items():
            if note != CONTRADICTED and (count := int(holds[latest].sum())):
                place = f" of {counted(count, 'slice')}" if history.columns else ""
                return f"the latest window{place}, as its estimate is undefined: {note}"
        return None


class Claimed(NamedTuple):
    """Cells, labelled or not, each with its row of a history."""

    rows: Array
    events: Array
    log_odds: Array
    is_wrong: Array

    def at(self, chosen: Array) -> Claimed:
        return Claimed(*(column[chosen] for column in self))


def claimed(history: History) -> Claimed:
    grouped, claims = history.grouped, history.reading.claims()
    cells = grouped.view.cells.entries()
    panes, slices, truths, columns = cells.codes
    windows, slices = grouped.plan.first[panes], grouped.slices.of_slice[slices]
    truths, keys = claims.rows[truths], _keys(history, history.windows, history.slices)
    order = keys.argsort()
    rows = looked_up(keys[order], order, _keys(history, windows, slices), -1)
    is_wrong = (truths >= 0) & (truths != claims.predicted[columns])
    counts = (slices >= 0) & (rows >= 0) & (truths >= MISSING) & (claims.columns[columns] >= 0)
    return Claimed(rows, cells.events, claims.log_odds[columns], is_wrong).at(counts)


def _keys(history: History, windows: Array, slices: Array) -> Array:
    keys: Array = windows.astype(np.int64) * history.grouped.slices.count + slices
    return keys
