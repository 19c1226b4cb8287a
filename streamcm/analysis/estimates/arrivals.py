"""How labels come to be missing: as a sample of the events, or later for some outcomes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from streamcm.analysis.estimates.stream import Stream
from streamcm.arrays import Array, numbered, ratio
from streamcm.counting.axes.panes import TIMELESS
from streamcm.counting.label_status import DELAYS, pivot_of
from streamcm.counting.marks import DEFAULTED
from streamcm.inputs.labels import Spelling
from streamcm.inputs.spellings import meaning_of

_ALL_IN = 0.9999
_PRIOR_LABELS = 10.0  # that the calibration is worth, in judging how many events a pane has
_FEWEST_DELAYS, _ROUNDS = 30, 40
_PACES, _USUAL = 2 ** np.linspace(-2, 2, 17), 8  # of a slice's labels, against the whole stream's
_OWN_PACE = 3.0  # the log-likelihood that it takes, on each side, to be given one


class Arrivals(NamedTuple):
    """For each cell."""

    is_sample: Array  # whether its labels came whatever the outcome, among like claims
    is_timed: Array  # or else, whether the delays of earlier labels say which are still to come
    arrived: Array  # the chance that its label is in, if its claim fails and if it holds


def arrivals_of(stream: Stream, chances: Array, is_calibrated: Array) -> Arrivals:
    """`chances` are the calibration's, which exists for the marked steps."""
    status, is_open = stream.view.label_status, stream.coverage < 1
    is_biased = is_open & stream.is_one_sided
    has_delays = (
        status is not None
        and status.label_gap is not None
        and sum(status.delays.values()) >= _FEWEST_DELAYS
    )
    is_timed = is_open & is_calibrated & has_delays
    # Delays would mistake a sample for the first labels of many.
    is_timed &= stream.is_one_sided or not stream.is_sampled
    arrived = np.zeros((2, len(chances)))
    if (is_biased | is_timed).any():
        sides = _is_pivot(stream)[stream.columns]
        labelled, expected = _by_pane(stream, sides, chances)
        # With no delays to go by, trust the calibration: what has not come is still to come.
        shares = ratio(labelled, expected, 0.0).clip(max=0.9)
        arrived = shares[sides * 1, :, stream.panes].T
        if is_timed.any():
            learnt = _learnt(stream, labelled, expected)
            due = np.bincount(stream.step_of_pane, (learnt[_USUAL] * expected).sum(axis=(0, 1)))
            is_timed &= is_biased | (stream.labelled_by_step > due / 2)
            paces = _paces(stream, learnt, sides, chances)[stream.slices]
            timed = learnt[paces, sides * 1, :, stream.panes].T
            arrived = np.where(is_timed[stream.steps], timed, arrived)
        arrived *= (is_biased | is_timed)[stream.steps]
    return Arrivals(~(is_biased | is_timed)[stream.steps], is_timed[stream.steps], arrived)


def _is_pivot(stream: Stream) -> Array:
    """By stored column."""
    claims, status = stream.claims, stream.view.label_status
    default = None if status is None or status.default is None else Spelling(status.default)
    pivot = meaning_of(pivot_of(stream.view.settings, default))
    labels = list(map(meaning_of, claims.reading.labels))
    place = 1 if claims.of_scores else labels.index(pivot) if pivot in labels else -9
    is_pivot: Array = claims.predicted == place
    return is_pivot


def _by_pane(stream: Stream, sides: Array, chances: Array) -> tuple[Array, Array]:
    """Shaped (is pivot, holds, pane): the labels that came, and the events there should be."""
    size, events = len(stream.step_of_pane), stream.events * (1 - stream.unobserved)
    is_known = stream.is_labelled & stream.is_complete[stream.steps]

    def totals(events: Array, holding: Array) -> Array:
        places = sides * size + stream.panes
        both = [np.bincount(places, events * each, 2 * size) for each in (1 - holding, holding)]
        return np.reshape(both, (2, 2, size)).swapaxes(0, 1)

    real = (events - stream.cells.sum(DEFAULTED)).clip(min=0) * stream.is_labelled
    return totals(real, stream.holds * 1.0), totals(
        events, np.where(is_known, stream.holds, chances)
    )


