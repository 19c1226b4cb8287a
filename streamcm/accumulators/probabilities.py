"""The accumulator of class probabilities."""

from __future__ import annotations

import math
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from streamcm.accumulators.matrix_reads import Snapshot
from streamcm.accumulators.state import Accumulator, Frozen, Single
from streamcm.counting.class_rules import ClassRules
from streamcm.counting.holder import holding
from streamcm.counting.live.events import LiveProbabilities
from streamcm.counting.retention.windows import Decay, Last
from streamcm.counting.rows import AWAITING_LABEL
from streamcm.counting.settings import Settings
from streamcm.counting.table import Table
from streamcm.errors import InputError, shown
from streamcm.inputs.columns import as_column
from streamcm.inputs.labels import Label
from streamcm.inputs.probabilities import as_matrix, as_row
from streamcm.kinds.groups.rankings import LOG_LOSS, Each, Rankings
from streamcm.kinds.probabilities import ProbabilityKind
from streamcm.metrics.intervals import Interval, normal_quantile
from streamcm.metrics.question import MEAN_AUC, TOP_K


class ProbabilityReads(Single):
    """What live class probabilities and their snapshot share."""

    @property
    def labels(self) -> list[Label]:
        return list(self.settings.rules.labels or ())

    def snapshot(self) -> ProbabilitySnapshot:
        """An immutable copy of the present counts, which reads like this one."""
        return holding(ProbabilitySnapshot, self._frozen())

    def predictions(self) -> Snapshot:
        """The confusion matrix of the likeliest classes; of equals, the first in `labels`."""
        whole = self._whole()
        return holding(
            Snapshot,
            whole.beside(whole.reading.as_matrix("")[0].alone(whole.reading.pairs(whole.cells))),
        )

    def top_k_accuracy(self, k: int) -> float:
        """The share of truths among exactly k classes: the likeliest, and of equals the last."""
        if isinstance(k, bool) or not isinstance(k, Integral) or k < 1:
            raise InputError(f"k must be a whole number, 1 or more, not {shown(k)}")
        return float(self._answer(f"top_{min(int(k), len(self.labels))}_accuracy")[0])

    def log_loss(self) -> float:
        """The mean of -log(probability of the truth)."""
        return float(self._answer(LOG_LOSS)[0])

    def roc_auc(self, label: Any = None, average: str | None = "macro") -> Any:
        """One class against the rest: `label`, the mean over true classes, or each with None."""
        if average not in ("macro", "weighted", None):
            raise InputError(f"average must be 'macro', 'weighted' or None, not {shown(average)}")
        if label is None and average is None:
            places = np.arange(len(self.labels))
            return self._answer("roc_auc", (0 * places, places))
        return float(self._answer(f"{average}_roc_auc", self._each(label))[0])

    def metric(self, name: str, label: Any = None, **options: Any) -> Any:
        """By name: "log_loss", "top_5_accuracy", "macro_roc_auc", or one of the predictions'."""
        text = name if isinstance(name, str) else ""
        if auc := MEAN_AUC.fullmatch(text):
            return self.roc_auc(label, **{"average": auc[1] or "macro", **options})
        if (top := TOP_K.fullmatch(text)) or text == LOG_LOSS:
            if label is not None or options:
                raise InputError(f"{name} is not about one class, and takes no options")
            return self.top_k_accuracy(int(top[1])) if top else self.log_loss()
        return self.predictions().metric(name, label, **options)

    def interval(
        self, metric: str, level: float = 0.95, *, label: Any = None, seed: int = 0, **options: Any
    ) -> Interval:
        """(low, high): where the metric of all such events lies, with confidence `level`."""
        frozen, z = self.snapshot(), normal_quantile(level)
        value, auc = frozen.metric(metric, label, **options), MEAN_AUC.fullmatch(metric)
        if not (auc or TOP_K.fullmatch(metric) or metric == LOG_LOSS):
            return frozen.predictions().interval(metric, level, label=label, seed=seed, **options)
        if np.ndim(value):
            raise InputError("an interval is for one value: give label=, or an average")
        if math.isnan(value) or AWAITING_LABEL in frozen.tally:
            return Interval(math.nan, math.nan)
        name = f"{options.get('average', auc[1])}_roc_auc" if auc else metric
        rankings = Rankings(frozen._whole().evidence, len(self.labels))
        return rankings.interval(name, z, seed, self._each(label)).only()

    def report(self, digits: int = 4) -> str:
        """The report of the predictions, and the metrics of the probabilities."""
        from streamcm.display.report import probabilities_report

        return probabilities_report(self, digits)

    def __repr__(self) -> str:
        from streamcm.display.report import probabilities_repr

        return probabilities_repr(self)

    def _answer(self, name: str, each: Each = None) -> Any:
        whole = self._whole()
        return whole.unless_open(name, Rankings(whole.cells, len(self.labels)).answer(name, each))

    def _each(self, label: object) -> Each:
        if label is None:
            return None
        labels = self.labels
        if (known := self.settings.rules.label_of(label, None)) not in labels:
            raise InputError(self.settings.rules.undeclared(known))
        return np.zeros(1, np.int64), np.array([labels.index(known)])


class ProbabilitySnapshot(Frozen, ProbabilityReads):
    """Immutable. It reads like a `ClassProbabilities`, adds with `+`, and can be saved."""

    _saved_as = "ProbabilitySnapshot"


class ClassProbabilities(Accumulator, LiveProbabilities, ProbabilityReads):
    """Metrics of a probability for each class, as `predict_proba` gives them.

    >>> pets = ClassProbabilities(["cat", "dog", "emu"])
    >>> pets.update_many(["cat", "emu"], [[0.7, 0.2, 0.1], [0.1, 0.5, 0.4]])
    >>> pets.predictions().accuracy(), pets.top_k_accuracy(2)
    (0.5, 1.0)

    labels: the classes, in the order of the columns. The rest is as for `ConfusionMatrix`.
    """

    _saved_as = "ClassProbabilities"

    def __init__(
        self,
        labels: Iterable[Any],
        *,
        positive: Any = None,
        window: Last | Decay | None = None,
        ignore: Any = None,
        missing: str = "raise",
    ) -> None:
        rules = ClassRules.checked(positive, labels, ignore, missing)
        self._start(Table(ProbabilityKind(Settings.alone(rules, window, probabilities="y_proba"))))

    def _start(self, table: Table) -> None:
        super()._start(table)
        self._classes = list(self.labels)

    def update_many(self, y_true: Any, y_proba: Any, w: Any = None, t: Any = None) -> None:
        """Count a row of probabilities for each event. If the batch is refused, none counts."""
        self._add_rows(
            self._rows_of(as_column(y_true, "y_true"), as_matrix(y_proba, self.labels), w), t
        )

    def revert(self, y_true: Any, y_proba: Any, w: float = 1) -> None:
        """Take back one event, with the probabilities and the weight that it was counted with."""
        self._revert(y_true, y_proba, w)

    def _values(self, y_true: object, guess: object) -> dict[str, Any]:
        return {"y_true": y_true, "y_proba": as_row(guess, self.labels)}
