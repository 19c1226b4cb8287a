"""The counts of one confusion matrix with their classes, and the answers that they give."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import repeat
from operator import add
from typing import Any

import numpy as np

from streamcm.accumulators.ledger_counts import LedgerCounts
from streamcm.arrays import Array
from streamcm.counting.class_rules import ClassRules
from streamcm.counting.entries import Entries
from streamcm.counting.pair_cells import PairCells
from streamcm.counting.retention.windows import Decay, Last
from streamcm.errors import InputError, shown
from streamcm.inputs.labels import Label, as_label
from streamcm.metrics.margins import Margins
from streamcm.metrics.ordinal import ordinal_kappa
from streamcm.metrics.question import FEW_CLASSES, Question

# A decayed class below this weight is gone: any lighter, and floats lose their precision.
FADED = 1e-280
_EXACT_IN_FLOATS = 2**46  # events, even when they are summed over a few classes


class MatrixCounts(LedgerCounts[PairCells]):
    """An event that has no answer is predicted as None, which has a code but is no class."""

    def __init__(self, rules: ClassRules, window: Last | Decay | None = None) -> None:
        super().__init__(rules, window, PairCells)
        self.ignored = [self.classes.codes[value] for value in rules.ignore]
        self.decayed = isinstance(window, Decay)
        self.heaviest_reverted = 0.0
        self._like_positive = 0, False  # among so many classes

    @property
    def unaveraged(self) -> list[int]:
        codes = self.classes.codes
        return [*self.ignored, codes[None]] if None in codes else self.ignored

    @property
    def doubts_positive(self) -> bool:
        """Whether some class is so like the positive one that either may be a misspelling."""
        if self._like_positive[0] != len(values := self.classes.values):
            self._like_positive = len(values), self.rules.like_positive(values) is not None
        return self._like_positive[1]

    def _sizes(self) -> tuple[int, int]:
        classes = len(self.classes.values)
        return classes, classes

    def _empty(self) -> MatrixCounts:
        twin = MatrixCounts(self.rules)
        twin.decayed, twin.heaviest_reverted = self.decayed, self.heaviest_reverted
        return twin

    def recoded(self, values: Sequence[Label | None], entries: Entries) -> Entries:
        codes = self._codes_for(values, entries.codes, self.classes.code)
        return Entries(codes.take(entries.codes), entries.counts, entries.sums)

    def _add_cells_of(self, other: MatrixCounts) -> None:
        ours, theirs = self.ledger, other.ledger
        codes = map(self.classes.codes.get, other.classes.values, repeat(-1))
        if ours.window is None and ours.cells.add_matrix(theirs.cells, codes):
            ours.n += theirs.n
        else:
            super()._add_cells_of(other)
        self.decayed |= other.decayed
        self.heaviest_reverted = max(self.heaviest_reverted, other.heaviest_reverted)

    def occurring(self) -> list[Label]:
        events = self.ledger.cells.totals().events
        values = (self.classes.values[c] for c in np.flatnonzero(events.any(axis=0)).tolist())
        return [value for value in values if value is not None]

    def unanswered(self) -> int:
        code = self.classes.codes.get(None)
        return 0 if code is None else int(self.ledger.cells.totals().events[1, code])

    def labels(self) -> list[Label]:
        return self.rules.shown_labels(set(self.occurring()))

    def positions(self, labels: Sequence[Label | None]) -> Array:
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
        if self.doubts_positive:
            self.rules.check_positive_among(self.occurring())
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
        if unaveraged := self.unaveraged:
            averaged[unaveraged] = False
        return Margins(amounts[0], amounts[1], amounts[2], averaged)

    def answer(self, question: Question, label: Any) -> Any:
        if (value := self.answer_in_python(question, label, {})) is not None:
            return value
        code = self.chosen_code(question, label)
        if question.metric.scope != "ordinal":
            return self.margins().answer(question, code).item()
        cells = self.ledger.present()
        places = np.vstack([np.zeros(len(cells), np.int32), cells.codes])
        grades = declared_grades(self.rules, question)
        return ordinal_kappa(question, places, cells.amounts, 1, grades).item()

    def answer_in_python(
        self, question: Question, label: Any, waiting: dict[Any, list[float]]
    ) -> float | None:
        """For few classes, with the tp, fp and fn of events that are not in the ledger yet.

        None leaves the question to the arrays, which also raise the errors.
        """
        metric, ledger = question.metric, self.ledger
        if metric.scope == "ordinal" or len(self.classes.values) > FEW_CLASSES or self.unaveraged:
            return None
        needs_counts = metric.uses_tn or metric.is_count  # with weights, tn would carry residue
        if ledger.n > _EXACT_IN_FLOATS or (needs_counts and ledger.cells.weighted):
            return None
        outcomes = self._with_ours(waiting) if ledger.n else waiting
        if not outcomes:
            return None
        total = 0.0
        if needs_counts:
            total = sum([tp + fn for tp, _, fn in outcomes.values()])
            if type(total) is float:  # the waiting events have weights
                return None
        if self.decayed and min(map(sum, outcomes.values())) * ledger.scale < FADED:
            return None
        if not question.needs_class:
            return question.of_classes(outcomes.values(), total) if label is None else None
        if label is None and self.rules.has_positive(outcomes):
            label = self.rules.positive_among(outcomes, question.name)
        if type(label) not in (int, str) or label not in outcomes:
            return None
        tp, fp, fn = outcomes[label]
        return question.of_class(tp, fp, fn, total - tp - fp - fn)

    def _with_ours(self, waiting: dict[Any, list[float]]) -> dict[Any, list[float]]:
        events, amounts = (part.T.tolist() for part in self.ledger.cells.totals())
        for value, counted, row in zip(self.classes.values, events, amounts, strict=False):
            if value in waiting:
                waiting[value] = list(map(add, waiting[value], row))
            elif any(counted):
                waiting[value] = row
        return waiting


def declared_grades(rules: ClassRules, question: Question) -> int:
    if rules.labels is None:
        raise InputError(
            f"{question.name} depends on the order of the classes, so declare it with labels= "
            "(on the command line, --labels)"
        )
    return len(rules.labels)
