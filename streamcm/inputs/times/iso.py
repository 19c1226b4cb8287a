"""The kernel for a column of ISO 8601 times or epoch numbers, as text."""

from __future__ import annotations

import numpy as np

from streamcm.arrays import Array
from streamcm.inputs.times.durations import SECOND
from streamcm.inputs.times.fields import (
    BLANK,
    COLON,
    COMMA,
    DASH,
    DOT,
    FIELDS,
    LEFT,
    NO,
    READ,
    SLASH,
    SPACE,
    Bytes,
    T,
    byte_at,
    clock_of,
    digits,
    fraction,
    midnight_of,
    row_bounds,
    trimmed,
    two_digits,
    utc_offset,
)
from streamcm.inputs.times.text import AMBIGUOUS_FROM, EPOCH_SIZES
from streamcm.inputs.times.zones import Micros
from streamcm.runtime.jit import kernel

_DATE_SHAPE, _DATE_MARKS, _CLOCK_SHAPE, _CLOCK_MARKS, _SIXES, _TOP_HALVES = np.frombuffer(
    b"0000-00-"
    + b"\0\0\0\0\xff\0\0\xff"
    + b"00:00:00"
    + b"\0\0\xff\0\0\xff\0\0"
    + b"\x06" * 8
    + b"\xf0" * 8,
    "<i8",
).tolist()
_MILLIS, _MICROS, _NANOS = EPOCH_SIZES.values()


def _epoch(data: Bytes, at: int, end: int, nanoseconds: int) -> tuple[int, int]:
    has_unit, nanoseconds = nanoseconds > 0, nanoseconds or 10**9
    whole, stop = digits(data, at, min(end, at + 19))
    size, part = stop - at, 0
    if stop < end and byte_at(data, stop) == DOT:
        part, stop = fraction(data, stop + 1, end)
    if stop < end or not 0 < end - at < 100 or min(whole, part) < 0 or (size == 8 and not has_unit):
        return 0, LEFT
    if whole >= AMBIGUOUS_FROM and not has_unit:
        if _MILLIS[0] <= whole < _MILLIS[1]:
            nanoseconds = 10**6
        elif _MICROS[0] <= whole < _MICROS[1]:
            nanoseconds = 10**3
        elif whole >= _NANOS[0]:  # 63 bits end before its upper bound
            nanoseconds = 1
    if nanoseconds == 1:
        return whole // 1000, READ
    scale = nanoseconds // 1000
    in_range = float(whole) * scale < AMBIGUOUS_FROM * SECOND
    return whole * scale + part * scale // SECOND, READ if in_range else LEFT


def _zone(data: Bytes, at: int, end: int, zoneless: int) -> tuple[int, int]:
    """The microseconds that any zone at the end of a row adds to its time."""
    if at == end:
        return 0, zoneless
    ahead = utc_offset(data, at + (at + 1 < end and byte_at(data, at) == SPACE), end)
    return -ahead * SECOND, LEFT if ahead == NO else READ


def _after_seconds(data: Bytes, at: int, end: int, zoneless: int) -> tuple[int, int]:
    part = 0
    if at < end and (byte_at(data, at) == DOT or byte_at(data, at) == COMMA):
        part, at = fraction(data, at + 1, end)
    shift, state = _zone(data, at, end, zoneless)
    return part + shift, LEFT if part < 0 else state


def _after_date(data: Bytes, at: int, end: int, zoneless: int) -> tuple[int, int]:
    """What follows a date, as microseconds after its midnight."""
    if at == end:
        return 0, zoneless
    mark = byte_at(data, at)
    if end - at < 6 or (mark != T and mark != SPACE) or byte_at(data, at + 3) != COLON:
        return 0, LEFT
    has_seconds = end - at >= 9 and byte_at(data, at + 6) == COLON
    second = two_digits(data, at + 7) if has_seconds else 0
    seconds = clock_of(two_digits(data, at + 1), two_digits(data, at + 4), second)
    if has_seconds:
        value, state = _after_seconds(data, at + 9, end, zoneless)
    else:
        value, state = _zone(data, at + 6, end, zoneless)
    return seconds * SECOND + value, LEFT if seconds == NO else state


def _word(data: Bytes, at: int) -> int:
    """Eight bytes as a little-endian number, which compiles to one load."""
    word = 0
    for place in range(8):
        word |= byte_at(data, at + place) << 8 * place
    return word


def _full_iso(data: Bytes, at: int) -> int:
    """The seconds of 0000-00-00T00:00:00, checking and converting eight characters at a time."""
    date, clock = _word(data, at) ^ _DATE_SHAPE, _word(data, at + 11) ^ _CLOCK_SHAPE
    # Now a mark is 0 and a digit is its value; adding 6 carries anything above 9 into the top half.
    stray = (date | clock | (date + _SIXES) | (clock + _SIXES)) & _TOP_HALVES
    stray |= (date & _DATE_MARKS) | (clock & _CLOCK_MARKS)
    if stray or (byte_at(data, at + 10) != T and byte_at(data, at + 10) != SPACE):
        return NO
    date, clock = date * 10 + (date >> 8), clock * 10 + (clock >> 8)  # Each byte: two digits.
    year = (date & 255) * 100 + (date >> 16 & 255)
    midnight = midnight_of(year, date >> 40 & 255, two_digits(data, at + 8))
    seconds = clock_of(clock & 255, clock >> 24 & 255, clock >> 48 & 255)
    return NO if midnight == NO or seconds == NO else midnight + seconds


@kernel(*FIELDS, _epoch, _zone, _after_seconds, _after_date, _word, _full_iso)
def parse_iso(
    offsets: Array, data: Bytes, micros: Micros, states: Bytes, zoneless: int, nanoseconds: int
) -> None:
    """`nanoseconds` is the unit of epoch numbers, or 0 to take it from their size."""
    for row in range(len(micros)):
        at, end = row_bounds(offsets, row)
        seconds = _full_iso(data, at) if end - at >= 19 else NO
        if seconds != NO:
            value, state = _after_seconds(data, at + 19, end, zoneless)
            if state != LEFT:
                micros[row], states[row] = seconds * SECOND + value, state
                continue
        at, end = trimmed(data, at, end)
        mark = byte_at(data, at + 4) if end - at >= 10 else 0
        if mark in (DASH, SLASH) and byte_at(data, at + 7) == mark:
            year = two_digits(data, at) * 100 + two_digits(data, at + 2)
            midnight = midnight_of(year, two_digits(data, at + 5), two_digits(data, at + 8))
            value, state = _after_date(data, at + 10, end, zoneless)
            value, state = value + midnight * SECOND, LEFT if midnight == NO else state
        elif at == end:
            value, state = 0, BLANK
        else:
            value, state = _epoch(data, at, end, nanoseconds)
        micros[row], states[row] = value, state
