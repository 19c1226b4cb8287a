"""Which true classes may come with scores, and which two a threshold's matrix shows."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

from streamcm.counting.class_rules import ClassRules
from streamcm.errors import InputError, shown
from streamcm.inputs.labels import Label, check_same_kind


class TwoClasses(NamedTuple):
    rules: ClassRules  # of the matrix
    negative: Label
    positive: Label


def positive_of(rules: ClassRules) -> Any:
    return 1 if rules.positive is None else rules.positive


def check_truth(rules: ClassRules, label: Label) -> None:
    if rules.positive is not None:
        check_same_kind(label, rules.positive)
    elif label not in (0, 1) and label not in rules.ignore:
        raise InputError(
            f"the truth {shown(label)} is neither 0 nor 1, so say which class the scores "
            "are for with positive= (--positive)"
        )


def two_classes(rules: ClassRules, truths: Collection[Label]) -> TwoClasses:
    """The negative class keeps its name if it is the only one; otherwise it is "not ..."."""
    positive = positive_of(rules)
    others = [v for v in rules.shown_labels(truths) if v != positive and v not in rules.ignore]
    for label in others:
        check_truth(rules, label)
    if rules.positive is None:
        return TwoClasses(ClassRules(), 0, 1)
    if len(others) == 1:
        return TwoClasses(ClassRules(positive), others[0], positive)
    return TwoClasses(ClassRules(str(positive)), f"not {positive}", str(positive))
