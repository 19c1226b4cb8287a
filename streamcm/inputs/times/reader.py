"""Users' timestamps as microseconds since the epoch, UTC. `one` defines what each value means."""

from __future__ import annotations

import sys
from datetime import date, datetime, timedelta, tzinfo
from decimal import Decimal
from math import floor
from typing import Any

import numpy as np

from streamcm.errors import InputError, shown
from streamcm.inputs.columns import Column
from streamcm.inputs.times import text as time_text
from streamcm.inputs.times.durations import DAY, SECOND
from streamcm.inputs.times.text import AMBIGUOUS_FROM, EPOCH_SIZES, NANOSECONDS, TimeSettingError
from streamcm.inputs.times.zones import EARLIEST, EPOCH, LATEST, Times, change_near, zone_name

__all__ = ["EARLIEST", "LATEST", "TimeReader", "TimeSettingError", "Times"]

_NAIVE_EPOCH = datetime(1970, 1, 1)
_FEWEST_MILLIS, _MOST_MILLIS = EPOCH_SIZES["ms"]
_from_iso = datetime.fromisoformat
_ZONES = "Z", "+00", "-00", "+0000", "-0000", "+00:00", "-00:00", " +0000", " -0000"
# `fromisoformat` is quick but overlooks stray characters, so it gets only text of these shapes.
# Each says whether it ends in an offset's minutes, which that function does not check either.
DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
ISO_SHAPES = {b"0000-00-00": False} | {
    f"0000-00-00{mark}00:00{seconds}{zone}".encode(): len(zone) > 3
    for mark in "T "
    for seconds in ("", ":00", *(":00." + "0" * digits for digits in range(1, 10)))
    for zone in ("", *_ZONES)
}


