"""Compiled parsers for columns of text times.

They take only rows that `TimeReader.one` reads to the same value, and leave it all the others.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from streamcm.counting.durations import SECOND
from streamcm.counting.jit import kernel
from streamcm.counting.time_text import (
    AMBIGUOUS_FROM,
    MONTHS,
    NANOSECONDS,
    USUAL_PATTERNS,
    WEEKDAYS,
)
from streamcm.counting.time_zones import Micros

if TYPE_CHECKING:
    from streamcm.counting.timestamps import TimeReader

Bytes = NDArray[np.uint8]

READ, ZONELESS, BLANK, LEFT = range(4)
_NO = -(2**62)  # In place of a number that could not be read.
_SPACE, _PLUS, _COMMA, _DASH, _DOT, _SLASH, _COLON, _C, _T, _U, _Z = b" +,-./:CTUZ"

# A pattern is a list of steps: a byte to match, or the negative of one of these fields.
_CODES = "_YymdHMSIbapfz"
_YEAR, _SHORT_YEAR, _MONTH, _DAY, _HOUR, _MINUTE, _SECOND, _HOUR_OF_12 = range(1, 9)
_MONTH_NAME, _WEEKDAY, _HALF, _FRACTION, _OFFSET = range(9, 14)
_FEWEST_DIGITS = np.array([0, 4, 2, 1, 1, 1, 2, 2, 1])
_MONTH_KEYS, _WEEKDAY_KEYS, _HALF_KEYS = (
    np.array([int.from_bytes(name[:3].encode()) for name in names])
    for names in (MONTHS, WEEKDAYS, ("am", "pm"))
)
_MONTH_STARTS = np.arange("0000-01", "9999-02", dtype="M8[M]").astype("M8[D]").astype(np.int32)
_DATE_SHAPE, _DATE_MARKS, _CLOCK_SHAPE, _CLOCK_MARKS, _SIXES, _TOP_HALVES = np.frombuffer(
    b"0000-00-"
    + b"\0\0\0\0\xff\0\0\xff"
    + b"00:00:00"
    + b"\0\0\xff\0\0\xff\0\0"
    + b"\x06" * 8
    + b"\xf0" * 8,
    "<i8",
).tolist()


def parse(
    reader: TimeReader, offsets: NDArray[Any], data: Bytes
) -> tuple[Micros, Bytes, bool] | None:
    """Each row's microseconds and state, and whether all are `READ`. None while it does not pay."""
    seconds = 1e-6 * len(offsets)
    run = (_parse_iso if reader.pattern is None else _parse_pattern).if_worthwhile(seconds)
    if run is None:
        return None
    micros, states = np.empty(len(offsets) - 1, np.int64), np.empty(len(offsets) - 1, np.uint8)
    zoneless = READ if reader.zone == "UTC" else ZONELESS if reader.zone else LEFT
    # Numba would compile once more for writable buffers.
    offsets.flags.writeable = data.flags.writeable = False
    if reader.pattern is None:
        nanoseconds, has_unit = NANOSECONDS[reader.unit], reader.time_format is not None
        unread = run(offsets, data, micros, states, zoneless, nanoseconds, has_unit)
        usual = _usual_steps(offsets, data, states) if unread else None
        if usual is not None and (run := _parse_pattern.if_worthwhile(5 * seconds)):
            other_micros, other_states = np.empty_like(micros), np.empty_like(states)
            run(offsets, data, other_micros, other_states, zoneless, usual)
            left = states == LEFT
            micros[left], states[left] = other_micros[left], other_states[left]
    elif (steps := _steps(reader.pattern)) is not None:
        unread = run(offsets, data, micros, states, zoneless, steps)
    else:
        states[:] = unread = LEFT
    return micros, states, not unread


