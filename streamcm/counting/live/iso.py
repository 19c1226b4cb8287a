"""The usual ISO 8601 times, read digit by digit. This is quick only when compiled."""

from __future__ import annotations

from typing import Final

from mypy_extensions import i64

UNREAD: Final = -(2**60)


def _two_digits(text: str, at: i64) -> i64:
    """A large negative number if they are not both digits."""
    tens, ones = i64(ord(text[at])) - 48, i64(ord(text[at + 1])) - 48
    return tens * 10 + ones if 0 <= tens <= 9 and 0 <= ones <= 9 else -10_000


def plain_iso(text: str, zoneless_is_utc: bool) -> i64:
    """Microseconds of 2021-06-01T15:04:05, any fraction, then Z, +02:00 or nothing; or UNREAD."""
    end: i64 = len(text)
    if end < 19 or (ord(text[10]) != ord("T") and ord(text[10]) != ord(" ")):
        return UNREAD
    if not (
        ord(text[4]) == ord(text[7]) == ord("-") and ord(text[13]) == ord(text[16]) == ord(":")
    ):
        return UNREAD
    year = _two_digits(text, 0) * 100 + _two_digits(text, 2)
    month, day = _two_digits(text, 5), _two_digits(text, 8)
    hour, minute, second = _two_digits(text, 11), _two_digits(text, 14), _two_digits(text, 17)
    # In the years 1 and 9999, an offset may push a time out of range.
    if not (1 < year < 9999 and 1 <= month <= 12 and day >= 1):
        return UNREAD
    days = _days_before(year, month) + day - 1
    if day > 28 and days >= _days_before(year, month + 1):
        return UNREAD
    if not (0 <= hour < 24 and 0 <= minute < 60 and 0 <= second < 60):
        return UNREAD
    micros = (days * 86_400 + hour * 3600 + minute * 60 + second) * 1_000_000
    at: i64 = 19
    if end > 20 and ord(text[at]) == ord(".") and 48 <= ord(text[at + 1]) <= 57:
        worth: i64 = 100_000
        at += 1
        while at < end and 48 <= ord(text[at]) <= 57:
            micros += (i64(ord(text[at])) - 48) * worth
            at, worth = at + 1, worth // 10
    if at == end:
        return micros if zoneless_is_utc else UNREAD
    sign = ord(text[at])
    if end - at == 1 and sign == ord("Z"):
        return micros
    if end - at == 6 and (sign == ord("+") or sign == ord("-")) and ord(text[at + 3]) == ord(":"):
        hour, minute = _two_digits(text, at + 1), _two_digits(text, at + 4)
        if 0 <= hour < 24 and 0 <= minute < 60:
            ahead = (hour * 60 + minute) * 60_000_000
            return micros - ahead if sign == ord("+") else micros + ahead
    return UNREAD


def _days_before(year: i64, month: i64) -> i64:
    """From 1970 to the first of the month. Years start in March, so a leap day comes last."""
    if month < 3:
        year, month = year - 1, month + 12
    return year * 365 + year // 4 - year // 100 + year // 400 + (153 * month - 457) // 5 - 719_468
