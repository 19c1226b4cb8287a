"""The fastest path for label sets: two indicator arrays straight to their totals."""

from __future__ import annotations

import numpy as np

from streamcm.counting.jit import kernel
from streamcm.counting.set_columns import SetColumn
from streamcm.counting.threads import in_threads, shares
from streamcm.metrics.margins import Array

_EVENTS_PER_THREAD = 1 << 15
_MOST_EVENTS = 2**30 - 1  # marks and counters are 32 bits wide, so that more stay in the cache
_FEW = 16  # events with fewer than this many of each outcome are counted in a cube
_MARK, _HITS, _TRUE, _PREDICTED = range(4)


@kernel()
def _count_indicators(
    true_lengths: Array,
    true: Array,
    predicted_lengths: Array,
    predicted: Array,
    by_column: Array,
    cube: Array,
    others: Array,
) -> int:
    """Returns how many events went to `others`, or -1 if a column number is out of range."""
    width, large = np.uint64(len(by_column)), 0
    true_start = predicted_start = np.uint64(0)
    for event in range(len(true_lengths)):
        true_stop = true_start + np.uint64(true_lengths[event])
        predicted_stop = predicted_start + np.uint64(predicted_lengths[event])
        offered, done = 2 * event + 1, 2 * event + 2
        tp = trues = predictions = 0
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
        fp, fn = predictions - tp, trues - tp
        if tp | fp | fn < _FEW:
            cube[np.uint64((tp * _FEW + fp) * _FEW + fn)] += 1
        else:
            others[large, 0], others[large, 1], others[large, 2] = tp, fp, fn
            large += 1
        true_start, predicted_start = true_stop, predicted_stop
    return large


def indicator_totals(true: SetColumn, predicted: SetColumn) -> tuple[Array, Array, Array] | None:
    """Each column's tp, fp and fn; the events' own triples; and how many events had each.

    None unless the two are whole indicator arrays with the same columns.
    """
    width, events = true.width, len(true)
    if not width or (width, true.names) != (predicted.width, predicted.names):
        return None
    if true.missing is not None or predicted.missing is not None or events > _MOST_EVENTS:
        return None
    count = _count_indicators.choose(2e-6 * (events + len(true.values) + len(predicted.values)))

    def count_share(share: slice) -> tuple[Array, Array, Array] | None:
        sides = []
        for side in true, predicted:
            sides += [side.lengths[share], side.values[side.lengths[: share.start].sum() :]]
        by_column, cube = np.zeros((width, 4), np.int32), np.zeros(_FEW**3, np.int32)
        others = np.empty((len(sides[0]), 3), np.int32)
        large = count(*sides, by_column, cube, others)
        return None if large < 0 else (by_column, cube, others[:large].T)

    results = in_threads(count_share, shares(events, max(_EVENTS_PER_THREAD, width)))
    if len(parts := [part for part in results if part is not None]) < len(results):
        return None
    by_column, cubes, others = zip(*parts, strict=True)
    _, hits, trues, predictions = np.array(by_column, np.int64).sum(axis=0).T
    cube = np.array(cubes, np.int64).sum(axis=0).reshape(_FEW, _FEW, _FEW)
    triples = np.hstack([np.nonzero(cube), *others])
    repeats = np.ones(triples.shape[1], np.int64)
    repeats[: np.count_nonzero(cube)] = cube[cube > 0]
    return np.array([hits, predictions - hits, trues - hits]), triples, repeats
