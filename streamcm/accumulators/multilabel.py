"""The matrix for events that each have a set of labels."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from streamcm.accumulators.base import Accumulator
from streamcm.accumulators.locked import LockedState
from streamcm.accumulators.matrix_reads import class_question, tally_of
from streamcm.accumulators.multilabel_counts import MultilabelCounts
from streamcm.arrays import Array
from streamcm.counting.class_rules import ClassRules, chosen_classes
from streamcm.errors import InputError, shown
from streamcm.inputs.labels import Label
from streamcm.metrics.intervals import Interval, normal_quantile
from streamcm.metrics.margins import one_against_rest
from streamcm.metrics.multilabel import SetCounts, ask_of_sets
from streamcm.metrics.question import check_averaged

if TYPE_CHECKING:
    import pyarrow as pa


class MultilabelReads(LockedState[MultilabelCounts]):
    """What a live multilabel matrix and its snapshot share."""

    __slots__ = ()

    def _reading(self) -> tuple[list[Label], SetCounts]:
        with self._lock:
            return self._counts.reading()

    def snapshot(self) -> MultilabelSnapshot:
        """An immutable copy of the present counts, which reads like this one."""
        return MultilabelSnapshot._around(self._copied_counts())

    @property
    def n(self) -> int:
        """The number of events."""
        with self._lock:
            return self._counts.n

    @property
    def total_weight(self) -> float:
        """The weighted sum of the events."""
        return float(self._reading()[1].total_weight[0])

    @property
    def unanswered(self) -> int:
        """In a monitor's snapshot, the events whose prediction was missing or undeclared."""
        return int(self._reading()[1].unanswered[0])

    @property
    def weighted(self) -> bool:
        """Whether the cells hold weights rather than plain counts."""
        return self._reading()[1].amounts.dtype.kind == "f"

    @property
    def labels(self) -> list[Label]:
        """The labels in declared order, else sorted."""
        return list(self._reading()[0])

    @property
    def tally(self) -> dict[str, int]:
        """The events received, those counted, and the rest by reason."""
        with self._lock:
            return tally_of(self._counts.n, {"missing": self._counts.skipped})

    def metric(
        self,
        name: str,
        label: Any = None,
        average: str | None = None,
        beta: float | None = None,
        zero_division: float | None = None,
        labels: Iterable[Any] | None = None,
    ) -> Any:
        """A metric by name: "subset_accuracy", "micro_f1", "samples_f1", or "f1" for `label`."""
        question = ask_of_sets(name, average, beta, zero_division)
        if labels is not None:
            check_averaged(question, label)
            frozen = self.snapshot()
            rows = [frozen._counts_and_row(each)[1] for each in chosen_classes(labels, "labels")]
            return frozen._reading()[1].margins_of(np.array(rows)).answer(question).item()
        if label is None and question.needs_class:
            raise InputError(
                f"{name} is about one label: choose it with label=, or average, as in "
                f"'micro_{name}', 'macro_{name}' or 'samples_{name}'"
            )
        if label is not None and not question.needs_class:
            raise InputError(f"{name} is not about one label, so it takes no label=")
        counts, row = self._counts_and_row(label)
        return counts.answer(question, row).item()

    def interval(
        self,
        metric: str,
        level: float = 0.95,
        *,
        label: Any = None,
        average: str | None = None,
        beta: float | None = None,
        seed: int = 0,
    ) -> Interval:
        """(low, high): where the metric of all such events lies, with confidence `level`."""
        from streamcm.kinds.groups.label_sets import LabelSetGroups

        frozen, z = self.snapshot(), normal_quantile(level)
        if math.isnan(frozen.metric(metric, label, average, beta)) or not frozen.n:
            return Interval(math.nan, math.nan)
        row = frozen._counts_and_row(label)[1]
        with frozen._lock:
            labels, triples, cells = frozen._counts.contents()
        groups = LabelSetGroups(cells.as_one_group(), triples, len(labels))
        return groups.interval(ask_of_sets(metric, average, beta), row, z, seed).only()

    def __getitem__(self, label: Any) -> Array:
        """One label's matrix, [[TN, FP], [FN, TP]]."""
        if label is None:
            raise _never_a_label(label)
        counts, row = self._counts_and_row(label)
        return _matrices(*counts.margins.of_class(row)).reshape(2, 2)

    __iter__ = None  # __getitem__ would otherwise make this look like a sequence

    def _counts_and_row(self, value: Any) -> tuple[SetCounts, int]:
        with self._lock:
            labels, counts = self._counts.reading()
            if value is None:
                return counts, -1
            label = self._counts.label_of(value)
        if label is None:
            raise _never_a_label(value)
        return counts, labels.index(label) + 1 if label in labels else -1

    def _by_label(self) -> tuple[list[Label], Array]:
        """The labels, and their rows tp, fp, fn and tn."""
        labels, counts = self._reading()
        margins = counts.margins
        outcomes = np.zeros((4, len(labels) + 1), margins.tp.dtype)
        outcomes[3] = counts.total_weight
        outcomes[:, margins.codes] = margins.tp, margins.fp, margins.fn, margins.tn
        return labels, outcomes[:, 1:]

    def to_numpy(self) -> Array:
        """Each label's [[TN, FP], [FN, TP]], shaped (labels, 2, 2), in the order of `labels`."""
        return _matrices(*self._by_label()[1])

    def per_class(
        self,
        metrics: Sequence[str] = ("precision", "recall", "f1"),
        zero_division: float | None = None,
    ) -> pa.Table:
        """A row for each label: label, support and the metrics."""
        import pyarrow as pa

        from streamcm.inputs.arrow import to_arrow, values_to_arrow

        labels, (tp, fp, fn, tn) = self._by_label()
        columns = {"label": values_to_arrow(labels), "support": to_arrow(tp + fn)}
        for name in [metrics] if isinstance(metrics, str) else metrics:
            question = class_question(name, zero_division)
            columns[name] = to_arrow(one_against_rest(question, tp, fp, fn, tn))
        return pa.Table.from_arrays(list(columns.values()), list(columns))

    def report(self, digits: int = 4) -> str:
        """The counts and metrics of each label, their averages, and what was left out."""
        from streamcm.display.multilabel import multilabel_report

        return multilabel_report(self, digits)

    def __repr__(self) -> str:
        from streamcm.display.multilabel import multilabel_repr

        return multilabel_repr(self)


