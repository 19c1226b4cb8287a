"""Many small logistic regressions at once, in which some outcomes may still be unknown."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamcm.arrays import Array

_SUREST = 20.0  # in log-odds
_MOST_STEPS, _LONGEST_STEP, _SETTLED = 30, 2.0, 0.01


def sigmoid(log_odds: Array) -> Array:
    chances: Array = 1 / (1 + np.exp(-log_odds.clip(-_SUREST, _SUREST)))
    return chances


def logit(chances: Array) -> Array:
    chances = chances.clip(1e-9, 1 - 1e-9)
    log_odds: Array = np.log(chances / (1 - chances))
    return log_odds


def while_waiting(chances: Array, arrived: Array) -> Array:
    """The chance of a hit whose label has not come. `arrived` is that of a miss's, and a hit's."""
    hits, misses = chances * (1 - arrived[1]), (1 - chances) * (1 - arrived[0])
    waiting: Array = (hits + 1e-9 * chances) / (hits + misses + 1e-9)
    return waiting


@dataclass(frozen=True)
class Trials:
    """Batches of like events: the fit and the level of each, and its log-odds before the fit.

    Without `arrived`, as for `while_waiting`, the events that are waiting say nothing.
    """

    fits: Array
    levels: Array
    log_odds: Array
    hits: Array
    misses: Array
    waiting: Array | float = 0.0
    arrived: Array | None = None

    def only(self, chosen: Array) -> Trials:
        fits, levels, log_odds, hits, misses = (
            each[chosen] for each in (self.fits, self.levels, self.log_odds, self.hits, self.misses)
        )
        waiting = np.broadcast_to(self.waiting, len(self.fits))[chosen]
        arrived = None if self.arrived is None else self.arrived[:, chosen]
        return Trials(fits, levels, log_odds, hits, misses, waiting, arrived)

    def shifted(self, shifts: Array) -> Trials:
        return replace(self, log_odds=self.log_odds + shifts)

    def slopes(self, shifts: Array | float = 0.0) -> tuple[Array, Array]:
        """The log-likelihood's gradient in each batch's log-odds, and its Fisher information."""
        p = sigmoid(self.log_odds + shifts)
        gradient, events = self.hits - (self.hits + self.misses) * p, self.hits + self.misses
        if self.arrived is None:
            return gradient, events * p * (1 - p)
        hit, miss = p * self.arrived[1], (1 - p) * self.arrived[0]
        news = while_waiting(p, self.arrived) - p
        information = hit * (1 - p) ** 2 + miss * p**2 + (1 - hit - miss) * news**2
        return gradient + self.waiting * news, (events + self.waiting) * information

    def log_likelihoods(self, shifts: Array) -> Array:
        p = sigmoid(self.log_odds + shifts)
        each: Array = self.hits * np.log(p) + self.misses * np.log(1 - p)
        if self.arrived is not None:
            unseen = p * (1 - self.arrived[1]) + (1 - p) * (1 - self.arrived[0])
            each += self.waiting * np.log(unseen + 1e-9)
        return each

    def by_level(self, values: Array, fits: int, levels: int) -> Array:
        return np.bincount(self.fits * levels + self.levels, values, fits * levels).reshape(
            -1, levels
        )


class Fits(NamedTuple):
    """Each one's likeliest coefficients, their precision, and the log of its evidence."""

    coefficients: Array
    precisions: Array
    evidence: Array


def information_of(amounts: Array, features: Array) -> Array:
    """A matrix for each row of `amounts`, which say how much is known at each level."""
    size = features.shape[1]
    products = (features[:, :, None] * features[:, None]).reshape(len(features), -1)
    matrices: Array = (amounts @ products).reshape(-1, size, size)
    return matrices


def fitted(trials: Trials, features: Array, priors: Array) -> Fits:
    """`features` has a row for each level, and `priors` a precision matrix for each fit."""
    shape = len(priors), len(features)
    coefficients = np.zeros(priors.shape[:2])
    for _ in range(_MOST_STEPS):
        shifts = (coefficients @ features.T)[trials.fits, trials.levels]
        gradient, information = (trials.by_level(each, *shape) for each in trials.slopes(shifts))
        precisions = priors + information_of(information, features)
        pull = gradient @ features - (priors @ coefficients[..., None])[..., 0]
        step = np.linalg.solve(precisions, pull[..., None])[..., 0]
        lengths = abs(step @ features.T).max(axis=1, keepdims=True)
        coefficients += step * _LONGEST_STEP / lengths.clip(min=_LONGEST_STEP)
        if lengths.max(initial=0) < _SETTLED:
            break
    shifts = (coefficients @ features.T)[trials.fits, trials.levels]
    evidence = np.bincount(trials.fits, trials.log_likelihoods(shifts), len(priors)) * 1.0
    evidence -= np.einsum("fi,fij,fj->f", coefficients, priors, coefficients) / 2
    evidence += (np.linalg.slogdet(priors)[1] - np.linalg.slogdet(precisions)[1]) / 2
    return Fits(coefficients, precisions, evidence)


def fitted_lines(trials: Trials, count: int, spreads: tuple[float, float]) -> tuple[Array, Array]:
    """For each fit, an offset and a slope in the log-odds, whose priors have these spreads."""
    x, (offsets, slopes) = trials.log_odds, np.zeros((2, count))
    priors = np.array(spreads) ** -2.0
    for _ in range(_MOST_STEPS):
        gradient, information = trials.slopes(offsets[trials.fits] + slopes[trials.fits] * x)
        g0, g1, h0, h1, h2 = (
            np.bincount(trials.fits, each, count)
            for each in (gradient, gradient * x, information, information * x, information * x * x)
        )
        g0, g1 = g0 - offsets * priors[0], g1 - slopes * priors[1]
        h0, h2 = h0 + priors[0], h2 + priors[1]
        step = np.array([h2 * g0 - h1 * g1, h0 * g1 - h1 * g0]) / (h0 * h2 - h1 * h1)
        lengths = abs(step[0]) + 3 * abs(step[1])
        step *= _LONGEST_STEP / lengths.clip(min=_LONGEST_STEP)
        offsets, slopes = offsets + step[0], slopes + step[1]
        if lengths.max(initial=0) < 10 * _SETTLED:
            break
    return offsets, slopes
