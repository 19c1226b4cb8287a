"""Hash tables that find each row's code without making a Python object of its value.

A value met for the first time gets an entry whose code is `UNRESOLVED - entry`. The caller
then decides, once, what that value means. Tables are only caches: a full one is replaced.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from streamcm.arrays import Array
from streamcm.runtime.jit import kernel

UNRESOLVED = -16
_MIX, _MIX_AGAIN = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xC2B2AE3D27D4EB4F)
FIRST_BYTES = np.array([(1 << 8 * length) - 1 for length in range(9)], np.uint64)
_TWO_WORDS = FIRST_BYTES[np.clip(np.arange(17)[:, None] - [0, 8], 0, 8)].ravel()
_SLOTS_PER_ENTRY = 8  # nearly empty, because a collision costs a mispredicted branch


class HashTable:
    def __init__(self, capacity: int = 512, tail_words: int = 4096) -> None:
        self.capacity = capacity
        self.slots = np.zeros(capacity * _SLOTS_PER_ENTRY, np.uint32)  # entry numbers, from 1
        # Four for each entry: a text's first two words, its length, and where `tails` has the rest.
        self.keys = np.empty(4 * (capacity + 1), np.uint64)
        self.keys[:4] = np.iinfo(np.uint64).max  # what an empty slot points at matches nothing
        self.tails = np.empty(tail_words, np.uint64)
        self.codes = np.empty(capacity + 1, np.int32)
        self.used = np.zeros(2, np.int64)  # entries, tail words
        self.shift = np.uint64(65 - len(self.slots).bit_length())

    def larger(self) -> HashTable:
        crowded = self.used[0] == self.capacity
        # Past a million entries the values are not classes, and caching more is of no use.
        capacity = min(self.capacity * 4, 1 << 21) if crowded else self.capacity
        return HashTable(capacity, len(self.tails) * (1 if crowded else 4))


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
        while entry and keys[4 * entry] != word:
            slot = (slot + np.uint64(1)) & mask
            entry = slots[slot]
        if not entry:
            if used[0] + 1 == len(codes):
                return row, lowest
            used[0] += 1
            entry = slots[slot] = np.uint32(used[0])
            keys[4 * entry] = word
            codes[entry] = UNRESOLVED - used[0]
        out[row] = codes[entry]
        lowest = min(lowest, codes[entry])
    return len(words), lowest


def _word(words: Array, start: Any, length: Any) -> np.uint64:
    """Up to eight bytes from `start`, padded with zeros. Never reads past the buffer."""
    inside = np.uint64(min(start, len(words) - 1))
    overhang = np.uint64(8) * (np.uint64(start) - inside) & np.uint64(63)
    return np.uint64(words[inside] >> overhang & FIRST_BYTES[np.uint64(max(min(length, 8), 0))])


def _load(data: Array, at: np.uint64) -> np.uint64:
    """Eight bytes, which compiles to one load."""
    word = np.uint64(0)
    for place in range(8):
        word |= np.uint64(data[at + np.uint64(place)]) << np.uint64(8 * place)
    return word


def _later_word(data: Array, start: Any, at: int, length: Any) -> np.uint64:
    """Of a long text. The last word overlaps the one before, so that none needs padding."""
    return _load(data, np.uint64(start + min(at, length - 8)))


def _known_run(
    offsets: Array,
    data: Array,
    out: Array,
    slots: Array,
    keys: Array,
    codes: Array,
    shift: int,
    row: int,
    stop: int,
) -> Any:
    """The usual case in a tight loop: short texts that count, found at the first try."""
    one, two = np.uint64(1), np.uint64(2)
    at, end = np.uint64(row), np.uint64(stop)
    while at < end:
        start = np.uint64(offsets[at])
        length = np.uint64(offsets[at + one]) - start
        if length > np.uint64(16):
            break
        first = _load(data, start) & _TWO_WORDS[two * length]
        second = _load(data, start + np.uint64(8)) & _TWO_WORDS[two * length + one]
        entry = np.uint64(slots[(first + second * _MIX_AGAIN) * _MIX >> shift])
        key = entry << two
        if (keys[key] ^ first) | (keys[key + one] ^ second) | (keys[key + two] ^ length):
            break
        if codes[entry] < 0:
            break
        out[at] = codes[entry]
        at += one
    return np.int64(at)


@kernel(_word, _load, _later_word, _known_run)
def intern_text(
    offsets: Array,
    data: Array,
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
    row, roomy = 0, len(out)
    while roomy and offsets[roomy - 1] > len(data) - 16:
        roomy -= 1
    while True:
        row = _known_run(offsets, data, out, slots, keys, codes, shift, row, roomy)
        if row == len(out):
            return row, lowest
        start = np.int64(offsets[row])
        length = np.int64(offsets[row + 1]) - start
        # Two words whatever the length: a branch on it would be mispredicted.
        first, second = _word(words, start, length), _word(words, start + 8, length - 8)
        digest = (first + second * _MIX_AGAIN) * _MIX
        if length > 16:
            for at in range(16, length, 8):
                digest = digest << np.uint64(23) | digest >> np.uint64(41)
                digest += _later_word(data, start, at, length) * _MIX_AGAIN
            digest = (digest ^ digest >> np.uint64(29)) * _MIX
        slot = digest >> shift
        entry = slots[slot]
        while entry:
            differs = (keys[4 * entry] ^ first) | (keys[4 * entry + 1] ^ second)
            differs |= keys[4 * entry + 2] ^ np.uint64(length)
            if length > 16 and not differs:
                tail = np.int64(keys[4 * entry + 3]) - 2
                for at in range(16, length, 8):
                    differs |= tails[np.uint64(tail + (at >> 3))] ^ _later_word(
                        data, start, at, length
                    )
            if not differs:
                break
            slot = (slot + np.uint64(1)) & mask
            entry = slots[slot]
        if not entry:
            if used[0] + 1 == len(codes) or used[1] + (length >> 3) > len(tails):
                return row, lowest
            used[0] += 1
            entry = slots[slot] = np.uint32(used[0])
            keys[4 * entry], keys[4 * entry + 1] = first, second
            keys[4 * entry + 2], keys[4 * entry + 3] = np.uint64(length), np.uint64(used[1])
            for at in range(16, length, 8):
                tails[used[1]] = _later_word(data, start, at, length)
                used[1] += 1
            codes[entry] = UNRESOLVED - used[0]
        out[row] = codes[entry]
        lowest = min(lowest, codes[entry])
        row += 1


@kernel()
def take_codes(codes: Array, indices: Array, out: Array) -> None:
    """Write the code that each index points at to `out`."""
    last, row = np.uint64(len(codes) - 1), np.uint64(0)
    while row < np.uint64(len(indices)):
        index = np.uint64(indices[row])
        if index > last:  # the exit also keeps LLVM from gather instructions, which are slower
            out[row:] = codes[last]
            return
        out[row] = codes[index]
        row += np.uint64(1)


def overlapping_words(data: object) -> Array:
    """A view of a buffer in which element i is the eight bytes from byte i on."""
    raw = np.frombuffer(data, np.uint8)  # type: ignore[call-overload]
    if len(raw) < 16:
        raw = np.concatenate([raw, np.zeros(16, np.uint8)])
    words = np.ndarray(len(raw) - 7, "<u8", raw, strides=(1,))
    words.flags.writeable = False  # one type for Numba, so one compilation
    return words
