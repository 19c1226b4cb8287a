"""Single events that have been checked, packed until there are enough to count together."""

from __future__ import annotations

from typing import Any, Final, final

import numpy as np
from librt.vecs import extend, vec
from mypy_extensions import i64

from streamcm.runtime.threads import HAS_GIL

# A key is a cell's slice, row and column, side by side.
BITS: Final = 20
MASK: Final = (1 << BITS) - 1
LONGEST: Final = 1 << 14
# Compiled, a whole call holds the GIL. Otherwise whatever loops or makes calls needs a lock.
IS_ATOMIC: Final[bool] = HAS_GIL and not __file__.endswith(".py")


# mypyc never frees a vec that Python code passes to compiled code, so that passes arrays or lists.
def integers(values: Any) -> vec[i64]:
    return vec[i64](np.ascontiguousarray(values, np.int64))


def floats(values: Any) -> vec[float]:
    return vec[float](np.ascontiguousarray(values, np.float64))


@final
class Log:
    """It only grows, so its readers need no lock. Once full or closed, another takes its place."""

    def __init__(self, room: i64, width: i64, is_timed: bool) -> None:
        self.room, self.width, self.is_timed = room, width, is_timed
        self.used: i64 = 0
        self.is_weighted = False
        self.keys = vec[i64]([0] * room)
        self.weights = vec[float]([1.0] * room)
        self.times = vec[i64]([0] * room) if is_timed else vec[i64]()
        self.numbers = vec[float]([0.0] * (room * width))  # such as each event's score

    def grow(self, room: i64) -> None:
        """Unless IS_ATOMIC, hold the lock."""
        more, self.room = room - len(self.keys), 0
        self.keys = extend(self.keys, vec[i64]([0] * more))
        self.weights = extend(self.weights, vec[float]([1.0] * more))
        if self.is_timed:
            self.times = extend(self.times, vec[i64]([0] * more))
        self.numbers = extend(self.numbers, vec[float]([0.0] * (more * self.width)))
        self.room = room

    def close(self) -> None:
        self.room = 0

    def add(self, key: i64, weight: float, time: i64, number: float) -> bool:
        """This makes no call, so even uncompiled, no other thread or Ctrl-C can come between."""
        place = self.used
        if place >= self.room:
            return False
        self.keys[place] = key
        if weight != 1.0:
            self.weights[place], self.is_weighted = weight, True
        if self.is_timed:
            self.times[place] = time
        if self.width:
            self.numbers[place] = number
        self.used = place + 1
        return True

    def add_event(self, keys: list[int], weight: float, time: i64, numbers: Any) -> bool:
        """One with any number of cells and numbers. Hold the lock."""
        if len(keys) == 1 and self.width <= 1:
            return self.add(keys[0], weight, time, numbers[0] if self.width else 0.0)
        return self.add_all(integers(keys), weight, time, floats(numbers))

    def add_all(self, keys: vec[i64], weight: float, time: i64, numbers: vec[float]) -> bool:
        """All of these cells, or none. Unless IS_ATOMIC, hold the lock."""
        size = len(keys)
        first, room = self.used, self.room
        if first + size > room:
            return False
        self.room = 0
        for at in range(size):
            self.keys[first + at], self.weights[first + at] = keys[at], weight
            if self.is_timed:
                self.times[first + at] = time
        for at in range(len(numbers)):
            self.numbers[first * self.width + at] = numbers[at]
        self.is_weighted |= weight != 1.0
        self.used, self.room = first + size, room
        return True
