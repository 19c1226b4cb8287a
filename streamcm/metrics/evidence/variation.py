"""How much more healthy windows vary than sampling alone would make them.

Fourteen windows say little about one slice, so the estimate is pooled over all slices, and a
slice departs from the pool only as far as the slices are seen to differ.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from streamcm.arrays import Array, ratio

_FEWEST_DEGREES = 10.0
_MOST_CORRELATION = 0.8
_OUTLIER = 25.0  # a squared residual counts as no more than this many typical ones
_UPPER_QUARTILE = 1.32  # of a squared standard normal
_GROWTH = 1.25


class Shares(NamedTuple):
    """Windows in order of series and then of time. In each, `share` of `trials` went badly."""

    series: Array
    times: Array
    share: Array
    trials: Array

    def at(self, chosen: Array) -> Shares:
        return Shares(*(column[chosen] for column in self))


class Variation(NamedTuple):
    """A value for each series, or for each window that is judged."""

    flat: Array  # extra variance, as a multiple of sampling's
    per_trial: Array  # the same, for variation that a larger window does not average away
    own: Array  # the series' variance over the pool's
    memory: Array  # how many windows one swing lasts
    degrees: Array  # of freedom: how well all this is known

    def inflation(self, size: Array, windows: Array | int) -> Array:
        """The variance of so many pooled windows of this size, over sampling's alone."""
        single = self.own * (1 + np.maximum(self.flat, self.per_trial * size))
        inflation: Array = 1 + (single - 1).clip(min=0) * np.minimum(windows, self.memory)
        return inflation

    def at(self, chosen: Array) -> Variation:
        return Variation(*(column[chosen] for column in self))


def learned_variation(
    lessons: Shares, known_after: Array, judged: Shares, count: int, *, healthy: bool
) -> Variation:
    """For each judged window, what was known before it. `count` is the number of series.

    `healthy` lessons are a baseline, which a series has whole before it is judged. Others may
    hold a change of level, so only the steps between neighbours are taken from them.
    """
    times, counts = np.unique(known_after, return_counts=True)
    moments, last = [], 0
    for time, known in zip(times.tolist(), counts.cumsum().tolist(), strict=True):
        if known >= _GROWTH * last:
            moments.append(time)
            last = known
    stages = np.searchsorted(moments, judged.times)
    variation = Variation(*np.empty((5, len(stages))))
    for stage in np.flatnonzero(np.bincount(stages)).tolist():
        pooled = known_after <= moments[stage - 1] if stage else np.zeros(len(known_after), bool)
        taken = pooled | healthy
        fitted = _fitted(_residuals(lessons.at(taken), pooled[taken], count, healthy), count)
        rows = np.flatnonzero(stages == stage)
        for column, values in zip(variation, fitted.at(judged.series[rows]), strict=True):
            column[rows] = values
    return variation


class _Residuals(NamedTuple):
    series: Array
    times: Array
    pooled: Array
    values: Array  # in standard errors of sampling
    expected: Array  # their square, under sampling alone
    sizes: Array
    are_steps: bool


def _residuals(lessons: Shares, pooled: Array, count: int, healthy: bool) -> _Residuals:
    series, times, share, trials = lessons
    total = np.bincount(series, trials, count)[series]
    mean = np.bincount(series, share * trials, count)[series] / total
    if healthy:
        gaps, sizes, expected = share - mean, trials, 1 - trials / total
        precision = trials
    else:
        gaps, precision = share - np.roll(share, 1), 1 / (1 / trials + 1 / np.roll(trials, 1))
        sizes, expected = 2 * precision, (np.diff(series, prepend=-1) == 0) * 1.0
    spread = mean * (1 - mean)
    kept = (spread > 0) & (expected > 0)
    values = gaps[kept] * np.sqrt(precision[kept] / spread[kept])
    columns = series[kept], times[kept], pooled[kept], values, expected[kept], sizes[kept]
    return _Residuals(*columns, not healthy)


