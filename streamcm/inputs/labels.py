"""What counts as a class: a whole number or a text, whatever type it arrives in."""

from __future__ import annotations

import enum
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date
from numbers import Number
from typing import Any, TypeAlias
from unicodedata import normalize

import numpy as np

from streamcm.errors import InputError, shown

Label: TypeAlias = int | str

LONGEST_TEXT = 10_000
_LOWEST, _HIGHEST = -(2**63), 2**64 - 1
# A leading zero makes a code, not a number. "1,000" could be a thousand, so it stays text.
_WHOLE_NUMBER = re.compile(r"([+-]?(?:0|[1-9][0-9]{0,19}))(?:\.0*(?:[eE]\+?0+)?|,00?)?")
_IMMUTABLE = (str, int, float, bytes, date, enum.Enum, np.number, np.bool_)
_OF_A_LIST = (
    ". If it is one event's set of labels, there is multilabel. If it is a whole column, save a "
    "row for each event"
)
_BOOLEANS = {"false": 0, "true": 1}
_NOT_AVAILABLE = frozenset({"na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n"})
_NOT_AVAILABLE |= {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}  # from spreadsheets


@dataclass(frozen=True, slots=True)
class Spelling:
    """Text from a place with no types, such as a CSV file or a command line."""

    text: str

    def __repr__(self) -> str:
        return repr(self.text)

    @property
    def number(self) -> int | None:
        """The whole number or boolean that this spells, if any."""
        if whole := _WHOLE_NUMBER.fullmatch(self.text):
            value = int(whole[1])
            return value if _LOWEST <= value <= _HIGHEST else None
        return _BOOLEANS.get(self.text.lower())

    @property
    def says_missing(self) -> bool:
        return self.text.lower() in _NOT_AVAILABLE

    @property
    def is_never_a_class(self) -> bool:
        return self.says_missing and self.text.lower() not in ("na", "n/a", "none")


def plain(value: Any) -> Any:
    """The Python value inside a library's scalar, with None for every kind of missing."""
    if isinstance(value, enum.Enum):
        value = value.value
    if isinstance(value, np.datetime64):
        value = value.astype("M8[D]" if value.dtype == "M8[D]" else "M8[us]").item()
    elif isinstance(value, np.timedelta64):  # whose nanoseconds would pass for a whole number
        value = value.astype("m8[us]").item()
    elif getattr(value, "ndim", None) == 0:
        value = None if value is np.ma.masked else value.item()
    elif hasattr(value, "as_py"):
        value = value.as_py()
    if isinstance(value, str):
        return _checked_text(str(value))
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    return None if isinstance(value, Number) and value != value else value


def as_label(value: object) -> Label | None:
    """The class that a value stands for, or None if it is missing."""
    if type(value) is str:
        return _checked_text(value)
    if type(value) is not int:
        value = plain(value)
        if value is None or isinstance(value, str):
            return value
        if isinstance(value, bytes):
            return _checked_text(value.decode(errors="surrogateescape"))
        if not isinstance(value, Number) or isinstance(value, complex):
            hint = _OF_A_LIST * isinstance(value, list | set)
            raise InputError(
                f"{shown(value)} cannot be a class: use a whole number, a boolean or text{hint}"
            )
    number: Any = value
    if not _LOWEST <= number <= _HIGHEST:
        raise InputError(f"{shown(value)} cannot be a class: whole numbers must fit in 64 bits")
    if number != int(number):
        raise InputError(
            f"{shown(value)} cannot be a class, as it is not a whole number. If these are "
            "scores, give them as scores with a threshold, or compare them with one first"
        )
    return int(number)


def can_be_a_key(value: object) -> bool:
    """Whether a dict could find this value again: it cannot change, and equals itself."""
    return value is None or (isinstance(value, _IMMUTABLE) and bool(value == value))


def spelling(value: object) -> Spelling | None:
    """One field of an untyped file, or None if it is empty."""
    text = plain(value)
    text = "" if text is None else str(text).strip()
    return Spelling(text) if text else None


def spells_missing(value: object) -> bool:
    """Whether it is text such as NA, from a place with no types."""
    return isinstance(value, Spelling) and value.says_missing


def spelled_if_text(read: Callable[[Any], Any], value: object) -> Any:
    """A value from a place where text may stand for a number, or for nothing."""
    return spelling(value) if isinstance(plain(value), str) else read(value)


def composed(text: str) -> str:
    """The one form of texts that print alike, however their accents and margins were saved."""
    return normalize("NFC", text.strip())


def likeness(text: str) -> str:
    """Equal for texts that differ only in letter case, in width or by a final full stop.

    Single letters stay apart, since 'a' and 'A' are classes of their own in handwriting.
    """
    return normalize("NFKC", text).casefold().strip().rstrip(". ") if len(text) > 1 else text


def check_same_kind(label: object, known: object) -> None:
    """Text and numbers never mix, so that "1" against 1 cannot pass for a wrong prediction."""
    if isinstance(label, str) != isinstance(known, str):
        text, number = (label, known) if isinstance(label, str) else (known, label)
        raise InputError(
            f"the text {shown(text)} and the number {shown(number)} cannot be mixed; "
            "convert the values so that all are text or all are numbers"
        )


def listed(values: Iterable[object], most: int = 8) -> str:
    """A short list for a message."""
    every = list(values)
    more = f" and {len(every) - most:,} more" if len(every) > most else ""
    return ", ".join(shown(value, 40) for value in every[:most]) + more


def _checked_text(text: str) -> str:
    if len(text) > LONGEST_TEXT:
        raise InputError(f"{shown(text)} is longer than the limit of {LONGEST_TEXT:,} characters")
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InputError(f"{shown(text)} is not valid Unicode text") from None
    return text
