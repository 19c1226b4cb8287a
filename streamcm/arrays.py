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


def numbered(keys: Array) -> tuple[Array, Array]:
    """The distinct keys, none negative, in order; and each one's place among them."""
    if keys.max(initial=0) > 8 * len(keys) + 4096:
        return np.unique(keys, return_inverse=True)
    occurs = np.zeros(keys.max(initial=-1) + 1, bool)
    occurs[keys] = True
    return np.flatnonzero(occurs), (occurs.cumsum() - 1)[keys]


def spans(starts: Array, stops: Array) -> tuple[Array, Array]:
    """Every place in each span: the span's number, and the place."""
    lengths = stops - starts
    owners = np.arange(len(starts)).repeat(lengths)
    return owners, (stops - lengths.cumsum())[owners] + np.arange(len(owners))


def looked_up(keys: Array, values: Array, wanted: Array, absent: float = 0.0) -> Array:
    """The value under each wanted key, among ascending `keys`."""
    places = keys.searchsorted(wanted)
    return np.where(np.append(keys, -1)[places] == wanted, np.append(values, 0)[places], absent)


def matches(wanted: Array, keys: Array) -> tuple[Array, Array]:
    """Every pair of equal keys: the place of the wanted one, and of the other."""
    order = keys.argsort(kind="stable")
    owners, found = spans(
        keys[order].searchsorted(wanted), keys[order].searchsorted(wanted, "right")
    )
    return owners, order[found]
