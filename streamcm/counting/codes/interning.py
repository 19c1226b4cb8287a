"""Hash tables that find each row's code without making a Python object of its value.

A number is looked up as the text of its bytes. A value met for the first time gets an entry whose
code is `UNRESOLVED - entry`. The caller then decides, once, what that value means. Tables are only
caches: a full one is replaced.
"""

from __future__ import annotations

import numpy as np

from streamcm.arrays import Array
from streamcm.runtime.jit import kernel

UNRESOLVED = -16
FIRST_BYTES = np.array([(1 << 8 * length) - 1 for length in range(9)], np.uint64)
BYTES_OF_A_WORD = tuple((np.uint64(place), np.uint64(8 * place)) for place in range(8))
_MIX, _MIX_AGAIN = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xC2B2AE3D27D4EB4F)
_WIDEST = 4  # words of a text that are read without a loop
# By a text's length, the bytes that it has in each of those words.
_MASKS = FIRST_BYTES[np.clip(np.arange(8 * _WIDEST + 1)[:, None] - 8 * np.arange(_WIDEST), 0, 8)]
_SLOTS_PER_ENTRY = 8  # nearly empty, because a collision costs a mispredicted branch

_Int = int | np.int64
_Arrays = tuple[Array, np.uint64, Array, Array, Array]


class HashTable:
    """An entry is a place in the keys, which hold its length and padded words, and the codes."""

    def __init__(self, capacity: int = 512, words: int = 4096) -> None:
        self._capacity, self._words = capacity, words
        slots = np.zeros(capacity * _SLOTS_PER_ENTRY, np.uint32)
        keys = np.zeros(1 + words + _WIDEST, np.uint64)
        keys[0] = np.iinfo(np.uint64).max  # what an empty slot points at matches no text
        self.codes = np.empty(1 + words, np.int32)
        self._used = np.array([0, 1])  # entries, keys
        shift = np.uint64(65 - len(slots).bit_length())
        self.arrays: _Arrays = slots, shift, keys, self.codes, self._used

    def larger(self) -> HashTable:
        # Past a million entries the values are not classes, and caching more is of no use.
        crowded = self._used[0] == self._capacity
        capacity = min(self._capacity * 4, 1 << 21) if crowded else self._capacity
        words = self._words * (capacity // self._capacity if crowded else 4)
        return HashTable(capacity, min(words, 1 << 30))


def load(data: Array, at: _Int) -> np.uint64:
    """Eight bytes, which compiles to one load."""
    word, start = np.uint64(0), np.uint64(at)
    for place, shift in BYTES_OF_A_WORD:
        word |= data[start + place] << shift
    return word


def _last_word(data: Array, at: _Int, end: _Int) -> np.uint64:
    """Up to eight bytes, padded with zeros. Never reads past the buffer."""
    if at + 8 <= len(data):
        return np.uint64(load(data, at) & FIRST_BYTES[np.uint64(end - at)])
    word = np.uint64(0)
    for place in range(end - at):
        word |= np.uint64(data[at + place]) << np.uint64(8 * place)
    return word


def _mixed(digest: np.uint64, word: np.uint64) -> np.uint64:
    """A text's later words go in last first, so that padding changes nothing."""
    return (digest << np.uint64(23) | digest >> np.uint64(41)) + word * _MIX_AGAIN


def _known_run(
    offsets: Array, data: Array, out: Array, table: _Arrays, row: int, stop: int, width: int
) -> int:
    """The usual case: texts that count and fit `width` words, found at the first try.

    It reads that many words whatever the length, as a branch on it would be mispredicted.
    """
    slots, shift, keys, codes, _ = table
    one, at = np.uint64(1), np.uint64(row)
    while at < np.uint64(stop):
        start = np.int64(offsets[at])
        length = np.uint64(offsets[at + one] - start)
        if length > np.uint64(8 * width):
            break
        digest, masks = np.uint64(0), _MASKS[length]
        for word in range(width - 1, 0, -1):
            digest = _mixed(digest, load(data, start + 8 * word) & masks[word])
        entry = np.int64(slots[(digest + (load(data, start) & masks[0])) * _MIX >> shift])
        differs = keys[entry] ^ length
        for word in range(width):
            differs |= keys[entry + 1 + word] ^ (load(data, start + 8 * word) & masks[word])
        if differs or codes[entry] < 0:
            break
        out[at] = codes[entry]
        at += one
    return int(np.int64(at))


@kernel(load, _last_word, _mixed, _known_run)
def intern_text(offsets: Array, data: Array, out: Array, table: _Arrays) -> tuple[int, int]:
    """Write each text's code to `out`. Returns the rows done and the lowest code."""
    slots, shift, keys, codes, used = table
    row, roomy, longest, lowest = 0, len(out), 0, 0
    while roomy and offsets[roomy - 1] > len(data) - 8 * _WIDEST:
        roomy -= 1
    while True:
        # Each constant width compiles to a loop of its own.
        if longest <= 8:
            row = _known_run(offsets, data, out, table, row, roomy, 1)
        elif longest <= 16:
            row = _known_run(offsets, data, out, table, row, roomy, 2)
        else:
            row = _known_run(offsets, data, out, table, row, roomy, _WIDEST)
        if row == len(out):
            return row, lowest
        start, end = np.int64(offsets[row]), np.int64(offsets[row + 1])
        length = int(end - start)
        whole, longest = max(length - 1, 0) >> 3, max(longest, length)
        digest, last = np.uint64(0), _last_word(data, start + 8 * whole, end)
        word = last
        for at in range(whole - 1, -1, -1):
            digest, word = _mixed(digest, word), load(data, start + 8 * at)
        slot = np.int64((digest + word) * _MIX >> shift)
        entry = np.int64(slots[slot])
        while entry:
            if keys[entry] == np.uint64(length) and keys[entry + 1 + whole] == last:
                at = 0
                while at < whole and keys[np.uint64(entry + 1 + at)] == load(data, start + 8 * at):
                    at += 1
                if at == whole:
                    break
            slot = (slot + 1) & (len(slots) - 1)
            entry = np.int64(slots[slot])
        if not entry:
            entry, size = np.int64(used[1]), 1 + max(whole + 1, _WIDEST)
            if used[0] * _SLOTS_PER_ENTRY == len(slots) or entry + size > len(codes):
                return row, lowest
            slots[slot], codes[entry] = entry, UNRESOLVED - entry
            used[0], used[1] = used[0] + 1, entry + size
            keys[entry], keys[entry + 1 + whole] = length, last
            for at in range(whole):
                keys[entry + 1 + at] = load(data, start + 8 * at)
        out[row] = codes[entry]
        lowest = min(lowest, codes[entry])
        row += 1


@kernel()
def take_codes(codes: Array, indices: Array, out: Array) -> None:
    """Write the code that each index points at to `out`. UNRESOLVED sinks by 1 once met."""
    last, row = np.uint64(len(codes) - 1), np.uint64(0)
    while row < np.uint64(len(indices)):
        index = np.uint64(indices[row])
        if index > last:  # the exit also keeps LLVM from gather instructions, which are slower
            out[row:] = codes[last]
            return
        out[row] = code = codes[index]
        if code == UNRESOLVED:  # so that only a value's first row needs to be looked into
            codes[index] = UNRESOLVED - 1
        row += np.uint64(1)
