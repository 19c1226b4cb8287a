"""When labels were more surprising than chance and ordinary swings make them, and for how long.

Each window's surprise becomes Fisher's statistic, so that those of several windows add up. A swing
weighs more in a window with more errors, so each statistic is first divided by what swings add.
"""

from __future__ import annotations

import math

import numpy as np

from streamcm.arrays import Array, ranks_in
from streamcm.metrics.evidence.episodes import Episode

_SPANS = {1: 0.4, 2: 0.3, 4: 0.2, 8: 0.1}  # windows pooled, and their share of the budget
_LESSONS, _TAIL = 14, 0.1  # a series' first windows show the swings, by this share that is worst
# What swings add for each error: as for a standard deviation of about 0.1 and 0.25 in log-odds.
_LEAST_SWING, _MOST_SWING = 0.004, 0.02
_MARGIN = 1.5  # a swing moves all scores at once, so its tail is longer than that of chance
_CALM_WINDOWS, _CALM = 3, 0.3  # so many final windows, no less likely than this, end an episode


def contradictions(
    series: Array, times: Array, surprises: Array, errors: Array, is_final: Array, budget: Array
) -> list[Episode]:
    """Windows come by series and then by time. `surprises` are normal quantiles."""
    ranks = ranks_in(series)
    nats = np.array([_nats(z) for z in surprises.tolist()])
    nats /= 1 + _swings(times, nats, errors, ranks < _LESSONS) * errors
    shortest = np.zeros(len(series), np.int64)
    for span in reversed(_SPANS):
        # Old evidence alone must not fire in a window that is itself as expected.
        crosses = (_chance(nats, span) < budget * _SPANS[span]) & (nats > 1)
        shortest[crosses & (ranks >= span - 1)] = span
    is_calm = is_final & (_chance(nats, _CALM_WINDOWS) > _CALM)
    found, free_from = [], 0
    for fired in np.flatnonzero(shortest).tolist():
        if (first := fired - int(shortest[fired]) + 1) >= free_from:
            start, end = fired + _CALM_WINDOWS, int(series.searchsorted(series[fired], "right"))
            calm = start + np.flatnonzero(is_calm[start:end])
            found.append(Episode(first, fired, int(calm[0]) if len(calm) else None))
            free_from = int(calm[0]) + 1 if len(calm) else end
    return found


def _nats(z: float) -> float:
    """Minus the log of a normal's upper tail, which is exponential where nothing has changed."""
    return z * z / 2 if z > 30 else -math.log(math.erfc(z / math.sqrt(2)) / 2)


def _chance(nats: Array, span: int) -> Array:
    """That so many exponentials add up to more than the `span` windows that end with each."""
    total = np.convolve(np.append(nats, 0), np.ones(span))[: len(nats)]
    chance: Array = np.exp(-total) * sum(total**k / math.factorial(k) for k in range(span))
    return chance


def _swings(times: Array, nats: Array, errors: Array, is_lesson: Array) -> Array:
    """For each window, from the lessons of all series that came before it."""
    needed = ((nats / -math.log(_TAIL) - 1) / errors.clip(min=1))[is_lesson]
    known = times[is_lesson]
    moments = np.unique(known)
    learnt = [np.quantile(needed[known <= moment], 1 - _TAIL) for moment in moments]
    swings: Array = _MARGIN * np.append(0.0, learnt)[moments.searchsorted(times)]
    return swings.clip(_LEAST_SWING, _MOST_SWING)
