"""Event-time windows: which pane holds an instant, and which windows hold a pane."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import timedelta, tzinfo
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from streamcm.errors import InputError, shown
from streamcm.inputs.times import durations
from streamcm.inputs.times.durations import DAY, HOUR, LONGEST, MEAN_MONTH, MONTH_UNITS, WEEK
from streamcm.inputs.times.zones import Micros, first_reached, iso_time, zone_name

MAX_SPAN = 10_000
iso = iso_time

_NOMINAL = {"us": 1, "d": DAY, "w": WEEK, "mo": MEAN_MONTH}
_EPOCH_MONDAY = -3 * DAY
# Spare calendar panes on each side of an instant: for the zone's offset and for skipped days.
_MARGIN = 3


class _Length(NamedTuple):
    """So many microseconds, or so many calendar days, weeks or months."""

    amount: int
    unit: Literal["us", "d", "w", "mo"]

    @property
    def nominal(self) -> int:
        return self.amount * _NOMINAL[self.unit]

    def text(self, tz: str) -> str:
        if self.unit == "us":
            return durations.describe(self.amount, largest=DAY if tz == "UTC" else HOUR)
        return f"{self.amount}{self.unit}"


def _read_length(value: str | timedelta, name: str, tz: str) -> _Length:
    amounts = durations.terms(value, name)
    if amounts.keys() & MONTH_UNITS:
        months = sum(amount * MONTH_UNITS.get(unit, 0) for unit, amount in amounts.items())
        if amounts.keys() - MONTH_UNITS or months % 1 or not 0 < months * MEAN_MONTH <= LONGEST:
            raise InputError(
                f"{name} must be a whole number of months, from 1mo to 10000y, not {shown(value)}"
            )
        return _Length(int(months), "mo")
    micros = durations.microseconds(value, name)
    if amounts.keys() == {"w"} and micros % WEEK == 0:
        return _Length(micros // WEEK, "w")
    if tz == "UTC" or not amounts.keys() & {"d", "w"}:
        return _Length(micros, "us")  # A UTC day is always 24 hours.
    if amounts.keys() - {"d", "w"} or micros % DAY:
        raise InputError(
            f"{name}={shown(value)} mixes calendar days, whose length varies in {tz}, with fixed "
            f'time: give whole days, or "{durations.describe(micros, largest=HOUR)}"'
        )
    return _Length(micros // DAY, "d")


@dataclass(frozen=True, init=False, repr=False)
class Window:
    """What `Tumbling` and `Sliding` share: each window is `span` neighbouring panes."""

    length: str
    every: str
    tz: str
    span: int = field(compare=False)
    nominal_pane: int = field(compare=False)
    _pane: _Length = field(compare=False)

    def _set(self, pane: _Length, span: int, tz: str) -> None:
        length = _Length(pane.amount * span, pane.unit)
        vars(self).update(length=length.text(tz), every=pane.text(tz), tz=tz)
        vars(self).update(span=span, nominal_pane=pane.nominal, _pane=pane)

    def panes(self, micros: ArrayLike) -> tuple[Micros, Micros]:
        """The start and end of the pane that holds each instant."""
        instants = np.asarray(micros, np.int64)
        if self._pane.unit == "us":
            starts = instants // self.nominal_pane * self.nominal_pane
            return starts, starts + self.nominal_pane
        edges, places = self._calendar_edges(instants, reach=1)
        return edges[places], edges[places + 1]

    def covering(self, starts: ArrayLike) -> tuple[Micros, Micros]:
        """Starts and ends, shaped (len(starts), span), of the windows that hold each instant."""
        back = np.arange(1 - self.span, 1)
        if self._pane.unit == "us":
            opening = self.panes(starts)[0][:, None] + back * self.nominal_pane
            return opening, opening + self.span * self.nominal_pane
        edges, places = self._calendar_edges(np.asarray(starts, np.int64), reach=self.span)
        first = places[:, None] + back
        return edges[first], edges[first + self.span]

    def _calendar_edges(self, instants: Micros, reach: int) -> tuple[Micros, Micros]:
        """Sorted pane boundaries, whole for `reach` panes around each instant, and its place."""
        if not instants.size:
            return instants, instants
        instants = instants.clip(-(2**62), 2**62)  # Wild values must not overflow below.
        amount, unit = self._pane
        origin = _EPOCH_MONDAY if unit == "w" else 0
        # Calendar panes stray from their nominal places by days at most, which the margin covers.
        near = np.unique((instants - origin) // self.nominal_pane)
        numbers = _neighbourhoods(near, reach + _MARGIN)
        if unit == "mo":
            midnights = (numbers * amount).astype("M8[M]").astype("M8[us]").view(np.int64)
        else:
            midnights = numbers * self.nominal_pane + origin
        edges = first_reached(self.tz, midnights)
        edges = edges[np.append(True, edges[1:] > edges[:-1])]  # A skipped day is no pane.
        return edges, edges.searchsorted(instants, "right") - 1

    def __repr__(self) -> str:
        every = f", every={self.every!r}" if isinstance(self, Sliding) else ""
        zone = "" if self.tz == "UTC" else f", tz={self.tz!r}"
        return f"{type(self).__name__}({self.length!r}{every}{zone})"


def _neighbourhoods(centres: Micros, radius: int) -> Micros:
    """Every integer within `radius` of one of the sorted, distinct centres, in order."""
    fresh = np.append(2 * radius + 1, np.minimum(centres[1:] - centres[:-1], 2 * radius + 1))
    ends = fresh.cumsum()
    numbers: Micros = np.arange(ends[-1]) + (centres + radius + 1 - ends).repeat(fresh)
    return numbers


@dataclass(frozen=True, init=False, repr=False)
class Tumbling(Window):
    """Back-to-back windows of a fixed length ("5m"), or calendar days, weeks or months in `tz`.

    >>> Tumbling("60m")
    Tumbling('1h')
    """

    def __init__(self, length: str | timedelta, tz: str | tzinfo = "UTC") -> None:
        zone = zone_name(tz, "tz")
        self._set(_read_length(length, "the window length", zone), 1, zone)


@dataclass(frozen=True, init=False, repr=False)
class Sliding(Window):
    """Overlapping windows of `length`, one starting at each multiple of `every`.

    >>> Sliding("1h", every="5m").span
    12
    """

    def __init__(
        self, length: str | timedelta, every: str | timedelta, tz: str | tzinfo = "UTC"
    ) -> None:
        zone = zone_name(tz, "tz")
        whole = _read_length(length, "the window length", zone)
        pane = _read_length(every, "every", zone)
        refusal = f"the window length {shown(length)} must be a whole multiple of {shown(every)}"
        if (whole.unit == "mo") != (pane.unit == "mo"):
            raise InputError(f"{refusal}, but months vary: give both in months, or neither")
        if zone != "UTC" and (whole.unit == "us") != (pane.unit == "us"):
            raise InputError(f"{refusal}, but days vary in {zone}: give both in hours, or in days")
        span, rest = divmod(whole.nominal, pane.nominal)
        if rest:
            raise InputError(refusal)
        if span > MAX_SPAN:
            raise InputError(
                f"a window of {shown(length)} every {shown(every)} has {span:,} steps, and the "
                f"limit is {MAX_SPAN:,}: give a longer every"
            )
        self._set(pane, span, zone)
