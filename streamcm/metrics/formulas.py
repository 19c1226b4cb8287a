"""Each label formula, once, in plain arithmetic on one class's tp, fp, fn and tn.

The same function serves Python numbers and arrays. Nothing here divides by a count that can
be zero: a formula returns its numerator and denominator, and the caller decides what 0/0 is.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

N: TypeAlias = Any  # a Python number, or an array of them
Terms: TypeAlias = Callable[[N, N, N, N], tuple[N, ...]]


def quotient(numerator: N, denominator: N, undefined: float) -> N:
    """numerator / denominator, with a finite stand-in for 0/0."""
    empty = denominator == 0
    return numerator / (denominator + empty) + undefined * empty


# One class against the rest.


def precision(tp: N, fp: N, fn: N, tn: N) -> tuple[N, N]:
    return tp, tp + fp


def recall(tp: N, fp: N, fn: N, tn: N) -> tuple[N, N]:
    return tp, tp + fn


def specificity(tp: N, fp: N, fn: N, tn: N) -> tuple[N, N]:
    return tn, tn + fp


def npv(tp: N, fp: N, fn: N, tn: N) -> tuple[N, N]:
    return tn, tn + fn


def fpr(tp: N, fp: N, fn: N, tn: N) -> tuple[N, N]:
    return fp, fp + tn


def fnr(tp: N, fp: N, fn: N, tn: N) -> tuple[N, N]:
    return fn, fn + tp


def jaccard(tp: N, fp: N, fn: N, tn: N) -> tuple[N, N]:
    return tp, tp + fp + fn


SHARES = (precision, recall, specificity, npv, fpr, fnr, jaccard)


def fbeta(beta: float) -> Terms:
    miss_cost = float(beta) ** 2
    hit_value = 1 + miss_cost

    def formula(tp: N, fp: N, fn: N, tn: N) -> tuple[N, N]:
        hits = hit_value * tp
        return hits, hits + miss_cost * fn + fp

    return formula


def outcomes(tp: N, fp: N, fn: N, tn: N) -> tuple[N, N, N, N]:
    return tp, fp, fn, tn


# The whole matrix: terms to sum over its classes.


def defined_recall(tp: N, fp: N, fn: N, tn: N) -> tuple[N, N]:
    hits, support = recall(tp, fp, fn, tn)
    return quotient(hits, support, 0.0), support > 0


# The textbook forms of kappa and MCC subtract numbers near n squared, which loses every digit
# when one class holds nearly all events. Taken class by class, those parts cancel on paper.


def kappa(tp: N, fp: N, fn: N, tn: N) -> tuple[N, N]:
    return tp * tn - fp * fn, (tp + fn) * (tn + fn)


def covariances(tp: N, fp: N, fn: N, tn: N) -> tuple[N, N, N]:
    return tp * tn - fp * fn, (tp + fn) * (tn + fp), (tp + fp) * (tn + fn)


def correlation(covariance: N, true_variance: N, predicted_variance: N) -> tuple[N, N]:
    return covariance, (true_variance * predicted_variance) ** 0.5


# One event's set of labels: terms to sum over events.


def exact_match(tp: N, fp: N, fn: N, tn: N) -> tuple[N, N]:
    return fp + fn == 0, 1


def wrong_labels(tp: N, fp: N, fn: N, tn: N) -> tuple[N, N]:
    return fp + fn, tp + fp + fn + tn
