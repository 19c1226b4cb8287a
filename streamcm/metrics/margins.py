"""Per-class tp, fp, fn and tn for any number of matrices, and the metrics that follow."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from streamcm.arrays import Array, ratio
from streamcm.metrics.formulas import N
from streamcm.metrics.question import Question


class Margins:
    """Arrays shaped (..., classes). `averaged` marks the classes that join averages."""

    def __init__(self, tp: Array, fp: Array, fn: Array, averaged: Array) -> None:
        self.tp, self.fp, self.fn, self.averaged = tp, fp, fn, averaged
        self.weighted = tp.dtype.kind == "f"

    def sum(self, values: Array) -> N:
        """Add up each matrix's classes."""
        if values.ndim == 1 and values.dtype.kind == "f":
            # Correctly rounded, so the order in which classes arrived cannot show.
            return math.fsum(values.tolist())
        return values.sum(axis=-1)

    def spread(self, values: N) -> Array:
        """Repeat each matrix's value for its classes."""
        return np.asarray(values)[..., None]

    @cached_property
    def codes(self) -> Array:
        return np.arange(self.tp.shape[-1])

    @cached_property
    def total(self) -> N:
        return self.sum(self.tp + self.fn)

    @cached_property
    def tn(self) -> Array:
        if not self.weighted:
            tn: Array = self.spread(self.total) - self.tp - self.fp - self.fn
            return tn
        # Subtracting from the total would leave rounding residue where the answer is 0/0.
        not_true = self._other_classes(self.tp + self.fn)
        not_predicted = self._other_classes(self.tp + self.fp)
        tn = np.where(not_true < not_predicted, not_true - self.fp, not_predicted - self.fn)
        return tn.clip(min=0)

    def _other_classes(self, values: Array) -> Array:
        total = self.spread(self.total)
        dominant = values > 0.75 * total
        return np.where(dominant, self.spread(self.sum(values * ~dominant)), total - values)

    def of_class(self, code: int) -> tuple[N, N, N, N]:
        """One class's tp, fp, fn and tn in each matrix; all is tn where the class is absent."""
        chosen = self.codes == code
        tp, fp, fn, tn = (self.sum(part * chosen) for part in (self.tp, self.fp, self.fn, self.tn))
        return tp, fp, fn, np.where(self.sum(chosen) > 0, tn, self.total)

    def each_class(self, question: Question) -> Array:
        return one_against_rest(question, self.tp, self.fp, self.fn, self._tn_for(question))

    def answer(self, question: Question, code: int = -1) -> Array:
        """One value a matrix. `code` is the class, for a question that needs one."""
        if question.needs_class:
            return one_against_rest(question, *self.of_class(code))
        parts = [self.tp, self.fp, self.fn, self._tn_for(question)]
        if question.metric.scope == "matrix" and question.metric.uses_tn:
            # Products of counts overflow; scaling by a power of two loses nothing.
            exponent = self.spread(-np.frexp(self.total)[1])
            parts = [np.ldexp(part, exponent) for part in parts]
        elif question.average == "micro" and np.any(self.total >= 2**62 // (len(self.codes) + 1)):
            parts = [part * 1.0 for part in parts]  # their sums over classes could overflow
        terms = question.terms(*parts)
        if question.average:
            terms = tuple(term * self.averaged for term in terms)
        return _divided(question, *question.finish(*map(self.sum, terms)))

    def _tn_for(self, question: Question) -> N:
        return self.tn if question.metric.uses_tn else 0


class RaggedMargins(Margins):
    """Many matrices laid end to end, each holding only the classes that occur in it."""

    def __init__(
        self, tp: Array, fp: Array, fn: Array, averaged: Array, codes: Array, starts: Array
    ) -> None:
        super().__init__(tp, fp, fn, averaged)
        self.codes, self._starts = codes, starts
        self._lengths = np.diff(starts, append=len(tp))

    def sum(self, values: Array) -> N:
        return np.add.reduceat(values, self._starts, dtype=np.result_type(values, np.int64))

    def spread(self, values: N) -> Array:
        return np.repeat(values, self._lengths)


def one_against_rest(question: Question, tp: N, fp: N, fn: N, tn: N) -> Array:
    return _divided(question, *question.formula(tp, fp, fn, tn))


def _divided(question: Question, numerator: N, denominator: N) -> Array:
    if question.gives_count:
        return np.asarray(numerator)
    return ratio(numerator, denominator, question.undefined)


def class_totals(true: Array, predicted: Array, amounts: Array, slots: int) -> Array:
    """Rows tp, fp and fn, for cells whose classes are given as slots."""
    totals, missed = np.zeros((3, slots), amounts.dtype), amounts * (true != predicted)
    np.add.at(totals[0], true, amounts - missed)
    np.add.at(totals[1], predicted, missed)
    np.add.at(totals[2], true, missed)
    return totals