class MultilabelSnapshot(MultilabelReads):
    """Immutable. It reads like a `MultilabelMatrix`, adds with `+`, and can be saved."""

    __slots__ = ()

    def __init__(self, *arguments: Any) -> None:
        raise TypeError("a MultilabelSnapshot comes from an accumulator's snapshot()")

    def snapshot(self) -> MultilabelSnapshot:
        return self


class MultilabelMatrix(MultilabelReads, Accumulator):
    """A binary confusion matrix for each label, and the metrics of whole sets.

    >>> tags = MultilabelMatrix()
    >>> tags.update({"cat", "sofa"}, {"cat"})
    >>> tags.update_many([["dog"]], [["dog"]])
    >>> tags.metric("subset_accuracy"), tags.metric("micro_f1")
    (0.5, 0.8)

    labels:  the labels, in order, which is also that of an indicator array's columns.
    missing: "skip" leaves out events with None or NaN, which are otherwise refused.
    """

    __slots__ = ()

    def __init__(self, *, labels: Iterable[Any] | None = None, missing: str = "raise") -> None:
        self._start(MultilabelCounts(ClassRules.checked(labels=labels, missing=missing)))

    def update(self, y_true: Any, y_pred: Any, w: float = 1) -> None:
        """Count one event. Each side is a set or a list of labels, or {label: bool}."""
        with self._lock:
            self._counts.add_one(y_true, y_pred, w)

    def update_many(self, y_true: Any, y_pred: Any, w: Any = None) -> None:
        """Count columns of sets or lists, or indicator arrays. If it is refused, none counts."""
        with self._lock:
            self._counts.add_many(y_true, y_pred, w)


def _matrices(tp: Array, fp: Array, fn: Array, tn: Array) -> Array:
    return np.stack([tn, fp, fn, tp], axis=-1).reshape(-1, 2, 2)


def _never_a_label(value: Any) -> InputError:
    return InputError(f"{shown(value)} is a missing value, which is never a label")
