"""The fastest path for label sets: two indicator arrays straight to their totals."""

from __future__ import annotations

from functools import reduce

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.entries import SQUARED_WEIGHT, WEIGHT, Entries, weight_sums
from streamcm.inputs.set_columns import SetColumn
from streamcm.runtime.jit import kernel
from streamcm.runtime.threads import all_in_threads, shares

_EVENTS_PER_THREAD = 1 << 15
_MOST_EVENTS = 2**30 - 1  # marks and counters are 32 bits wide, so that more stay in the cache
_FEW = 16  # events with fewer than this many of each outcome are counted in a cube
_HITS, _PREDICTED, _TRUE, _MARK = range(4)


@kernel()
def _count_indicators(
    true_lengths: Array,
    true: Array,
    predicted_lengths: Array,
    predicted: Array,
    by_column: Array,
    cube: Array,
    others: Array,
    weights: Array,
    column_sums: Array,
    cube_sums: Array,
) -> int:
    """Returns how many events went to `others`, or -1 if a column number is out of range.

    If there are weights, the sums get them and their squares; a column's by tp, fp and fn.
    """
    weighted = len(weights) > 0
    width, large = np.uint64(len(by_column)), 0
    true_start = predicted_start = np.uint64(0)
    for event in range(len(true_lengths)):
        true_stop = true_start + np.uint64(true_lengths[event])
        predicted_stop = predicted_start + np.uint64(predicted_lengths[event])
        offered, done = 2 * event + 1, 2 * event + 2
        tp = trues = predictions = 0
        weight = weights[event] if weighted else 0.0
        for i in range(predicted_start, predicted_stop):
            column = np.uint64(predicted[i])
            if column >= width:
                return -1
            is_new = int(by_column[column, _MARK] != offered)
            by_column[column, _MARK] = offered
            by_column[column, _PREDICTED] += is_new
            predictions += is_new
        for i in range(true_start, true_stop):
            column = np.uint64(true[i])
            if column >= width:
                return -1
            mark = by_column[column, _MARK]
            is_hit, is_new = int(mark == offered), int(mark != done)
            by_column[column, _MARK] = done
            by_column[column, _HITS] += is_hit
            by_column[column, _TRUE] += is_new
            tp += is_hit
            trues += is_new
            if weighted and is_new:
                column_sums[column, 2 - 2 * is_hit, 0] += weight
                column_sums[column, 2 - 2 * is_hit, 1] += weight * weight
        if weighted:  # taking the hits from all predictions would round light errors away
            for i in range(predicted_start, predicted_stop):
                column = min(np.uint64(predicted[i]), width - np.uint64(1))
                stray = weight * (by_column[column, _MARK] != done)
                by_column[column, _MARK] = done
                column_sums[column, 1, 0] += stray
                column_sums[column, 1, 1] += stray * stray
        fp, fn = predictions - tp, trues - tp
        if tp | fp | fn < _FEW:
            place = np.uint64((tp * _FEW + fp) * _FEW + fn)
            cube[place] += 1
            if weighted:
                cube_sums[place, 0] += weight
                cube_sums[place, 1] += weight * weight
        else:
            others[large, 0], others[large, 1], others[large, 2] = tp, fp, fn
            others[large, 3] = event
            large += 1
        true_start, predicted_start = true_stop, predicted_stop
    return large


def indicator_totals(
    true: SetColumn, predicted: SetColumn, weights: Array | None
) -> tuple[Entries, Entries] | None:
    """The cells by column and outcome (tp, fp, fn), and the events by their own tp, fp and fn.

    None unless the two are whole indicator arrays with the same columns.
    """
    width, events = true.width, len(true)
    if not width or (width, true.names) != (predicted.width, predicted.names):
        return None
    if true.missing is not None or predicted.missing is not None or events > _MOST_EVENTS:
        return None
    count = _count_indicators.choose(2e-6 * (events + len(true.values) + len(predicted.values)))

    def count_share(share: slice) -> tuple[Array, Array, Entries] | None:
        sides = []
        for side in true, predicted:
            sides += [side.lengths[share], side.values[side.lengths[: share.start].sum() :]]
        by_column, cube = np.zeros((width, 4), np.int32), np.zeros(_FEW**3, np.int32)
        others = np.empty((len(sides[0]), 4), np.int32)
        own = np.empty(0) if weights is None else weights[share]
        column_sums, cube_sums = np.zeros((width * bool(len(own)), 3, 2)), np.zeros((_FEW**3, 2))
        large = count(*sides, by_column, cube, others, own, column_sums, cube_sums)
        if large < 0:
            return None
        filled = np.flatnonzero(cube)
        triples = np.array(np.unravel_index(filled, (_FEW,) * 3), np.int32)
        small, rest = Entries(triples, cube[filled].astype(np.int64)), Entries(others[:large, :3].T)
        if weights is not None:
            small.sums, rest.sums = _named(cube_sums[filled]), weight_sums(own[others[:large, 3]])
        return by_column, column_sums, Entries.joined([small, rest])

    parts = all_in_threads(count_share, shares(events, max(_EVENTS_PER_THREAD, width)))
    if not parts:
        return None
    by_column, column_sums, whole_events = zip(*parts, strict=True)
    hits, predictions, trues, _ = reduce(np.add, by_column).T
    counts = np.stack([hits, predictions - hits, trues - hits], axis=1, dtype=np.int64).ravel()
    filled = np.flatnonzero(counts > 0)
    cells = Entries(np.array(np.divmod(filled.astype(np.int32), 3)), counts[filled])
    if weights is not None:
        cells.sums = _named(reduce(np.add, column_sums).reshape(-1, 2)[filled])
    return cells, Entries.joined(whole_events)


def _named(sums: Array) -> dict[str, Array]:
    return {WEIGHT: sums[:, 0], SQUARED_WEIGHT: sums[:, 1]}
