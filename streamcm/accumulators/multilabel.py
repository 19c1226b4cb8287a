"""The matrix for events that each have a set of labels."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from streamcm.accumulators.state import Accumulator, Frozen, Single
from streamcm.arrays import Array
from streamcm.counting.class_rules import ClassRules, chosen_classes
from streamcm.counting.holder import held, holding
from streamcm.counting.live.events import LiveSets
from streamcm.counting.live.log import BITS, MASK
from streamcm.counting.retention.windows import Decay, Last
from streamcm.counting.rows import Rows
from streamcm.counting.settings import Settings
from streamcm.counting.table import Checked, Table
from streamcm.errors import InputError
from streamcm.inputs.labels import Label
from streamcm.inputs.set_columns import as_sets
from streamcm.kinds.groups.label_sets import LabelSetGroups
from streamcm.kinds.sets import SetKind, SetReading
from streamcm.metrics.intervals import Interval, normal_quantile
from streamcm.metrics.margins import one_against_rest
from streamcm.metrics.multilabel import ask_of_sets
from streamcm.metrics.question import check_averaged, class_question
from streamcm.runtime.interrupts import uninterrupted

if TYPE_CHECKING:
    import pyarrow as pa


class MultilabelReads(Single):
    """What a live multilabel matrix and its snapshot share."""

    def _groups(self) -> tuple[list[Label], LabelSetGroups]:
        whole = self._whole()
        return whole.reading.labels, whole.sets

    def snapshot(self) -> MultilabelSnapshot:
        """An immutable copy of the present counts, which reads like this one."""
        return holding(MultilabelSnapshot, self._frozen())

    @property
    def labels(self) -> list[Label]:
        """The labels in declared order, else sorted."""
        return list(self._whole().reading.labels)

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
        known, groups = self._groups()
        if labels is not None:
            check_averaged(question, label)
            rows = [self._row(each, known) for each in chosen_classes(labels, "labels")]
            return groups.counts.margins_of(np.array(rows)).answer(question).item()
        if label is None and question.needs_class:
            raise InputError(
                f"{name} is about one label: choose it with label=, or average, as in "
                f"'micro_{name}', 'macro_{name}' or 'samples_{name}'"
            )
        if label is not None and not question.needs_class:
            raise InputError(f"{name} is not about one label, so it takes no label=")
        return groups.counts.answer(
            question, -1 if label is None else self._row(label, known)
        ).item()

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
        frozen, z = self.snapshot(), normal_quantile(level)
        if math.isnan(frozen.metric(metric, label, average, beta)) or not frozen.n:
            return Interval(math.nan, math.nan)
        whole = frozen._whole()
        assert isinstance(whole.reading, SetReading)
        row = -1 if label is None else self._row(label, whole.reading.labels)
        groups = whole.reading.groups(whole.evidence)
        return groups.interval(ask_of_sets(metric, average, beta), row, z, seed).only()

    def __getitem__(self, label: Any) -> Array:
        """One label's matrix, [[TN, FP], [FN, TP]]."""
        known, groups = self._groups()
        return _matrices(*groups.counts.margins.of_class(self._row(label, known))).reshape(2, 2)

    __iter__ = None  # __getitem__ would otherwise make this look like a sequence

    def _row(self, value: object, known: list[Label]) -> int:
        label = self.settings.rules.label_of(value, known[0] if known else None, "label")
        return known.index(label) + 1 if label in known else -1

    def to_numpy(self) -> Array:
        """Each label's [[TN, FP], [FN, TP]], shaped (labels, 2, 2), in the order of `labels`."""
        return _matrices(*self._groups()[1].outcomes())

    def per_class(
        self,
        metrics: Sequence[str] = ("precision", "recall", "f1"),
        zero_division: float | None = None,
    ) -> pa.Table:
        """A row for each label: label, support and the metrics."""
        import pyarrow as pa

        from streamcm.inputs.arrow import to_arrow, values_to_arrow

        labels, groups = self._groups()
        tp, fp, fn, tn = groups.outcomes()
        columns = {"label": values_to_arrow(labels), "support": to_arrow(tp + fn)}
        for name in [metrics] if isinstance(metrics, str) else metrics:
            question = class_question(name, zero_division)
            columns[name] = to_arrow(one_against_rest(question, tp, fp, fn, tn))
        return pa.Table.from_arrays(list(columns.values()), list(columns))

    def report(self, digits: int = 4) -> str:
        """The counts and metrics of each label, their averages, and what was left out."""
        from streamcm.display.report import multilabel_report

        return multilabel_report(self, digits)

    def __repr__(self) -> str:
        from streamcm.display.report import multilabel_repr

        return multilabel_repr(self)


class MultilabelSnapshot(Frozen, MultilabelReads):
    """Immutable. It reads like a `MultilabelMatrix`, adds with `+`, and can be saved."""

    _saved_as = "MultilabelSnapshot"


class MultilabelMatrix(MultilabelReads, Accumulator, LiveSets):
    """A binary confusion matrix for each label, and the metrics of whole sets.

    >>> tags = MultilabelMatrix()
    >>> tags.update({"cat", "sofa"}, {"cat"})
    >>> tags.update_many([["dog"]], [["dog"]])
    >>> tags.metric("subset_accuracy"), tags.metric("micro_f1")
    (0.5, 0.8)

    labels:  the labels, in order, which is also that of an indicator array's columns.
    window:  `Last(n)` or `Decay(half_life)`; by default every event counts.
    missing: "skip" leaves out events with None or NaN, which are otherwise refused.
    """

    _saved_as = "MultilabelMatrix"

    def __init__(
        self,
        *,
        labels: Iterable[Any] | None = None,
        window: Last | Decay | None = None,
        missing: str = "raise",
    ) -> None:
        rules = ClassRules.checked(labels=labels, missing=missing)
        self._start(Table(SetKind(Settings.alone(rules, window, pred="y_pred", multilabel=True))))

    def update_many(self, y_true: Any, y_pred: Any, w: Any = None, t: Any = None) -> None:
        """Count columns of sets or lists, or indicator arrays. If it is refused, none counts."""
        rows = self._rows_of(as_sets(y_true, "y_true"), as_sets(y_pred, "y_pred"), w)
        if self.window or t is not None or not self._added_totals(rows):
            self._add_rows(rows, t)

    def revert(self, y_true: Any, y_pred: Any, w: float = 1) -> None:
        """Take back one event, with the weight that it was counted with."""
        self._revert(y_true, y_pred, w)

    @uninterrupted
    def _added_totals(self, rows: Rows) -> bool:
        """Indicator arrays need no cell for each event's labels, only their totals."""
        (true, predicted), events = rows.columns.values(), rows.codes.shape[1]
        with held(self) as table:
            assert isinstance(table.kind, SetKind)
            with table.growing():
                totals = table.kind.sets.totals(true, predicted, rows.weights) if events else None
            if totals is not None:
                self._changed()
                table.add_entries(totals, events)
            return totals is not None

    def _learn(self, values: Mapping[str, Any], event: Checked) -> None:
        kind = self._table.kind
        assert isinstance(kind, SetKind)
        if not self._log.is_timed:
            *keys, whole = event.keys
            self._rows |= {kind.labels.values[key >> BITS]: key & ~MASK for key in keys}
            self._columns[kind.sets.columns.values[whole]] = whole


def _matrices(tp: Array, fp: Array, fn: Array, tn: Array) -> Array:
    return np.stack([tn, fp, fn, tp], axis=-1).reshape(-1, 2, 2)
