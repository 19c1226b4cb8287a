"""What a live matrix and a snapshot share: locked counts, merging, sizes and metrics."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from streamcm.accumulators.locked import LedgerState
from streamcm.accumulators.matrix_counts import MatrixCounts
from streamcm.accumulators.metric_methods import Average, MetricMethods
from streamcm.counting.class_rules import chosen_classes
from streamcm.counting.entries import WEIGHT
from streamcm.errors import InputError, shown
from streamcm.inputs.labels import Label
from streamcm.metrics.margins import Margins
from streamcm.metrics.question import Question, ask, check_averaged

if TYPE_CHECKING:
    from streamcm.accumulators.snapshot import Snapshot


class MatrixState(MetricMethods, LedgerState[MatrixCounts]):
    """Every read takes the lock, and sees the counts with all waiting events in them."""

    __slots__ = ()

    def snapshot(self) -> Snapshot:
        """An immutable copy of the present counts, which reads like this one."""
        from streamcm.accumulators.snapshot import Snapshot

        return Snapshot._around(self._copied_counts(windowed=False))

    @property
    def total_weight(self) -> float:
        """The weighted or decayed sum of the events."""
        with self._lock:
            return float(self._settled().margins().total)

    @property
    def labels(self) -> list[Label]:
        """The classes in declared order, else sorted."""
        with self._lock:
            return self._settled().labels()

    @property
    def unanswered(self) -> int:
        """How many of the events have no prediction, and count as misses."""
        with self._lock:
            return self._settled().unanswered()

    @property
    def positive(self) -> Label | None:
        """The class that binary metrics are about, or None if they need `label=`."""
        with self._lock:
            counts = self._settled()
            seen = counts.occurring()
            return (
                counts.rules.positive_among(seen, "") if counts.rules.has_positive(seen) else None
            )

    def __getitem__(self, cell: tuple[Any, Any]) -> float:
        if not isinstance(cell, tuple) or len(cell) != 2:
            raise InputError(f"name a cell as [true, predicted], not {shown(cell)}")
        with self._lock:
            counts = self._settled()
            (true, predicted), no_answer = cell, counts.classes.codes.get(None, -1)
            column = no_answer if predicted is None else counts.code_of(predicted)
            value = counts.ledger.cells.get([counts.code_of(true), column], WEIGHT)
            return value * counts.ledger.scale if counts.decayed else value

    __iter__ = None  # __getitem__ would otherwise make this look like a sequence

    def _answer(
        self,
        name: str,
        label: Any,
        average: Average | None,
        beta: float | None,
        zero_division: float | None,
        labels: Iterable[Any] | None,
    ) -> Any:
        question = ask(name, None if average == "binary" else average, beta, zero_division)
        if average is None and question.needs_class and label is None:
            return self._by_label(labels)[1].each_class(question)
        if labels is not None:
            check_averaged(question, label)
            return self._by_label(labels)[1].answer(question).item()
        keys: tuple[Any, ...] = ((name, label, average, beta, zero_division),)
        if label is None and beta is None and zero_division is None:
            is_full_name = average in (None, "binary") or name.startswith(f"{average}_")
            keys += (name if is_full_name else f"{average}_{name}",)
        with self._lock:
            return self._locked_answer(question, label, keys)

    def _locked_answer(self, question: Question, label: Any, keys: tuple[Any, ...]) -> Any:
        return self._settled().answer(question, label)

    def _by_label(self, chosen: Iterable[Any] | None = None) -> tuple[list[Label], Margins]:
        """Of all classes; or of the chosen ones, which join averages whether or not they occur."""
        with self._lock:
            counts = self._settled()
            labels = counts.labels() if chosen is None else chosen_classes(chosen, "labels")
            find = counts.classes.codes.get
            codes = [find(c, -1) if chosen is None else counts.code_of(c) for c in labels]
            by_code = counts.margins()
        # A class with no code, such as a 1 that has not come yet, takes the added value.
        parts = by_code.tp, by_code.fp, by_code.fn, by_code.averaged
        margins = Margins(*(np.append(p, p.dtype.type(0))[codes] for p in parts))
        margins.tn = np.append(by_code.tn, by_code.total)[codes]
        margins.averaged |= chosen is not None
        return labels, margins
