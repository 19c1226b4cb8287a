"""The registry of metrics: each one's formula, direction, bounds and meaning."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from streamcm.arrays import Array
from streamcm.metrics import formulas, score_formulas
from streamcm.metrics.formulas import N, Terms
from streamcm.metrics.score_cells import ScoreCells


def _as_they_are(*sums: N) -> tuple[N, ...]:
    return sums


@dataclass(frozen=True)
class Metric:
    """`class` metrics judge one class against the rest, and can be averaged over classes.

    `matrix` metrics are `finish` of the sums of `terms` over all classes. `ordinal` ones
    weigh each error by its distance in the declared order, raised to `power`. For `sets`, the
    terms are summed over events. Those of `scores` are `of_scores`, and `ranks` go by the place
    of the truth among an event's probabilities.
    """

    name: str
    scope: Literal["class", "matrix", "ordinal", "sets", "scores", "ranks"]
    meaning: str
    terms: Terms = formulas.outcomes
    finish: Callable[..., tuple[N, ...]] = _as_they_are
    of_scores: Callable[[ScoreCells], Array] = score_formulas.roc_auc
    higher_is_better: bool = True
    lowest: int = 0
    highest: float = 1
    uses_tn: bool = False
    is_count: bool = False
    power: int = 0
    # For the intervals of a metric that depends only on the scores' order: how far the unknown
    # order within bins can move it, beside AUC, and whether rare events far off in rank do.
    order_doubt: int = 0
    feels_strays: bool = False
    is_jagged: bool = False  # so that resampling tells its bias poorly

    @property
    def needs_scores(self) -> bool:
        return self.scope in ("scores", "ranks")

    @property
    def share(self) -> Terms | None:
        """Where the metric is some events out of others, how many of each."""
        if self.is_count:
            return lambda *outcomes: (self.terms(*outcomes)[0], sum(outcomes))
        return self.terms if self.terms in formulas.SHARES else None


def _count(name: str, meaning: str) -> Metric:
    position = ("tp", "fp", "fn", "tn").index(name)
    return Metric(
        name,
        "class",
        meaning,
        lambda *outcomes: (outcomes[position], 1),
        higher_is_better=name in ("tp", "tn"),
        uses_tn=name == "tn",
        is_count=True,
        highest=math.inf,
    )


def _false_positive_rate(name: str, meaning: str) -> Metric:
    return Metric(name, "class", meaning, formulas.fpr, higher_is_better=False, uses_tn=True)


def _of_scores(name: str, meaning: str, **facts: Any) -> Metric:
    return Metric(name, "scores", meaning, of_scores=getattr(score_formulas, name), **facts)


METRICS = {
    metric.name: metric
    for metric in (
        _count("tp", "Events of the class, predicted as it"),
        _count("fp", "Events of other classes, predicted as it"),
        _count("fn", "Events of the class, predicted as another"),
        _count("tn", "Events of other classes, not predicted as it"),
        Metric("accuracy", "matrix", "Share of events predicted correctly", formulas.recall),
        Metric("error_rate", "matrix", "1 - accuracy", formulas.fnr, higher_is_better=False),
        Metric("precision", "class", "TP / (TP + FP)", formulas.precision),
        Metric("recall", "class", "TP / (TP + FN)", formulas.recall),
        Metric("specificity", "class", "TN / (TN + FP)", formulas.specificity, uses_tn=True),
        Metric("npv", "class", "TN / (TN + FN)", formulas.npv, uses_tn=True),
        Metric("f1", "class", "2 TP / (2 TP + FP + FN)", formulas.fbeta(1)),
        Metric("fbeta", "class", "F1 with recall counting beta times as much", formulas.fbeta(1)),
        _false_positive_rate("fpr", "FP / (FP + TN)"),
        Metric("fnr", "class", "FN / (FN + TP)", formulas.fnr, higher_is_better=False),
        _false_positive_rate("type_i_error", "The same as fpr"),
        Metric("type_ii_error", "class", "The same as fnr", formulas.fnr, higher_is_better=False),
        Metric("jaccard", "class", "TP / (TP + FP + FN)", formulas.jaccard),
        Metric(
            "balanced_accuracy", "matrix", "Mean recall of true classes", formulas.defined_recall
        ),
        Metric(
            "mcc",
            "matrix",
            "Matthews correlation of truth and prediction",
            formulas.covariances,
            formulas.correlation,
            uses_tn=True,
            lowest=-1,
        ),
        Metric(
            "kappa",
            "matrix",
            "Cohen's agreement beyond chance",
            formulas.kappa,
            uses_tn=True,
            lowest=-1,
        ),
        Metric("linear_kappa", "ordinal", "Kappa, errors weighed by distance", power=1, lowest=-1),
        Metric(
            "quadratic_kappa",
            "ordinal",
            "Kappa, errors weighed by squared distance",
            power=2,
            lowest=-1,
        ),
        Metric(
            "subset_accuracy",
            "sets",
            "Share of events with every label right",
            formulas.exact_match,
        ),
        Metric(
            "hamming_loss",
            "sets",
            "Share of (event, label) decisions that are wrong",
            formulas.wrong_labels,
            higher_is_better=False,
        ),
        _of_scores(
            "roc_auc",
            "Chance that a positive outscores a negative",
            order_doubt=1,
            feels_strays=True,
        ),
        _of_scores(
            "average_precision",
            "Mean precision at each positive's score",
            order_doubt=2,
            feels_strays=True,
            is_jagged=True,
        ),
        _of_scores("ks", "Largest gap between TPR and FPR", order_doubt=2, is_jagged=True),
        _of_scores(
            "log_loss",
            "Mean of -log(probability of the truth)",
            higher_is_better=False,
            highest=math.inf,
        ),
        _of_scores("brier", "Mean squared error of the probability", higher_is_better=False),
        _of_scores(
            "ece",
            "Mean gap of probability and outcome, over 10 bands",
            higher_is_better=False,
            is_jagged=True,
        ),
        Metric("top_k_accuracy", "ranks", "Share of truths among the k likeliest classes"),
    )
}


def _within(*scopes: str) -> dict[str, Metric]:
    return {name: metric for name, metric in METRICS.items() if metric.scope in scopes}


LABEL_METRICS = _within("class", "matrix", "ordinal")
SET_METRICS, SCORE_METRICS = _within("sets"), _within("scores")
