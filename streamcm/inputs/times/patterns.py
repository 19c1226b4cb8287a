"""The kernel for a column of times that follow a `strptime` pattern."""

from __future__ import annotations

import re
from functools import lru_cache

import numpy as np

from streamcm.arrays import Array
from streamcm.inputs.times.durations import SECOND
from streamcm.inputs.times.fields import (
    BLANK,
    FIELDS,
    LEFT,
    NO,
    READ,
    Bytes,
    byte_at,
    clock_of,
    digits,
    fraction,
    midnight_of,
    row_bounds,
    trimmed,
    utc_offset,
)
from streamcm.inputs.times.text import MONTHS, WEEKDAYS
from streamcm.inputs.times.zones import Micros
from streamcm.runtime.jit import kernel

# A pattern is a list of steps: a byte to match, or the negative of one of these fields.
_CODES = "_YymdHMSIbapfz"
_YEAR, _SHORT_YEAR, _MONTH, _DAY, _HOUR, _MINUTE, _SECOND, _HOUR_OF_12 = range(1, 9)
_MONTH_NAME, _WEEKDAY, _HALF, _FRACTION, _OFFSET = range(9, 14)
_FEWEST_DIGITS = np.array([0, 4, 2, 1, 1, 1, 2, 2, 1])
_MONTH_KEYS, _WEEKDAY_KEYS, _HALF_KEYS = (
    np.array([int.from_bytes(name[:3].encode()) for name in names])
    for names in (MONTHS, WEEKDAYS, ("am", "pm"))
)


@lru_cache(maxsize=256)
def steps_of(pattern: str) -> Micros | None:
    """The pattern as steps, or None if it uses something that only `strptime` knows."""
    codes = re.findall("%(.)", pattern)
    clashing = any(a in codes and b in codes for a, b in ("Yy", "mb", "HI"))
    if clashing or not set(codes) <= set(_CODES[1:]) or re.search(r"(?<![.,])%f|%z.", pattern):
        return None
    if pattern != pattern.strip():
        return None
    parts = re.findall(rb"%.|.", pattern.encode(), re.DOTALL)
    return np.array([-_CODES.index(chr(p[1])) if len(p) == 2 else p[0] for p in parts], np.int64)


def _name(data: Bytes, at: int, end: int, size: int, keys: Micros) -> int:
    """The place, from 1, of the name spelled here in any letter case, or 0."""
    key = 0
    for place in range(at, min(end, at + size)):
        key = key << 8 | byte_at(data, place) | 32
    for place in range(len(keys)):
        if keys[place] == key:
            return place + 1
    return 0


def _by_pattern(data: Bytes, at: int, end: int, steps: Micros, zoneless: int) -> tuple[int, int]:
    year, month, day, hour, minute, second, part, ahead, state = 0, 1, 1, 0, 0, 0, 0, 0, zoneless
    for step in steps:
        field, start = -step, at
        if at >= end or (step >= 0 and byte_at(data, at) != step):
            return 0, LEFT
        is_valid = True
        if step >= 0:
            at += 1
        elif field <= _HOUR_OF_12:
            number, at = digits(data, at, min(end, at + (4 if field == _YEAR else 2)))
            is_valid = at - start >= _FEWEST_DIGITS[field]
            year = number if field == _YEAR else year
            year = number + (2000 if number < 69 else 1900) if field == _SHORT_YEAR else year
            month = number if field == _MONTH else month
            day = number if field == _DAY else day
            hour = number if field == _HOUR else hour
            minute = number if field == _MINUTE else minute
            second = number if field == _SECOND else second
            if field == _HOUR_OF_12:
                hour, is_valid = hour + number % 12, 1 <= number <= 12
        elif field == _MONTH_NAME:
            month, at = _name(data, at, end, 3, _MONTH_KEYS), at + 3
        elif field == _WEEKDAY:
            is_valid, at = _name(data, at, end, 3, _WEEKDAY_KEYS) > 0, at + 3
        elif field == _HALF:
            half, at = _name(data, at, end, 2, _HALF_KEYS), at + 2
            hour, is_valid = hour + 12 * (half - 1), half > 0
        elif field == _FRACTION:
            part, at = fraction(data, at, end)
            is_valid = part >= 0
        else:
            ahead, at, state = utc_offset(data, at, end), end, READ
            is_valid = ahead != NO and end - start != 3  # strptime takes neither UTC nor +02.
        if not is_valid:
            return 0, LEFT
    midnight, seconds = midnight_of(year, month, day), clock_of(hour, minute, second)
    if at != end or midnight == NO or seconds == NO:
        return 0, LEFT
    return (midnight + seconds - ahead) * SECOND + part, state


@kernel(*FIELDS, _name, _by_pattern)
def parse_pattern(
    offsets: Array, data: Bytes, micros: Micros, states: Bytes, zoneless: int, steps: Micros
) -> None:
    """Reads the rows that are still `LEFT`."""
    for row in range(len(micros)):
        if states[row] == LEFT:
            at, end = trimmed(data, *row_bounds(offsets, row))
            value, state = _by_pattern(data, at, end, steps, zoneless)
            micros[row], states[row] = value, BLANK if at == end else state
