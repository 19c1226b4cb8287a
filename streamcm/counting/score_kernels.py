"""The compiled loops that find scores' bins and count them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.codes.vocabulary import MISSING
from streamcm.counting.entries import SQUARED_WEIGHT, WEIGHT, Entries
from streamcm.metrics.score_cells import SCORE_SUMS, doubt_of, loss_of, score_terms
from streamcm.runtime.jit import kernel
from streamcm.runtime.threads import in_threads, shares

_DROPPED_BITS = 45  # which leaves a float's sign, its exponent and 7 more
_ROWS_PER_THREAD = 1 << 17


class Guide(NamedTuple):
    """Two tables that guess a score's bin. They save steps; only the edges decide."""

    edges: Array  # and a NaN, which no score reaches
    by_bits: Array
    by_thousandth: Array
    reach: float  # of the thousandths, on either side of zero
    low: float
    high: float


def guide_to(edges: Array, low: float, high: float, reach: int) -> Guide:
    def bins_of(scores: Array) -> Array:
        return (edges.searchsorted(scores, "right") - 1).clip(min=0).astype(np.uint16)

    floats = (np.arange(1 << 64 - _DROPPED_BITS, dtype=np.uint64) << _DROPPED_BITS).view(float)
    with np.errstate(invalid="ignore"):
        ends = bins_of(np.where(floats < 0, 1 + floats, floats) if high == 1 else floats)
    by_thousandth = bins_of(np.arange(-1000 * reach, 1000 * reach + 1) / 1000)
    by_thousandth[0] = 0
    by_bits = np.minimum(ends, np.roll(ends, -1))
    return Guide(np.append(edges, np.nan), by_bits, by_thousandth, float(reach), low, high)


def _bin_of(
    score: float, edges: Array, by_bits: Array, by_thousandth: Array, reach: float, high: float
) -> int:
    # Near 1, it is the bits of a probability's distance from 1 that tell bins apart.
    near = np.float64(score - ((score > 0.5) & (high == 1)))
    thousandth = np.uint64(min(max(score + reach, 0.0), 2 * reach) * 1000)
    code = np.uint64(
        max(by_bits[near.view(np.uint64) >> np.uint64(_DROPPED_BITS)], by_thousandth[thousandth])
    )
    while score < edges[code]:
        code -= np.uint64(1)
    while score >= edges[code + np.uint64(1)]:
        code += np.uint64(1)
    return code  # type: ignore[return-value]


@kernel(_bin_of)
def find_bins(scores: Array, guide: Guide, out: Array) -> None:
    edges, by_bits, by_thousandth, reach, low, high = guide
    for i in range(len(scores)):
        out[i] = MISSING
        if low <= scores[i] <= high:
            out[i] = _bin_of(scores[i], edges, by_bits, by_thousandth, reach, high)


def _count_score(
    block: Array, row: Any, code: Any, score: float, weight: float, is_logit: bool
) -> None:
    if row < np.uint64(block.shape[0]) and code < np.uint64(block.shape[1]):
        terms = score_terms(doubt_of(score, is_logit))
        block[row, code, 0] += 1
        for place in range(4):
            block[row, code, 1 + place] += terms[place] * weight
        block[row, code, 5] += weight
        block[row, code, 6] += weight * weight


@kernel(doubt_of, loss_of, score_terms, _count_score)
def count_scores(
    rows: Array, codes: Array, scores: Array, weights: Array, is_logit: bool, block: Array
) -> None:
    for i in range(len(scores)):
        row, code = np.uint64(np.int64(rows[i])), np.uint64(np.int64(codes[i]))
        _count_score(block, row, code, scores[i], weights[i] if len(weights) else 1.0, is_logit)


@kernel(doubt_of, loss_of, score_terms, _count_score, _bin_of)
def _count_binary(
    true: Array,
    scores: Array,
    row_of_0: int,
    row_of_1: int,
    block: Array,
    edges: Array,
    by_bits: Array,
    by_thousandth: Array,
    reach: float,
    low: float,
    high: float,
) -> bool:
    """Count every event or, unless all truths are 0 or 1 and all scores are in range, none."""
    good = True
    for i in range(len(scores)):
        good &= ((true[i] == 0) | (true[i] == 1)) & (scores[i] >= low) & (scores[i] <= high)
    for i in range(len(scores) if good else 0):
        score, row = np.float64(scores[i]), np.uint64(row_of_1 if true[i] else row_of_0)
        if low <= score <= high:  # another thread may have written to the column
            code = _bin_of(score, edges, by_bits, by_thousandth, reach, high)
            _count_score(block, row, code, score, 1.0, high != 1)
    return good


_NO_WEIGHTS = np.empty(0)
_PART = 1 << 14  # rows whose scores stay in the cache from one loop to the next


class ScoreBlock:
    """A slot for the count and the sums of every (class, bin), where order does not matter."""

    def __init__(self, guide: Guide, classes: int) -> None:
        self._guide, self.classes = guide, classes
        self._block = np.zeros((classes, len(guide.edges) - 1, 7))
        self._weighted = False

    def add(self, rows: Array, scores: Array, weights: Array | None) -> None:
        """Count checked events, but for those with a negative row or no score."""
        find, count = (k.choose(1e-5 * len(rows)) for k in (find_bins, count_scores))
        is_logit = self._guide.high != 1

        def count_into(block: Array, share: slice) -> Array:
            codes = np.empty(min(_PART, len(rows)), np.int32)
            for start in range(share.start, share.stop, _PART):
                part = slice(start, min(start + _PART, share.stop))
                find(scores[part], self._guide, codes)
                part_weights = _NO_WEIGHTS if weights is None else weights[part]
                count(rows[part], codes, scores[part], part_weights, is_logit, block)
            return block

        if len(rows) <= _PART:
            count_into(self._block, slice(0, len(rows)))
        else:
            parts = shares(len(rows), max(_ROWS_PER_THREAD, self._block.size))
            blocks = in_threads(lambda part: count_into(np.zeros(self._block.shape), part), parts)
            self._block = sum(blocks, self._block)
        self._weighted |= weights is not None

    def add_binary(self, true: Array, scores: Array, rows: tuple[int, int]) -> bool:
        """A small unchecked batch in one call, given the rows of 0 and 1; or change nothing."""
        fits = len(true) <= _PART and min(rows) >= 0 and max(rows) < self.classes
        count = _count_binary.if_worthwhile(3e-5) if fits else None
        return count is not None and count(true, scores, *rows, self._block, *self._guide)

    def entries(self) -> Entries:
        codes = np.array(np.nonzero(self._block[:, :, 0]), np.int32)
        counts, *sums = self._block[codes[0], codes[1]].T
        names = (*SCORE_SUMS, WEIGHT, SQUARED_WEIGHT) if self._weighted else SCORE_SUMS
        return Entries(codes, counts.astype(np.int64), dict(zip(names, sums, strict=False)))
