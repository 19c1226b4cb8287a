"""The class that each spelled truth and prediction stands for.

This is the one rule for files, messages and stores. It goes by everything that was counted, when
results are read, so neither order nor sharding matters, and one odd value changes no other.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from enum import Enum
from functools import cache
from typing import Any, NamedTuple

from streamcm.counting.kind import EventsByValue
from streamcm.inputs.labels import Label, Spelling, composed, listed
from streamcm.inputs.spellings import any_spelled, as_spelling

_WITNESSES = 3


class Odd(Enum):
    STRAY = "a bad row"
    WRONG = "a prediction that is no class, and so a miss"


class Meanings(NamedTuple):
    """For each value: its class, None if it is missing, or how it is `Odd`."""

    true: list[Any]
    predicted: list[Any]
    problem: str | None = None  # why the two columns cannot be about the same classes


def is_lone(events: int, among: int) -> bool:
    return events == 1 and among >= 10


def meanings_of(
    true: Sequence[Any], predicted: Sequence[Any], events: EventsByValue, positive: Any
) -> Meanings:
    if not (any_spelled(true) or any_spelled(predicted)):
        return Meanings(list(true), list(predicted))
    columns = [[as_spelling(value) for value in column] for column in (true, predicted)]
    truths, guesses = ({value for value in column if value is not None} for column in columns)
    numbers = {v: v.number for v in truths | guesses if v.number is not None}
    texts = {v for v in truths | guesses if v not in numbers and not v.says_missing}

    @cache
    def seen(side: int) -> Counter[Any]:
        total: Counter[Any] = Counter()
        for value, count in zip(columns[side], events()[side].tolist(), strict=False):
            total[value] += count
        return total

    def total(side: int, values: Any) -> int:
        return sum(map(seen(side).__getitem__, values))

    def are_strays(side: int, odd: set[Spelling]) -> bool:
        if not odd or not numbers or as_spelling(positive) in odd:
            return not odd
        is_known = any(min(seen(0)[value], seen(1)[value]) >= _WITNESSES for value in odd)
        if is_known and not {*numbers.values()} <= {0, 1}:
            return False
        most = max(total(0, numbers), total(1, numbers))
        return 99 * total(side, odd) <= total(side, numbers) or is_lone(total(side, odd), most)

    # The truths decide; or the predictions, until there are any.
    has_truths = any(not value.says_missing for value in truths)
    meaning: dict[Any, Any]
    if are_strays(*((0, texts & truths) if has_truths else (1, texts))):
        fractions = {value for value in texts & guesses if _is_fraction(value.text)}
        meaning = numbers | dict.fromkeys(texts, Odd.STRAY)
        guessed = meaning | dict.fromkeys(texts - fractions, Odd.WRONG)
        problem = None
        if fractions and total(1, fractions) > total(1, numbers):
            problem = (
                f"the predictions {_some(fractions, 3)} are not whole numbers, so they cannot be "
                "classes. If they are scores, give them as score= (--score) with a threshold"
            )
        elif texts & guesses and not guesses & numbers.keys():
            problem = _text_against_numbers(truths, guesses)
        return Meanings(
            list(map(meaning.get, columns[0])), list(map(guessed.get, columns[1])), problem
        )

    for value in (truths | guesses) - texts - numbers.keys():
        # NA may be North America, if the model and the truth both use it about as much.
        if value.text.lower() == "none" or (
            not value.is_never_a_class
            and value in truths & guesses
            and 10 * min(seen(0)[value], seen(1)[value]) >= max(seen(0)[value], seen(1)[value])
        ):
            texts.add(value)
    meaning = _as_text(numbers) | {value: composed(value.text) for value in texts}
    are_apart = guesses & numbers.keys() and not (guesses & texts or truths & numbers.keys())
    problem = _text_against_numbers(truths, guesses) if are_apart and has_truths else None
    return Meanings(list(map(meaning.get, columns[0])), list(map(meaning.get, columns[1])), problem)


def _as_text(numbers: dict[Spelling, int]) -> dict[Spelling, Label]:
    """Among text, 1, 1.0 and TRUE are still one class."""
    names: dict[int, str] = {}
    for value in sorted(numbers, key=lambda value: (len(value.text), value.text.swapcase())):
        names.setdefault(numbers[value], value.text)
    return {value: names[number] for value, number in numbers.items()}


def _text_against_numbers(truths: set[Spelling], guesses: set[Spelling]) -> str:
    return (
        f"the true classes are {_some(truths)} but the predictions are {_some(guesses)}: "
        "text against numbers, with no value in common"
    )


def _some(values: set[Spelling], most: int = 8) -> str:
    return listed(sorted(value.text for value in values if not value.says_missing), most)


def _is_fraction(text: str) -> bool:
    try:
        return float(text.replace(",", ".")) % 1 > 0
    except ValueError:
        return False
