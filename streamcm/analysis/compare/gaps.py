"""The arithmetic of the difference between two models."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from streamcm.metrics.intervals import FEWEST_ERRORS, Interval


class Gap(NamedTuple):
    """Where one model's metric less another's lies."""

    low: float
    high: float
    sparse: bool = False
    p_value: float = math.nan


def unpaired_gap(first: tuple[float, Interval], second: tuple[float, Interval]) -> Gap:
    """MOVER, which is Newcombe's interval where the two are Wilson's."""
    (a, of_a), (b, of_b) = first, second
    below, above = math.hypot(a - of_a.low, of_b.high - b), math.hypot(of_a.high - a, b - of_b.low)
    return Gap(a - b - below, a - b + above, of_a.sparse or of_b.sparse)


def share_gap(wins: int, losses: int, events: int, z: float) -> Gap:
    """Bonett and Price's interval for the difference of two shares of the same events."""
    won, lost = (wins + 1) / (events + 2), (losses + 1) / (events + 2)
    reach, seen = z * math.sqrt((won + lost - (won - lost) ** 2) / (events + 2)), wins - losses
    low, high = min(won - lost - reach, seen / events), max(won - lost + reach, seen / events)
    return Gap(max(low, -1), min(high, 1), wins + losses < 2 * FEWEST_ERRORS, mcnemar(wins, losses))


def mcnemar(wins: int, losses: int) -> float:
    """The exact chance of so uneven a split, either way, if each disagreement were a coin toss."""
    fewer, tosses = min(wins, losses), wins + losses
    ways = math.lgamma(tosses + 1) - math.lgamma(fewer + 1) - math.lgamma(tosses - fewer + 1)
    # Terms more than twelve standard deviations further out add nothing to a float.
    heads = np.arange(fewer, max(fewer - 6 * math.isqrt(tosses) - 50, 0), -1)
    tail = 1 + np.cumprod(heads / (tosses - heads + 1)).sum()
    return min(1.0, 2 * math.exp(ways - tosses * math.log(2)) * float(tail))
