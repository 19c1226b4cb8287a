"""The spellings of a time that are read without a format, and `strptime` patterns."""

from __future__ import annotations

import re
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

from streamcm.errors import InputError, shown

MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
AMBIGUOUS_FROM = 10**11  # As seconds this is the year 5138; as milliseconds, 1973.
# The larger numbers that have one reading, up to the year 2286. The gaps hold 202401021030 and
# its longer kin, the year 9999 in the next coarser unit, and the ticks of Windows and .NET.
EPOCH_SIZES = {"ms": (3 * 10**11, 10**13), "us": (3 * 10**14, 10**16), "ns": (7 * 10**17, 10**19)}
FIRST_DATE, LAST_DATE = 19_000_101, 20_991_231
MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "nil", "\\n"})

_MONTH_NUMBERS = {
    name[:size]: number for number, name in enumerate(MONTHS, 1) for size in (3, 4, None)
}
_WEEKDAY = "(?:(?P<a>" + "|".join(f"{day[:3]}(?:{day[3:]})?" for day in WEEKDAYS) + "),?[ ]+)?"
_CLOCK = r"""(?:(?:[T_:]|,?\ +(?:at\ )?)(?P<H>\d\d?)
    (?::(?P<M>\d\d)(?::(?P<S>\d\d)(?:[.,](?P<f>\d+))?)?)?(?:[ \u202f]?(?P<p>[AP]M))?"""
_COMPACT_CLOCK = r"(?:T(?P<H>\d\d)(?P<M>\d\d)(?:(?P<S>\d\d)(?:[.,](?P<f>\d+))?)?(?P<p>)"
_ZONE = r"""(?:\ *(?P<z>Z|UTC|GMT|(?:UTC|GMT)?(?P<sign>[+-])
    (?P<zH>\d\d)(?::?(?P<zM>[0-5]\d)(?::(?P<zS>[0-5]\d))?)?(?:\ UTC)?))?"""
