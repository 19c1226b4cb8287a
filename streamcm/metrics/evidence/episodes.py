"""When a share of bad outcomes rose above its baseline, and when it came back.

At each window, the last 1, 2, 4, ... windows are pooled and compared with the baseline by a
likelihood ratio, in which the baseline's noise counts too. Nothing looks ahead.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from streamcm.arrays import Array, ratio
from streamcm.metrics.evidence.variation import Shares, Variation
from streamcm.metrics.intervals import student_quantile

# Windows pooled, and the multiple of the budget at which they are tested. A large change needs
# little of it. The sum exceeds 1 as tests of overlapping windows mostly raise the same incident;
# the simulations in the tests hold the total.
_SPANS = {1: 0.03, 2: 0.04, 4: 0.08, 8: 2.5, 16: 0.15, 32: 0.1, 64: 0.1}
_USUAL_SPAN = 8
_CALIBRATED_AT = 1 / 1500
# The log likelihood ratio that ends an incident: more for an old one, which luck has had more
# chances to end.
_RECOVERED, _RECOVERED_WHEN_OLD = 5.0, 8.5
_MOST_FROM_ONE_WINDOW = 6.5
# Recovery is weighed against a level within so many standard errors of the baseline's. A nearer
# one would take too long to rule out, and against a farther one any improvement would pass.
_LEAST_GAP, _MOST_GAP = 1.5, 4.5
_EDGE = 1e-9


class Reference(NamedTuple):
    """What each window is compared with. A fixed limit has infinitely many trials."""

    share: Array
    trials: Array
    size: Array  # of its typical window
    windows: Array


class Episode(NamedTuple):
    """Places among the windows: the evidence runs from `first` to `fired`."""

    first: int
    fired: int
    resolved: int | None


def episodes(
    windows: Shares,
    reference: Reference,
    variation: Variation,
    budget: Array,
    least: Array,
    doubt: Array | float = 0.0,
) -> list[Episode]:
    """`budget` is each window's chance of a false alarm; `least`, the rise worth reporting.

    `doubt` is the standard error of a share that is only estimated. Neighbouring windows may all
    be off in the same way, so pooling does not lessen it.
    """
    inflation = variation.inflation(reference.size, reference.windows)
    # Half of the smallest change is granted, so that a lesser one cannot fire by luck.
    share = (reference.share + least / 2).clip(0, 1)
    reference = Reference(share, reference.trials / inflation, reference.size, reference.windows)
    spans = _shortest_spans(windows, reference, variation, budget, least / 2, doubt)
    trials = windows.trials / variation.inflation(windows.trials, _USUAL_SPAN)
    trials = _in_doubt(trials, (windows.share + share) / 2, doubt)
    crossings = np.flatnonzero(spans)
    ends = windows.series.searchsorted(windows.series[crossings], "right")
    found, free_from = [], 0
    for fired, span, end in zip(
        *(a.tolist() for a in (crossings, spans[crossings], ends)), strict=True
    ):
        if (first := fired - span + 1) >= free_from:
            rest = slice(first, end)
            after = _recovery(windows.share[rest], trials[rest], reference.share[fired], span)
            found.append(Episode(first, fired, None if after is None else first + after))
            free_from = end if after is None else first + after + 1
    return found


def surprise(share: Array, trials: Array, usual: Array, usual_trials: Array) -> Array:
    """The signed root of the likelihood ratio: nearly normal even where errors are rare."""
    share = np.maximum(share - 0.5 / np.maximum(trials, 1), 0)  # counts come in whole steps
    common = (usual + (share - usual) * trials / (trials + usual_trials)).clip(_EDGE, 1 - _EDGE)
    evidence = trials * _divergence(share, common)
    evidence += np.where(np.isinf(usual_trials), 0, usual_trials) * _divergence(usual, common)
    root: Array = np.sign(share - usual) * np.sqrt(2 * evidence.clip(min=0))
    return root


def _divergence(share: Array, other: Array) -> Array:
    share = share.clip(_EDGE, 1 - _EDGE)
    nats: Array = share * np.log(share / other) + (1 - share) * np.log((1 - share) / (1 - other))
    return nats


def _in_doubt(trials: Array, share: Array, doubt: Array | float) -> Array:
    """The trials that alone would leave a share as uncertain as these and the doubt together."""
    fewer: Array = trials / (1 + trials * doubt**2 / (share * (1 - share)).clip(min=_EDGE))
    return fewer


def _shortest_spans(
    windows: Shares,
    reference: Reference,
    variation: Variation,
    budget: Array,
    least: Array,
    doubt: Array | float,
) -> Array:
    """The fewest windows, ending with each one, that are convincingly worse; or 0."""
    earlier = np.arange(len(budget)) - windows.series.searchsorted(windows.series)
    budgets, which = np.unique(budget, return_inverse=True)
    shortest, is_worse = np.zeros(len(budget), np.int64), windows.share > reference.share
    variance = reference.share * (1 - reference.share)
    for span, (bad, trials, squares, doubts) in _pooled(windows, doubt):
        share = bad / trials
        rise = share - reference.share
        # A bound on the evidence that spares most windows the logarithms.
        may_cross = is_worse & (rise > least) & (rise * rise * trials >= variance)
        rows = np.flatnonzero(may_cross & (earlier >= span - 1) & (shortest == 0))
        known = variation.at(rows)
        effective = trials[rows] / known.inflation(squares[rows] / trials[rows], span)
        effective = _in_doubt(effective, share[rows] - rise[rows] / 2, doubts[rows] / trials[rows])
        evidence = surprise(share[rows], effective, reference.share[rows], reference.trials[rows])
        # The rarer the alarms, the less they overlap.
        overlap = (budgets / _CALIBRATED_AT).clip(max=1) ** 0.08
        chances = (budgets * overlap * _SPANS[span]).clip(1e-30, 0.15).tolist()
        needed = np.array([-NormalDist().inv_cdf(chance) for chance in chances])[which[rows]]
        shortest[rows[evidence > student_quantile(needed, known.degrees)]] = span
    return shortest


def _pooled(windows: Shares, doubt: Array | float) -> Iterator[tuple[int, Array]]:
    """Moving sums by doubling, so that a sum's rounding depends on its own windows alone."""
    sums = np.array([windows.trials * each for each in (windows.share, 1, windows.trials, doubt)])
    for span in _SPANS:
        yield span, sums
        sums[:, span:] += sums[:, :-span].copy()


