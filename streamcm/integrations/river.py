"""Any streamcm metric as a river metric."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

from river.metrics.base import ClassificationMetric

from streamcm.accumulators.confusion import ConfusionMatrix
from streamcm.accumulators.scores import ScoreHistogram
from streamcm.counting.live.events import Reader
from streamcm.counting.retention.windows import Decay, Last
from streamcm.errors import InputError
from streamcm.inputs.labels import as_label
from streamcm.metrics.catalog import SCORE_METRICS
from streamcm.metrics.question import ask


class Metric(ClassificationMetric):  # type: ignore[misc]
    """A metric by name, for wherever river takes one. Its counts are in `cm`.

    >>> metric = Metric("recall", positive="spam")
    >>> metric.update("spam", "spam")
    >>> metric.update("spam", "ham")
    >>> metric
    recall: 0.5000

    The other arguments are those of `ConfusionMatrix` and of its `metric`. For a score metric,
    such as "roc_auc", `cm` is a `ScoreHistogram`. River's models predict None until they have
    learnt something, so here missing values are tallied and skipped by default.
    """

    def __init__(
        self,
        name: str = "accuracy",
        *,
        positive: Any = None,
        labels: Iterable[Any] | None = None,
        window: Last | Decay | None = None,
        ignore: Any = None,
        missing: str = "skip",
        zero_division: float | None = None,
    ) -> None:
        settings = {"positive": positive, "window": window, "ignore": ignore, "missing": missing}
        self._of_scores = isinstance(name, str) and name in SCORE_METRICS
        if self._of_scores and labels is not None:
            raise InputError(f"{name} is about the positive class, so it takes no labels=")
        metric = SCORE_METRICS[name] if self._of_scores else ask(name).metric
        self._higher_is_better = metric.higher_is_better
        # River's clone() reads the arguments back from attributes of the same names.
        self.name, self.window, self.zero_division = name, window, zero_division
        self.cm = (
            ScoreHistogram(**settings)
            if self._of_scores
            else ConfusionMatrix(labels=labels, **settings)
        )
        rules = self.cm.settings.rules
        self.positive, self.labels = rules.positive, rules.labels
        self.ignore, self.missing = list(rules.ignore), rules.missing
        self.get()  # so that a metric that these settings cannot give is refused now

    @property
    def cm(self) -> Any:
        return self._cm

    @cm.setter
    def cm(self, counts: Any) -> None:
        self._cm = counts
        if type(self) is Metric and not self._of_scores:  # passing each call on doubles its cost
            reader = Reader(counts, self.name, self.zero_division, self._undefined)
            self.__dict__.update(update=counts.update, revert=counts.revert, get=reader.get)

    def __getstate__(self) -> dict[str, Any]:
        """A copy must not keep methods that are bound to the original's counts."""
        return {k: v for k, v in vars(self).items() if k not in ("update", "revert", "get")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.cm = self._cm

    def clone(self, *arguments: Any, **keywords: Any) -> Any:
        twin = super().clone(*arguments, **keywords)
        twin.cm = twin.cm  # river copies each attribute apart from the others
        return twin

    @property
    def _undefined(self) -> float:
        return _BelowAll(math.nan) if self._higher_is_better else _AboveAll(math.nan)

    def update(self, y_true: Any, y_pred: Any, w: float = 1, t: Any = None) -> None:
        if self._of_scores and isinstance(y_pred, Mapping):
            y_pred = self._score(y_pred)
        self._cm.update(y_true, y_pred, w, t)

    def _score(self, probabilities: Mapping[Any, float]) -> float | None:
        """A class that the model has not met yet has probability 0."""
        positive = 1 if self.positive is None else self.positive
        if positive in probabilities:
            return probabilities[positive]
        by_label = {as_label(label): value for label, value in probabilities.items()}
        return by_label.get(positive, 0.0) if probabilities else None

    def revert(self, y_true: Any, y_pred: Any, w: float = 1) -> None:
        if self._of_scores and isinstance(y_pred, Mapping):
            y_pred = self._score(y_pred)
        self.cm.revert(y_true, y_pred, w)

    def get(self) -> float:
        """The present value. An undefined one is a NaN that ranks below every other."""
        value: float = self._cm.metric(self.name, None, "binary", None, self.zero_division)
        return value if value == value else self._undefined

    @property
    def bigger_is_better(self) -> bool:
        return self._higher_is_better

    @property
    def requires_labels(self) -> bool:
        return not self._of_scores

    def __repr__(self) -> str:
        value, tally = self.get(), self.cm.tally
        text = f"{self.name}: {value:,}" if type(value) is int else f"{self.name}: {value:.4f}"
        return f"{text} ({tally['missing']:,} missing)" if "missing" in tally else text


# River picks models with >, sorted() and max(). A plain NaN compares as neither better nor
# worse, so a model that never predicts the class would keep the lead that it started with.
# Its bandits multiply by a sign and add a bonus, for which these stand for the worst rate.


class _BelowAll(float):
    def __rmul__(self, sign: float) -> float:
        return 0.0

    def __lt__(self, other: float) -> bool:
        return other == other


class _AboveAll(float):
    def __rmul__(self, sign: float) -> float:
        return sign * 1.0

    def __gt__(self, other: float) -> bool:
        return other == other
