"""Where a decaying stream stands, in events or in microseconds."""

from __future__ import annotations

from typing import Any

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.retention.windows import Decay
from streamcm.errors import InputError, RowError
from streamcm.inputs.columns import as_column, check_lengths, is_scalar
from streamcm.inputs.times.durations import microseconds

_HALF_LIVES_BEFORE_RESCALING = 64
_NO_TIME = "decay by time needs each event's time, given as t="


class DecayClock:
    """Stored weights are as of `landmark`; `latest` may be a wrong time, far ahead of `now`."""

    def __init__(self, window: Decay) -> None:
        self._window = window
        self.now: int | None = None
        self.latest: int | None = None
        self.landmark = 0
        if isinstance(window.half_life, str):
            from streamcm.inputs.times.reader import TimeReader

            self.half_life: float = microseconds(window.half_life, "half_life")
            self._max_gap = microseconds(window.max_gap, "max_gap") if window.max_gap else 2**62
            self._reader = TimeReader(None, None)
        else:
            self.half_life = window.half_life

    @property
    def scale(self) -> float:
        return 1.0 if self.now is None else 1 / self.boost(self.now)

    def boost(self, moments: Any) -> Any:
        """The stored weight of an event of weight 1."""
        half_lives = (moments - self.landmark) / self.half_life
        return 2.0**half_lives if type(half_lives) is float else np.exp2(half_lives)

    def room(self) -> float:
        """How many more events need no rescaling, under decay by events that has begun."""
        if self.now is None or self._window.by_time:
            return 0
        return self.landmark + _HALF_LIVES_BEFORE_RESCALING * self.half_life - self.now

    def must_rescale_for(self, moment: int) -> bool:
        reach = _HALF_LIVES_BEFORE_RESCALING * self.half_life
        return self.now is not None and moment - self.landmark > reach

    def advance(self, moment: int) -> float | None:
        """Move on. Returns the factor for the stored weights, if they must shrink."""
        factor = None
        if self.must_rescale_for(moment):
            factor = 2.0 ** ((self.landmark - moment) / self.half_life)
        if factor is not None or self.now is None:
            self.landmark = moment
        self.now = moment if self.now is None else max(self.now, moment)
        return factor

    def read(self, time: object) -> int:
        moment = self._reader.one(time)
        if moment is None:
            raise InputError(_NO_TIME)
        return moment

    def moment(self, time: object) -> int:
        """The next event's moment. The clock does not move."""
        moment = self.read(time)
        if self.latest is not None and moment - self.latest > self._max_gap:
            raise InputError(self._too_far(moment))
        return moment

    def note_latest(self, moment: int) -> None:
        """For an event that waits to be counted, so that `max_gap` is measured from it."""
        self.latest = max(moment, self.latest or moment)

    def moments(self, times: object, counted: Array) -> Array:
        """As `moment`, for the rows of a batch that are counted. One time may serve them all."""
        rows = np.flatnonzero(counted)
        if is_scalar(times):
            return np.full(len(rows), self.moment(times)) if len(rows) else rows
        column = as_column(times, "t")
        check_lengths({"the batch": counted, "t": column})
        read = self._reader.many(column, check_range=True)
        for flags, cause in ((read.bad, read.cause), (read.missing, _NO_TIME)):
            if flags is not None and flags[rows].any():
                raise RowError(str(cause), int(rows[flags[rows].argmax()]), "t")
        moments: Array = read.micros[rows]
        if self._window.max_gap is None:
            return moments
        # A first batch is judged from its middle, so that one slow clock refuses no others.
        start = (
            np.sort(moments)[(len(rows) - 1) // 2 :][:1] if self.latest is None else [self.latest]
        )
        too_far = np.diff(np.maximum.accumulate(np.concatenate([start, moments]))) > self._max_gap
        if too_far.any():
            first = too_far.argmax()
            raise RowError(self._too_far(int(moments[first])), int(rows[first]), "t")
        return moments

    def _too_far(self, moment: int) -> str:
        return (
            f"{np.datetime64(moment, 'us').astype('M8[s]')} is more than max_gap "
            f"({self._window.max_gap}) after the latest event, so it is taken for a wrong time; "
            "if the gap is real, call advance(t) first"
        )
