"""What the spellings from untyped files mean, decided only when results are read.

Deciding late, over every spelling seen, is what keeps shards from disagreeing.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from streamcm.inputs.labels import Spelling, check_same_kind, composed


def any_spelled(values: Iterable[Any]) -> bool:
    return Spelling in set(map(type, values))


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
        return composed(value.text) if value.number is None else value.number
    return value


def meaning_of(value: Any) -> Any:
    """The same for a value however it came, typed or spelled."""
    return comparable(as_spelling(value))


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

    def found(self, values: Iterable[Any]) -> list[Any]:
        """Our own label for each of these values that has one, and for the rest what it spells."""
        places = [(self.place(value), value) for value in values]
        is_text = bool(self.labels) and isinstance(self.labels[0], str)
        found = (
            self.labels[place] if place is not None else str(v) if is_text else v
            for place, v in ((place, comparable(value)) for place, value in places)
        )
        return list(dict.fromkeys(found))


def resolved_slices(values: Sequence[Any]) -> list[Any]:
    """One column's slices: numbers or booleans if all are spelled so, else text."""
    if not any_spelled(values):
        return [composed(value) if type(value) is str else value for value in values]
    spelled = [as_spelling(value) for value in values]
    present = {value for value in spelled if value is not None and not value.says_missing}
    booleans = {value for value in present if value.text.isalpha()}
    is_typed = all(value.number is not None for value in present)
    # Versions such as 1.0 and 2.0 keep their spelling, unless a plain 1 shows them to be numbers.
    is_plain = bool(booleans) or any(str(value.number) == value.text for value in present)
    if present and is_typed and is_plain and booleans in (present, set()):
        kind = bool if booleans else int
        return [kind(value.number or 0) if value in present else None for value in spelled]
    return [None if value is None else composed(value.text) for value in spelled]
