"""One scikit-learn scorer for many metrics."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np

from streamcm.accumulators.confusion import ConfusionMatrix
from streamcm.accumulators.multilabel import MultilabelMatrix
from streamcm.accumulators.probabilities import ClassProbabilities
from streamcm.accumulators.scores import ScoreHistogram
from streamcm.counting.class_rules import ClassRules
from streamcm.errors import InputError, shown
from streamcm.inputs.labels import as_label, listed
from streamcm.metrics.catalog import SCORE_METRICS
from streamcm.metrics.names import higher_is_better, worst_value
from streamcm.metrics.question import ask
from streamcm.metrics.score_formulas import unbinned

_NEGATED = "neg_"
_OF_PROBABILITIES = ("log_loss", "brier", "ece")


def scorer(
    metrics: str | Iterable[str],
    *,
    positive: Any = None,
    labels: Iterable[Any] | None = None,
    ignore: Any = None,
    zero_division: float | None = None,
) -> Scorer:
    """A `scoring=` that predicts once and counts once, however many metrics it gives.

    scikit-learn takes the highest score for the best. So, as with its own scorers, a metric
    where lower is better is asked for as "neg_error_rate", and comes negated. An undefined
    value comes as the worst that the metric can have.
    """
    return Scorer(metrics, ClassRules.checked(positive, labels, ignore), zero_division)


class Scorer:
    """Gives a dict for a list of names, and a number for one name."""

    def __init__(
        self, metrics: str | Iterable[str], rules: ClassRules, zero_division: float | None
    ) -> None:
        self._single = isinstance(metrics, str)
        self._names = [metrics] if isinstance(metrics, str) else list(metrics)
        if not self._names:
            raise InputError("a scorer needs at least one metric")
        for name in self._names:
            _check_sign(name, zero_division)
        self._rules, self._zero_division = rules, zero_division
        self._weight_request: bool | str | None = None

    def __call__(self, estimator: Any, X: Any, y_true: Any, sample_weight: Any = None) -> Any:
        if (positive := self._rules.positive) is not None and positive not in list(
            estimator.classes_
        ):
            raise InputError(
                f"positive={shown(positive)} is not among {listed(estimator.classes_)}"
            )
        counts = of_scores = None
        scores = {}
        for name in self._names:
            if (base := name.removeprefix(_NEGATED)) in SCORE_METRICS:
                of_scores = of_scores or self._of_scores(estimator, X, y_true, sample_weight)
                value = of_scores(base)
            else:
                counts = counts or self._counted(y_true, estimator.predict(X), sample_weight)
                value = counts.metric(base, zero_division=self._zero_division)
            if value != value:  # scikit-learn's searches would take NaN for the best, or fail
                value = worst_value(base)
            scores[name] = -value if name.startswith(_NEGATED) else value
        return scores[self._names[0]] if self._single else scores

    def _counted(self, y_true: Any, y_pred: Any, weights: Any) -> Any:
        rules, shape = self._rules, list(getattr(y_pred, "shape", ()))
        counts: ConfusionMatrix | MultilabelMatrix
        if len(shape) == 2 and shape[1] > 1:
            if rules.positive is not None or rules.ignore:
                raise InputError("positive= and ignore= do not apply to multilabel predictions")
            counts = MultilabelMatrix(labels=rules.labels)
        else:
            counts = ConfusionMatrix(**rules.as_settings())
        counts.update_many(y_true, y_pred, weights)
        return counts

    def _of_scores(
        self, estimator: Any, X: Any, y_true: Any, weights: Any
    ) -> Callable[[str], float]:
        rules, classes = self._rules, [as_label(label) for label in estimator.classes_]
        positive = 1 if rules.positive is None and set(classes) <= {0, 1} else rules.positive
        if positive is None and len(classes) > 2 and hasattr(estimator, "predict_proba"):
            probabilities = ClassProbabilities(classes, ignore=rules.ignore)
            probabilities.update_many(y_true, estimator.predict_proba(X), weights)
            return probabilities.metric
        if positive not in classes:
            raise InputError(f"score metrics need positive=, one of {listed(classes)}")
        place = classes.index(positive)
        if hasattr(estimator, "predict_proba"):
            scale, scores = "probability", estimator.predict_proba(X)[:, place]
        else:
            if any(name.removeprefix(_NEGATED) in _OF_PROBABILITIES for name in self._names):
                raise InputError(f"{', '.join(_OF_PROBABILITIES)} need a model with predict_proba")
            scale, margins = "logit", estimator.decision_function(X)
            # With two classes there is one margin, which favours the second.
            scores = margins[:, place] if margins.ndim == 2 else margins * (2 * place - 1)
        histogram = ScoreHistogram(positive=rules.positive, scale=scale, ignore=rules.ignore)
        histogram.update_many(y_true, scores, weights)
        # A fold's scores are all at hand, so their order needs no bins.
        true = np.ravel(y_true)
        kept = ~np.isin(true, rules.ignore) if rules.ignore else np.ones(len(true), bool)
        amounts = np.ones(len(true), np.int64) if weights is None else np.asarray(weights, float)
        events = (true == positive)[kept], np.asarray(scores)[kept], amounts[kept]
        return lambda name: (
            float(SCORE_METRICS[name].of_scores(unbinned(*events))[0])
            if SCORE_METRICS[name].order_doubt and kept.any()
            else histogram.metric(name)
        )

    def _accept_sample_weight(self) -> bool:
        """scikit-learn's searches ask this of each scorer in a dict."""
        return True

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Under metadata routing, whether to take the weights, or the name that they go by."""
        self._weight_request = sample_weight
        return self

    def get_metadata_routing(self) -> Any:
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=repr(self))
        request.score.add_request(param="sample_weight", alias=self._weight_request)
        return request

    def __repr__(self) -> str:
        return f"scorer({self._names[0] if self._single else self._names!r})"


def _check_sign(name: str, zero_division: float | None) -> None:
    base = name.removeprefix(_NEGATED) if isinstance(name, str) else name
    if not isinstance(base, str):
        ask(base)  # which refuses it
    ask("accuracy", zero_division=zero_division)
    is_higher = higher_is_better(base)
    if is_higher and base != name:
        raise InputError(f"higher is already better for {shown(base)}, so leave out neg_")
    if not is_higher and base == name:
        raise InputError(
            f"lower is better for {shown(name)}, and scikit-learn would pick the highest: "
            f"ask for {shown(_NEGATED + name)}"
        )
