"""Lengths of time as people write them ("1h30m"), to and from microseconds."""

from __future__ import annotations

import re
from datetime import timedelta
from fractions import Fraction

from streamcm.errors import InputError, shown

SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR
WEEK = 7 * DAY
MEAN_MONTH = 2_629_746 * SECOND
LONGEST = 120_000 * MEAN_MONTH

FIXED_UNITS = {"w": WEEK, "d": DAY, "h": HOUR, "m": 60 * SECOND, "s": SECOND, "ms": 1000, "us": 1}
MONTH_UNITS = {"y": 12, "mo": 1}

_WORDS = {
    "sec": "s",
    "second": "s",
    "min": "m",
    "minute": "m",
    "hr": "h",
    "hour": "h",
    "day": "d",
    "week": "w",
    "month": "mo",
    "year": "y",
}
_TERM = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,20})?) *([A-Za-z]+) *")


def terms(value: object, name: str) -> dict[str, Fraction]:
    """How much of each unit a length names: "1h30m" is {"h": 1, "m": 30}."""
    if isinstance(value, timedelta):
        return {"us": Fraction(value // timedelta(microseconds=1))}
    refusal = f'{name} must be a positive length with a unit, such as "30s", "5m", "1h30m" or "2d"'
    if not isinstance(value, str) or not value.strip() or _TERM.sub("", value.strip()):
        raise InputError(f"{refusal}, not {shown(value)}")
    amounts = {}
    for number, word in _TERM.findall(value):
        if word in ("M", "MS"):  # Months to pandas, minutes and milliseconds to others.
            raise InputError(f'{name}={shown(value)} is ambiguous: write "m", "ms" or "mo"')
        unit = _WORDS.get(word.lower().removesuffix("s"), word.lower())
        if unit not in FIXED_UNITS | MONTH_UNITS or unit in amounts:
            raise InputError(f"{refusal}, not {shown(value)}")
        amounts[unit] = Fraction(number)
    return amounts


def microseconds(value: str | timedelta, name: str) -> int:
    """A fixed length in microseconds. `name` is the setting that an error should blame."""
    amounts = terms(value, name)
    if amounts.keys() & MONTH_UNITS:
        raise InputError(
            f"{name} needs a fixed length, and months and years vary: "
            f'write {shown(value)} in days, such as "30d"'
        )
    total = sum(amount * FIXED_UNITS[unit] for unit, amount in amounts.items())
    if not 0 < total <= LONGEST:
        raise InputError(f"{name} must be above zero and at most 10,000 years, not {shown(value)}")
    if total % 1:
        raise InputError(f"{name} must be a whole number of microseconds, not {shown(value)}")
    return int(total)


def describe(microseconds: int, largest: int = WEEK) -> str:
    """The canonical text of a fixed length, in units no longer than `largest`."""
    if microseconds % WEEK:
        largest = min(largest, DAY)  # "10d" reads better than "1w3d".
    text = ""
    for unit, size in FIXED_UNITS.items():
        if size <= min(largest, microseconds):
            count, microseconds = divmod(microseconds, size)
            text += f"{count}{unit}"
    return text or "0s"
