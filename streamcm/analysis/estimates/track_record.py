"""How far estimates have been off on this stream, beside carrying the last known value forward.

Each complete step is estimated as though it had no labels, from as far back as the newest must be.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamcm.analysis.estimates.calibration import Calibration, places_of
from streamcm.analysis.estimates.histories import NONE
from streamcm.analysis.estimates.priors import CHANCE
from streamcm.analysis.estimates.stream import Stream
from streamcm.arrays import Array, looked_up, numbered, ratio, spans
from streamcm.counting.cells import Cells
from streamcm.counting.entries import Entries
from streamcm.query.grouped import SliceGroups

MEMORY, _FEWEST_WINDOWS = 12, 4  # complete steps


class Lags:
    """For each step: how many complete ones come before it, and how far back the last one is."""

    def __init__(self, stream: Stream, is_wanted: Array, shortest: int = 1) -> None:
        self.complete = complete = np.flatnonzero(stream.is_complete)
        steps = np.arange(len(stream.starts))
        self.ends = complete.searchsorted(steps)
        lags = steps - np.append(complete, -1)[self.ends - 1]
        # In powers of two, so that few need testing; and short enough for a few tests to exist.
        longest = np.log2((steps - lags - complete[:1].sum() - 2).clip(min=1)).astype(int)
        self.lags = 1 << np.minimum(np.ceil(np.log2(lags.clip(min=shortest))).astype(int), longest)
        self.tests: dict[int, Array] = {}
        for lag in np.unique(self.lags[is_wanted]).tolist():
            stops = np.unique(self.ends[is_wanted & (self.lags == lag)])
            self.tests[lag] = complete[np.unique(spans((stops - MEMORY).clip(min=0), stops)[1])]
        # A step that has no past learns from the latest labels.
        self.ends[(self.ends == 0) & ~stream.is_complete] = len(complete)

    def ends_of_tests(self, lag: int) -> Array:
        return self.complete.searchsorted(self.tests[lag] - lag, "right")


# For each row of results. The errors are means, in which each step counts by its labels.
RECORD = np.dtype(
    [(name, float) for name in ("tests", "labels", "error", "squared_error", "carried_error")]
)


def track_records(
    stream: Stream,
    calibration: Calibration,
    lags: Lags,
    slices: SliceGroups,
    metrics: Sequence[str],
    per_class: bool,
    series: Array,
    steps: Array,
) -> dict[str, Array]:
    """Rows come as their series, which is a slice and perhaps a class, and their step or -1."""
    records = {name: np.full(len(steps), np.nan, RECORD) for name in metrics}
    if not len(lags.complete) or not lags.tests:
        return records
    size, scale = len(stream.starts), stream.claims.classes if per_class else 1

    def measured(chosen: Array, fits: Array | None) -> tuple[Array, Array, dict[str, Array]]:
        """Of these steps: a key that sorts by series and then step, the labels, and the values."""
        by_step = np.full(size, NONE)
        by_step[chosen] = 0 if fits is None else fits
        is_chosen = stream.is_labelled & (stream.amounts > 0) & (by_step[stream.steps] != NONE)
        own = np.flatnonzero(is_chosen & (slices.of_slice[stream.slices] >= 0))
        keys, groups = numbered(slices.of_slice[stream.slices[own]] * size + stream.steps[own])
        cells = stream.cells[own].at(groups, stream.rows[own], stream.columns[own])
        cells = cells.scaled(stream.stands_for[own])
        if fits is not None:
            cells.codes[1] = 0
            cells.sums[CHANCE] = (
                cells.amounts * calibration.chances(by_step[stream.steps[own]], own)[0]
            )
        total = Cells(len(keys), stream.claims.classes, len(stream.claims.columns))
        total.add(cells)
        cells, none = total.entries(), Entries.none(3)
        if not len(cells):
            return keys, keys, dict.fromkeys(metrics, keys)
        if fits is None:
            rows = stream.claims.measure(cells, none, np.empty(0), metrics, per_class)
        else:
            chances = ratio(cells.sums.pop(CHANCE), cells.amounts, 0.0)
            errors = calibration.errors(by_step[keys % size], cells)
            rows = stream.claims.measure(none, cells, chances, metrics, per_class, errors)
        keys = rows.keys(scale, keys // size) * size + keys[rows.groups] % size
        order = keys.argsort()
        return keys[order], rows.n[order], {n: rows.metrics[n][order] for n in metrics}

    earliest = min(lags.ends_of_tests(lag).min(initial=size) for lag in lags.tests)
    known, labels, actual = measured(lags.complete[max(earliest - 1, 0) :], None)
    for lag, tests in lags.tests.items():
        keys, _, estimated = measured(tests, calibration.fit_for(lags.ends_of_tests(lag)))
        rows = np.flatnonzero((lags.lags[steps] == lag) & (steps >= 0))
        earlier = known.searchsorted(keys - lag, "right") - 1
        has_earlier = (
            (earlier >= 0) & (known[earlier] // size == keys // size) if len(known) else False
        )
        for name in metrics:
            truth = looked_up(known, actual[name], keys, np.nan)
            errors = abs(estimated[name] - truth)
            carried = abs(
                np.where(has_earlier, np.append(actual[name], 0)[earlier], np.nan) - truth
            )
            valid = ~np.isnan(errors + carried)
            ends = keys[valid].searchsorted(series[rows] * size + steps[rows])
            firsts = np.maximum(keys[valid].searchsorted(series[rows] * size), ends - MEMORY)
            weights = looked_up(known, labels, keys)[valid]
            terms = [1, errors[valid], errors[valid] ** 2, carried[valid]]
            total, *sums = (
                np.diff(np.append(0, (weights * each).cumsum())[[firsts, ends]], axis=0)[0]
                for each in terms
            )
            found = (
                ends - firsts,
                ratio(total, ends - firsts, 0.0),
                *(ratio(s, total) for s in sums),
            )
            for field, values in zip(RECORD.names or (), found, strict=True):
                records[name][field][rows] = values
    return records


def records_of_reference(
    reference: Stream, stream: Stream, metrics: Sequence[str], per_class: bool
) -> dict[str, Array]:
    """How estimates fared on its own windows, all slices together; perhaps for each class."""
    ours, theirs = stream.claims, reference.claims
    same_columns = np.array_equal(ours.predicted, theirs.predicted) or not ours.of_scores
    if reference.is_complete.sum() < _FEWEST_WINDOWS or not same_columns:
        return {}
    if not ours.of_scores:  # its classes, under our codes
        places = places_of(reference, stream)
        rows = np.where(theirs.rows < 0, theirs.rows, places[theirs.rows.clip(min=0)])
        columns = np.where(theirs.columns < 0, theirs.columns, places[theirs.columns.clip(min=0)])
        theirs = replace(theirs, rows=rows, columns=columns, predicted=columns)
    view, is_last = reference.view, np.arange(len(reference.starts)) == len(reference.starts) - 1
    reference = Stream(view, view.settings.window, replace(theirs, reading=ours.reading), metrics)
    lags = Lags(reference, is_last, len(is_last) // 4)  # since it will be used for long
    calibration = Calibration(reference, None, lags.ends_of_tests(*lags.tests))
    series = np.arange(ours.classes if per_class else 1)
    steps, slices = np.full(len(series), len(is_last) - 1), SliceGroups(view, (), None)
    return track_records(reference, calibration, lags, slices, metrics, per_class, series, steps)
