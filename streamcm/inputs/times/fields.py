"""The numbers, dates and offsets within a time's bytes, for the kernels that parse columns."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamcm.arrays import Array

Bytes = NDArray[np.uint8]

READ, ZONELESS, BLANK, LEFT = range(4)
# In place of seconds that could not be read. As microseconds, a few of them still fit in 64 bits.
NO = -(2**40)
SPACE, _PLUS, COMMA, DASH, DOT, SLASH, COLON, _C, T, _U, _Z = b" +,-./:CTUZ"
_MONTH_STARTS = np.arange("0000-01", "9999-02", dtype="M8[M]").astype("M8[D]").astype(np.int32)


def row_bounds(offsets: Array, row: int) -> tuple[Any, Any]:
    return np.int64(offsets[row]), np.int64(offsets[row + 1])


def byte_at(data: Bytes, at: int) -> Any:
    return np.int64(data[np.uint64(at)])  # An unsigned index skips the test for a negative one.


def two_digits(data: Bytes, at: int) -> Any:
    """Two digits as a number, or a large negative one."""
    tens, ones = byte_at(data, at) - 48, byte_at(data, at + 1) - 48
    return tens * 10 + ones if (np.uint64(tens) <= 9) & (np.uint64(ones) <= 9) else -(2**20)


def digits(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The number that starts here, and where it stops."""
    number = 0
    while at < end and 48 <= byte_at(data, at) <= 57:
        number = number * 10 + byte_at(data, at) - 48
        at += 1
    return number, at


def fraction(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The digits after a decimal mark as millionths (negative if none), and where they stop."""
    number, stop = digits(data, at, min(end, at + 6))
    for _ in range(stop - at, 6):
        number *= 10
    return number if stop > at else -1, digits(data, stop, end)[1]


def midnight_of(year: int, month: int, day: int) -> Any:
    """Seconds since the epoch. Years 1 and 9999 are left, as an offset may push them out."""
    if not (1 < year < 9999 and 1 <= month <= 12):
        return NO
    place = np.uint64(year * 12 + month - 1)
    days = np.int64(_MONTH_STARTS[place]) + day - 1
    return days * 86_400 if day >= 1 and days < _MONTH_STARTS[place + np.uint64(1)] else NO


def clock_of(hour: int, minute: int, second: int) -> int:
    is_real = (0 <= hour < 24) & (0 <= minute < 60) & (0 <= second < 60)
    return hour * 3600 + minute * 60 + second if is_real else NO


def utc_offset(data: Bytes, at: int, end: int) -> int:
    """Seconds ahead of UTC, if the rest of the row is Z, UTC, +02, +0200 or +02:00."""
    size, first = end - at, byte_at(data, at)
    if size == 1 and first == _Z:
        return 0
    if size == 3 and first == _U and byte_at(data, at + 1) == T and byte_at(data, at + 2) == _C:
        return 0
    if (first != _PLUS and first != DASH) or not (
        size == 3 or size == 5 or (size == 6 and byte_at(data, at + 3) == COLON)
    ):
        return NO
    ahead = clock_of(two_digits(data, at + 1), two_digits(data, end - 2) if size > 3 else 0, 0)
    return -ahead if first == DASH and ahead != NO else ahead


def trimmed(data: Bytes, at: int, end: int) -> tuple[int, int]:
    while at < end and byte_at(data, at) == SPACE:
        at += 1
    while at < end and byte_at(data, end - 1) == SPACE:
        end -= 1
    return at, end


FIELDS = (
    *(row_bounds, byte_at, two_digits, digits, fraction),
    *(midnight_of, clock_of, utc_offset, trimmed),
)
