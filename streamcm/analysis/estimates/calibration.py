"""The chance that each claim holds, learnt from complete windows and adjusted by slice."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamcm.analysis.estimates.curves import UNKNOWN, Curves
from streamcm.analysis.estimates.histories import Histories
from streamcm.analysis.estimates.stream import Stream
from streamcm.arrays import Array, looked_up, matches, numbered, ratio
from streamcm.counting.codes.vocabulary import Vocabulary
from streamcm.counting.entries import WEIGHT, Entries
from streamcm.inputs.spellings import meaning_of
from streamcm.metrics.logistic import Trials, fitted, fitted_lines, sigmoid

_ENOUGH = 300  # events of the rarer outcome in a history
_SLICE_SPREADS = 0.5, 0.3  # of a slice's offset and slope


class _Lines(NamedTuple):
    """An adjustment for each fit and value of one column, under `keys` of fit x `size` + code."""

    codes: Array  # of each cell of the stream
    size: int
    keys: Array
    offsets: Array
    slopes: Array
    labels: Array


class Calibration:
    """One fit to all of a reference, or else a fit to each history that is needed.

    `ends` are how many of the stream's complete steps each may use. `labels` and `information`
    are by fit and level. Wherever fits are indexed, the last stands for none.
    """

    def __init__(self, stream: Stream, reference: Stream | None, ends: Array) -> None:
        self._stream, self._has_reference = stream, reference is not None
        teacher = reference or stream
        classes, streams = places_of(teacher, stream), [stream, teacher][: 1 + self._has_reference]
        guesses = [stream.claims.predicted, classes[teacher.claims.predicted]]
        self.curves = curves = Curves(streams, guesses[: len(streams)])

        self.is_sampled = teacher.is_sampled
        is_known = teacher.is_labelled & teacher.is_complete[teacher.steps]
        chosen = np.flatnonzero(is_known & (teacher.amounts > 0))
        ranks = (teacher.is_complete.cumsum() - 1)[teacher.steps[chosen]] * (reference is None)
        labels = teacher.evidence(teacher.stands_for, 0 * teacher.steps)[chosen]
        hits, misses = labels * teacher.holds[chosen], labels * ~teacher.holds[chosen]
        rare = min(hits, misses, key=np.sum)
        self._histories = Histories(ranks, labels, rare, ends + self._has_reference, _ENOUGH)

        places, size = curves.places[-1][teacher.columns[chosen]], stream.claims.classes + 1
        pairs = classes[teacher.rows[chosen]] * size + curves.predicted[places]
        fits, pairs, errors = self._histories.totals(pairs, misses)
        codes = np.array([fits, *np.divmod(pairs, size)], np.int32)
        self._errors = Entries(codes, None, {WEIGHT: errors})[errors > 0]

        shape = teacher.view.slice_count, size, len(curves.sides)
        keys = teacher.slices[chosen], curves.predicted[places], curves.levels[places]
        misses = misses * teacher.is_answered[chosen]
        stated = (hits + misses) * curves.log_odds[places]
        fits, units, hits, misses, stated = self._histories.totals(
            np.ravel_multi_index(keys, shape), hits, misses, stated
        )
        slices, predicted, levels = np.unravel_index(units, shape)
        trials = self._fit_curves(
            Trials(fits, levels, ratio(stated, hits + misses, 0), hits, misses)
        )
        self._lines = list(_lines_for(trials, self._factors(teacher, slices, predicted)))

    def fit_for(self, ends: Array) -> Array:
        """The fit that serves where so many complete steps may be used, or NONE."""
        return self._histories.before(ends + self._has_reference)

    def chances(self, fits: Array, chosen: Array | slice = slice(None)) -> tuple[Array, Array]:
        """For cells of the stream and a fit for each: the chance, and the labels behind it.

        Those are the history's labels in the cell's slice, for each event there in the cell's step.
        """
        stream, curves = self._stream, self.curves
        places, steps = curves.places[0][stream.columns[chosen]], stream.steps[chosen]
        log_odds = (curves.log_odds + self._coefficients @ curves.features.T)[fits, places]
        labels, peers = self.labels.sum(axis=1)[fits], steps
        for codes, size, keys, *lines in self._lines:
            wanted, own = numbered((fits + 1) * size + codes[chosen])
            offsets, slopes, labels = (looked_up(keys + size, each, wanted)[own] for each in lines)
            log_odds, peers = log_odds * (1 + slopes) + offsets, steps * size + codes[chosen]
        peers = numbered(peers)[1]
        events = np.bincount(peers, stream.amounts[chosen])[peers]
        return sigmoid(log_odds), ratio(labels, events, 0)

    def errors(self, fits: Array, cells: Entries) -> Entries:
        """The history's wrong events as (group, true, predicted), for the classes in these cells.

        `fits` has one for each group.
        """
        claims, errors = self._stream.claims, self._errors
        if claims.classes < 3:
            return claims.unseen_errors(cells)
        size, groups = claims.classes + 1, cells.codes[0].astype(np.int64)
        wanted = numbered(groups * size + claims.predicted[cells.codes[2]])[0]
        groups, predicted = np.divmod(wanted, size)
        keys = errors.codes[0].astype(np.int64) * size + errors.codes[2]
        owners, found = matches(fits[groups] * size + predicted, keys)
        seen = errors[found].at(groups[owners], *errors.codes[1:, found])
        return Entries.joined([seen, claims.unseen_errors(cells)])

    def _fit_curves(self, trials: Trials) -> Trials:
        """To all slices together. Returns the trials under those curves."""
        curves, events = self.curves, trials.hits + trials.misses
        shape = self._histories.count + 1, len(curves.sides)
        self.labels = trials.by_level(events, *shape)
        hits, stated = (trials.by_level(v, *shape) for v in (trials.hits, events * trials.log_odds))
        columns = *np.indices(shape), ratio(stated, self.labels, 0), hits, self.labels - hits
        pooled = Trials(*(column.ravel() for column in columns))
        priors = curves.prior(UNKNOWN, shape[0])
        self._coefficients = fitted(pooled, curves.level_features, priors).coefficients
        shifts = self._coefficients @ curves.level_features.T
        self.information = pooled.slopes(shifts.ravel())[1].reshape(shape)
        return trials.shifted(shifts[trials.fits, trials.levels])

    def _factors(
        self, teacher: Stream, slices: Array, predicted: Array
    ) -> Iterator[tuple[Array, Array]]:
        """What gets a line of its own, from coarse to fine: a code for each cell and trial."""
        stream = self._stream
        if stream.claims.classes > self.curves.side_count and not stream.claims.of_scores:
            yield stream.claims.predicted[stream.columns].clip(min=0), predicted
        shared = [name for name in stream.view.settings.by if name in teacher.view.settings.by]
        for names in [[name] for name in shared] + [shared] * (len(shared) > 1):
            values = Vocabulary()
            ours, theirs = (_slice_codes(each, names, values) for each in (stream, teacher))
            yield ours[stream.slices], theirs[slices]


def _lines_for(trials: Trials, factors: Iterator[tuple[Array, Array]]) -> Iterator[_Lines]:
    """Each is fitted to what those before it left."""
    for ours, theirs in factors:
        size = int(max(ours.max(initial=0), theirs.max(initial=0))) + 1
        keys, own = numbered(trials.fits * size + theirs)
        offsets, slopes = fitted_lines(replace(trials, fits=own), len(keys), _SLICE_SPREADS)
        trials = trials.shifted(trials.log_odds * slopes[own] + offsets[own])
        yield _Lines(
            ours, size, keys, offsets, slopes, np.bincount(own, trials.hits + trials.misses)
        )


def _slice_codes(stream: Stream, names: Sequence[str], values: Vocabulary) -> Array:
    columns = (map(meaning_of, stream.view.slice_values(name)) for name in names)
    return np.array(list(map(values.code, zip(*columns, strict=True))), np.int64)


def places_of(teacher: Stream, stream: Stream) -> Array:
    """The place of each of the teacher's classes among the stream's, and then of no answer."""
    if stream.claims.of_scores:
        return np.arange(3)
    ours = {meaning_of(label): place for place, label in enumerate(stream.claims.reading.labels)}
    theirs = [*map(meaning_of, teacher.claims.reading.labels), None]
    return np.array([ours.get(label, stream.claims.classes) for label in theirs])
