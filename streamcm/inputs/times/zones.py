"""Instants as microseconds since the epoch, to and from wall-clock times by `zoneinfo`'s rules."""

from __future__ import annotations

import re
from bisect import bisect_left
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamcm.errors import InputError, shown
from streamcm.inputs.times.durations import DAY, SECOND

Micros = NDArray[np.int64]
Mask = NDArray[np.bool_]

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
EARLIEST = -62_135_596_800 * SECOND  # 0001-01-01T00:00:00Z
LATEST = 253_402_300_800 * SECOND - 1  # 9999-12-31T23:59:59.999999Z

_OFFSET = re.compile(r"([+-])([01][0-9]|2[0-3]):([0-5][0-9])")


class Times(NamedTuple):
    """A column of instants. `micros` is arbitrary in rows that are `missing` or `bad`."""

    micros: Micros
    missing: Mask | None = None
    bad: Mask | None = None
    cause: str | None = None  # Why the first bad row is bad.


def iso_time(micros: int, zone: str | None) -> str:
    if EARLIEST + DAY <= micros <= LATEST - DAY:
        moment = EPOCH + timedelta(microseconds=int(micros))
        return moment.astimezone(zone_rules(zone or "UTC")).isoformat()
    # A window around the year 1 or 9999 reaches beyond what a datetime can hold.
    text = str(np.datetime64(int(micros), "us")).removesuffix(".000000")
    return f"{'+' * (int(micros) > LATEST)}{text}+00:00"


def zone_name(zone: str | tzinfo, setting: str) -> str:
    """The checked, canonical name of a zone. `setting` is what an error should blame."""
    name = str(zone).removeprefix("UTC") or "UTC" if isinstance(zone, timezone) else str(zone)
    if name.upper() in ("UTC", "ETC/UTC", "Z", "+00:00", "-00:00"):
        return "UTC"
    try:
        zone_rules(name)
    except (KeyError, ValueError, OSError):
        raise InputError(
            f'{setting}={shown(zone)} is not a known time zone: give a name like "Europe/Berlin", '
            'in that letter case, or an offset like "+05:30"'
        ) from None
    return name


def zone_rules(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    if offset := _OFFSET.fullmatch(name):
        ahead = timedelta(hours=int(offset[2]), minutes=int(offset[3]))
        return timezone(ahead if offset[1] == "+" else -ahead)
    if name == "localtime":  # It would mean something else on each worker.
        raise KeyError(name)
    return UTC if name == "UTC" else ZoneInfo(name)


@lru_cache(maxsize=1 << 15)
def change_near(zone: str, day: int) -> tuple[int, int, int]:
    """The clock change that bears on a local day: its instant, and the offsets before and after.

    With no change the offsets are equal. No zone has changed twice within the three days searched.
    """
    rules = zone_rules(zone)

    def offset(second: int) -> int:
        moment = (EPOCH + timedelta(seconds=second)).astimezone(rules)
        return (moment.utcoffset() or timedelta()) // timedelta(microseconds=1)

    day = min(max(day, EARLIEST // DAY + 2), LATEST // DAY - 3)
    seconds = range((day - 1) * 86_400, (day + 2) * 86_400)
    before, after = offset(seconds[0]), offset(seconds[-1])
    step = 0 if before == after else bisect_left(seconds, True, key=lambda s: offset(s) != before)
    return seconds[step] * SECOND, before, after


def _changes(zone: str, local: Micros) -> tuple[Micros, Micros, Micros]:
    days = local // DAY
    first, last = int(days.min()), int(days.max())
    if last - first <= len(days) // 64:
        distinct, places = np.arange(first, last + 1), days - first
    else:
        distinct, places = np.unique(days, return_inverse=True)
    at, before, after = np.array([change_near(zone, day) for day in distinct.tolist()]).T
    if (before == before[0]).all() and (after == before[0]).all():
        return at[:1], before[:1], after[:1]  # One offset serves every row.
    return at.take(places), before.take(places), after.take(places)


def to_utc(zone: str, local: Micros) -> tuple[Micros, Mask]:
    """Wall-clock times as instants, and which of them the zone's clocks skipped or repeated."""
    at, before, after = _changes(zone, local)
    early, late = local - before, local - after
    is_early = early < at
    return np.where(is_early, early, late), is_early == (late >= at)


def first_reached(zone: str, local: Micros) -> Micros:
    """The first instant at which the zone's clocks showed each time, or jumped past it."""
    if zone == "UTC":
        return local
    at, before, after = _changes(zone, local)
    return np.where(local - before < at, local - before, np.maximum(local - after, at))
