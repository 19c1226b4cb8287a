"""Resampling cells rather than events, so that the cost does not depend on how many there were.

Each cell's amount is redrawn from the gamma distribution that its events would give under a
Bayesian bootstrap. A replicate is just another group, so any grouped metric can be resampled.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from streamcm.arrays import Array, ratio, run_starts
from streamcm.counting.entries import SQUARED_WEIGHT, WEIGHT, Entries
from streamcm.errors import InputError, shown
from streamcm.metrics.intervals import from_replicates

# Takes cells whose first axis is the group, counted from 0 and in order. One value a group.
Statistic = Callable[[Entries], Array]

_CELLS_AT_ONCE = 1 << 14
_BLOCKS, _PAIRS_IN_BLOCK = 8, 32
_PAIRS_FOR_A_LARGE_GROUP = 128  # so many cells make the replicates nearly normal


def resampled_bounds(
    cells: Entries, statistic: Statistic, z: float, seed: int = 0
) -> tuple[Array, Array]:
    """Each group's bounds depend only on its own cells and the seed."""
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"seed must be a whole number, 0 or more, not {shown(seed)}")
    bounds = [
        from_replicates(statistic(part), _replicates(part, statistic, int(seed)), z)
        for part in _parts(cells)
    ]
    low, high = zip(*bounds, strict=True)
    return np.concatenate(low), np.concatenate(high)


def widened(low: Array, high: Array, value: Array, others: list[Array]) -> tuple[Array, Array]:
    """Bounds that also allow for the values that a few unseen events would have given."""
    shifts = [np.zeros_like(low), *(other - value for other in others)]
    return low + np.fmin.reduce(shifts), high + np.fmax.reduce(shifts)


def _parts(cells: Entries) -> Iterator[Entries]:
    """Runs of whole groups, each counted from 0. A large group comes alone."""
    edges = np.append(run_starts(cells.codes[0]), len(cells))
    first = 0
    while first < len(edges) - 1:
        stop = max(first + 1, edges.searchsorted(edges[first] + _CELLS_AT_ONCE, "right") - 1)
        part = cells[edges[first] : edges[stop]]
        yield part.at(part.codes[0] - first, *part.codes[1:])
        first = stop


def _replicates(cells: Entries, statistic: Statistic, seed: int) -> Array:
    starts = run_starts(cells.codes[0])
    groups, ranks = len(starts), np.arange(len(cells)) - starts[cells.codes[0]]
    amounts = cells.sum(WEIGHT)
    # One over each cell's effective number of events.
    scarcity = ratio(ratio(cells.sum(SQUARED_WEIGHT), amounts, 0.0), amounts, 0.0).clip(max=1)
    is_large = len(cells) > _CELLS_AT_ONCE
    blocks, pairs = (_PAIRS_FOR_A_LARGE_GROUP, 1) if is_large else (_BLOCKS, _PAIRS_IN_BLOCK)

    codes = np.tile(cells.codes, 2 * pairs)
    codes[0] += np.repeat(np.arange(2 * pairs, dtype=np.int32) * groups, len(cells))
    counts, results = np.tile(cells.events, 2 * pairs), []
    middle, spread = 1 - scarcity / 9, np.sqrt(scarcity)
    for block in range(blocks):
        noise = np.random.default_rng([seed, block]).standard_normal((ranks.max() + 1, pairs))
        if not is_large:
            noise /= np.sqrt((noise**2).mean(axis=1, keepdims=True))
        # Mirrored pairs cancel most of the noise in the bias. The cube is Wilson and Hilferty's.
        shifts = noise.T.take(ranks, axis=1) * spread / 3
        root = np.vstack([middle + shifts, middle - shifts]).clip(min=0.05)
        factors = root * root * root
        sums = {name: (cells.sum(name) * factors).ravel() for name in {WEIGHT, *cells.sums}}
        results.append(statistic(Entries(codes, counts, sums)).reshape(2 * pairs, groups))
    return np.vstack(results)
