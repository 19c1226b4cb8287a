"""The score metrics, each giving one value a group."""

from __future__ import annotations

import numpy as np

from streamcm.arrays import Array, ratio, run_starts
from streamcm.metrics.curves import calibration, precisions
from streamcm.metrics.score_cells import (
    DOUBT,
    LOSS_IF_RIGHT,
    LOSS_IF_WRONG,
    SQUARED_DOUBT,
    ScoreAxis,
    ScoreCells,
)

_ROUNDING = 1e-12


def roc_auc(cells: ScoreCells) -> Array:
    """A positive and a negative in one bin count as tied."""
    beaten_by = cells.positives.rate - cells.positives.share / 2
    area = np.add.reduceat(cells.negatives.share * beaten_by, cells.levels.starts)
    return cells.ranked(area.clip(0, 1))


def roc_auc_bound(cells: ScoreCells) -> Array:
    """How far the AUC of the unbinned scores can be: each pair in one bin is off by 1/2 at most."""
    unordered = cells.positives.share * cells.negatives.share
    unordered[cells.axis.single_valued[cells.levels.bins]] = 0
    return cells.ranked(np.add.reduceat(unordered, cells.levels.starts) / 2 + _ROUNDING)


def hidden_order(cells: ScoreCells) -> Array:
    """As `roc_auc_bound`, but for bins whose sums show that their scores are all the same."""
    starts = run_starts(cells.groups, cells.bins)
    amounts, doubts, squares = (
        np.add.reduceat(each * 1.0, starts)
        for each in (cells.amounts, cells.sums[DOUBT], cells.sums[SQUARED_DOUBT])
    )
    varies = ratio(squares, amounts, 0.0) > ratio(doubts, amounts, 0.0) ** 2 * (1 + _ROUNDING)
    unordered = cells.positives.share * cells.negatives.share * varies
    return np.add.reduceat(unordered, cells.levels.starts) / 2


def unbinned(positive: Array, scores: Array, weights: Array) -> ScoreCells:
    """For ranking events that are all at hand: each distinct score is a bin of its own."""
    order = scores.argsort(kind="stable")
    edges, bins = np.unique(scores[order], return_inverse=True)
    axis = ScoreAxis(edges, edges, edges > 0, np.ones(len(edges), bool))
    return ScoreCells(axis, np.zeros_like(bins), bins, positive[order], weights[order], {})


def average_precision(cells: ScoreCells) -> Array:
    area = np.add.reduceat(cells.positives.share * precisions(cells), cells.levels.starts)
    return np.where(cells.positives.total > 0, area.clip(max=1), np.nan)


def ks(cells: ScoreCells) -> Array:
    gaps = abs(cells.positives.rate - cells.negatives.rate)
    return cells.ranked(np.maximum.reduceat(gaps, cells.levels.starts))


def log_loss(cells: ScoreCells) -> Array:
    sums = cells.sums
    return cells.mean(np.where(cells.leans_right, sums[LOSS_IF_RIGHT], sums[LOSS_IF_WRONG]))


def brier(cells: ScoreCells) -> Array:
    # Leaning the wrong way, the error is 1 - doubt.
    beyond_doubt = (cells.amounts - 2 * cells.sums[DOUBT]) * ~cells.leans_right
    return cells.mean(cells.sums[SQUARED_DOUBT] + beyond_doubt)


def ece(cells: ScoreCells, bands: int = 10) -> Array:
    groups, predicted, observed, amounts = calibration(cells, bands)
    starts = run_starts(groups)
    gaps = np.add.reduceat(abs(predicted - observed), starts)
    return ratio(gaps, np.add.reduceat(amounts, starts))
