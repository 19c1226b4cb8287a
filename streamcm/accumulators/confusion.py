"""The confusion matrix that counts events as they come."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np

from streamcm.accumulators.base import Accumulator
from streamcm.accumulators.existing import counts_from_matrix
from streamcm.accumulators.followers import new_follower
from streamcm.accumulators.matrix_counts import MatrixCounts
from streamcm.accumulators.metric_methods import NO_QUICK_ANSWER
from streamcm.accumulators.river_protocol import RiverProtocol
from streamcm.counting.class_rules import ClassRules
from streamcm.counting.direct.integer_pairs import COUNTABLE, WEIGHABLE
from streamcm.counting.retention.windows import Decay, Last
from streamcm.inputs.labels import can_be_a_key
from streamcm.inputs.plain_columns import plain_column, plain_converter
from streamcm.metrics.question import Question

_SHORT_TAIL = 256
_ARRAY = np.ndarray


class ConfusionMatrix(RiverProtocol, Accumulator):
    """Counts of (true, predicted) pairs, with every label metric readable at any time.

    >>> cm = ConfusionMatrix(positive="spam")
    >>> cm.update("spam", "ham")
    >>> cm.update_many(["spam", "ham", "spam"], ["spam", "ham", "spam"])
    >>> cm.accuracy(), cm.precision(), cm["spam", "ham"]
    (0.75, 1.0, 1)

    positive: the class that binary metrics are about; 1 if the classes are 0 and 1.
    labels:   the classes, in order. Others are refused.
    window:   `Last(n)` or `Decay(half_life)`; by default every event counts.
    ignore:   a true class, or several, whose events are dropped.
    missing:  None and NaN are refused by default. "wrong" counts an empty or undeclared
              prediction as a miss, and "skip" leaves out events that lack either value.
    """

    __slots__ = ()

    def __init__(
        self,
        *,
        positive: Any = None,
        labels: Iterable[Any] | None = None,
        window: Last | Decay | None = None,
        ignore: Any = None,
        missing: str = "raise",
    ) -> None:
        self._start(MatrixCounts(ClassRules.checked(positive, labels, ignore, missing), window))

    @classmethod
    def from_matrix(
        cls, matrix: Any, labels: Iterable[Any] | None = None, **settings: Any
    ) -> ConfusionMatrix:
        """Start from counts whose rows are true classes: `labels`, or else 0, 1, 2 and so on."""
        return cls._around(counts_from_matrix(matrix, labels, **settings))

    def update_many(self, y_true: Any, y_pred: Any, w: Any = None, t: Any = None) -> None:
        """Count a batch: lists, NumPy, Arrow, pandas or Polars. If it is refused, none counts."""
        if type(y_true) is not _ARRAY and type(y_true) is not list:
            plain = plain_converter(type(y_true))
            y_pred = (plain if type(y_pred) is type(y_true) else plain_column)(y_pred)
            y_true, w = plain(y_true), w if w is None else plain_column(w)
        with self._lock:
            pairs = self._batches.pairs
            if (
                pairs is not None
                and t is None
                and type(y_true) is type(y_pred) is _ARRAY
                and y_true.ndim == 1 == y_pred.ndim
                and len(y_true) == len(y_pred)
                and y_true.dtype in COUNTABLE
                and y_pred.dtype in COUNTABLE
                and (
                    w is None
                    or (type(w) is _ARRAY and w.shape == y_true.shape and w.dtype in WEIGHABLE)
                )
                and not (self._tail and pairs.keeps_order)
                and pairs.add(y_true, y_pred, w)
            ):
                return  # while there are pairs, there are no followers
            short = self._batches.short_lists(y_true, y_pred) if w is None and t is None else None
            if short and self._joined_the_tail(*short):
                return
            self._followers = {}
            window = self._counts.ledger.window
            if window is not None:
                self._settled()  # order matters
            self._batches.add(y_true, y_pred, w, t)
            if short and not (isinstance(window, Decay) and window.by_time):
                codes = self._counts.classes.codes
                for value in chain(*short):
                    if type(value) in (int, str) and value in codes:
                        self._know(value, codes[value])
            self._drop_expired_classes()

    def advance(self, t: Any) -> None:
        """Under decay by time, let the clock run on to `t`, however far that is."""
        with self._lock:
            self._settled().ledger.run_on_to(t)
            self._followers = {}

    def _locked_answer(self, question: Question, label: Any, keys: tuple[Any, ...]) -> Any:
        watched = self._followers or 0 < len(self._tail) <= _SHORT_TAIL
        if watched and self._by_value is None and not self._batches.are_waiting:
            follower = new_follower(self._counts, self._tail, question, label)
            if follower is not None and can_be_a_key(label):
                try:
                    value = next(follower)
                except NO_QUICK_ANSWER:
                    pass
                else:
                    self._followers.update(dict.fromkeys(keys, follower))
                    return value
        if self._tail or self._counters:
            self._settled()
        value = self._batches.answer(question, label)
        return self._settled().answer(question, label) if value is None else value
