"""The arithmetic of confidence intervals."""

from __future__ import annotations

from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np

from streamcm.arrays import Array, ratio
from streamcm.errors import InputError, shown

# With fewer in a class, resampling what was seen says too little about what was not.
FEWEST_EVENTS, FEWEST_ERRORS = 30, 5


class Interval(tuple[float, float]):
    """(low, high). `sparse` says that it was widened, because some class has too few events."""

    sparse: bool

    def __new__(cls, low: float, high: float, sparse: bool = False) -> Self:
        interval = super().__new__(cls, (float(low), float(high)))
        interval.sparse = bool(sparse)
        return interval

    def __getnewargs__(self) -> tuple[Any, ...]:
        return *self, self.sparse

    @property
    def low(self) -> float:
        return self[0]

    @property
    def high(self) -> float:
        return self[1]

    def __repr__(self) -> str:
        return f"Interval(low={self[0]}, high={self[1]}{', sparse=True' * self.sparse})"


class Bounds(NamedTuple):
    """An interval for each group."""

    low: Array
    high: Array
    sparse: Array

    def only(self) -> Interval:
        return Interval(self.low.item(), self.high.item(), self.sparse.item())

    def clipped(self, lowest: float, highest: float) -> Bounds:
        return Bounds(self.low.clip(lowest, highest), self.high.clip(lowest, highest), self.sparse)


def normal_quantile(level: Any) -> float:
    """How many standard errors a two-sided interval reaches."""
    from statistics import NormalDist

    if isinstance(level, bool) or not isinstance(level, Real) or not 0 < float(level) < 1:
        raise InputError(f"a confidence level is between 0 and 1, such as 0.95, not {shown(level)}")
    return -NormalDist().inv_cdf((1 - float(level)) / 2)


def student_quantile(z: Array | float, degrees: Array) -> Array:
    """Student's quantile for a normal one, by Wallace's approximation."""
    z = z * (8 * degrees + 3) / (8 * degrees + 1)
    quantile: Array = np.sqrt(degrees * np.expm1(z * z / degrees))
    return quantile


def wilson(hits: Array, trials: Array, z: float) -> Bounds:
    """Wilson's score interval, which holds at any size. NaN where there are no trials."""
    share = ratio(hits, trials)
    reach = z * np.sqrt(trials * share * (1 - share) + z * z / 4)
    low, high = ((hits + z * z / 2 + sign * reach) / (trials + z * z) for sign in (-1, 1))
    low, high = np.minimum(low, share).clip(min=0), np.maximum(high, share).clip(max=1)
    return Bounds(np.where(share == 0, 0.0, low), high, np.zeros(share.shape, bool))


def effective_trials(hits: Array, trials: Array, hit_squares: Array, squares: Array) -> Array:
    """How many equal events would say as much about a share as these weighted ones.

    That is Kish's size, or fewer where the heavy events are mostly on the rarer side.
    """
    share = ratio(hits, trials, 0.0)
    spread = hit_squares * (1 - share) ** 2 + (squares - hit_squares) * share**2
    squares = np.maximum(squares, ratio(spread, share * (1 - share), 0.0))
    return ratio(trials * trials, squares, 0.0)


def from_replicates(value: Array, replicates: Array, z: float) -> tuple[Array, Array]:
    """Bounds from Bayesian-bootstrap replicates shaped (replicates, groups).

    Their percentiles have the right width and lean, but sit in the wrong place: they repeat
    the estimate's bias, which adds up over classes, and trail a rare count by half an event.
    So the percentiles are taken from three moments (Cornish-Fisher) and moved by both amounts.
    """
    mean = replicates.mean(axis=0)
    deviations = replicates - mean
    spread = np.sqrt((deviations**2).mean(axis=0))
    skew = (ratio(deviations, spread, 0.0) ** 3).mean(axis=0).clip(-1.5, 1.5)
    centre = value - (mean - value) + spread * skew * ((z * z - 1) / 6 + 1 / 4)
    reach = z * spread * _SMALL_SAMPLE_MARGIN
    return np.minimum(centre - reach, value), np.maximum(centre + reach, value)


# The spread is itself estimated. This is Student's t over z at 60 degrees of freedom.
_SMALL_SAMPLE_MARGIN = 1.02
