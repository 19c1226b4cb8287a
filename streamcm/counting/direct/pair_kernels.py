"""The compiled loops that count pairs of small integers by value."""

from __future__ import annotations

import numpy as np

from streamcm.arrays import Array
from streamcm.inputs.numbers import HEAVIEST
from streamcm.runtime.jit import kernel


@kernel()
def count_pairs(true: Array, predicted: Array, low: int, block: Array) -> bool:
    """Count every pair at its values minus `low` or, if one falls outside the block, none."""
    rows, width = len(true), np.uint64(len(block))
    if width == 2:  # three sums vectorise, while increments of four counters wait on each other
        seen = trues = predictions = both = np.int64(0)
        for i in range(rows):
            t, p = np.int64(true[i]) - low, np.int64(predicted[i]) - low
            seen |= t | p
            trues += t
            predictions += p
            both += t & p
        if seen >> 1:
            return False
        block[0, 0] += np.uint32(rows - trues - predictions + both)
        block[0, 1] += np.uint32(predictions - both)
        block[1, 0] += np.uint32(trues - both)
        block[1, 1] += np.uint32(both)
        return True
    for i in range(rows):
        row, column = np.uint64(np.int64(true[i]) - low), np.uint64(np.int64(predicted[i]) - low)
        if row >= width or column >= width:
            for j in range(i):
                block[np.int64(true[j]) - low, np.int64(predicted[j]) - low] -= np.uint32(1)
            return False
        block[row, column] += np.uint32(1)
    return True


@kernel()
def count_in_bytes(
    true: Array, predicted: Array, low: int, side: int, cells: Array, carries: Array
) -> int:
    """For blocks that fit the cache only as bytes. The busy diagonal gets a last row of its own.

    Lists a cell each time that it passes 255, and returns how often, or -1 for a pair outside.
    """
    width, carried = np.uint64(side), np.uint64(0)
    for i in range(len(true)):
        row, column = np.uint64(np.int64(true[i]) - low), np.uint64(np.int64(predicted[i]) - low)
        if row >= width or column >= width:
            return -1
        key = (width if row == column else row) * width + column
        cells[key] = count = cells[key] + np.uint8(1) & 255
        if not count:
            carries[carried] = key
            carried += np.uint64(1)
    return int(np.int64(carried))


@kernel()
def weigh_pairs(true: Array, predicted: Array, weights: Array, low: int, sums: Array) -> bool:
    """As `count_pairs`, but it checks first, since weights cannot be taken back exactly.

    Weights that are all 1 are no weights, so it leaves those alone too.
    """
    width, bad, weighs = np.uint64(len(sums)), False, False
    for i in range(len(true)):
        row, column = np.uint64(np.int64(true[i]) - low), np.uint64(np.int64(predicted[i]) - low)
        bad |= bool((row >= width) | (column >= width))
        bad |= not ((weights[i] >= 0) & (weights[i] <= HEAVIEST))
        weighs |= weights[i] != 1
    if bad or not weighs:
        return False
    for i in range(len(true)):
        row, column = np.uint64(np.int64(true[i]) - low), np.uint64(np.int64(predicted[i]) - low)
        if row < width and column < width:  # another thread may have written to the columns
            weight = np.float64(weights[i])
            sums[row, column, 0] += 1
            sums[row, column, 1] += weight
            sums[row, column, 2] += weight * weight
    return True
