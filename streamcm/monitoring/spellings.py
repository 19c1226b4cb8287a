"""What the spellings from untyped files mean, decided only when results are read.

Deciding late, over every spelling seen, is what keeps shards from disagreeing.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from streamcm.counting.labels import Label, Spelling, check_same_kind, listed
from streamcm.errors import InputError


def any_spelled(values: Iterable[Any]) -> bool:
    return any(isinstance(value, Spelling) for value in values)


def as_spelling(value: Any) -> Spelling | None:
    """Typed values that meet spelled ones are read as they would be spelled."""
    if value is None or isinstance(value, Spelling):
        return value
    return Spelling(str(value).lower() if isinstance(value, bool) else str(value))


def comparable(value: Any) -> Any:
    """A setting with its spellings read, so that a command line's 1 equals a program's."""
    if isinstance(value, list | tuple):
        return [comparable(item) for item in value]
    if isinstance(value, Spelling):
        return value.text if value.number is None else value.number
    return value


class Named:
    """Some classes from the settings, to be found among the data however either is spelled."""

    def __init__(self, labels: Iterable[Any]) -> None:
        self.labels = list(labels)
        self._places = {label: place for place, label in enumerate(self.labels)}
        self._by_meaning: dict[Any, int] = {}
        spellings = [as_spelling(label) for label in self.labels]
        for place, spelled in enumerate(spellings):
            self._by_meaning.setdefault(comparable(spelled), place)
        self._by_meaning.update({spelled: place for place, spelled in enumerate(spellings)})
        self._spelled = any_spelled(self.labels)

    def place(self, value: Any) -> int | None:
        if value is None or not self.labels:
            return None
        if not self._spelled and not isinstance(value, Spelling):
            check_same_kind(value, self.labels[0])
            return self._places.get(value)
        spelled = as_spelling(value)
        return self._by_meaning.get(spelled, self._by_meaning.get(comparable(spelled)))


def resolved_classes(*columns: Sequence[Any]) -> list[list[Label | None]]:
    """The class that each value of each column stands for, or None if it is missing."""
    if not any(map(any_spelled, columns)):
        return [list(column) for column in columns]
    spelled = [[as_spelling(value) for value in column] for column in columns]
    seen = [{value for value in column if value is not None} for column in spelled]
    meaning: dict[Any, Any] = _meanings(set.union(*seen))
    is_text = any(isinstance(value, str) for value in meaning.values())
    for value in set.union(*seen) - meaning.keys():
        # Among text, NA may be North America, but only if the model also knows it.
        in_both = len(seen) > 1 and all(value in column for column in seen)
        if is_text and (in_both or value.text.lower() == "none"):
            meaning[value] = value.text
    return [[meaning.get(value) for value in column] for column in spelled]


def check_columns_agree(true: Sequence[Label | None], predicted: Sequence[Label | None]) -> None:
    """Refuse spelled columns that cannot be about the same classes."""
    columns = [sorted({str(v) for v in column if v is not None}) for column in (true, predicted)]
    if not all(columns):
        return
    whole = [all(Spelling(text).number is not None for text in column) for column in columns]
    is_binary = whole[0] and {Spelling(text).number for text in columns[0]} <= {0, 1}
    fractions = [text for text in columns[1] if Spelling(text).number is None]
    shared = set(columns[0]) & set(columns[1])
    if whole[0] and fractions and (is_binary or not shared) and all(map(_is_fraction, fractions)):
        raise InputError(
            f"the predictions {listed(fractions, 3)} are not whole numbers, so they cannot be "
            "classes. If they are scores, give them as score= (--score) with a threshold"
        )
    if whole[0] != whole[1] and not shared:
        raise InputError(
            f"the true classes are {listed(columns[0])} but the predictions are "
            f"{listed(columns[1])}: text against numbers, with no value in common"
        )


def resolved_slices(values: Sequence[Any]) -> list[Any]:
    """One column's slices: numbers or booleans if all are spelled so, else text."""
    if not any_spelled(values):
        return list(values)
    spelled = [as_spelling(value) for value in values]
    present = {value for value in spelled if value is not None and not value.says_missing}
    booleans = {value for value in present if value.text.isalpha()}
    is_typed = all(value.number is not None for value in present)
    # Versions such as 1.0 and 2.0 keep their spelling, unless a plain 1 shows them to be numbers.
    is_plain = bool(booleans) or any(str(value.number) == value.text for value in present)
    if present and is_typed and is_plain and booleans in (present, set()):
        kind = bool if booleans else int
        return [kind(value.number or 0) if value in present else None for value in spelled]
    return [None if value is None else value.text for value in spelled]


def _meanings(spellings: set[Spelling]) -> dict[Spelling, Label]:
    numbers = {value: value.number for value in spellings if not value.says_missing}
    if None not in numbers.values():
        return numbers  # type: ignore[return-value]
    # Among text, 1, 1.0 and TRUE are still one class.
    groups = {value: value if number is None else number for value, number in numbers.items()}
    names: dict[Any, str] = {}
    for value in sorted(numbers, key=lambda value: (len(value.text), value.text.swapcase())):
        names.setdefault(groups[value], value.text)
    return {value: names[group] for value, group in groups.items()}


def _is_fraction(text: str) -> bool:
    try:
        return float(text.replace(",", ".")) % 1 > 0
    except ValueError:
        return False
