"""What a live score histogram and its snapshot share: metrics, curves, thresholds and merging."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from streamcm.accumulators.metric_methods import Average, Classes, MetricMethods
from streamcm.accumulators.score_thresholds import ThresholdSnapshot, best_threshold, matrix_at
from streamcm.accumulators.state import Frozen, Single
from streamcm.arrays import Array
from streamcm.counting.class_rules import positive_of
from streamcm.counting.holder import holding
from streamcm.counting.rows import AWAITING_LABEL
from streamcm.errors import InputError
from streamcm.inputs.labels import Label
from streamcm.kinds.scores import ScoreReading
from streamcm.metrics import curves, score_formulas
from streamcm.metrics.catalog import SCORE_METRICS
from streamcm.metrics.intervals import Interval, normal_quantile
from streamcm.metrics.question import ask
from streamcm.metrics.score_cells import ScoreCells
from streamcm.metrics.thresholds import Sweep
from streamcm.query.whole import Normalize, Whole


class ScoreReads(MetricMethods, Single):
    """A metric that is undefined, as AUC is for one class, is NaN."""

    def _checked(self) -> tuple[ScoreReading, Whole]:
        """For an answer that depends on which class is positive."""
        whole = self._whole()
        assert isinstance(whole.reading, ScoreReading)
        self.settings.rules.check_positive_among(whole.reading.truths)
        return whole.reading, whole

    def _cells(self) -> ScoreCells:
        reading, whole = self._checked()
        cells = whole.cells[:0] if whole.leaves_open("roc_auc") else whole.cells
        return reading.histograms(cells).scores

    def snapshot(self) -> ScoreSnapshot:
        """An immutable copy of the present counts, which reads like this one."""
        return holding(ScoreSnapshot, self._frozen())

    @property
    def labels(self) -> list[Label]:
        """The negative and the positive class, sorted."""
        return list(self._whole().reading.labels)

    @property
    def positive(self) -> Label:
        return positive_of(self.settings.rules)  # type: ignore[no-any-return]

    @property
    def scale(self) -> str:
        return self.settings.scale

    @property
    def threshold(self) -> float | None:
        """Where label metrics are read, if they can be without `at`."""
        return self.settings.threshold

    def roc_auc(self) -> float:
        """The chance that a positive outscores a negative, to within `roc_auc_bound()`."""
        return _only(score_formulas.roc_auc(self._cells()))

    def roc_auc_bound(self) -> float:
        """The most by which `roc_auc()` can differ from the AUC of the unbinned scores."""
        return _only(score_formulas.roc_auc_bound(self._cells()))

    def average_precision(self) -> float:
        """The mean of the precision at each positive's score."""
        return _only(score_formulas.average_precision(self._cells()))

    def ks(self) -> float:
        """The largest gap between TPR and FPR."""
        return _only(score_formulas.ks(self._cells()))

    def log_loss(self) -> float:
        """The mean of -log(probability of the truth), from the unbinned scores."""
        return _only(score_formulas.log_loss(self._cells()))

    def brier(self) -> float:
        """The mean squared error of the probability, from the unbinned scores."""
        return _only(score_formulas.brier(self._cells()))

    def ece(self, bands: int = 10) -> float:
        """The mean gap between probability and outcome, over equal bands of probability."""
        return _only(score_formulas.ece(self._cells(), bands))

    def roc_curve(self) -> curves.RocCurve:
        """FPR, TPR and their thresholds, from the highest down."""
        return curves.roc_curve(self._cells())

    def precision_recall_curve(self) -> curves.PrecisionRecallCurve:
        """Precision, recall and their ascending thresholds; the last point, (1, 0), has none."""
        return curves.precision_recall_curve(self._cells())

    def calibration_curve(self, bands: int = 10) -> curves.CalibrationCurve:
        """For each filled band of probability: share of positives, mean probability, amount."""
        return curves.calibration_curve(self._cells(), bands)

    def at(self, threshold: float) -> ThresholdSnapshot:
        """The confusion matrix of `score >= threshold`."""
        return matrix_at(*self._checked(), threshold)

    def best_threshold(
        self,
        metric: str | None = None,
        *,
        costs: Mapping[tuple[Any, Any], float] | Any = None,
        at_least: Mapping[str, float] | None = None,
        at_most: Mapping[str, float] | None = None,
        budget: float | None = None,
    ) -> float:
        """The threshold that is best by a label metric (F1 by default), or that costs least.

        costs:    {(true, predicted): cost}, or a matrix in the order of `labels`.
        at_least, at_most: limits on label metrics, as in `at_most={"fpr": 0.01}`.
        budget:   the most events to flag. Alone, it flags as many as that allows.
        """
        reading, whole = self._checked()
        whole.check_known("roc_auc", "a threshold")
        cells = reading.by_side(whole.cells)
        unscored = cells[cells.codes[2] == reading.sizes[1] - 1]
        negatives, positives = (unscored.amounts[unscored.codes[1] == s].sum() for s in (0, 1))
        sweep = Sweep(reading.histograms(whole.cells).scores, (negatives, positives))
        return best_threshold(sweep, reading.two, metric, costs, at_least, at_most, budget)

    def interval(
        self, metric: str, level: float = 0.95, *, seed: int = 0, **options: Any
    ) -> Interval:
        """(low, high): where the metric of all such events lies, with confidence `level`."""
        frozen, z = self.snapshot(), normal_quantile(level)
        value = frozen.metric(metric, **options)
        if metric not in SCORE_METRICS:
            return frozen._matrix(metric).interval(metric, level, seed=seed, **options)
        if math.isnan(value) or AWAITING_LABEL in frozen.tally:
            return Interval(math.nan, math.nan)
        reading, whole = frozen._checked()
        return reading.histograms(whole.evidence).interval(metric, z, seed).only()

    def to_numpy(self, normalize: Normalize = None, zero_division: float = math.nan) -> Array:
        """The confusion matrix at `threshold`."""
        return self._matrix("a confusion matrix").to_numpy(normalize, zero_division)

    def __getitem__(self, cell: tuple[Any, Any]) -> float:
        return self._matrix("a cell")[cell]

    __iter__ = None

    def _matrix(self, wanted: str) -> ThresholdSnapshot:
        if self.threshold is None:
            raise InputError(
                f"{wanted} needs a threshold: read it from at(0.5), or give a Monitor threshold= "
                f"(--threshold). Without one there are {', '.join(SCORE_METRICS)}"
            )
        return self.at(self.threshold)

    def _answer(
        self,
        name: str,
        label: Any,
        average: Average | None,
        beta: float | None,
        zero_division: float | None,
        labels: Classes,
    ) -> Any:
        if isinstance(name, str) and name in SCORE_METRICS:
            if any(given is not None for given in (label, beta, labels)) or average != "binary":
                raise InputError(f"{name} takes no label=, labels=, average= or beta=")
            undefined = ask("accuracy", zero_division=zero_division).undefined
            value = _only(SCORE_METRICS[name].of_scores(self._cells()))
            return self._whole().unless_open(name, undefined if math.isnan(value) else value)
        try:
            ask(name)
        except InputError as error:
            raise InputError(f"{error}. Scores also have {', '.join(SCORE_METRICS)}") from None
        return self._matrix(name).metric(name, label, average, beta, zero_division, labels)  # type: ignore[arg-type]

    def report(self, digits: int = 4) -> str:
        """The score metrics, the effect of some thresholds, and what was left out."""
        from streamcm.display.report import score_report

        return score_report(self, digits)

    def plot(self, kind: str = "roc", ax: Any = None, **style: Any) -> Any:
        """Draw "roc", "precision_recall", "calibration" or "ks", and return the axes."""
        from streamcm.display.curves import plot_curve

        return plot_curve(self.snapshot(), kind, ax, **style)

    def __repr__(self) -> str:
        from streamcm.display.report import score_repr

        return score_repr(self)


class ScoreSnapshot(Frozen, ScoreReads):
    """Immutable. It reads like a `ScoreHistogram`, adds with `+`, and can be saved."""

    _saved_as = "ScoreSnapshot"


def _only(values: Array) -> float:
    return float(values[0]) if len(values) else math.nan
