"""The user's settings about classes: which exist, which is positive, which are ignored."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Set
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from streamcm.counting.codes.vocabulary import MOST_CLASSES, Classes
from streamcm.errors import InputError, shown
from streamcm.inputs.columns import is_scalar
from streamcm.inputs.labels import Label, Spelling, as_label, check_same_kind, likeness, listed


@dataclass(frozen=True)
class ClassRules:
    positive: Any = None
    labels: tuple[Any, ...] | None = None
    ignore: tuple[Any, ...] = ()
    missing: str = "raise"

    @classmethod
    def checked(
        cls, positive: Any = None, labels: Any = None, ignore: Any = None, missing: str = "raise"
    ) -> ClassRules:
        if missing not in ("raise", "skip", "wrong"):
            raise InputError(f"missing must be 'raise', 'skip' or 'wrong', not {shown(missing)}")
        if is_scalar(ignore):
            ignore = () if ignore is None else [ignore]
        rules = cls(
            None if positive is None else _setting(positive, "positive"),
            None if labels is None else _declared(labels),
            tuple(sorted({_setting(value, "ignore") for value in ignore}, key=repr)),
            missing,
        )
        named = [*(rules.labels or ()), *[rules.positive][: positive is not None], *rules.ignore]
        if named:
            Classes(named)  # which refuses text among numbers
        if rules.positive in rules.ignore:
            raise InputError(f"the positive class {shown(positive)} cannot be ignored too")
        if positive is not None and not rules.allows(rules.positive):
            raise InputError(f"positive={rules.undeclared(rules.positive)}")
        return rules

    def check_no_misses(self) -> None:
        """For a state that has no cell for an event without a prediction."""
        if self.missing == "wrong":
            raise InputError(
                "missing='wrong' belongs to a ConfusionMatrix. For scores and sets of labels, a "
                "Monitor counts empty predictions as misses"
            )

    @cached_property
    def example(self) -> Any:
        """Any class that the settings name, which tells text from numbers."""
        return next(iter([*(self.labels or ()), *self.ignore]), self.positive)

    def label_of(self, value: object, known: Label | None, noun: str = "class") -> Label:
        """The class that a reader names, if it could be one beside a `known` one."""
        label = as_label(value)
        if label is None:
            raise InputError(f"{shown(value)} is a missing value, which is never a {noun}")
        if (known := self.example if known is None else known) is not None:
            check_same_kind(label, known)
        if not self.allows(label):
            raise InputError(self.undeclared(label))
        return label

    @cached_property
    def _allowed(self) -> frozenset[Any]:
        return frozenset([*(self.labels or ()), *self.ignore])

    def allows(self, label: Label) -> bool:
        return self.labels is None or label in self._allowed

    def undeclared(self, label: Label) -> str:
        return f"{shown(label)} is not one of the declared labels: {listed(self.labels or ())}"

    def shown_labels(self, occurring: Collection[Label]) -> list[Label]:
        """The classes of the matrix, in the order of its rows."""
        if self.labels is not None:
            extra = [v for v in self.ignore if v in occurring and v not in self.labels]
            return [*self.labels, *extra]
        labels = {*occurring} if self.positive is None else {*occurring, self.positive}
        if labels and self._is_binary(labels) and not isinstance(next(iter(labels)), str):
            labels |= {0, 1}.difference(self.ignore)
        return sorted(labels)

    def positive_among(self, occurring: Collection[Label], metric: str) -> Label:
        if self.positive is not None:
            return self.positive  # type: ignore[no-any-return]
        labels = occurring if self.labels is None else self.labels
        if not self._is_binary(labels):
            raise InputError(
                f"{metric} is about one class, and the classes are "
                f"{listed(self.shown_labels(occurring))}: choose one with label= or positive= "
                "(--positive), "
                f"or average over them, as in average='macro' or 'macro_{metric}'"
            )
        return 1

    def like_positive(self, classes: Iterable[Any]) -> str | None:
        """A class that the positive one may be a misspelling of."""
        if self.labels is not None or not isinstance(self.positive, str):
            return None
        texts, wanted = (c for c in classes if isinstance(c, str)), likeness(self.positive)
        return next((c for c in texts if c != self.positive and likeness(c) == wanted), None)

    def check_positive_among(self, occurring: Collection[Any]) -> None:
        if self.positive not in occurring and (near := self.like_positive(occurring)):
            raise InputError(self.misspelt(near))

    def misspelt(self, near: str) -> str:
        return (
            f"the positive class {shown(self.positive)} never occurs, but {shown(near)} does. "
            "Give that as positive= (--positive), or name both with labels= (--labels)"
        )

    def declared_grades(self, metric: str) -> int:
        if self.labels is None:
            raise InputError(
                f"{metric} depends on the order of the classes, so declare it with labels= "
                "(on the command line, --labels)"
            )
        return len(self.labels)

    def has_positive(self, occurring: Collection[Label]) -> bool:
        labels = occurring if self.labels is None else self.labels
        return self.positive is not None or self._is_binary(labels)

    def _is_binary(self, labels: Iterable[Label]) -> bool:
        return all(label in (0, 1, None) or label in self.ignore for label in labels)

    def as_settings(self) -> dict[str, Any]:
        return {
            "positive": self.positive,
            "labels": None if self.labels is None else list(self.labels),
            "ignore": list(self.ignore),
            "missing": self.missing,
        }


def chosen_classes(labels: Any, name: str) -> list[Any]:
    """The classes that an average is to be over."""
    many = [labels] if is_scalar(labels) else labels
    chosen = list(dict.fromkeys(_setting(label, name) for label in many))
    if not chosen:
        raise InputError(f"{name} is empty; leave it out to average over all classes")
    return chosen


def _setting(value: Any, name: str) -> Label | Spelling:
    try:
        label = value if isinstance(value, Spelling) else as_label(value)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    if label is None:
        raise InputError(f"{name}: {shown(value)} is a missing value, which is never a class")
    return label


def _declared(labels: Any) -> tuple[Label | Spelling, ...]:
    if is_scalar(labels) or isinstance(labels, Set):
        raise InputError(f"labels must list the classes in order, not {shown(labels)}")
    declared = tuple(_setting(label, "labels") for label in islice(labels, MOST_CLASSES + 1))
    if not declared:
        raise InputError("labels is empty; leave it out to discover classes as they arrive")
    if repeated := [label for label, times in Counter(declared).items() if times > 1]:
        raise InputError(f"labels names {listed(repeated)} more than once")
    return declared


def positive_of(rules: ClassRules) -> Any:
    return 1 if rules.positive is None else rules.positive
