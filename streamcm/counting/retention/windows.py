"""The windows of an accumulator: `Last` and `Decay`."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from datetime import timedelta
from numbers import Integral, Real

from streamcm.errors import InputError, shown
from streamcm.inputs.times.durations import describe, microseconds


@dataclass(frozen=True, repr=False)
class Last:
    """Only the latest `n` counted events."""

    n: int

    def __post_init__(self) -> None:
        if isinstance(self.n, bool) or not isinstance(self.n, Integral) or self.n < 1:
            raise InputError(f"Last needs a whole number of events, 1 or more, not {shown(self.n)}")
        object.__setattr__(self, "n", int(self.n))

    def __repr__(self) -> str:
        return f"Last({self.n})"


@dataclass(frozen=True, init=False, repr=False)
class Decay:
    """Each event's weight halves every `half_life`: a number of events, or a time such as "10m".

    By time, ages are counted from the stream's clock, which a few wrong times cannot move.
    With `max_gap`, an event that is further than that ahead of the latest one is refused.
    """

    half_life: float | str
    max_gap: str | None = field(compare=False)

    def __init__(
        self, half_life: float | str | timedelta, max_gap: str | timedelta | None = None
    ) -> None:
        life: float | str
        if isinstance(half_life, str | timedelta):
            life = describe(microseconds(half_life, "half_life"))
            gap = None if max_gap is None else describe(microseconds(max_gap, "max_gap"))
        elif not isinstance(half_life, Real) or not 0 < half_life < math.inf:
            raise InputError(
                "half_life must be a positive number of events or a time such as '10m', "
                f"not {shown(half_life)}"
            )
        elif max_gap is not None:
            raise InputError("max_gap belongs to decay by time, as in Decay(half_life='10m')")
        else:
            life, gap = float(half_life), None
        object.__setattr__(self, "half_life", life)
        object.__setattr__(self, "max_gap", gap)

    @property
    def by_time(self) -> bool:
        return isinstance(self.half_life, str)

    def __repr__(self) -> str:
        if not isinstance(self.half_life, str):
            return f"Decay(half_life={self.half_life:.15g})"
        gap = "" if self.max_gap is None else f", max_gap={self.max_gap!r}"
        return f"Decay(half_life={self.half_life!r}{gap})"


def check_retention(window: object) -> Last | Decay | None:
    if window is None or isinstance(window, Last | Decay):
        return window
    raise InputError(
        f"window must be Last(n) or Decay(half_life), not {shown(window)}; "
        "windows of event time belong to a Monitor"
    )


def check_window_merges(window: Last | Decay | None) -> None:
    if isinstance(window, Last) or (isinstance(window, Decay) and not window.by_time):
        raise InputError(
            f"cannot merge under {window}, because separate streams have no common order; "
            "merge their snapshots instead: a.snapshot() + b.snapshot()"
        )