def _fitted(residuals: _Residuals, count: int) -> Variation:
    series, times, pooled, values, expected, sizes, are_steps = residuals
    flat, per_trial, memory, degrees = 0.0, 0.0, 1.0, 0.0
    fewest = _FEWEST_DEGREES
    own, own_degrees = np.ones(count), np.full(count, np.inf)
    if pooled.any():
        # One outage among the lessons must not deafen the rule for good.
        typical = max(1.0, float(np.quantile(values[pooled] ** 2, 0.75)) / _UPPER_QUARTILE)
        values = values.clip(-math.sqrt(_OUTLIER * typical), math.sqrt(_OUTLIER * typical))
        free = expected[pooled].sum()
        excess = max((values[pooled] ** 2).sum() - free, 0.0)
        flat, per_trial = excess / free, excess / (expected * sizes)[pooled].sum()
        degrees = _degrees(times[pooled], values[pooled], free, 1 + flat)
        if are_steps:
            degrees *= 2 / 3  # neighbouring steps share a window
        elif flat > 3 * math.sqrt(2 / free):
            memory = _memory(series[pooled], values[pooled], free, flat, degrees)
            degrees, fewest = degrees / math.sqrt(memory), _FEWEST_DEGREES / 2
        modelled = expected * (1 + np.maximum(flat, per_trial * sizes))
        own, own_degrees = _own_variances(residuals, values, modelled, count)
    flats, per_trials, memories = (np.full(count, value) for value in (flat, per_trial, memory))
    known = np.minimum(degrees, own_degrees).clip(min=fewest)
    return Variation(flats, per_trials, own, memories, known)


def _degrees(times: Array, values: Array, free: float, variance: float) -> float:
    """Satterthwaite's. What all series share, as on a bad day, is seen only once a window."""
    place = np.unique(times, return_inverse=True)[1]
    present = np.bincount(place)
    products = (np.bincount(place, values) ** 2).sum() - (values**2).sum()
    pairs = (present * (present - 1.0)).sum() * free / len(values)
    shared = min(max(products / pairs, 0.0), variance) if pairs else 0.0
    doubt = (variance - shared) ** 2 / free + shared**2 / max(len(present) - 1, 1)
    return float(variance**2 / doubt)


def _memory(series: Array, values: Array, free: float, extra: float, degrees: float) -> float:
    """From the correlation of neighbours, as a weekly rhythm or a slow swing gives."""
    neighbours = series[1:] == series[:-1]
    if not neighbours.any():
        return 1.0
    centring = 1 - free / len(values)  # taking out the mean makes neighbours look opposed
    covariance = (values[1:] * values[:-1])[neighbours].mean() + centring * (1 + extra)
    # Few windows understate a correlation, and one that all series share is barely measured.
    correlation = covariance / extra * (1 + 4 * centring) + 1.5 / math.sqrt(degrees)
    correlation = min(max(correlation, 0.0), _MOST_CORRELATION)
    return float((1 + correlation) / (1 - correlation))


def _own_variances(
    residuals: _Residuals, clipped: Array, modelled: Array, count: int
) -> tuple[Array, Array]:
    """Each series' variance over the pool's, shrunk towards 1, and its degrees of freedom."""
    series = residuals.series
    free = np.bincount(series, residuals.expected, count) * (2 / 3 if residuals.are_steps else 1)
    squares = np.bincount(series, clipped**2, count)
    ratios = ratio(squares, np.bincount(series, modelled, count), 1.0)
    peers = (np.bincount(series, residuals.pooled, count) > 0) & (free > 2.5)
    unlikeness = 0.0
    if peers.sum() > 1:
        chance = 2 / free[peers]
        margin = 2 * math.sqrt(3 * (chance**2).mean() / peers.sum())
        unlikeness = max(ratios[peers].var(ddof=1) - chance.mean() - margin, 0.0)
    weights = unlikeness * free / (unlikeness * free + 2)
    return 1 + weights * (ratios - 1), ratio(free, weights, np.inf)
