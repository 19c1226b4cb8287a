"""Hash tables that find each row's code without making a Python object of its value.

A value met for the first time gets an entry whose code is `UNRESOLVED - entry`. The caller
then decides, once, what that value means. Tables are only caches: a full one is replaced.
"""

from __future__ import annotations

import numpy as np

from streamcm.counting.jit import kernel
from streamcm.metrics.margins import Array

UNRESOLVED = -16
_MIX, _MIX_AGAIN = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xC2B2AE3D27D4EB4F)
_FIRST_BYTES = np.array([(1 << 8 * length) - 1 for length in range(9)], np.uint64)
_SLOTS_PER_ENTRY = 8  # nearly empty, because a collision costs a mispredicted branch


class Table:
    def __init__(self, capacity: int = 512, tail_words: int = 4096) -> None:
        self.capacity = capacity
        self.slots = np.zeros(capacity * _SLOTS_PER_ENTRY, np.uint32)  # entry numbers, from 1
        # A text's first and second words, its length, and where its other words are in `tails`.
        self.keys = np.empty((capacity + 1, 4), np.uint64)
        self.tails = np.empty(tail_words, np.uint64)
        self.codes = np.empty(capacity + 1, np.int32)
        self.used = np.zeros(2, np.int64)  # entries, tail words
        self.shift = np.uint64(65 - len(self.slots).bit_length())

    def larger(self) -> Table:
        crowded = self.used[0] == self.capacity
        # Past a million entries the values are not classes, and caching more is of no use.
        capacity = min(self.capacity * 4, 1 << 21) if crowded else self.capacity
        return Table(capacity, len(self.tails) * (1 if crowded else 4))


@kernel()
def intern_words(
    words: Array, out: Array, slots: Array, shift: int, keys: Array, codes: Array, used: Array
) -> tuple[int, int]:
    """Write each word's code to `out`. Returns the rows done and the lowest code."""
    mask, lowest = np.uint64(len(slots) - 1), 0
    for row in range(len(words)):
        word = np.uint64(words[row])
        slot = (word * _MIX) >> shift
        entry = slots[slot]
        while entry and keys[entry, 0] != word:
            slot = (slot + np.uint64(1)) & mask
            entry = slots[slot]
        if not entry:
            if used[0] + 1 == len(codes):
                return row, lowest
            used[0] += 1
            entry = slots[slot] = np.uint32(used[0])
            keys[entry, 0] = word
            codes[entry] = UNRESOLVED - used[0]
        out[row] = codes[entry]
        lowest = min(lowest, codes[entry])
    return len(words), lowest


def _word(words: Array, start: np.int64, length: np.int64) -> np.uint64:
    """Up to eight bytes from `start`, padded with zeros. Never reads past the buffer."""
    inside = np.uint64(min(start, len(words) - 1))
    overhang = np.uint64(8) * (np.uint64(start) - inside) & np.uint64(63)
    return np.uint64(words[inside] >> overhang & _FIRST_BYTES[np.uint64(max(min(length, 8), 0))])


@kernel(_word)
def intern_text(
    offsets: Array,
    words: Array,
    out: Array,
    slots: Array,
    shift: int,
    keys: Array,
    tails: Array,
    codes: Array,
    used: Array,
) -> tuple[int, int]:
    """As `intern_words`, for text. `words[i]` is the eight bytes from byte i on."""
    mask, lowest = np.uint64(len(slots) - 1), 0
    for row in range(len(out)):
        start = np.int64(offsets[row])
        length = np.int64(offsets[row + 1]) - start
        # Two words whatever the length: a branch on it would be mispredicted.
        first, second = _word(words, start, length), _word(words, start + 8, length - 8)
        digest = first * _MIX + second * _MIX_AGAIN
        if length > 16:
            for at in range(16, length, 8):
                digest = (digest ^ digest >> np.uint64(29)) * _MIX
                digest += _word(words, start + at, length - at) * _MIX_AGAIN
        slot = digest >> shift
        entry = slots[slot]
        while entry:
            differs = (keys[entry, 0] ^ first) | (keys[entry, 1] ^ second)
            differs |= keys[entry, 2] ^ np.uint64(length)
            if length > 16 and not differs:
                tail = np.int64(keys[entry, 3]) - 2
                for at in range(16, length, 8):
                    differs |= tails[tail + (at >> 3)] ^ _word(words, start + at, length - at)
            if not differs:
                break
            slot = (slot + np.uint64(1)) & mask
            entry = slots[slot]
        if not entry:
            if used[0] + 1 == len(codes) or used[1] + (length >> 3) > len(tails):
                return row, lowest
            used[0] += 1
            entry = slots[slot] = np.uint32(used[0])
            keys[entry, 0], keys[entry, 1] = first, second
            keys[entry, 2], keys[entry, 3] = np.uint64(length), np.uint64(used[1])
            for at in range(16, length, 8):
                tails[used[1]] = _word(words, start + at, length - at)
                used[1] += 1
            codes[entry] = UNRESOLVED - used[0]
        out[row] = codes[entry]
        lowest = min(lowest, codes[entry])
    return len(out), lowest


@kernel()
def take_codes(codes: Array, indices: Array, out: Array) -> int:
    """Write the code that each index points at to `out`. Returns the lowest."""
    last, lowest = np.uint64(len(codes) - 1), 0
    for row in range(len(indices)):
        out[row] = code = codes[min(np.uint64(indices[row]), last)]
        lowest = min(lowest, code)
    return lowest


def overlapping_words(data: object) -> Array:
    """A view of a buffer in which element i is the eight bytes from byte i on."""
    raw = np.frombuffer(data, np.uint8)  # type: ignore[call-overload]
    if len(raw) < 16:
        raw = np.concatenate([raw, np.zeros(16, np.uint8)])
    words = np.ndarray(len(raw) - 7, "<u8", raw, strides=(1,))
    words.flags.writeable = False  # one type for Numba, so one compilation
    return words
