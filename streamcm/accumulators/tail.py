"""Single events wait in a list, the tail, until there are enough to count together.

An event is the integer `true << CLASS_BITS | predicted`, or a tuple of that and its weight.
A negative weight tells followers of a revert, which the counters have already made.
"""

from __future__ import annotations

import struct
from itertools import chain
from typing import Any

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.codes.vocabulary import CLASS_BITS
from streamcm.counting.entries import Entries, weight_sums

LONGEST_TAIL = 4096
CLASS_MASK = (1 << CLASS_BITS) - 1


def as_entries(tail: list[Any]) -> Entries:
    try:
        return keyed(np.frombuffer(struct.pack(f"{len(tail)}q", *tail), np.int64))
    except struct.error:
        is_mixed = int in set(map(type, tail))
    pairs = [event if type(event) is tuple else (event, 1) for event in tail] if is_mixed else tail
    events, weights = np.fromiter(chain.from_iterable(pairs), float, 2 * len(tail)).reshape(-1, 2).T
    entries = keyed(events.astype(np.int64))  # 40 bits, which a float holds
    if (weights != 1).any():
        entries.sums = weight_sums(weights)
    return entries


def keyed(events: Array, counts: Array | None = None) -> Entries:
    codes = np.array([events >> CLASS_BITS, events & CLASS_MASK], np.int32)
    # With counts given, these go through NumPy: single events never wait for the compiler.
    return Entries(codes, np.ones(len(events), np.int64) if counts is None else counts)


def as_events(entries: Entries) -> list[Any]:
    events = (entries.codes[0].astype(np.int64) << CLASS_BITS | entries.codes[1]).tolist()
    return list(zip(events, entries.amounts.tolist(), strict=True)) if entries.sums else events
