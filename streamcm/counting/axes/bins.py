"""Scores to bin codes and sums.

A bin holds the scores from its edge up to the next edge. Edges come from exact arithmetic, and
a score finds its bin by comparing with them, so the bin is the same on any machine.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.codes.vocabulary import MISSING
from streamcm.counting.entries import weight_sums
from streamcm.counting.score_kernels import Guide, find_bins, guide_to
from streamcm.errors import InputError, shown
from streamcm.inputs.columns import Column, is_scalar
from streamcm.inputs.numbers import as_number, as_numbers
from streamcm.inputs.probabilities import ROUNDING
from streamcm.metrics.score_cells import SCORE_SUMS, ScoreAxis, doubt_of, score_terms

MOST_THRESHOLDS = 10_000
EXACT_LOGITS = 10  # every thousandth from minus this to plus this is an edge

# From one power of two to another, with so many bins to each doubling.
_NEAR_AN_END = (-1074, -64, 1), (-64, -32, 16), (-32, -16, 64), (-16, -4, 128)
_SMALL_LOGITS = (-128, -32, 1), (-32, -16, 32), (-16, -4, 64)
_LARGE_LOGITS = (3, 16, 128), (16, 32, 64), (32, 64, 16), (64, 1024, 1)


class Bins:
    """The bins of a scale, divided further at the declared thresholds. Get one from `bins_for`."""

    def __init__(self, scale: str, thresholds: tuple[float, ...]) -> None:
        self.scale, self.thresholds, self.is_logit = scale, thresholds, scale == "logit"
        self.low, self.high = (-math.inf, math.inf) if self.is_logit else (0.0, 1.0)
        fixed = _logit_edges() if self.is_logit else _probability_edges()
        edges = np.sort(np.append(fixed, thresholds) + 0.0)  # which turns -0.0 into 0.0
        self.edges: Array = edges[np.append(True, edges[1:] != edges[:-1])]
        self.edges.flags.writeable = False

    def __len__(self) -> int:
        return len(self.edges)

    def __reduce__(self) -> tuple[Any, ...]:
        return bins_for, (self.scale, self.thresholds)

    def as_settings(self) -> dict[str, Any]:
        return {"scale": self.scale, "thresholds": list(self.thresholds)}

    def score(self, value: Any, *, text: bool = False) -> float:
        """One checked score, or NaN if it is missing."""
        score = as_number(value, text=text)
        if score < self.low - ROUNDING or score > self.high + ROUNDING:
            raise InputError(_not_a_probability(score))
        return self.low if score < self.low else self.high if score > self.high else score

    def scores(self, column: Column, *, text: bool = False) -> Scores:
        return Scores(self, *as_numbers(column, text=text))

    def code(self, score: float) -> int:
        """The bin of a checked score, or MISSING for NaN."""
        return bisect_right(self.edge_list, score) - 1 if score == score else MISSING

    def codes(self, scores: Array, out: Array) -> None:
        """As `code`, for float64 scores, into `out`. One out of range is MISSING too."""
        if find := find_bins.if_worthwhile(5e-8 * len(scores)):
            find(scores, self.guide, out)
        else:
            out[:] = self.edges.searchsorted(scores, "right") - 1
            out[~((scores >= self.low) & (scores <= self.high))] = MISSING

    def sums(self, scores: Array, weights: Array | None = None) -> dict[str, Array]:
        """Each event's named sums, its weights among them."""
        with np.errstate(all="ignore"):  # scores that are left out may hold anything
            terms = score_terms(doubt_of(scores, self.is_logit))
            weighed = terms if weights is None else [term * weights for term in terms]
        return {**dict(zip(SCORE_SUMS, weighed, strict=True)), **weight_sums(weights)}

    @cached_property
    def axis(self) -> ScoreAxis:
        edges = probabilities = self.edges
        leans_positive = edges >= (0 if self.is_logit else 0.5)
        if self.is_logit:
            doubt = doubt_of(edges, True)
            probabilities = np.where(leans_positive, 1 - doubt, doubt)
        single_valued = np.append(np.nextafter(edges[:-1], math.inf) == edges[1:], True)
        return ScoreAxis(edges, probabilities, leans_positive, single_valued)

    @cached_property
    def log_odds(self) -> Array:
        """Of each edge, with a finite stand-in at either end."""
        if self.is_logit:
            return self.edges.clip(-1e9, 1e9)
        chances = self.edges.clip(2.0**-64, 1 - 2.0**-53)
        log_odds: Array = np.log(chances / (1 - chances))
        return log_odds

    @cached_property
    def guide(self) -> Guide:
        return guide_to(self.edges, self.low, self.high, EXACT_LOGITS if self.is_logit else 1)

    @cached_property
    def columns(self) -> tuple[float | None, ...]:
        """What the columns of a table stand for: the edges, and then no score."""
        return (*self.edge_list, None)

    @cached_property
    def edge_list(self) -> list[float]:
        return self.edges.tolist()  # type: ignore[no-any-return]


