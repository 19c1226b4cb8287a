"""Values numbered in order of arrival."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from itertools import islice
from typing import Any

from streamcm.errors import InputError
from streamcm.inputs.labels import check_same_kind

MOST_CLASSES = 1_000_000

# Codes for events that are left out.
MISSING, IGNORED, UNDECLARED, BAD = -1, -2, -3, -4


class Vocabulary:
    """Codes are private to one state: whatever leaves it goes by value."""

    def __init__(self, values: Iterable[Hashable] = ()) -> None:
        self.values: list[Any] = []
        self.codes: dict[Any, int] = {}
        for value in values:
            self.code(value)

    def __len__(self) -> int:
        return len(self.values)

    def code(self, value: Hashable) -> int:
        code = self.codes.get(value)
        if code is None:
            self._admit(value)
            self.values.append(value)
            code = self.codes[value] = len(self.values) - 1
        return code

    def truncate(self, length: int) -> None:
        """Forget the values that a refused batch brought."""
        for value in self.values[length:]:
            self.codes.pop(value, None)
        del self.values[length:]

    def _admit(self, value: Hashable) -> None:
        """Raise if a new value cannot join."""


class Classes(Vocabulary):
    """All text or all numbers. Spellings from untyped files may be either."""

    def __init__(self, values: Iterable[Hashable] = ()) -> None:
        self._first_typed: int | None = None
        super().__init__(values)

    @property
    def kind(self) -> type | None:
        """`int` or `str`, once a typed class has come."""
        return None if self._first_typed is None else type(self.values[self._first_typed])

    def check_kind(self, value: object) -> None:
        if self._first_typed is not None:
            check_same_kind(value, self.values[self._first_typed])

    def integer_codes(self, distinct: list[int]) -> Sequence[int] | None:
        """Many codes at once, or None where `code` has to look at each value."""
        if not self.values:
            self.code(distinct[0])
        if self.kind is not int or len(self.values) + len(distinct) > MOST_CLASSES:
            return None
        # One pass, in which a new value's code is the dict's length just before it joins.
        codes = list(map(self.codes.setdefault, distinct, iter(self.codes.__len__, -1)))
        self.values += [*islice(reversed(self.codes), len(self.codes) - len(self.values))][::-1]
        return codes

    def truncate(self, length: int) -> None:
        super().truncate(length)
        if self._first_typed is not None and self._first_typed >= length:
            self._first_typed = None

    def _admit(self, value: Hashable) -> None:
        if len(self.values) >= MOST_CLASSES:
            raise InputError(
                f"there are more classes than the limit of {MOST_CLASSES:,}; "
                "is this a column of ids or scores?"
            )
        if self._first_typed is None:
            if isinstance(value, int | str):
                self._first_typed = len(self.values)
        elif type(value) is not type(self.values[self._first_typed]) and isinstance(
            value, int | str
        ):
            self.check_kind(value)
