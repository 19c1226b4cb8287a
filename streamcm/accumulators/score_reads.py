"""What a live score histogram and its snapshot share: metrics, curves, thresholds and merging."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from streamcm.accumulators.locked import LedgerState
from streamcm.accumulators.matrix_counts import FADED
from streamcm.accumulators.matrix_reads import AWAITING_LABEL, Normalize, tally_of
from streamcm.accumulators.metric_methods import Average, Classes, MetricMethods
from streamcm.accumulators.score_classes import TwoClasses, positive_of, two_classes
from streamcm.accumulators.score_counts import ScoreCounts, one_group, scored
from streamcm.accumulators.score_thresholds import ThresholdSnapshot, best_threshold, matrix_at
from streamcm.arrays import Array
from streamcm.counting.entries import Entries
from streamcm.errors import InputError
from streamcm.inputs.labels import Label
from streamcm.metrics import curves, score_catalog
from streamcm.metrics.intervals import Interval, normal_quantile
from streamcm.metrics.question import ask
from streamcm.metrics.score_catalog import SCORE_METRICS
from streamcm.metrics.score_cells import ScoreCells
from streamcm.metrics.thresholds import Sweep

if TYPE_CHECKING:
    from streamcm.accumulators.scores import ScoreSnapshot


class ScoreReads(MetricMethods, LedgerState[ScoreCounts]):
    """Every read takes the lock. A metric that is undefined, as AUC is for one class, is NaN."""

    __slots__ = ()

    def _present(self) -> tuple[TwoClasses, Entries, dict[str, int]]:
        """The classes, the cells as (is positive, bin), and the events left out."""
        with self._lock:
            counts = self._settled()
            truths, cells = counts.present()
            reasons = {**counts.left_out, "expired": counts.ledger.expired}
        return two_classes(counts.rules, truths), cells, reasons

    def _cells(self) -> ScoreCells:
        return one_group(self._counts.bins, self._checked()[1])

    def _checked(self) -> tuple[TwoClasses, Entries, dict[str, int]]:
        """As `_present`, for an answer that depends on which class is positive."""
        if isinstance(self.positive, str):
            with self._lock:
                counts = self._settled()
                if counts.rules.like_positive(counts.classes.values):
                    counts.rules.check_positive_among(counts.present()[0])
        return self._present()

    def snapshot(self) -> ScoreSnapshot:
        """An immutable copy of the present counts, which reads like this one."""
        from streamcm.accumulators.scores import ScoreSnapshot

        return ScoreSnapshot._around(self._copied_counts(windowed=False))

    @property
    def total_weight(self) -> float:
        """The weighted or decayed sum of the events."""
        return float(self._present()[1].amounts.sum())

    @property
    def tally(self) -> dict[str, int]:
        """The events received, those counted now, and the rest by reason."""
        _, cells, reasons = self._present()
        return tally_of(int(cells.events.sum()), reasons)

    @property
    def unanswered(self) -> int:
        """How many of the events have no score. They are misses at any threshold."""
        cells = self._present()[1]
        return int(cells.events[cells.codes[1] == len(self._counts.bins)].sum())

    @property
    def labels(self) -> list[Label]:
        """The negative and the positive class, sorted."""
        classes = self._present()[0]
        return sorted([classes.negative, classes.positive])

    @property
    def positive(self) -> Label:
        return positive_of(self._counts.rules)  # type: ignore[no-any-return]

    @property
    def scale(self) -> str:
        return self._counts.bins.scale

    @property
    def threshold(self) -> float | None:
        """Where label metrics are read, if they can be without `at`."""
        return self._counts.threshold

    def roc_auc(self) -> float:
        """The chance that a positive outscores a negative, to within `roc_auc_bound()`."""
        return _only(score_catalog.roc_auc(self._cells()))

    def roc_auc_bound(self) -> float:
        """The most by which `roc_auc()` can differ from the AUC of the unbinned scores."""
        return _only(score_catalog.roc_auc_bound(self._cells()))

    def average_precision(self) -> float:
        """The mean of the precision at each positive's score."""
        return _only(score_catalog.average_precision(self._cells()))

    def ks(self) -> float:
        """The largest gap between TPR and FPR."""
        return _only(score_catalog.ks(self._cells()))

    def log_loss(self) -> float:
        """The mean of -log(probability of the truth), from the unbinned scores."""
        return _only(score_catalog.log_loss(self._cells()))

    def brier(self) -> float:
        """The mean squared error of the probability, from the unbinned scores."""
        return _only(score_catalog.brier(self._cells()))

    def ece(self, bands: int = 10) -> float:
        """The mean gap between probability and outcome, over equal bands of probability."""
        return _only(score_catalog.ece(self._cells(), bands))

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
        classes, cells, reasons = self._checked()
        matrix = matrix_at(self._counts.bins, classes, cells, threshold)
        matrix._counts.ledger.expired = reasons.pop("expired")
        matrix._counts.left_out.update(reasons)
        return matrix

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
        classes, cells, _ = self._checked()
        unscored = cells[cells.codes[1] == len(self._counts.bins)]
        negatives, positives = (unscored.amounts[unscored.codes[0] == s].sum() for s in (0, 1))
        sweep = Sweep(one_group(self._counts.bins, cells), (negatives, positives))
        return best_threshold(sweep, classes, metric, costs, at_least, at_most, budget)

    def interval(
        self, metric: str, level: float = 0.95, *, seed: int = 0, **options: Any
    ) -> Interval:
        """(low, high): where the metric of all such events lies, with confidence `level`."""
        from streamcm.kinds.groups.histograms import Histograms

        frozen, z = self.snapshot(), normal_quantile(level)
        value = frozen.metric(metric, **options)
        if metric not in SCORE_METRICS:
            return frozen._matrix(metric).interval(metric, level, seed=seed, **options)
        if math.isnan(value) or frozen._counts.left_out[AWAITING_LABEL]:
            return Interval(math.nan, math.nan)
        cells = scored(self._counts.bins, frozen._present()[1])
        histograms = Histograms(cells[cells.amounts > FADED].as_one_group(), self._counts.bins)
        return histograms.interval(metric, z, seed).only()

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
            value = _only(SCORE_METRICS[name].function(self._cells()))
            return undefined if math.isnan(value) else value
        try:
            ask(name)
        except InputError as error:
            raise InputError(f"{error}. Scores also have {', '.join(SCORE_METRICS)}") from None
        return self._matrix(name)._answer(name, label, average, beta, zero_division, labels)

    def report(self, digits: int = 4) -> str:
        """The score metrics, the effect of some thresholds, and what was left out."""
        from streamcm.display.score_report import score_report

        return score_report(self, digits)

    def plot(self, kind: str = "roc", ax: Any = None, **style: Any) -> Any:
        """Draw "roc", "precision_recall", "calibration" or "ks", and return the axes."""
        from streamcm.display.curves import plot_curve

        return plot_curve(self.snapshot(), kind, ax, **style)

    def __repr__(self) -> str:
        from streamcm.display.score_report import score_repr

        return score_repr(self)


def _only(values: Array) -> float:
    return float(values[0]) if len(values) else math.nan