class TimeReader:
    """Reads times under one choice of `input_tz` and `time_format`.

    With `require_zone` and no `input_tz`, a zoneless time is refused rather than read as UTC.
    """

    def __init__(
        self,
        input_tz: str | tzinfo | None = None,
        time_format: str | None = None,
        *,
        require_zone: bool = False,
    ) -> None:
        self.input_tz = None if input_tz is None else zone_name(input_tz, "input_tz")
        self.time_format = time_format
        # The zone of zoneless times, or None if they are refused.
        self.zone = self.input_tz or (None if require_zone else "UTC")
        is_unit = isinstance(time_format, str) and time_format in NANOSECONDS
        if time_format is not None and not is_unit:
            time_text.check_pattern(time_format)
        self.pattern = None if is_unit else time_format
        self.unit = time_format if time_format and is_unit else "s"
        self.scale = NANOSECONDS[self.unit] // 1000  # microseconds in a unit
        # Numbers between these are plainly epoch times, and need no further check.
        high = AMBIGUOUS_FROM * SECOND // self.scale if self.scale and not self.pattern else 0
        self.plain_integers = 100_000_000, high
        self._float_high = 2.0**32 if time_format in (None, "s") else 0.0

    def one(self, value: Any) -> int | None:
        """One time, or None if it is missing. A bad value raises `InputError`."""
        kind = type(value)
        if kind is int:
            low, high = self.plain_integers
            if low < value < high:
                return value * self.scale  # type: ignore[no-any-return]
            if _FEWEST_MILLIS <= value < _MOST_MILLIS and self.time_format is None:
                return value * 1000  # type: ignore[no-any-return]
            return self._number(value)
        if kind is datetime:
            moment = value
        elif kind is str:
            try:
                has_offset = ISO_SHAPES.get(value.encode().translate(DIGITS_TO_ZERO))
                is_iso = has_offset is not None and not (has_offset and value[-2] > "5")
                moment = _from_iso(value) if is_iso and not self.pattern else None
            except ValueError:
                moment = None
            if moment is None:
                return self._text(value)
        elif kind is float:
            if 1e8 < value < self._float_high:  # `epoch`, where floats still tell microseconds.
                nearest: int = floor(value * 1e6 + 0.5)
                return nearest - 1 if nearest / 1e6 > value else nearest
            return self._number(value)
        else:
            return self._other(value)
        if moment.tzinfo is None:
            since = moment - _NAIVE_EPOCH
            micros = (since.days * 86_400 + since.seconds) * SECOND + since.microseconds
            return micros if self.zone == "UTC" else self._place(micros, value)
        try:
            since = moment - EPOCH
        except TypeError:  # A tzinfo that gives no offset leaves the time zoneless.
            return self.one(moment.replace(tzinfo=None))
        micros = (since.days * 86_400 + since.seconds) * SECOND + since.microseconds
        return micros if -719_162 <= since.days < 2_932_897 else in_range(micros, value)

    def many(self, column: Column, *, check_range: bool = False) -> Times:
        """An Arrow array or a list of times. Bad rows are marked, not raised.

        A timestamp[us] column in UTC or with a zone is passed through unread, so it may hold
        values outside `EARLIEST` to `LATEST`, unless `check_range` asks to mark them.
        """
        from streamcm.inputs.times.columns import read  # which loads pyarrow

        return read(self, column, check_range)

    def epoch(self, number: float | Decimal) -> int | None:
        """A count since the epoch, of `time_format`'s unit or else its size's, in microseconds."""
        if number != number:
            return None
        if not -(10**30) < number < 10**30:
            return in_range(LATEST + 1, number)
        nanoseconds = NANOSECONDS[self.unit if self.time_format else time_text.unit_of(number)]
        if not isinstance(number, float):
            top, bottom = number.as_integer_ratio()
            return in_range(top * nanoseconds // (bottom * 1000), number)
        if not (scale := nanoseconds // 1000):
            return in_range(floor(number) // 1000, number)
        whole = floor(number)
        part = (number - whole) * scale
        nearest = round(part)
        micros = whole * scale + nearest
        # The float 0.3 lies just under 0.3, yet means it: round up only in such a case.
        return in_range(micros - (nearest > part and float(micros) / scale > number), number)

    def ticks(self, count: int, unit: str, is_utc: bool) -> int:
        """A typed timestamp or date, stored as a count of `unit` since the epoch."""
        micros = count * DAY if unit == "D" else count * NANOSECONDS[unit] // 1000
        if not EARLIEST <= micros <= LATEST:
            return in_range(micros, f"{count}{unit} after 1970")
        if is_utc or self.zone == "UTC":
            return micros
        return self._place(micros, _NAIVE_EPOCH + timedelta(microseconds=micros))

    def zone_needed(self, what: str) -> TimeSettingError:
        return TimeSettingError(
            f"{what} has no time zone, and the windows are not in UTC: "
            "give input_tz (--input-tz), the zone that the times were written in"
        )

    def _number(self, number: float | Decimal) -> int | None:
        if self.pattern:
            if number != number:
                return None
            is_whole = -(10**27) < number < 10**27 and number % 1 == 0
            return self._text(str(int(number) if is_whole else number))
        if self.time_format is None and time_text.looks_like_date(number):
            raise time_text.date_or_seconds(str(number))
        return self.epoch(number)

    def _place(self, local: int, value: object) -> int:
        """A zoneless time as an instant."""
        if self.zone is None:
            raise self.zone_needed(_quoted(value))
        at, before, after = change_near(self.zone, local // DAY)
        is_early, is_late = local - before < at, local - after >= at
        if is_early == is_late:
            raise InputError(
                f"{_quoted(value)} {'came twice' if is_early else 'was skipped'} when the clocks "
                f"changed in {self.zone}: write the time with its UTC offset"
            )
        return in_range(local - (before if is_early else after), value)

    def _text(self, value: str) -> int | None:
        text = value.strip()
        if text.lower() in time_text.MISSING:
            return None
        if self.pattern:
            moment = time_text.read_pattern(text, self.pattern)
        elif (number := time_text.read_number(text)) is not None:
            return self._number(number)
        else:
            moment = time_text.read_spelled(text)
        return self.one(moment)

    def _other(self, value: Any) -> int | None:
        name = type(value).__name__
        if name == "Timestamp" and hasattr(value, "_value"):  # From pandas, in any year and unit.
            return self.ticks(value._value, value.unit, value.tzinfo is not None)
        if value is None or name in ("NaTType", "NAType"):
            return None
        if isinstance(value, datetime):
            return self.one(datetime.combine(value.date(), value.timetz()))
        if isinstance(value, date):
            return self.one(datetime(value.year, value.month, value.day))
        if isinstance(value, np.datetime64):
            return self._datetime64(value)
        if isinstance(value, str):
            return self.one(str(value))
        if isinstance(value, Decimal) and value.is_finite() and abs(value.adjusted()) < 100:
            return self._number(value)
        if isinstance(value, float | np.floating | Decimal):
            return self._number(float(value))
        if isinstance(value, int | np.integer) and not isinstance(value, bool | np.timedelta64):
            return self._number(int(value))
        raise InputError(
            f"{shown(value)} is not a time: give a datetime, ISO 8601 text or an epoch number"
        )

    def _datetime64(self, value: np.datetime64) -> int | None:
        count = int.from_bytes(value.data, sys.byteorder, signed=True)
        if count == -(2**63):
            return None
        unit, step = np.datetime_data(value.dtype)
        if unit in NANOSECONDS:
            return self.ticks(count * step, unit, False)
        if not -1969 <= int(value.astype("M8[Y]").view(np.int64)) <= 8029:
            return in_range(LATEST + 1, value)  # NumPy's conversion would wrap around.
        return self.ticks(int(value.astype("M8[us]").view(np.int64)), "us", False)


def in_range(micros: int, value: object) -> int:
    if EARLIEST <= micros <= LATEST:
        return micros
    raise InputError(f"{_quoted(value)} is outside the years 1 to 9999: check the time's unit")


def _quoted(value: object) -> str:
    return shown(str(value) if isinstance(value, datetime | np.datetime64 | Decimal) else value)
