"""The part of each slice's rise that is a swing which the other slices share.

A short baseline understates a slow swing, and when one comes, every slice fires at once. But the
other slices show it as it happens. So their rise is granted to each slice, if a swing could be that
large. A larger rise is a change in all slices, and counts in full.

Rises are in standard deviations of one trial, so that slices with unlike rates compare.
"""

from __future__ import annotations

import numpy as np

from streamcm.arrays import Array, ratio
from streamcm.metrics.evidence.episodes import Reference
from streamcm.metrics.evidence.variation import Shares, Variation

# A swing may reach this many times the baseline's usual one, plus the log of the number of slices:
# the more would fire together, the rarer that must be. The simulations in the tests hold this.
_REACH = 2.0
_OUTLIER = 3.0  # standard errors beyond that reach, which is all that one failing slice can add
# Nothing is granted until the slices' common rises, over the last windows, have this many times
# the variance of chance. So where slices move apart, no sensitivity is lost.
_TOGETHER, _RECENT_WINDOWS = 2.0, 8


def without_shared_swings(
    judged: Shares, reference: Reference, variation: Variation, lessons: Shares, known_after: Array
) -> Shares:
    """`reference` and `variation` are for each judged window. No later window is used."""
    if not len(judged.times):
        return judged
    window = (np.bincount(judged.times) > 0).cumsum()[judged.times] - 1
    spread = np.sqrt(reference.share * (1 - reference.share))
    weights = (spread > 0) * judged.trials / variation.inflation(judged.trials, 1)
    total = np.bincount(window, weights)
    slices = ratio(total**2, np.bincount(window, weights**2), 1.0)

    # A slice's whole variation bounds the shared part, and withstands an outage in the baseline.
    whole = variation.inflation(reference.size, 1) / reference.size
    usual = np.sqrt(np.minimum(_shared_variance(lessons, known_after, judged.times), whole))
    reach = (_REACH + np.log(slices))[window] * usual
    limit = reach + _OUTLIER * np.sqrt(ratio(1.0, weights, 0.0))
    rises = weights * ratio(judged.share - reference.share, spread, 0.0).clip(-limit, limit)
    sums = np.bincount(window, rises)
    others = ratio(sums[window] - rises, total[window] - weights, 0.0)

    granted = others * ((others > 0) & (others < reach)) * _belief(sums, total)[window]
    share = (judged.share - granted * spread).clip(min=0)
    return Shares(judged.series, judged.times, share, judged.trials)


def _shared_variance(lessons: Shares, known_after: Array, times: Array) -> Array:
    """That of the slices' mean rise, in the baselines that were whole before each time."""
    series, windows, share, trials = lessons
    mean = np.bincount(series, share * trials)[series] / np.bincount(series, trials)[series]
    rises = ratio(share - mean, np.sqrt(mean * (1 - mean)), 0.0)
    keys = known_after * (np.int64(windows.max()) + 1) + windows
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    squares, totals = (np.cumsum(np.bincount(groups, v) ** 2) for v in (rises * trials, trials))
    variances: Array = np.append(0.0, squares / totals)[known_after[firsts].searchsorted(times)]
    return variances


def _belief(sums: Array, total: Array) -> Array:
    """For each window, from 0 to 1: how plainly the slices have lately moved together."""
    count = len(sums)
    recent = np.convolve(ratio(sums**2, total, 0.0), np.ones(_RECENT_WINDOWS))[:count]
    recent /= np.arange(1, count + 1).clip(max=_RECENT_WINDOWS)
    belief: Array = 1 - _TOGETHER / recent.clip(min=_TOGETHER)
    return belief
