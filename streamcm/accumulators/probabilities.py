"""The accumulator of class probabilities."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from numbers import Integral
from operator import itemgetter
from struct import Struct
from struct import error as StructError
from typing import Any, Self

import numpy as np

from streamcm.accumulators.base import Accumulator, State
from streamcm.accumulators.locked import LockedState
from streamcm.accumulators.matrix_counts import MatrixCounts
from streamcm.accumulators.matrix_reads import tally_of
from streamcm.accumulators.probability_counts import LOG_LOSS, ProbabilityCounts
from streamcm.accumulators.score_batches import left_out_of
from streamcm.accumulators.snapshot import Snapshot
from streamcm.arrays import ratio
from streamcm.counting.class_rules import ClassRules
from streamcm.counting.codes.encoder import Encoder
from streamcm.counting.codes.vocabulary import IGNORED, MISSING
from streamcm.counting.entries import Entries
from streamcm.errors import InputError, RowError, shown
from streamcm.inputs.columns import as_column
from streamcm.inputs.labels import Label, as_label
from streamcm.inputs.numbers import HEAVIEST, as_weight, weights_of
from streamcm.inputs.probabilities import NAME, as_matrix, as_row, distributions, is_distribution
from streamcm.metrics import score_catalog
from streamcm.metrics.intervals import Interval, normal_quantile
from streamcm.metrics.score_cells import ScoreCells
from streamcm.runtime.interrupts import uninterrupted

_LONGEST_TAIL = 1 << 15  # probabilities
_TOP_K = re.compile(r"top_([0-9]{1,9})_accuracy")
_AUC = re.compile(r"(?:(macro|weighted)_)?roc_auc")


class ClassProbabilities(LockedState[ProbabilityCounts], Accumulator):
    """Metrics of a probability for each class, as `predict_proba` gives them.

    >>> pets = ClassProbabilities(["cat", "dog", "emu"])
    >>> pets.update_many(["cat", "emu"], [[0.7, 0.2, 0.1], [0.1, 0.5, 0.4]])
    >>> pets.predictions().accuracy(), pets.top_k_accuracy(2)
    (0.5, 1.0)

    labels: the classes, in the order of the columns. The rest is as for `ConfusionMatrix`.
    """

    __slots__ = ("_encoder", "_pack", "_pick", "_places", "_tail")

    def __init__(
        self,
        labels: Iterable[Any],
        *,
        positive: Any = None,
        ignore: Any = None,
        missing: str = "raise",
    ) -> None:
        self._start(ProbabilityCounts(ClassRules.checked(positive, labels, ignore, missing)))

    def _start(self, counts: ProbabilityCounts) -> None:
        super()._start(counts)
        self._places = {label: place for place, label in enumerate(counts.labels)}
        self._encoder = Encoder(self._true_code)
        self._pick = itemgetter(*counts.labels)
        self._pack = Struct(f"{len(counts.labels) + 2}d").pack
        self._tail: list[bytes] = []  # checked events, as floats: class, weight, probabilities

    def update(self, y_true: Any, y_proba: Any, w: float = 1) -> None:
        """Count one event: its probabilities in the order of `labels`, or mapped from them."""
        is_whole = type(y_proba) is dict and len(y_proba) == len(self._places)
        try:
            if is_whole and self._joined_the_tail(y_true, self._pick(y_proba), w):
                return
        except KeyError:
            pass
        try:
            row, weight = as_row(y_proba, self._counts.labels), as_weight(w)
            if not self._joined_the_tail(y_true, row, weight):
                self.update_many([y_true], [row], weight)
        except RowError as error:
            raise InputError(f"{error.column}: {error.cause}") from None

    def _joined_the_tail(self, y_true: Any, row: Sequence[Any], w: Any) -> bool:
        """For an event that is plainly acceptable. The checks of a batch decide about others."""
        try:
            true = self._encoder.get(y_true, MISSING)  # declared classes never change their code
            event = self._pack(true, w, *row)
            if not (true >= 0 and 0 <= w <= HEAVIEST and is_distribution(row)):
                return False
        except (TypeError, ValueError, RuntimeError, StructError):
            return False
        with self._lock:
            self._tail.append(event)
            if len(self._tail) * len(row) >= _LONGEST_TAIL:
                self._settled()
        return True

    def update_many(self, y_true: Any, y_proba: Any, w: Any = None) -> None:
        """Count a row of probabilities for each event. If the batch is refused, none counts."""
        counts, true = self._counts, as_column(y_true, "y_true")
        matrix = as_matrix(y_proba, counts.labels)
        weights = weights_of(w, {"y_true": true, NAME: matrix})
        (matrix, unscored), rows = distributions(matrix), np.empty(len(matrix), np.int32)
        with self._lock:
            self._encoder.encode(true, rows)
            if error := self._encoder.refusal(rows, "y_true"):
                self._encoder.forget()
                raise error
            left_out = left_out_of(counts.rules, rows, unscored, NAME)
            counts.add(rows, matrix, weights)
            counts.left_out.update(left_out)

    def _settled(self) -> ProbabilityCounts:
        if self._tail:
            self._count_the_tail()
        return self._counts

    @uninterrupted
    def _count_the_tail(self) -> None:
        events = np.frombuffer(b"".join(self._tail)).reshape(len(self._tail), -1)
        true, weights = events[:, 0].astype(np.int32), events[:, 1].copy()
        self._counts.add(true, events[:, 2:], None if (weights == 1).all() else weights)
        self._tail = []

    @property
    def n(self) -> int:
        """The number of events."""
        with self._lock:
            return self._counts.n + len(self._tail)

    @property
    def total_weight(self) -> float:
        return float(self._part("pairs").amounts.sum())

    @property
    def weighted(self) -> bool:
        return bool(self._part("pairs").sums)

    @property
    def labels(self) -> list[Label]:
        return list(self._counts.labels)

    @property
    def tally(self) -> dict[str, int]:
        """The events received, those counted, and the rest by reason."""
        with self._lock:
            return tally_of(self._settled().n, self._counts.left_out)

    def predictions(self) -> Snapshot:
        """The confusion matrix of the likeliest classes; of equals, the first in `labels`."""
        matrix = MatrixCounts(self._counts.rules)
        with self._lock:
            pairs = self._settled().parts["pairs"].entries()
            matrix.left_out.update(self._counts.left_out)
        matrix.ledger.add(matrix.recoded(self._counts.labels, pairs))
        return Snapshot._around(matrix)

    def top_k_accuracy(self, k: int) -> float:
        """The share of truths among exactly k classes: the likeliest, and of equals the last."""
        if isinstance(k, bool) or not isinstance(k, Integral) or k < 1:
            raise InputError(f"k must be a whole number, 1 or more, not {shown(k)}")
        ranks = self._part("ranks")
        return float(ratio(ranks.amounts[ranks.codes[0] < int(k)].sum(), ranks.amounts.sum()))

    def log_loss(self) -> float:
        """The mean of -log(probability of the truth)."""
        ranks = self._part("ranks")
        return float(ratio(ranks.sum(LOG_LOSS).sum(), ranks.amounts.sum()))

    def roc_auc(self, label: Any = None, average: str | None = "macro") -> Any:
        """One class against the rest: `label`, the mean over true classes, or each with None."""
        if average not in ("macro", "weighted", None):
            raise InputError(f"average must be 'macro', 'weighted' or None, not {shown(average)}")
        cells, axis = self._part("scores"), self._counts.bins.axis
        aucs, support = np.full(len(self._places), np.nan), np.zeros(len(self._places))
        if len(cells):
            keys = (cells.codes[0] >> 1).astype(np.int64) * len(axis.edges) + cells.codes[1]
            cells = cells[np.argsort(keys, kind="stable")]
            rows, bins = cells.codes
            grouped = ScoreCells(axis, rows >> 1, bins, rows & 1 == 1, cells.amounts, {})
            aucs, support = score_catalog.roc_auc(grouped), grouped.positives.total
        if label is not None:
            return float(aucs[self._place(as_label(label))])
        if average is None:
            return aucs
        shares = (support if average == "weighted" else support > 0)[support > 0]
        return float(ratio((aucs[support > 0] * shares).sum(), shares.sum()))

    def metric(self, name: str, label: Any = None, **options: Any) -> Any:
        """By name: "log_loss", "top_5_accuracy", "macro_roc_auc", or one of the predictions'."""
        text = name if isinstance(name, str) else ""
        if auc := _AUC.fullmatch(text):
            return self.roc_auc(label, **{"average": auc[1] or "macro", **options})
        if (top := _TOP_K.fullmatch(text)) or text == LOG_LOSS:
            if label is not None or options:
                raise InputError(f"{name} is not about one class, and takes no options")
            return self.top_k_accuracy(int(top[1])) if top else self.log_loss()
        return self.predictions().metric(name, label, **options)

    def interval(
        self, metric: str, level: float = 0.95, *, label: Any = None, seed: int = 0, **options: Any
    ) -> Interval:
        """(low, high): where the metric of all such events lies, with confidence `level`."""
        from streamcm.accumulators import probability_intervals as intervals

        frozen, z = self.snapshot(), normal_quantile(level)
        value, auc = frozen.metric(metric, label, **options), _AUC.fullmatch(metric)
        if not (auc or (top := _TOP_K.fullmatch(metric)) or metric == LOG_LOSS):
            return frozen.predictions().interval(metric, level, label=label, seed=seed, **options)
        if np.ndim(value):
            raise InputError("an interval is for one value: give label=, or an average")
        if math.isnan(value):
            return Interval(math.nan, math.nan)
        if auc:
            place = None if label is None else self._place(as_label(label))
            average = options.get("average", auc[1])
            return intervals.of_auc(frozen._counts, place, average == "weighted", z, seed)
        if top:
            return intervals.of_top_k(frozen._counts, int(top[1]), z)
        return intervals.of_log_loss(frozen._counts, value, z, seed)

    def snapshot(self) -> ProbabilitySnapshot:
        """An immutable copy, which reads like this one."""
        return ProbabilitySnapshot._around(self._copied_counts())

    def report(self, digits: int = 4) -> str:
        """The report of the predictions, and the metrics of the probabilities."""
        from streamcm.display.score_report import probabilities_report

        return probabilities_report(self, digits)

    def __repr__(self) -> str:
        from streamcm.display.score_report import probabilities_repr

        return probabilities_repr(self)

    def _true_code(self, value: Any) -> int:
        if (label := as_label(value)) is None:
            return MISSING
        return IGNORED if label in self._counts.rules.ignore else self._place(label)

    def _place(self, label: Any) -> int:
        if label not in self._places:
            raise InputError(self._counts.rules.undeclared(label))
        return self._places[label]

    def _part(self, name: str) -> Entries:
        with self._lock:
            return self._settled().parts[name].entries()


class ProbabilitySnapshot(ClassProbabilities):
    """Immutable. It adds with `+`, and can be saved."""

    __slots__ = ()

    def update_many(self, y_true: Any, y_proba: Any, w: Any = None) -> None:
        raise TypeError("a snapshot cannot change")

    def merge(self, other: State) -> Self:
        raise TypeError("a snapshot cannot change; add to it with +")

    def __iadd__(self, other: State) -> Self:
        return self + other

    def snapshot(self) -> ProbabilitySnapshot:
        return self
