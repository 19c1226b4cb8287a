"""What labels that are no part of a calibration say of it."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamcm.analysis.estimates.curves import CHANGED, DRIFT, UNKNOWN, Curves
from streamcm.arrays import Array, ratio
from streamcm.metrics.logistic import Trials, fitted, information_of, sigmoid

CONTRADICTION = 2.6  # the surprise from which labels are said to contradict the calibration
_ODDS_OF_CHANGE = 1 / 4  # that it has changed, before any label is seen
_LEAST_CHANGE = 0.25  # in log-odds; a smaller one contradicts nothing, however sure
_HALF_SAY = 20  # the information, in log-odds, of some 150 labels


class Corrections(NamedTuple):
    """For each fit: what to add to the calibration's coefficients, and how sure that is."""

    coefficients: Array
    covariances: Array
    say: Array  # of the labels against the calibration, from 0 to 1


def doubt_of(curves: Curves, known: Array) -> Array:
    """The covariance of a calibration that has so much information at each level."""
    precisions = curves.prior(CHANGED, len(known)) + information_of(known, curves.level_features)
    covariances: Array = np.linalg.inv(precisions) + curves.covariance(DRIFT)
    return covariances


def corrected(curves: Curves, trials: Trials, doubt: Array, is_alone: Array) -> Corrections:
    """One curve stays within the doubt, and one is free. The labels weigh them against each other.

    Fits that are alone have no calibration, and only the free one.
    """
    features, unknown = curves.level_features, curves.covariance(UNKNOWN)
    doubt = np.where(is_alone[:, None, None], unknown, doubt)
    found = Corrections(np.zeros(doubt.shape[:2]), doubt, is_alone * 1.0)
    trials = trials.only(np.flatnonzero(trials.hits + trials.misses + trials.waiting > 0))
    if not len(trials.fits):
        return found
    due, fits = np.unique(trials.fits, return_inverse=True)
    trials, is_alone = replace(trials, fits=fits), is_alone[due]
    free = np.where(is_alone[:, None, None], unknown, curves.covariance(CHANGED))
    near, far = (fitted(trials, features, np.linalg.inv(prior)) for prior in (doubt[due], free))
    belief = sigmoid(far.evidence - near.evidence + np.log(_ODDS_OF_CHANGE))
    gap = far.coefficients - near.coefficients
    found.coefficients[due] = near.coefficients + belief[:, None] * gap
    information = np.bincount(fits, trials.slopes()[1])
    weight, believed = information / (information + _HALF_SAY), belief * (information > 1)
    sure, unsure = (np.linalg.inv(fit.precisions) for fit in (near, far))
    sizes, directions = np.linalg.eigh(unsure - sure)
    wider = directions * np.sqrt(sizes.clip(min=0))[:, None]
    # A change too small for the labels to show still widens the interval: where they have
    # something to say, and the more so as they come to stand by themselves.
    seen = wider - unsure @ np.linalg.solve(free, wider)
    parts = (
        (believed, wider),
        ((1 - believed) * weight, seen),
        (belief * (1 - belief), gap[..., None]),
    )
    found.covariances[due] = sure + sum(s[:, None, None] * each @ each.mT for s, each in parts)
    found.say[due] = np.max([believed, weight, is_alone], axis=0)
    return found


def surprise_of(curves: Curves, trials: Trials, known: Array) -> Array:
    """How unlikely each fit's labels are under the calibration, as a normal quantile."""
    sides = curves.sides[:, None] == np.arange(curves.side_count)
    gaps, expected = (trials.by_level(each, *known.shape) @ sides for each in trials.slopes())
    known, change = known @ sides, ratio(abs(gaps), expected, 0.0)
    # Poisson's deviance, since a normal would make too much of a few rare events.
    deviance = 2 * expected * ((1 + change) * np.log1p(change) - change)
    deviance *= ratio(known, known + expected, 0.0) * (np.log1p(change) >= _LEAST_CHANGE)
    degrees = np.count_nonzero(expected * known, axis=1).clip(min=1)
    variance = 2 / (9 * degrees)  # the cube root is Wilson and Hilferty's
    z: Array = (np.cbrt(deviance.sum(axis=1) / degrees) - 1 + variance) / np.sqrt(variance)
    return z
