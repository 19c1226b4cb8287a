"""The counts of one confusion matrix with their classes, and the answers that they give."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamcm.accumulators.base import check_room, check_same_settings
from streamcm.accumulators.class_rules import ClassRules
from streamcm.accumulators.ledgers import DecayLedger, Ledger, new_ledger
from streamcm.accumulators.windows import Decay, Last, check_window_merges
from streamcm.counting.entries import Entries
from streamcm.counting.labels import Label, as_label
from streamcm.counting.pair_cells import PairCells
from streamcm.errors import InputError, shown
from streamcm.metrics.margins import Array, Margins
from streamcm.metrics.ordinal import ordinal_kappa
from streamcm.metrics.question import Question

# A decayed class below this weight is gone: any lighter, and floats lose their precision.
FADED = 1e-280


class MatrixCounts:
    """Not thread-safe: its owner holds the lock."""

    def __init__(self, rules: ClassRules, window: Last | Decay | None = None) -> None:
        self.rules = rules
        self.classes = rules.new_classes()
        self.ignored = [self.classes.codes[value] for value in rules.ignore]
        self._room = len(self.classes)
        self.ledger: Ledger[PairCells] = new_ledger(window, PairCells, self._room, self._room)
        self.left_out: Counter[str] = Counter()
        self.decayed = isinstance(window, Decay)
        self.heaviest_reverted = 0.0

    def reserve(self) -> None:
        """Call after classes have joined."""
        if len(self.classes.values) > self._room:
            self._room = 1 << (len(self.classes) - 1).bit_length()
            self.ledger.reserve(self._room, self._room)

    def recoded(self, values: Sequence[Label], entries: Entries) -> Entries:
        """Entries whose codes point into `values`, under our codes. New classes join, or none."""
        used = np.zeros(len(values), bool)
        used[entries.codes] = True
        codes = np.zeros(len(values), np.int32)
        known = len(self.classes)
        try:
            codes[used] = [self.classes.code(values[c]) for c in np.flatnonzero(used).tolist()]
        except InputError:
            self.classes.truncate(known)
            raise
        self.reserve()
        return Entries(codes.take(entries.codes), entries.counts, entries.sums)

    def copy(self, *, windowed: bool = True) -> MatrixCounts:
        """Classes that no longer occur are dropped. Without the window, the present counts."""
        twin = MatrixCounts(self.rules)
        if windowed:
            twin.ledger = self.ledger.like(twin._room, twin._room)
        twin.ledger.expired = self.ledger.expired
        entries = self.ledger.contents() if windowed else self.ledger.present()
        twin.ledger.add(twin.recoded(self.classes.values, entries))
        twin.left_out, twin.decayed = self.left_out.copy(), self.decayed
        twin.heaviest_reverted = self.heaviest_reverted
        return twin

    def absorb(self, other: MatrixCounts) -> None:
        check_window_merges(self.ledger.window)
        check_window_merges(other.ledger.window)
        if (self.rules, self.ledger.window) != (other.rules, other.ledger.window):
            check_same_settings(self.settings(), other.settings())
        check_room(self.ledger.n + other.ledger.n)
        entries = self.recoded(other.classes.values, other.ledger.present())
        if isinstance(self.ledger, DecayLedger) and isinstance(other.ledger, DecayLedger):
            self.ledger.add_decayed(entries, other.ledger.clock.now)
        else:
            self.ledger.add(entries)
        self.ledger.expired += other.ledger.expired
        self.left_out.update(other.left_out)
        self.decayed |= other.decayed

    def settings(self) -> dict[str, Any]:
        return {**self.rules.as_settings(), "window": self.ledger.window}

    def occurring(self) -> list[Label]:
        events = self.ledger.cells.totals().events
        return [self.classes.values[c] for c in np.flatnonzero(events.any(axis=0)).tolist()]

    def labels(self) -> list[Label]:
        return self.rules.shown_labels(set(self.occurring()))

    def positions(self, labels: Sequence[Label]) -> Array:
        """Each code's place among `labels`, or -1."""
        place = {label: position for position, label in enumerate(labels)}
        return np.array([place.get(value, -1) for value in self.classes.values], np.int32)

    def code_of(self, value: Any) -> int:
        """The code of a class that a reader names, or -1 if it has not come yet."""
        label = as_label(value)
        if label is None:
            raise InputError(f"{shown(value)} is a missing value, which is never a class")
        self.classes.check_kind(label)
        if not self.rules.allows(label):
            raise InputError(self.rules.undeclared(label))
        return self.classes.codes.get(label, -1)

    def chosen_code(self, question: Question, label: Any) -> int:
        if not question.needs_class:
            if label is not None:
                raise InputError(f"{question.name} is not about one class, so it takes no label=")
            return -1
        if label is not None:
            return self.code_of(label)
        # Only a class that is neither 0 nor 1 makes it matter which ones still occur.
        seen = [] if self.rules.has_positive(self.classes.values) else self.occurring()
        return self.classes.codes.get(self.rules.positive_among(seen, question.name), -1)

    def margins(self, *, scaled: bool = True) -> Margins:
        """By code. Unscaled, decayed weights are right only in proportion to each other."""
        events, amounts = (part[:, : len(self.classes)] for part in self.ledger.cells.totals())
        if self.decayed:
            faded = amounts.sum(axis=0) * self.ledger.scale < FADED
            amounts = amounts * np.where(faded, 0.0, self.ledger.scale if scaled else 1.0)
        averaged: Any = (amounts if self.decayed else events).any(axis=0)
        if self.ignored:
            averaged[self.ignored] = False
        return Margins(amounts[0], amounts[1], amounts[2], averaged)

    def answer(self, question: Question, label: Any) -> Any:
        code = self.chosen_code(question, label)
        if question.metric.scope != "ordinal":
            return self.margins().answer(question, code).item()
        cells = self.ledger.present()
        places = np.vstack([np.zeros(len(cells), np.int32), cells.codes])
        grades = declared_grades(self.rules, question)
        return ordinal_kappa(question, places, cells.amounts, 1, grades).item()


def declared_grades(rules: ClassRules, question: Question) -> int:
    if rules.labels is None:
        raise InputError(
            f"{question.name} depends on the order of the classes, so declare it with labels= "
            "(on the command line, --labels)"
        )
    return len(rules.labels)
