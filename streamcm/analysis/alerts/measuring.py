"""Any metric, restated as a share of trials that went badly, which is what evidence weighs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamcm.analysis.history import History
from streamcm.arrays import Array
from streamcm.counting.entries import SQUARED_WEIGHT, WEIGHT, Entries
from streamcm.errors import InputError
from streamcm.kinds.reading import Reading
from streamcm.metrics.catalog import METRICS
from streamcm.metrics.intervals import effective_trials
from streamcm.metrics.names import higher_is_better, metric_named

_OUTCOMES = ("tp", "fp", "fn", "tn")

_DRAWS, _FEWEST_REPLICATES, _MOST_REPLICATES = 4_000, 48, 256
_CELLS_AT_ONCE = 1 << 18
_MOST_TRIALS_AN_EVENT = 8.0
_POWERS = 64


class Observed(NamedTuple):
    """For each row of a history. Undefined values have no trials."""

    values: Array
    share: Array
    trials: Array

    def at(self, rows: Array) -> Observed:
        return Observed(*(column[rows] for column in self))

    def with_rows(self, rows: Array, part: Observed) -> Observed:
        columns = np.array(self)
        columns[:, rows] = part
        return Observed(*columns)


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
    metric = metric_named(name)
    if metric.is_count:
        raise InputError(f"{name} grows with the traffic; alert on a rate, such as recall")
    is_about_pairs = metric.scope != "ordinal" and not metric.needs_scores
    return Scale(name, higher_is_worse, metric.lowest, metric.highest == 1, is_about_pairs)


def observed(history: History, scale: Scale) -> Observed:
    """Unless the metric is a share, trials are effective events, until `Calibration` applies."""
    values, trials = np.full(len(history), np.nan), np.zeros(len(history))
    for part in history.batches(np.flatnonzero(history.labelled)):
        values[part], trials[part] = _measured(history.reading, history.cells(part), scale)
        values[part[history.leaves_open(part, scale.name)]] = np.nan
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


class Calibration:
    """The noise and bias of a metric that is no share of events, such as macro F1 or ROC AUC.

    Windows of 1, 2, 4, ... events are redrawn from each slice's baseline, once for each size that
    is needed. A window then counts as the trials that would give a share the same variance.
    `pooled` are the baseline's (slice, row, column) cells, in that order.
    """

    def __init__(self, reading: Reading, pooled: Entries, scale: Scale) -> None:
        self._reading, self._pooled, self._scale = reading, pooled, scale
        self._known: dict[int, tuple[float, float]] = {}

    def of_rows(self, history: History, seen: Observed, rows: Array) -> Observed:
        """`seen` is for all of the history; only these rows of it change."""
        part = self.applied(seen.at(rows), history.slices[rows], history.labelled[rows], True)
        return seen.with_rows(rows, part)

    def applied(
        self, seen: Observed, slices: Array, events: Array, is_window: Array | bool
    ) -> Observed:
        """A window, unlike a whole state, is relieved of the bias that its size gives it."""
        beyond, power = np.modf(np.log2(events))
        below = slices * np.int64(_POWERS) + power.astype(np.int64)
        keys, places = np.unique(np.concatenate([below, below + 1]), return_inverse=True)
        self._learn([key for key in keys.tolist() if key not in self._known])
        known = np.array([self._known[key] for key in keys.tolist()]).reshape(-1, 2).T
        lower, upper = np.split(known[:, places], 2, axis=1)
        trials, bias = lower + beyond * (upper - lower)
        return Observed(
            seen.values, (seen.share - bias * is_window).clip(0, 1), seen.trials * trials
        )

    def _learn(self, keys: list[int]) -> None:
        name = self._scale.name
        for batch, edges, cells in self._replicates(keys):
            bad = self._scale.badness(self._reading.measure(cells, [name], False).metrics[name])
            for key, groups in zip(batch, np.split(bad, edges[1:-1]), strict=True):
                whole, drawn = groups[0], groups[1:][~np.isnan(groups[1:])]
                if len(drawn) > 16 and (variance := drawn.var(ddof=1)) > 1e-18:
                    mean, size = drawn.mean(), 2 ** (key % _POWERS)
                    # Less a margin for the noise of the replicates themselves.
                    trials = mean * (1 - mean) / variance * (1 - 8 / len(drawn)) / size
                    trials /= self._reading.design_effect(self._cells_of(key), name)
                    self._known[key] = min(trials, _MOST_TRIALS_AN_EVENT), mean - whole
                else:
                    # A perfect baseline shows no variance, so count on its rarest class alone.
                    own = self._cells_of(key)
                    events = np.bincount(own.codes[1], own.events)
                    total = own.events[self._reading.whole_events(own.codes[1])].sum()
                    self._known[key] = events[events > 0].min() / total, 0.0

    def _cells_of(self, key: int) -> Entries:
        code = np.int32(key // _POWERS)
        return self._pooled[slice(*self._pooled.codes[0].searchsorted([code, code + 1]))]

    def _replicates(self, keys: list[int]) -> Iterator[tuple[list[int], list[int], Entries]]:
        """Batches of keys, each with a run of groups: its own cells, then the redrawn windows."""
        batch, edges, parts, held = [], [0], [], 0
        for key in keys:
            cells, size = self._cells_of(key), 2 ** (key % _POWERS)
            events = cells.events
            count = min(max(_DRAWS // len(cells), _FEWEST_REPLICATES), _MOST_REPLICATES)
            # Seeded by the counts, so that a slice's verdict does not depend on which others exist.
            random = np.random.default_rng([size, int(events.sum()), int(events.max())])
            whole, drawn = (
                self._reading.whole_events(cells.codes[1]),
                np.tile(events, (count + 1, 1)),
            )
            chances = events / events[whole].sum()
            drawn[1:, whole] = random.multinomial(size, chances[whole], count)
            drawn[1:, ~whole] = random.binomial(size, chances[~whole], (count, (~whole).sum()))
            group, cell = np.nonzero(drawn)
            counts = drawn[group, cell]
            sums = {name: (total / events)[cell] * counts for name, total in cells.sums.items()}
            codes = np.vstack([group + edges[-1], cells.codes[1:, cell]]).astype(np.int32)
            parts.append(Entries(codes, counts, sums))
            batch.append(key)
            edges.append(edges[-1] + count + 1)
            held += len(cell)
            if held > _CELLS_AT_ONCE or key == keys[-1]:
                yield batch, edges, Entries.joined(parts)
                batch, edges, parts, held = [], [0], [], 0
