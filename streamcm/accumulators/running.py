"""Starts a matrix's running margins from its table, and tells them what passes the log by."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from streamcm.arrays import Array, viewed
from streamcm.counting.codes.vocabulary import Classes
from streamcm.counting.direct.integer_pairs import IntegerPairs
from streamcm.counting.direct.route import IntegerRoute
from streamcm.counting.entries import WEIGHT, Entries
from streamcm.counting.live import events
from streamcm.counting.live.log import BITS, IS_ATOMIC, LONGEST, Log
from streamcm.counting.live.margins import FAINT, FIRST, Margins, Ratio
from streamcm.counting.marks import UNOBSERVED
from streamcm.counting.retention.ledgers import DecayLedger, LastLedger
from streamcm.counting.rows import COLUMN, ROW, Rows
from streamcm.counting.table import Table
from streamcm.inputs.labels import can_be_a_key
from streamcm.metrics import margins as arrays
from streamcm.metrics.question import FEW_CLASSES, Question, ask

_EXACT_IN_FLOATS = 2**46  # events, even when they are summed over a few classes
_AS_AVERAGES = {
    "accuracy": ask("micro_recall"),
    "error_rate": ask("micro_fnr"),
    "balanced_accuracy": ask("macro_recall", zero_division=math.nan),
}


def keys_of(cells: Entries) -> Array:
    keys: Array = cells.codes[0].astype(np.int64) << BITS | cells.codes[1]
    return keys


class Running:
    """Hold the lock. Margins that are passed in have been begun."""

    _span: tuple[int, int] | None = None  # of the values that have `_codes`

    def __init__(self, table: Table, classes: Classes, route: IntegerRoute) -> None:
        self._route = route
        self._table, self._classes, self._rules = table, classes, table.settings.rules

    def recounted(self, log: Log) -> Margins | None:
        """Of a table that has every event before this log. None if they could not be exact."""
        ledger, classes = self._table.ledger, len(self._classes)
        if self._table.left_out[UNOBSERVED]:  # from a merged snapshot, whose metrics may be open
            return None
        counts, amounts = np.zeros((3, classes), np.int64), np.zeros((3, classes))
        for part in ledger.cells.frozen().chunks():
            counts += arrays.class_totals(part.codes[0], part.codes[1], part.events, classes)
            if WEIGHT in part.sums:
                amounts += arrays.class_totals(part.codes[0], part.codes[1], part.amounts, classes)
        amounts = amounts if ledger.cells.weighted else counts.astype(float)
        sizes = amounts.sum(axis=0)
        if ledger.n > _EXACT_IN_FLOATS or (ledger.decayed and (sizes[sizes > 0] < FAINT).any()):
            return None
        own, weighed = (np.append(each[::2].sum(axis=1), each.T) for each in (counts, amounts))
        margins = Margins(log, own, weighed, ledger.cells.weighted or ledger.decayed)
        margins.is_decayed = ledger.decayed
        self._reserve(margins)
        if isinstance(ledger, LastLedger):
            oldest = ledger.oldest(LONGEST - (room := ledger.window.n - ledger.n))
            margins.keep_last(room, keys_of(oldest), oldest.sum(WEIGHT))
        elif isinstance(ledger, DecayLedger):
            margins.decay(ledger.clock.half_life, ledger.clock.landmark, *ledger.quiet_span())
        return margins

    def _unaveraged(self) -> list[int]:
        codes = self._classes.codes
        return [codes[value] for value in (*self._rules.ignore, None) if value in codes]

    def take_new_classes(self, margins: Margins) -> None:
        """Before any event of theirs. This ends the margins."""
        self._reserve(margins)
        margins.end()

    def _reserve(self, margins: Margins) -> None:
        margins.reserve(len(self._classes))
        margins.leave_out_of_averages(self._unaveraged())

    def follow_rows(self, margins: Margins, rows: Rows) -> None:
        """A batch that the table has counted. This ends the margins, or leaves them behind."""
        if self._is_worth_following(margins.unread + rows.codes.shape[1]):
            kept = slice(None) if rows.all_count else rows.counted()
            self._reserve(margins)
            weights = None if rows.weights is None else rows.weights[kept]
            margins.add_many(rows.codes[ROW, kept], rows.codes[COLUMN, kept], weights, None, 0)

    def follow_values(
        self, margins: Margins, pairs: IntegerPairs, true: Array, predicted: Array, w: Array | None
    ) -> None:
        """The same for one that these pairs have."""
        if not self._rules.ignore and self._is_worth_following(margins.unread + len(true)):
            if self._span != (span := pairs.span):
                codes = self._route.codes(list(range(span[0], span[1] + 1)))
                self._span, self._codes = span, np.array(codes)
                self._reserve(margins)
            margins.add_many(true, predicted, w, self._codes, span[0])

    def _is_worth_following(self, rows: int) -> bool:
        """Or else recounting at the next read is the cheaper."""
        table = self._table
        is_few = rows <= 8192 or rows <= 8192 + min(len(self._classes) ** 2, table.events) // 2
        return is_few and IS_ATOMIC and table.settings.retention is None

    def answer(self, margins: Margins, question: Question, key: tuple[Any, Any, Any, Any]) -> Any:
        """`key` is the name, label, average and zero_division. None leaves it to the cells."""
        if (value := events.answer(margins, *key)) is not None:
            return value
        if (code := self._code(question, key[1])) is None:
            return None
        metric, plain = question.metric, _AS_AVERAGES.get(question.metric.name, question)
        if plain.coefficients and not (metric.is_count and plain.average) and can_be_a_key(key[1]):
            fill = math.nan if plain.omits_undefined else plain.undefined_in_average
            ratio = Ratio(
                list(plain.coefficients), plain.average or "", code, question.undefined, fill
            )
            ratio.is_count, margins.questions[key] = metric.is_count, ratio
            if (value := events.answer(margins, *key)) is not None:
                return value
        if margins.is_decayed:
            return None
        counts = viewed(margins.events, np.int64)[FIRST:].reshape(-1, 3)
        if metric.scope == "matrix" and not margins.is_weighted and len(counts) <= FEW_CLASSES:
            return (
                question.of_classes(counts.tolist(), int(margins.size()))
                if margins.size()
                else None
            )
        amounts = viewed(margins.amounts)[FIRST:].reshape(-1, 3) if margins.is_weighted else counts
        averaged: Any = counts.any(axis=1)
        averaged[self._unaveraged()] = False
        return arrays.Margins(*amounts.T, averaged).answer(question, code).item()  # type: ignore[call-arg]

    def _code(self, question: Question, label: object) -> int | None:
        """That of the class that it is about, or -1. None if that depends on which still occur."""
        rules, classes = self._rules, self._classes
        if not question.needs_class:
            return -1 if label is None else None
        if label is not None:
            is_plain = isinstance(label, int | str | np.integer)
            return classes.codes.get(label) if is_plain and rules.allows(label) else None  # type: ignore[arg-type]
        if not rules.has_positive(classes.values) or rules.like_positive(classes.values):
            return None
        return classes.codes.get(rules.positive_among((), question.name), -1)
