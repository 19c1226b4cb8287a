"""Small steps on arrays that every layer takes."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def ratio(
    numerator: Array | float, denominator: Array | float, undefined: float = math.nan
) -> Array:
    result = np.full(np.broadcast(numerator, denominator).shape, undefined, np.float64)
    np.divide(numerator, denominator, out=result, where=denominator != 0)
    return result


def run_heads(first: Array, *others: Array) -> Array:
    """Marks each row in which any of the columns differs from the row before."""
    heads = np.ones(len(first), bool)
    np.not_equal(first[1:], first[:-1], out=heads[1:])
    for column in others:
        heads[1:] |= column[1:] != column[:-1]
    return heads


def run_starts(*columns: Array) -> Array:
    """Where each run of equal rows begins."""
    return np.flatnonzero(run_heads(*columns))


def ranks_in(series: Array) -> Array:
    """Each item's place in its run of equal values."""
    starts = run_starts(series)
    ranks: Array = np.arange(len(series)) - starts.repeat(np.diff(starts, append=len(series)))
    return ranks


def viewed(packed: Any, dtype: type = np.float64) -> Array:
    """Packed numbers, such as the compiled core's, as a read-only array."""
    return np.frombuffer(packed, dtype)