class Scores:
    """A checked column. `bad` and `missing` mark rows, and are None where there are none."""

    def __init__(self, bins: Bins, values: Array, causes: dict[int, str]) -> None:
        self.values = self._given = values
        self._causes = causes
        self.bad: Array | None = None
        self.missing: Array | None = None
        if len(values) and not (values.min() >= bins.low and values.max() <= bins.high):
            bad = (values < bins.low - ROUNDING) | (values > bins.high + ROUNDING)
            self.values = values.clip(bins.low, bins.high)
            bad[list(causes)] = True
            missing = np.isnan(values) & ~bad
            self.bad, self.missing = (rows if rows.any() else None for rows in (bad, missing))

    def cause(self, row: int) -> str:
        """Why a bad row is bad."""
        return self._causes.get(row) or _not_a_probability(self._given[row])


def edge_codes(edges: Array, wanted: Sequence[float | None]) -> Array:
    """The place of each among `edges`, where None, for no score, lies one past the last."""
    values = np.array(wanted, np.float64)
    codes, has_score = edges.searchsorted(values), np.not_equal(wanted, None)  # type: ignore[call-overload]
    if (edges.take(codes, mode="clip") != values)[has_score].any():
        raise InputError("an edge is not one of the bins'")
    return codes.astype(np.int32)


def bins_for(scale: str = "probability", thresholds: Any = None) -> Bins:
    if not isinstance(scale, str) or scale not in ("probability", "logit"):
        raise InputError(f"scale must be 'probability' or 'logit', not {shown(scale)}")
    if is_scalar(thresholds):
        thresholds = () if thresholds is None else [thresholds]
    declared = set()
    for threshold in thresholds:
        value = as_number(threshold) + 0.0
        if not math.isfinite(value) or (scale == "probability" and not 0 <= value <= 1):
            raise InputError(
                "a threshold must be from 0 to 1, or finite under scale='logit', "
                f"not {shown(threshold)}"
            )
        declared.add(value)
        if len(declared) > MOST_THRESHOLDS:
            raise InputError(f"there are more thresholds than the limit of {MOST_THRESHOLDS:,}")
    return _shared_bins(scale, tuple(sorted(declared)))


_shared_bins = lru_cache(maxsize=16)(Bins)


def _probability_edges() -> Array:
    near = _doublings(_NEAR_AN_END)
    # The last edge is the threshold that flags nothing.
    return np.concatenate([np.arange(1001) / 1000, near, 1 - near, [math.nextafter(1, 2)]])


def _logit_edges() -> Array:
    large = _doublings(_LARGE_LOGITS)
    thousandths = np.arange(1000 * EXACT_LOGITS + 1) / 1000
    upper = np.concatenate([thousandths, _doublings(_SMALL_LOGITS), large[large > EXACT_LOGITS]])
    return np.concatenate([upper, -upper, [math.inf, -math.inf]])


def _doublings(spans: tuple[tuple[int, int, int], ...]) -> Array:
    parts = [
        np.ldexp(1 + np.arange(steps) / steps, np.arange(low, high)[:, None]).ravel()
        for low, high, steps in spans
    ]
    return np.concatenate(parts)


def _not_a_probability(score: float) -> str:
    if math.isinf(score):
        return f"{shown(score)} is not a probability"
    return (
        f"{shown(score)} is not a probability. Divide percentages by 100. For log-odds, or to rank "
        "by any other score, give scale='logit' (--scale logit)"
    )
