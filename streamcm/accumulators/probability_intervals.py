"""Intervals for the metrics that need a probability for each class."""

from __future__ import annotations

import numpy as np

from streamcm.accumulators.probability_counts import ProbabilityCounts
from streamcm.counting.cells import Cells
from streamcm.counting.class_rules import ClassRules
from streamcm.counting.entries import Entries
from streamcm.kinds.groups.histograms import Histograms, by_group_and_bin
from streamcm.kinds.groups.matrices import Matrices
from streamcm.metrics.intervals import Interval
from streamcm.metrics.question import ask


def of_top_k(counts: ProbabilityCounts, k: int, z: float) -> Interval:
    ranks = counts.parts["ranks"].entries().with_weights_only()
    zeros = np.zeros(len(ranks), np.int32)
    pairs = ranks.at(zeros, zeros, ranks.codes[0] >= k)
    return Matrices(pairs, ClassRules(), [0, 1]).interval(ask("accuracy"), -1, z).only()


def of_log_loss(counts: ProbabilityCounts, value: float, z: float, seed: int) -> Interval:
    """The truths' binned probabilities give the spread, and the exact value gives the place."""
    scores, bins = counts.parts["scores"].entries(), counts.bins
    own, pooled = scores[scores.codes[0] & 1 == 1], Cells(1, 2, len(bins))
    pooled.add(own.at(np.zeros(len(own)), np.ones(len(own)), own.codes[1]))
    cells = pooled.entries()
    sums = {name: s * cells.amounts for name, s in bins.sums(bins.edges[cells.codes[2]]).items()}
    histograms = Histograms(Entries(cells.codes, cells.counts, cells.sums | sums), bins)
    ranks = counts.parts["ranks"].entries()
    is_sparse = histograms.too_few(ranks.amounts[ranks.codes[0] > 0].sum(keepdims=True))
    low, high = histograms.interval("log_loss", z, seed, is_sparse).only()
    shift = value - histograms.answer("log_loss").item()
    return Interval(max(low + shift, 0), high + shift, is_sparse.item())


def of_auc(
    counts: ProbabilityCounts, place: int | None, weighted: bool, z: float, seed: int
) -> Interval:
    """For the class at `place`, or else for the mean over the true classes."""
    cells = counts.parts["scores"].entries()
    classes, is_true = np.divmod(cells.codes[0], 2)
    support = np.bincount(classes, cells.amounts * is_true)
    chosen = np.flatnonzero(support) if place is None else np.array([place])
    grouped = cells.at(np.digitize(classes, chosen, right=True), is_true, cells.codes[1])
    histograms = Histograms(by_group_and_bin(grouped[np.isin(classes, chosen)]), counts.bins)
    bounds = histograms.interval("roc_auc", z, seed)
    if place is not None:
        return bounds.only()
    # The counts do not say which classes err together, so this allows for all of them to.
    shares = support[chosen] if weighted else None
    low, high = (float(np.average(end, weights=shares)) for end in bounds[:2])
    return Interval(low, high, sparse=True)
