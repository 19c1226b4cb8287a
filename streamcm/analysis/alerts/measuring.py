"""Any metric, restated as a share of trials that went badly, which is what evidence weighs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamcm.analysis.alerts.history import History
from streamcm.arrays import Array
from streamcm.counting.entries import SQUARED_WEIGHT, WEIGHT, Entries
from streamcm.counting.kind import Reading
from streamcm.errors import InputError
from streamcm.metrics.catalog import METRICS
from streamcm.metrics.intervals import effective_trials
from streamcm.metrics.names import higher_is_better, metric_named
from streamcm.metrics.score_catalog import SCORE_METRICS

_OUTCOMES = ("tp", "fp", "fn", "tn")


class Observed(NamedTuple):
    """For each row of a history. Undefined values have no trials."""

    values: Array
    share: Array
    trials: Array


@dataclass(frozen=True)
class Scale:
    """Maps a metric's values onto 0, the best, to 1, the worst."""

    name: str
    higher_is_worse: bool
    lowest: float = 0.0
    is_bounded: bool = True
    is_about_pairs: bool = False  # whether confused pairs can account for it

    def badness(self, values: Array) -> Array:
        unit = (
            (values - self.lowest) / (1 - self.lowest) if self.is_bounded else values / (1 + values)
        )
        bad: Array = (unit if self.higher_is_worse else 1 - unit).clip(0, 1)
        return bad

    @property
    def is_share(self) -> bool:
        return self.name in METRICS and METRICS[self.name].share is not None


def scale_of(reading: Reading, name: str, higher_is_worse: bool | None = None) -> Scale:
    """By default, in the direction in which the metric gets worse."""
    reading.check([name], False)
    if higher_is_worse is None:
        higher_is_worse = not higher_is_better(name)
    if name in SCORE_METRICS:
        return Scale(name, higher_is_worse, is_bounded=name != "log_loss")
    metric = metric_named(name)
    if metric.is_count:
        raise InputError(f"{name} grows with the traffic; alert on a rate, such as recall")
    return Scale(name, higher_is_worse, metric.lowest, is_about_pairs=metric.scope != "ordinal")


def observed(history: History, scale: Scale) -> Observed:
    """Unless the metric is a share, trials are effective events, until `Calibration` applies."""
    values, trials = np.full(len(history), np.nan), np.zeros(len(history))
    for part in history.batches(np.flatnonzero(history.labelled)):
        values[part], trials[part] = _measured(history.reading, history.cells(part), scale)
    return Observed(values, scale.badness(values), np.where(np.isnan(values), 0.0, trials))


def _measured(reading: Reading, cells: Entries, scale: Scale) -> tuple[Array, Array]:
    name = scale.name
    by_class = scale.is_share and METRICS[name].scope == "class"

    def measure(cells: Entries) -> tuple[Array, Array, Array]:
        found = reading.measure(cells, [name, *_OUTCOMES] if by_class else [name], False)
        values, total = found.metrics[name], found.total_weight * 1.0
        if by_class:
            hits, total = METRICS[name].terms(*(found.metrics[part] * 1.0 for part in _OUTCOMES))
            return values, hits, total
        return values, np.nan_to_num(values) * total * scale.is_share, total

    values, hits, total = measure(cells)
    if WEIGHT not in cells.sums:
        return values, total
    squared = replace(cells, sums=cells.sums | {WEIGHT: cells.sum(SQUARED_WEIGHT)})
    return values, effective_trials(hits, total, *measure(squared)[1:])