_NAME, _DAY = r"(?P<m>[a-z]{3,9})\.?", r"(?P<d>\d\d?)(?:st|nd|rd|th)?"
_SPELLINGS = [
    f"{date}{clock}{_ZONE})?"
    for date, clock in [
        (r"(?P<Y>\d{4})(?P<mark>[-/.])(?P<m>\d\d?|[a-z]{3,9})(?P=mark)(?P<d>\d\d?)", _CLOCK),
        (_WEEKDAY + _DAY + "[-/. ]{0,2}" + _NAME + r"[-/, ]{0,2}(?P<Y>\d{4})", _CLOCK),
        (_WEEKDAY + _NAME + "[-/ ]{1,2}" + _DAY + r"[-/, ]{1,2}(?P<Y>\d{4})", _CLOCK),
        (r"(?P<Y>\d{4})(?P<m>\d\d)(?P<d>\d\d)", _COMPACT_CLOCK),
    ]
]
_FORMS = [re.compile(form, re.ASCII | re.IGNORECASE | re.VERBOSE) for form in _SPELLINGS]
_UNORDERED_DATE = re.compile(
    _WEEKDAY + r"\d\d?(?P<mark>[-/.]) ?\d\d?(?P=mark) ?(\d{4}|\d\d)(?!\d)", re.ASCII | re.IGNORECASE
)
# A comma is a decimal comma only where it cannot be separating thousands.
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+|\d{4,},\d+|\d+,(\d\d?|\d{4,}))([eE][+-]?\d{1,3})?")
_COMPACT_PATTERNS = {12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S", 17: "%Y%m%d%H%M%S%f"}
_BEYOND_MICROSECONDS = re.compile(r"(?<=[.,]\d{6})\d+")


class TimeSettingError(InputError):
    """Times that cannot be read until `input_tz` or `time_format` is given. Not a row to skip."""


def read_number(text: str) -> Decimal | None:
    """The number that the text spells, if it does."""
    return Decimal(text.replace(",", ".")) if len(text) < 100 and _NUMBER.fullmatch(text) else None


def unit_of(number: float | Decimal) -> str:
    """The unit that an epoch number's size shows."""
    if -AMBIGUOUS_FROM < number < AMBIGUOUS_FROM:
        return "s"
    for unit, (low, high) in EPOCH_SIZES.items():
        if low <= number < high:
            return unit
    pattern = _COMPACT_PATTERNS.get(len(digits := str(int(number))))
    if pattern and looks_like_date(int(digits[:8])):
        advice = f'if it is a date and a time, give time_format="{pattern}"'
    else:
        advice = 'if it counts from 1970, give its unit as time_format="s", "ms", "us" or "ns"'
    raise InputError(f"the size of {number} does not show what it is: {advice} (--time-format)")


def looks_like_date(number: float | Decimal) -> bool:
    """Whether a number is also a YYYYMMDD date of the years 1900 to 2099."""
    return (
        FIRST_DATE <= number <= LAST_DATE
        and number % 1 == 0
        and 1 <= number // 100 % 100 <= 12
        and 1 <= number % 100 <= 31
    )


def date_or_seconds(value: object) -> TimeSettingError:
    return TimeSettingError(
        f"{shown(value)} may be a date or seconds since 1970: "
        'give time_format="%Y%m%d" or time_format="s" (--time-format)'
    )


def read_spelled(text: str) -> datetime:
    """A date, with any time and zone, in a spelling that can mean only one thing."""
    for form in _FORMS:
        if found := form.fullmatch(text):
            try:
                return _assemble(found)
            except ValueError as error:
                raise InputError(f"{shown(text)} is not a real time: {error}") from None
    if _UNORDERED_DATE.match(text):
        raise TimeSettingError(
            f"dates written like {shown(text)} may have the day or the month first: give "
            'time_format (--time-format), such as "%d/%m/%Y %H:%M" or "%m/%d/%Y"'
        )
    raise InputError(
        f"{shown(text)} is not a time: write it like 2021-06-01T15:04:05Z, "
        "or give time_format (--time-format)"
    )


def pattern_like(text: str) -> str | None:
    """A pattern that reads times of this one's shape as `read_spelled` does."""
    for form in _FORMS[:-1]:  # Without marks between them, a pattern's fields could shift.
        if found := form.fullmatch(text):
            codes = {"m": "m" if found["m"].isdigit() else "b", "H": "I" if found["p"] else "H"}
            fields = filter(found.groupdict().get, "aYmdHMSfpz")
            for field in sorted(fields, key=found.start, reverse=True):
                start, end = found.span(field)
                text = f"{text[:start]}%{codes.get(field, field)}{text[end:]}"
            return text
    return None


def _assemble(found: re.Match[str]) -> datetime:
    month = int(found["m"]) if found["m"].isdigit() else _MONTH_NUMBERS.get(found["m"].lower())
    if month is None:
        raise ValueError("its month is unknown")
    hour = int(found["H"] or 0)
    if found["p"]:
        if hour > 12:
            raise ValueError("with AM or PM the hour is at most 12")
        hour = hour % 12 + 12 * (found["p"].upper() == "PM")
    zone = UTC if found["z"] else None
    if found["sign"]:
        ahead = int(found["zH"]) * 3600 + int(found["zM"] or 0) * 60 + int(found["zS"] or 0)
        if ahead >= 86_400:
            raise ValueError("its offset is a day or more")
        zone = timezone(timedelta(seconds=ahead if found["sign"] == "+" else -ahead))
    minute, second = int(found["M"] or 0), int(found["S"] or 0)
    micros = int((found["f"] or "")[:6].ljust(6, "0"))
    return datetime(int(found["Y"]), month, int(found["d"]), hour, minute, second, micros, zone)


def check_pattern(pattern: object) -> None:
    """Refuse a `time_format` that `strptime` cannot use, or would fill in with a guess."""
    refusal = f"time_format={shown(pattern)}"
    codes = set(re.findall("%(.)", pattern)) if isinstance(pattern, str) else set()
    if not isinstance(pattern, str) or not codes & set("YyGcx"):
        raise InputError(
            f'{refusal} must be "s", "ms", "us", "ns" or a strptime pattern with a year, '
            'such as "%d/%m/%Y %H:%M"'
        )
    if "Z" in codes:
        raise InputError(f"{refusal}: zone names are ambiguous; use %z, or plain text and input_tz")
    if ("I" in codes) != ("p" in codes):
        raise InputError(f"{refusal}: %I and %p go together; %H is the 24-hour clock")
    if "M" in codes and not codes & set("HI"):
        raise InputError(f"{refusal} has minutes (%M) but no hour; the month is %m")
    try:
        datetime.strptime(datetime(2001, 2, 3, tzinfo=UTC).strftime(pattern), pattern)
    except (ValueError, re.error) as error:
        raise InputError(f"{refusal} is not a usable strptime pattern: {error}") from None


def read_pattern(text: str, pattern: str) -> datetime:
    try:
        cut = _BEYOND_MICROSECONDS.sub("", text) if "%f" in pattern else text
        return datetime.strptime(cut, pattern)
    except ValueError:
        raise InputError(
            f"{shown(text)} is not a real time in the form of time_format={shown(pattern)}"
        ) from None