def _recovery(share: Array, trials: Array, usual: float, span: int) -> int | None:
    """Where an incident that fired on the first `span` windows is over.

    A second cumulative sum weighs the baseline's level against the incident's. It rests at zero
    while the incident lasts, so a long one ends as promptly as a short one.
    """
    total, memory = float(trials[:span].sum()), max(span, _USUAL_SPAN)
    level = float(ratio((share[:span] * trials[:span]).sum(), total))
    usual = min(max(float(usual), 0.1 / max(total, 1)), 1 - 1e-6)
    variance = usual * (1 - usual)
    lowest = usual + _LEAST_GAP * math.sqrt(variance * span / total * _USUAL_SPAN / memory)
    highest = usual + _MOST_GAP * math.sqrt(variance * span / total) + 8 * span / total
    highest = min(highest, 1 - (1 - usual) / 100)
    level = min(level, highest)
    evidence = excess = seen = 0.0
    windows = zip(share[span:].tolist(), trials[span:].tolist(), strict=True)
    for place, (bad, size) in enumerate(windows, span):
        worse = min(max(level, lowest), highest)
        gain = bad * math.log(usual / worse) + (1 - bad) * math.log((1 - usual) / (1 - worse))
        evidence += min(size * gain, _MOST_FROM_ONE_WINDOW)
        excess, seen = excess + size * (bad - usual), seen + size
        # Better than the incident, yet still clearly worse than the baseline, is no recovery.
        if evidence <= 0 or excess > 1 + 2 * math.sqrt(variance * seen):
            level += (usual + excess / seen - level) * seen / (seen + memory * total / span)
            evidence = excess = seen = 0.0
        elif evidence >= min(_RECOVERED + place / memory * 2, _RECOVERED_WHEN_OLD):
            return place
    return None
