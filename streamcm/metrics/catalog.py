"""The table of metric names: each one's formula, direction and meaning."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from streamcm.metrics import formulas
from streamcm.metrics.formulas import N, Terms


def _as_they_are(*sums: N) -> tuple[N, ...]:
    return sums


@dataclass(frozen=True)
class Metric:
    """`class` metrics judge one class against the rest, and can be averaged over classes.

    `matrix` metrics are `finish` of the sums of `terms` over all classes. `ordinal` ones
    weigh each error by its distance in the declared order, raised to `power`.
    """

    name: str
    scope: Literal["class", "matrix", "ordinal"]
    meaning: str
    terms: Terms = formulas.outcomes
    finish: Callable[..., tuple[N, ...]] = _as_they_are
    higher_is_better: bool = True
    uses_tn: bool = False
    is_count: bool = False
    power: int = 0

    @property
    def lowest(self) -> int:
        return -1 if self.name.endswith(("mcc", "kappa")) else 0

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
    )


def _false_positive_rate(name: str, meaning: str) -> Metric:
    return Metric(name, "class", meaning, formulas.fpr, higher_is_better=False, uses_tn=True)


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
        ),
        Metric("kappa", "matrix", "Cohen's agreement beyond chance", formulas.kappa, uses_tn=True),
        Metric("linear_kappa", "ordinal", "Kappa, errors weighed by distance", power=1),
        Metric("quadratic_kappa", "ordinal", "Kappa, errors weighed by squared distance", power=2),
    )
}
