"""Metrics that are read after every event, at the cost of that event alone.

A follower is a generator. It starts from the totals of the counts, reads on in the tail,
which only grows, and yields the present value. It owns all that it changes, so it needs no
lock. Whenever it cannot be exact it ends, and the counts answer.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import fsum
from typing import Any

import numpy as np

from streamcm.accumulators.matrix_counts import MatrixCounts
from streamcm.accumulators.tail import CLASS_MASK, LONGEST_TAIL, as_events
from streamcm.counting.codes.vocabulary import CLASS_BITS
from streamcm.counting.retention.ledgers import DecayLedger, LastLedger
from streamcm.metrics.margins import Margins
from streamcm.metrics.question import FEW_CLASSES, Question

_DIAGONAL = CLASS_MASK + 2  # divides an event exactly when truth and prediction agree
_EXACT = 2.0**500  # floats times this are whole numbers, and those add without rounding
_RESIDUE = 1 / 1024  # rounding could show in a sum below this share of what was taken from it
_FAINT = 1e-100  # lighter weights are not whole even then, and under decay may soon be gone


def new_follower(
    counts: MatrixCounts, tail: list[Any], question: Question, label: Any
) -> Iterator[Any] | None:
    metric, few = question.metric, len(counts.classes) <= FEW_CLASSES
    if metric.scope == "ordinal" or (metric.uses_tn and not few):
        return None
    if (metric.is_count and counts.decayed) or question.omits_undefined:
        return None
    if (
        question.needs_class
        and label is None
        and (not counts.rules.has_positive(counts.classes.values) or counts.doubts_positive)
    ):
        return None  # which class is positive depends on those that still occur
    code = counts.chosen_code(question, label)
    only_adds = counts.ledger.window is None and not counts.ledger.cells.weighted
    if only_adds and set(map(type, tail)) <= {int}:
        if metric.name == "accuracy":
            hits = float(counts.ledger.cells.hits())
            return _growing_accuracy(tail, hits, float(counts.ledger.n))
        is_rate = not (metric.uses_tn or metric.is_count)
        if question.average == "macro" and few and is_rate and not counts.unaveraged:
            return _growing_macro(tail, counts.margins(), question)
    if metric.name == "accuracy" and counts.ledger.window is None and not counts.decayed:
        return _changing_accuracy(tail, counts.margins())
    if metric.name in ("accuracy", "error_rate"):
        return _one_class(Running(counts, tail, pooled=True), question, 0)
    running = Running(counts, tail, exact_only=metric.uses_tn or metric.is_count)
    if question.needs_class:
        return None if code < 0 else _one_class(running, question, code)
    if question.average == "macro" and few and not metric.uses_tn:
        return _macro(running, question)
    return _recomputed(running, question) if metric.uses_tn else _summed(running, question)


class Running:
    """Each class's tp, fp and fn as Python numbers.

    Pooled, every event is of class 0, and a wrong one is predicted as class 1.
    """

    def __init__(
        self,
        counts: MatrixCounts,
        tail: list[Any],
        *,
        exact_only: bool = False,
        pooled: bool = False,
    ) -> None:
        margins, ledger = counts.margins(scaled=False), counts.ledger
        # With few classes a new one ends the follower, as it can change which is positive.
        spare = [0] * (len(counts.classes) if len(counts.classes) > FEW_CLASSES else 0)
        self.tp, self.fp, self.fn = (
            part.tolist() + spare for part in (margins.tp, margins.fp, margins.fn)
        )
        if pooled:
            right, wrong = sum(self.tp), sum(self.fn)
            self.tp, self.fp, self.fn = [right, 0], [0, wrong], [wrong, 0]
        self._pooled, self.position = pooled, 0  # how much of the tail is in them
        self.ignored = set(counts.unaveraged)
        sizes = margins.tp + margins.fp + margins.fn
        weighs = sizes > 0
        self._faint = margins.weighted and bool((sizes[weighs] < _FAINT).any())
        self._decayed = counts.decayed
        self.weightless = set(np.flatnonzero(margins.averaged & ~weighs).tolist())
        self._tail, self._weighted, self._exact_only = tail, margins.weighted, exact_only
        self._occurring = np.flatnonzero(margins.averaged | weighs).tolist()
        self._room, self._leaving = 2**62, []
        self._boosts = ledger.clock.next_boosts() if isinstance(ledger, DecayLedger) else None
        if isinstance(ledger, LastLedger):
            self._room = ledger.window.n - ledger.n
            self._leaving = as_events(ledger.oldest(LONGEST_TAIL - self._room))
            self._whole_window = len(self._leaving) == ledger.n

    def changes(self) -> Iterator[list[int]]:
        """Catch up with the tail, and yield the classes that changed: at first, all of them."""
        tp, fp, fn, tail = self.tp, self.fp, self.fn, self._tail
        weighted, room, leaving = self._weighted, self._room, self._leaving
        changed, position, step, removed = self._occurring, 0, 1, 0.0
        boosts = self._boosts
        if self._faint or (weighted and self._exact_only):
            return
        while True:
            while position < len(tail):
                if step == 1:
                    event = tail[position]
                elif position - room < len(leaving):
                    event = leaving[position - room]
                elif self._whole_window:
                    event = tail[position - room - len(leaving)]
                else:
                    return
                weight: float = step
                if type(event) is tuple:
                    event, weight = event[0], event[1] * step
                    if type(weight) is float:
                        if self._exact_only:
                            return
                        weighted = True
                        if -_FAINT < weight < _FAINT:
                            if weight or self._decayed:
                                return
                            self.weightless |= {event >> CLASS_BITS, event & CLASS_MASK}
                if boosts is not None:
                    if not (boost := next(boosts, 0.0)):
                        return
                    weight *= boost
                true, predicted = event >> CLASS_BITS, event & CLASS_MASK
                if self._pooled:
                    true, predicted = 0, int(true != predicted)
                changed.append(true)
                if true == predicted:
                    tp[true] += weight
                else:
                    fn[true] += weight
                    fp[predicted] += weight
                    changed.append(predicted)
                if weighted and (step < 0 or weight < 0):
                    removed -= weight
                    left = tp[true] if true == predicted else min(fn[true], fp[predicted])
                    if left <= removed * _RESIDUE:
                        return
                if position >= room and step == 1:
                    step = -1  # the window is full, so its oldest event leaves
                else:
                    step = 1
                    position += 1
            self.position = position
            yield changed
            changed = []


# The commonest reads, without a window. They count in floats, which Python adds and divides
# faster than integers.


def _growing_accuracy(tail: list[int], right: float, total: float) -> Iterator[float]:
    position, diagonal = 0, _DIAGONAL
    while True:
        end = len(tail)
        while position < end:
            if not tail[position] % diagonal:
                right += 1.0
            total += 1.0
            position += 1
        yield right / total


def _changing_accuracy(tail: list[Any], margins: Margins) -> Iterator[float]:
    """With weights or reverts too."""
    right, wrong = (float(margins.sum(part)) for part in (margins.tp, margins.fn))
    position, weighted, residue = 0, margins.weighted, 0.0
    while True:
        end = len(tail)
        while position < end:
            event, weight = tail[position], 1.0
            if type(event) is tuple:
                event, weight = event
                weighted = weighted or weight != -1
            if event % _DIAGONAL:
                wrong = left = wrong + weight
            else:
                right = left = right + weight
            if weighted and weight < 0.0:
                residue -= weight * _RESIDUE
                if left <= residue:
                    return
            position += 1
        yield right / (right + wrong)


def _growing_macro(tail: list[int], margins: Margins, question: Question) -> Iterator[float]:
    tp, fp, fn = (part.astype(float).tolist() for part in (margins.tp, margins.fp, margins.fn))
    formula, undefined = question.formula, question.undefined_in_average
    by_class = {}
    for code in np.flatnonzero(margins.averaged).tolist():
        top, bottom = formula(tp[code], fp[code], fn[code], 0.0)
        by_class[code] = top / bottom if bottom else undefined
    values = by_class.values()
    while not tail:
        yield fsum(values) / len(by_class)
    # This waits at the end of the tail, since passing it would finish the loop for good.
    for position, event in enumerate(tail, 1):
        true, code = event >> CLASS_BITS, event & CLASS_MASK
        if true == code:
            tp[true] += 1.0
        else:
            fn[true] += 1.0
            fp[code] += 1.0
            top, bottom = formula(tp[code], fp[code], fn[code], 0.0)
            by_class[code] = top / bottom if bottom else undefined
        top, bottom = formula(tp[true], fp[true], fn[true], 0.0)
        by_class[true] = top / bottom if bottom else undefined
        while position == len(tail):
            yield fsum(values) / len(by_class)


def _one_class(running: Running, question: Question, code: int) -> Iterator[float]:
    tp, fp, fn, tn = running.tp, running.fp, running.fn, 0
    formula, uses_tn, is_count = question.formula, question.metric.uses_tn, question.gives_count
    for _ in running.changes():
        if uses_tn:
            tn = sum(tp) + sum(fn) - tp[code] - fp[code] - fn[code]
        top, bottom = formula(tp[code], fp[code], fn[code], tn)
        yield top if is_count else top / bottom if bottom else question.undefined


def _macro(running: Running, question: Question) -> Iterator[float]:
    tp, fp, fn = running.tp, running.fp, running.fn
    formula, ignored = question.formula, running.ignored
    by_class: dict[int, float] = {}
    values = by_class.values()
    for changed in running.changes():
        for code in changed:
            top, bottom = formula(tp[code], fp[code], fn[code], 0)
            if ignored and code in ignored:
                continue
            if bottom and not question.metric.is_count:
                by_class[code] = top / bottom
            elif tp[code] or fp[code] or fn[code] or code in running.weightless:
                by_class[code] = top if bottom else question.undefined_in_average
            else:
                by_class.pop(code, None)
        yield fsum(values) / len(by_class)


def _summed(running: Running, question: Question) -> Iterator[float]:
    """Keeps the sum of each term over the classes, however many they are."""
    tp, fp, fn = running.tp, running.fp, running.fn
    ignored = running.ignored if question.average else ()
    nothing = [0] * len(question.terms(0, 0, 0, 0))
    sums, columns = nothing.copy(), range(len(nothing))
    by_class = [nothing] * len(tp)
    for changed in running.changes():
        for code in changed:
            old, new = by_class[code], nothing
            if (tp[code] or fp[code] or fn[code] or code in running.weightless) and (
                code not in ignored
            ):
                new = [int(t * _EXACT) for t in question.terms(tp[code], fp[code], fn[code], 0)]
            by_class[code] = new
            for column in columns:
                sums[column] += new[column] - old[column]
        top, bottom = question.finish(*[total / _EXACT for total in sums])
        yield int(top) if question.gives_count else top / bottom


def _recomputed(running: Running, question: Question) -> Iterator[float]:
    """Every event changes every class's tn, so there is nothing to keep."""
    ignored = running.ignored if question.average else ()
    for _ in running.changes():
        total = sum(running.tp) + sum(running.fn)
        by_code = enumerate(zip(running.tp, running.fp, running.fn, strict=True))
        joining = [row for code, row in by_code if any(row) and code not in ignored]
        if not joining:
            return
        yield question.of_classes(joining, total)