def _usual_steps(offsets: NDArray[Any], data: Bytes, states: Bytes) -> Micros | None:
    """If many rows are left, the steps of a usual pattern that fits one of them."""
    rows = np.flatnonzero(states == LEFT)
    if len(rows) < 200 + len(states) // 100:
        return None
    micros, state = np.empty(1, np.int64), np.empty(1, np.uint8)
    run = _parse_pattern.choose(5e-6 * len(rows))
    for row in rows[:: len(rows) // 3]:
        for steps in map(_steps, USUAL_PATTERNS):
            if not run(offsets[row : row + 2], data, micros, state, READ, steps):
                return steps
    return None


@lru_cache(maxsize=256)
def _steps(pattern: str) -> Micros | None:
    """The pattern as steps, or None if it uses something that only `strptime` knows."""
    codes = re.findall("%(.)", pattern)
    clashing = any(a in codes and b in codes for a, b in ("Yy", "mb", "HI"))
    if clashing or not set(codes) <= set(_CODES[1:]) or re.search(r"(?<![.,])%f|%z.", pattern):
        return None
    if pattern != pattern.strip():
        return None
    parts = re.findall(rb"%.|.", pattern.encode(), re.DOTALL)
    return np.array([-_CODES.index(chr(p[1])) if len(p) == 2 else p[0] for p in parts], np.int64)


def _bounds(offsets: NDArray[Any], row: int) -> tuple[Any, Any]:
    return np.int64(offsets[row]), np.int64(offsets[row + 1])


def _byte(data: Bytes, at: int) -> Any:
    return np.int64(data[np.uint64(at)])  # An unsigned index skips the test for a negative one.


def _pair(data: Bytes, at: int) -> Any:
    """Two digits as a number, or a large negative one."""
    tens, ones = _byte(data, at) - 48, _byte(data, at + 1) - 48
    return tens * 10 + ones if (np.uint64(tens) <= 9) & (np.uint64(ones) <= 9) else -(2**20)


def _digits(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The number that starts here, and where it stops."""
    number = 0
    while at < end and 48 <= _byte(data, at) <= 57:
        number = number * 10 + _byte(data, at) - 48
        at += 1
    return number, at


def _fraction(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The digits after a decimal mark as millionths (negative if none), and where they stop."""
    number, stop = _digits(data, at, min(end, at + 6))
    for _ in range(stop - at, 6):
        number *= 10
    return number if stop > at else -1, _digits(data, stop, end)[1]


def _midnight(year: int, month: int, day: int) -> Any:
    """Seconds since the epoch. Years 1 and 9999 are left, as an offset may push them out."""
    if not (1 < year < 9999 and 1 <= month <= 12):
        return _NO
    place = np.uint64(year * 12 + month - 1)
    days = _MONTH_STARTS[place] + day - 1
    return days * 86_400 if day >= 1 and days < _MONTH_STARTS[place + np.uint64(1)] else _NO


def _clock(hour: int, minute: int, second: int) -> int:
    is_real = (0 <= hour < 24) & (0 <= minute < 60) & (0 <= second < 60)
    return hour * 3600 + minute * 60 + second if is_real else _NO


def _offset(data: Bytes, at: int, end: int) -> Any:
    """Seconds ahead of UTC, if the rest of the row is Z, UTC, +02, +0200 or +02:00."""
    size, first = end - at, _byte(data, at)
    if size == 1 and first == _Z:
        return 0
    if size == 3 and first == _U and _byte(data, at + 1) == _T and _byte(data, at + 2) == _C:
        return 0
    if (first != _PLUS and first != _DASH) or not (
        size == 3 or size == 5 or (size == 6 and _byte(data, at + 3) == _COLON)
    ):
        return _NO
    ahead = _clock(_pair(data, at + 1), _pair(data, end - 2) if size > 3 else 0, 0)
    return -ahead if first == _DASH and ahead != _NO else ahead


def _trimmed(data: Bytes, at: int, end: int) -> tuple[int, int]:
    while at < end and _byte(data, at) == _SPACE:
        at += 1
    while at < end and _byte(data, end - 1) == _SPACE:
        end -= 1
    return at, end


def _epoch(data: Bytes, at: int, end: int, nanoseconds: int, has_unit: bool) -> tuple[int, int]:
    whole, stop = _digits(data, at, min(end, at + 19))
    size, part = stop - at, 0
    if stop < end and _byte(data, stop) == _DOT:
        part, stop = _fraction(data, stop + 1, end)
    if stop < end or not 0 < end - at < 100 or min(whole, part) < 0 or (size == 8 and not has_unit):
        return 0, LEFT
    if nanoseconds == 1:
        return whole // 1000, READ
    scale = nanoseconds // 1000
    in_range = float(whole) * scale < AMBIGUOUS_FROM * SECOND
    return whole * scale + part * scale // SECOND, READ if in_range else LEFT


def _zone(data: Bytes, at: int, end: int, zoneless: int) -> tuple[int, int]:
    """The microseconds that any zone at the end of a row adds to its time."""
    if at == end:
        return 0, zoneless
    ahead = _offset(data, at + (at + 1 < end and _byte(data, at) == _SPACE), end)
    return -ahead * SECOND, LEFT if ahead == _NO else READ


def _after_seconds(data: Bytes, at: int, end: int, zoneless: int) -> tuple[int, int]:
    part = 0
    if at < end and (_byte(data, at) == _DOT or _byte(data, at) == _COMMA):
        part, at = _fraction(data, at + 1, end)
    shift, state = _zone(data, at, end, zoneless)
    return part + shift, LEFT if part < 0 else state


def _after_date(data: Bytes, at: int, end: int, zoneless: int) -> tuple[int, int]:
    """What follows a date, as microseconds after its midnight."""
    if at == end:
        return 0, zoneless
    mark = _byte(data, at)
    if end - at < 6 or (mark != _T and mark != _SPACE) or _byte(data, at + 3) != _COLON:
        return 0, LEFT
    has_seconds = end - at >= 9 and _byte(data, at + 6) == _COLON
    second = _pair(data, at + 7) if has_seconds else 0
    seconds = _clock(_pair(data, at + 1), _pair(data, at + 4), second)
    if has_seconds:
        value, state = _after_seconds(data, at + 9, end, zoneless)
    else:
        value, state = _zone(data, at + 6, end, zoneless)
    return seconds * SECOND + value, LEFT if seconds == _NO else state


def _word(data: Bytes, at: int) -> Any:
    """Eight bytes as a little-endian number, which compiles to one load."""
    word = 0
    for place in range(8):
        word |= _byte(data, at + place) << 8 * place
    return word


def _full_iso(data: Bytes, at: int) -> Any:
    """The seconds of 0000-00-00T00:00:00, checking and converting eight characters at a time."""
    date, clock = _word(data, at) ^ _DATE_SHAPE, _word(data, at + 11) ^ _CLOCK_SHAPE
    # Now a mark is 0 and a digit is its value; adding 6 carries anything above 9 into the top half.
    stray = (date | clock | (date + _SIXES) | (clock + _SIXES)) & _TOP_HALVES
    stray |= (date & _DATE_MARKS) | (clock & _CLOCK_MARKS)
    if stray or (_byte(data, at + 10) != _T and _byte(data, at + 10) != _SPACE):
        return _NO
    date, clock = date * 10 + (date >> 8), clock * 10 + (clock >> 8)  # Each byte: two digits.
    year = (date & 255) * 100 + (date >> 16 & 255)
    midnight = _midnight(year, date >> 40 & 255, _pair(data, at + 8))
    seconds = _clock(clock & 255, clock >> 24 & 255, clock >> 48 & 255)
    return _NO if midnight == _NO or seconds == _NO else midnight + seconds


_FIELDS = _bounds, _byte, _pair, _digits, _fraction, _midnight, _clock, _offset, _trimmed, _zone


@kernel(*_FIELDS, _epoch, _after_seconds, _after_date, _word, _full_iso)
def _parse_iso(
    offsets: NDArray[Any],
    data: Bytes,
    micros: Micros,
    states: Bytes,
    zoneless: int,
    nanoseconds: int,
    has_unit: bool,
) -> int:
    unread = 0
    for row in range(len(micros)):
        at, end = _bounds(offsets, row)
        seconds = _full_iso(data, at) if end - at >= 19 else _NO
        if seconds != _NO:
            value, state = _after_seconds(data, at + 19, end, zoneless)
            if state != LEFT:
                micros[row], states[row] = seconds * SECOND + value, state
                unread |= state
                continue
        at, end = _trimmed(data, at, end)
        mark = _byte(data, at + 4) if end - at >= 10 else 0
        if mark in (_DASH, _SLASH) and _byte(data, at + 7) == mark:
            year = _pair(data, at) * 100 + _pair(data, at + 2)
            midnight = _midnight(year, _pair(data, at + 5), _pair(data, at + 8))
            value, state = _after_date(data, at + 10, end, zoneless)
            value, state = value + midnight * SECOND, LEFT if midnight == _NO else state
        elif at == end:
            value, state = 0, BLANK
        else:
            value, state = _epoch(data, at, end, nanoseconds, has_unit)
        micros[row], states[row] = value, state
        unread |= state
    return unread


def _name(data: Bytes, at: int, end: int, size: int, keys: Micros) -> int:
    """The place, from 1, of the name spelled here in any letter case, or 0."""
    key = 0
    for place in range(at, min(end, at + size)):
        key = key << 8 | _byte(data, place) | 32
    for place in range(len(keys)):
        if keys[place] == key:
            return place + 1
    return 0


def _by_pattern(data: Bytes, at: int, end: int, steps: Micros, zoneless: int) -> tuple[int, int]:
    year, month, day, hour, minute, second, part, ahead, state = 0, 1, 1, 0, 0, 0, 0, 0, zoneless
    for step in steps:
        field, start = -step, at
        if at >= end or (step >= 0 and _byte(data, at) != step):
            return 0, LEFT
        is_valid = True
        if step >= 0:
            at += 1
        elif field <= _HOUR_OF_12:
            number, at = _digits(data, at, min(end, at + (4 if field == _YEAR else 2)))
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
            part, at = _fraction(data, at, end)
            is_valid = part >= 0
        else:
            ahead, at, state = _offset(data, at, end), end, READ
            is_valid = ahead != _NO and end - start != 3  # strptime takes neither UTC nor +02.
        if not is_valid:
            return 0, LEFT
    midnight, seconds = _midnight(year, month, day), _clock(hour, minute, second)
    if at != end or midnight == _NO or seconds == _NO:
        return 0, LEFT
    return (midnight + seconds - ahead) * SECOND + part, state


@kernel(*_FIELDS, _name, _by_pattern)
def _parse_pattern(
    offsets: NDArray[Any], data: Bytes, micros: Micros, states: Bytes, zoneless: int, steps: Micros
) -> int:
    unread = 0
    for row in range(len(micros)):
        at, end = _trimmed(data, *_bounds(offsets, row))
        value, state = _by_pattern(data, at, end, steps, zoneless)
        micros[row], states[row] = value, BLANK if at == end else state
        unread |= state
    return unread
