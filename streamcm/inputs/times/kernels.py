"""Choosing a compiled parser for a column of text times.

Each takes only rows that `TimeReader.one` reads to the same value, and leaves it all the others.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from streamcm.inputs.times.fields import LEFT, READ, ZONELESS, Bytes
from streamcm.inputs.times.iso import parse_iso
from streamcm.inputs.times.patterns import parse_pattern, steps_of
from streamcm.inputs.times.text import NANOSECONDS, USUAL_PATTERNS
from streamcm.inputs.times.zones import Micros

if TYPE_CHECKING:
    from streamcm.inputs.times.reader import TimeReader


def parse(
    reader: TimeReader, offsets: NDArray[Any], data: Bytes
) -> tuple[Micros, Bytes, bool] | None:
    """Each row's microseconds and state, and whether all are `READ`. None while it does not pay."""
    seconds = 1e-6 * len(offsets)
    run = (parse_iso if reader.pattern is None else parse_pattern).if_worthwhile(seconds)
    if run is None:
        return None
    micros, states = np.empty(len(offsets) - 1, np.int64), np.empty(len(offsets) - 1, np.uint8)
    zoneless = READ if reader.zone == "UTC" else ZONELESS if reader.zone else LEFT
    # Numba would compile once more for writable buffers.
    offsets.flags.writeable = data.flags.writeable = False
    if reader.pattern is None:
        nanoseconds, has_unit = NANOSECONDS[reader.unit], reader.time_format is not None
        unread = run(offsets, data, micros, states, zoneless, nanoseconds, has_unit)
        usual = _usual_steps(offsets, data, states) if unread else None
        if usual is not None and (run := parse_pattern.if_worthwhile(5 * seconds)):
            other_micros, other_states = np.empty_like(micros), np.empty_like(states)
            run(offsets, data, other_micros, other_states, zoneless, usual)
            left = states == LEFT
            micros[left], states[left] = other_micros[left], other_states[left]
    elif (steps := steps_of(reader.pattern)) is not None:
        unread = run(offsets, data, micros, states, zoneless, steps)
    else:
        states[:] = unread = LEFT
    return micros, states, not unread


def _usual_steps(offsets: NDArray[Any], data: Bytes, states: Bytes) -> Micros | None:
    """If many rows are left, the steps of a usual pattern that fits one of them."""
    rows = np.flatnonzero(states == LEFT)
    if len(rows) < 200 + len(states) // 100:
        return None
    micros, state = np.empty(1, np.int64), np.empty(1, np.uint8)
    run = parse_pattern.choose(5e-6 * len(rows))
    for row in rows[:: len(rows) // 3]:
        for steps in map(steps_of, USUAL_PATTERNS):
            if not run(offsets[row : row + 2], data, micros, state, READ, steps):
                return steps
    return None
