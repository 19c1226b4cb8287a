"""Columns of classes under the user's settings, and what their values mean when they are read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import count, repeat
from typing import Any

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.class_rules import ClassRules
from streamcm.counting.codes.vocabulary import (
    BAD,
    IGNORED,
    MISSING,
    UNDECLARED,
    Classes,
    Vocabulary,
)
from streamcm.counting.kind import EventsByValue
from streamcm.counting.rows import ValueColumn
from streamcm.counting.settings import Settings
from streamcm.errors import InputError, shown
from streamcm.inputs.labels import Spelling, as_label, spells_missing
from streamcm.inputs.spellings import Named, any_spelled, as_spelling
from streamcm.kinds.spelled_classes import Meanings, Odd, meanings_of

_MOST_FRACTIONS = 10_000


class ClassColumns:
    """Makes columns of classes that obey the settings and agree in kind.

    A monitor's each number their own values, which may be spelled. An accumulator's share codes.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings, rules = settings, settings.rules
        self._declared = rules.labels and Named(rules.labels)
        self._ignored = rules.ignore and Named(rules.ignore)
        self._positive = rules.positive is not None and Named([rules.positive])
        self.all_classes = Classes()

    def column(
        self, name: str, *, is_truth: bool, check: Callable[[Any], None] | None = None
    ) -> ValueColumn:
        settings = self._settings
        values = self.all_classes if settings.is_alone else Vocabulary()
        code, skips = partial(self._code, values, is_truth), settings.bad_rows == "skip"
        is_free = not (
            self._declared or self._ignored or check or isinstance(settings.rules.positive, str)
        )
        at_once = self.all_classes.integer_codes if settings.is_alone and is_free else None
        return ValueColumn(
            name, settings.place(name), values, as_label, code, skips, check, at_once
        )

    def adopt(self, column: ValueColumn, values: Sequence[Any]) -> Array:
        known = column.vocabulary
        codes = list(map(known.codes.get, values))
        if None in codes:
            codes = [
                self._join(known, v) if c is None else c for c, v in zip(codes, values, strict=True)
            ]
        return np.array(codes, np.int32)

    def _code(self, values: Vocabulary, is_truth: bool, label: Any) -> int:
        settings = self._settings
        if self._ignored and self._ignored.place(label) is not None:
            return IGNORED if is_truth else self._join(values, label)
        if label is not None and self._declared and self._declared.place(label) is None:
            if not spells_missing(label):
                return undeclared(settings, label, is_truth)
            label = None
        # A monitor keeps a prediction without its truth: it says what still waits for a label.
        is_kept = label is not None or (is_truth and not settings.is_alone)
        return self._join(values, label) if is_kept else MISSING

    def _join(self, values: Vocabulary, label: Any) -> int:
        if label is not None:
            if self._positive:
                self._positive.place(label)  # refuses text against a number
            self.all_classes.code(label)
            if len(values) == _MOST_FRACTIONS and all(map(_is_probability, values.values)):
                raise InputError(
                    f"over {_MOST_FRACTIONS:,} classes are fractions such as {shown(label)}. If "
                    "they are scores, give them as score= (--score) with a threshold"
                )
        return values.code(label)


def undeclared(settings: Settings, label: Any, is_truth: bool = True) -> int:
    """A monitor tallies such an event. An accumulator refuses it, unless it counts as a miss."""
    if settings.is_alone and (is_truth or settings.unanswered == "skip"):
        raise InputError(settings.rules.undeclared(label))
    return UNDECLARED


def in_use(values: Sequence[Any], events: Array) -> list[Any]:
    """With None for those that have no events."""
    return [value if has else None for value, has in zip(values, events.tolist(), strict=True)]


def _is_probability(value: Any) -> bool:
    """Or else what a column of them may also hold."""
    if not isinstance(value, Spelling):
        return value is None
    is_fraction = value.text.startswith(("0.", "0,", ".")) or "e-" in value.text.lower()
    return is_fraction or value.number in (0, 1) or value.says_missing


def places(classes: Sequence[Any], labels: Sequence[Any]) -> Array:
    if classes == labels:
        return np.arange(len(labels), dtype=np.int32)
    place = dict(zip(labels, count())) | {Odd.STRAY: BAD}
    return np.fromiter(map(place.get, classes, repeat(MISSING)), np.int32, len(classes))


def misspelling(
    rules: ClassRules, true: list[Any], predicted: list[Any], events: EventsByValue
) -> str | None:
    """What to say if the positive class never occurs, and more than one event has its like."""
    if rules.positive in [*true, *predicted] or not (near := rules.like_positive(true + predicted)):
        return None
    sides = zip((true, predicted), events(), strict=True)
    most = max(sum(n for c, n in zip(*side, strict=False) if c == near) for side in sides)
    return rules.misspelt(near) if most > 1 else None


def resolved(
    rules: ClassRules, truths: Sequence[Any], guesses: Sequence[Any], events: EventsByValue
) -> tuple[ClassRules, Meanings]:
    """The settings and each column's values, as typed classes of one kind."""
    true, predicted = list(truths), list(guesses)
    named = [*(rules.labels or ()), *rules.ignore, *filter(None, [rules.positive])]
    if not any(map(any_spelled, [named, true, predicted])):
        return rules, Meanings(true, predicted)
    if rules.labels is not None:
        declared = Named(rules.labels + rules.ignore)
        found = _typed(declared.labels, any(isinstance(value, str) for value in true + predicted))
        classes = Meanings(
            [_at(found, declared.place(value)) for value in true],
            [_at(found, declared.place(value)) for value in predicted],
        )
        labels = found[: len(rules.labels)]
    else:
        classes, labels = meanings_of(true, predicted, events, rules.positive), None
        found = list({*classes.true, *classes.predicted} - {None, *Odd})

    def among_found(setting: Any) -> Any:
        spelled = as_spelling(setting)
        assert spelled is not None
        label = _at(found, Named(found).place(spelled))
        is_text = isinstance(found[0] if found else setting, str)
        return _typed([spelled], is_text)[0] if label is None else label

    positive = None if rules.positive is None else among_found(rules.positive)
    kind = type(found[0]) if found else None if positive is None else type(positive)
    ignore = [label for label in map(among_found, rules.ignore) if type(label) is kind]
    if positive is not None and found:
        Named(found).place(positive)  # refuses text against numbers
    return ClassRules.checked(positive, labels, ignore), classes


def _typed(settings: list[Any], is_text: bool) -> list[Any]:
    if not any_spelled(settings):
        return settings
    spellings: list[Spelling] = settings
    numbers = [spelled.number for spelled in spellings]
    if is_text or None in numbers or len(set(numbers)) < len(set(spellings)):
        return [spelled.text for spelled in spellings]
    return numbers


def _at(values: list[Any], place: int | None) -> Any:
    return None if place is None else values[place]