def _learnt(stream: Stream, labelled: Array, expected: Array) -> Array:
    """For each pace, the share of labels that should be in, by the chain-ladder method of insurers.

    Young panes have only had their quick labels. So the pace at each delay is its labels over the
    events old enough to have had one, and a young pane's events are its labels over that pace.
    """
    status, starts = stream.view.label_status, stream.view.starts
    assert status is not None
    window = stream.view.settings.window
    assert window is not None
    counts: Array = np.zeros(4 * len(DELAYS))
    counts[list(map(int, status.delays))] = list(status.delays.values())
    counts = counts.reshape(2, 2, -1)
    # Some labels have no time, and a part of a store lacks some panes.
    counts *= ratio(labelled.sum(axis=2), counts.sum(axis=2), 0.0)[..., None]
    used = np.flatnonzero(counts.any(axis=(0, 1)))
    counts, low, high = counts[..., used], np.append(0, DELAYS)[used], DELAYS[used]
    ages = np.where(starts == TIMELESS, np.inf, (status.labels_until or 0) - starts.astype(float))
    # Past delays include half a wait for the next batch, which nothing has just after one.
    wait, pane = (status.label_gap or 0) / 2, window.nominal_pane

    def passed_at(ages: Array) -> Array:
        early = (ages / wait).clip(0, 1) if wait > pane else np.ones(len(ages))
        ages = (ages.clip(min=wait) if wait > pane else ages) + wait
        passed: Array = ((ages[:, None] - low) / (high - low)).clip(0, 1) * early[:, None]
        return passed

    passed = passed_at(ages)
    is_known, events = stream.is_complete[stream.step_of_pane], expected
    for _ in range(_ROUNDS):
        rates = ratio(counts, events @ passed, 0.0)
        shares = (rates @ passed.T).clip(max=1)
        guessed = ratio((labelled + _PRIOR_LABELS) * expected, shares * expected + _PRIOR_LABELS)
        events = np.where(is_known, expected, guessed)
    return np.array([rates @ passed_at(ages * pace).T for pace in _PACES]).clip(max=_ALL_IN)


def _paces(stream: Stream, learnt: Array, sides: Array, chances: Array) -> Array:
    """Each slice's place among the _PACES.

    A fault of the model moves one side, so both must agree, and differ from the stream as a whole.
    """
    count, panes = stream.view.slice_count, len(stream.step_of_pane)
    own = np.flatnonzero(~stream.is_complete[stream.steps])
    shape = count, 2, panes
    units, places = numbered(
        np.ravel_multi_index((stream.slices[own], sides[own], stream.panes[own]), shape)
    )
    slices, side, pane = np.unravel_index(units, shape)
    events = (stream.events * (1 - stream.unobserved))[own]
    real = (events - stream.cells.sum(DEFAULTED)[own]) * stream.is_labelled[own]
    expected = np.array([np.bincount(places, events * p) for p in (1 - chances[own], chances[own])])
    due = ((shares[side, :, pane].T * expected).sum(axis=0) + 1e-3 for shares in learnt)
    came = np.bincount(places, real)
    fits = np.reshape(
        [np.bincount(2 * slices + side, came * np.log(d) - d, 2 * count) for d in due],
        (-1, count, 2),
    )
    pooled = fits.sum(axis=1).argmax(axis=0)
    gains = fits.max(axis=0) - fits[pooled, :, [0, 1]].T
    steps = (fits.argmax(axis=0) - pooled) * (gains > _OWN_PACE)
    agreed = np.sign(steps[:, 0]) * np.sign(steps[:, 1]) > 0
    paces: Array = (_USUAL + agreed * steps.mean(axis=1).round()).astype(int).clip(0, 2 * _USUAL)
    return paces
