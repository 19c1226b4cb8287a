"""Counts over any number of growing axes, dense where that is cheap and sparse elsewhere.

What an axis means (a true class, a time pane, a slice, a score bin) is the caller's business.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.entries import SQUARED_WEIGHT, WEIGHT, Entries
from streamcm.counting.stores import DenseStore, Keyed, SparseStore
from streamcm.errors import InputError
from streamcm.runtime.jit import kernel

ALWAYS_DENSE = 1 << 14  # cells
DENSE_BUDGET = 1 << 22
_KEY_BITS = 62
_CHUNK = 1 << 16  # cells whose temporary arrays stay in the cache


def worth_dense(cells: int, events: int) -> bool:
    """Whether a slot for every cell is cheap, in itself or beside the work of filling them."""
    return cells <= min(DENSE_BUDGET, max(ALWAYS_DENSE, 16 * events))


@kernel()
def _count_events(codes: Array, bits: tuple[int, ...], counts: Array) -> None:
    for event in range(codes.shape[1]):
        key = np.int64(0)
        for axis in range(len(bits)):
            key = (key << bits[axis]) | np.int64(codes[axis, event])
        # A negative code, which marks an event to leave out, makes the whole key negative.
        if np.uint64(key) < np.uint64(len(counts)):
            counts[np.uint64(key)] += 1


class Cells:
    """A cell's key is its codes side by side, so keys sort by the first axis, then the next."""

    def __init__(self, *sizes: int) -> None:
        self._bits = _bits_for(sizes)
        self._store: DenseStore | SparseStore = SparseStore()
        self._rows_seen = 0

    @property
    def weighted(self) -> bool:
        return WEIGHT in self._store.sums

    @property
    def has_sums(self) -> bool:
        return bool(self._store.sums)

    def reserve(self, *sizes: int) -> None:
        """Make room for codes below `sizes`. Callers do this before they add."""
        for size, width in zip(sizes, self._bits, strict=True):
            if size > 1 << width:
                break
        else:
            return
        bits = tuple(map(max, self._bits, _bits_for(sizes)))
        _check_bits(bits)
        is_dense = isinstance(self._store, DenseStore)
        if is_dense and bits[1:] == self._bits[1:] and 1 << sum(bits) <= DENSE_BUDGET:
            self._bits = bits  # a longer first axis leaves every key as it is
            self._store.lengthen(1 << sum(bits))  # type: ignore[union-attr]
            return
        content = self._store.filled()
        keys = np.empty_like(content.keys)
        for start in range(0, len(keys), _CHUNK):
            part = slice(start, start + _CHUNK)
            keys[part] = _pack(_unpack(content.keys[part], self._bits), bits)
        self._bits, self._store = bits, SparseStore(Keyed(keys, *content[1:]))

    def add(self, entries: Entries) -> None:
        """Add the entries, but for those with a negative code. Negative counts take away."""
        rows = len(entries)
        store = self._store_for(rows)
        if isinstance(store, DenseStore) and entries.counts is None:
            plain = not entries.sums and not store.sums
            if plain and (count := _count_events.if_worthwhile(1e-5 + 1e-8 * rows)):
                count(np.ascontiguousarray(entries.codes), self._bits, store.counts)
                return
        # In parts, so that a large batch needs no copies of its size. Bare events take least
        # room, and sorting many at once saves merging them.
        is_bare = entries.counts is None and not entries.sums and isinstance(store, SparseStore)
        step = 16 * _CHUNK if is_bare else _CHUNK
        for start in range(0, rows, step):
            part = (entries if rows <= step else entries[start : start + step]).counted()
            if len(part):
                store.add(_pack(part.codes, self._bits), part.counts, part.sums)

    def add_square(self, codes: list[int], block: Array, events: int) -> None:
        """Add a matrix of `events` plain counts to two axes, at the same distinct codes on both."""
        # The block has been paid for, so dense cells of about its size are worth having too.
        store, first = self._store_for(4 * events), codes[0]
        if isinstance(store, DenseStore) and not store.sums:
            grid, run = (
                store.counts.reshape(-1, 1 << self._bits[1]),
                slice(first, first + len(codes)),
            )
            is_run = codes == list(range(run.start, run.stop))
            grid[(run, run) if is_run else np.ix_(codes, codes)] += block
        else:
            filled = np.nonzero(block)
            self.add(
                Entries(np.array(codes, np.int32).take(filled), block[filled].astype(np.int64))
            )

    def square(self) -> Array | None:
        """The plain counts of two axes as a matrix, if they are held as one. It is no copy."""
        if isinstance(self._store, DenseStore) and not self._store.sums:
            return self._store.counts.reshape(-1, 1 << self._bits[1])
        return None

    def flush(self) -> None:
        """Call once weights have emptied a cell, so that none of its next ones is added to them."""
        if isinstance(self._store, SparseStore):
            self._store.filled()

    def get(self, codes: Sequence[int], name: str | None = None) -> int | float:
        """One cell's count, or its sum called `name` if it has one."""
        key = 0
        for code, width in zip(codes, self._bits, strict=True):
            if code >> width:
                return 0.0 if name in self._store.sums else 0
            key = key << width | code
        return self._store.get(key, name)

    def at(self, codes: Array) -> Entries:
        """These cells with all their sums, whether or not they are filled."""
        cells = codes.T.tolist()
        sums = {
            name: np.array([self.get(c, name) for c in cells], float) for name in self._store.sums
        }
        return Entries(codes, np.array(list(map(self.get, cells)), np.int64), sums)

    def frozen(self, firsts: Array | None = None) -> FrozenCells:
        """Every filled cell, or only those at these ascending codes of the first axis."""
        if firsts is None:
            return FrozenCells(self._store.filled(), self._bits)
        return FrozenCells(self._store.filled_under(firsts, sum(self._bits[1:])), self._bits)

    def entries(self) -> Entries:
        return self.frozen().entries()

    def _store_for(self, rows: int) -> DenseStore | SparseStore:
        self._rows_seen += rows
        if isinstance(self._store, SparseStore):
            cells = 1 << sum(self._bits)
            if worth_dense(cells, self._rows_seen):
                dense = DenseStore(cells)
                dense.add(*self._store.filled())
                self._store = dense
        return self._store


class FrozenCells:
    """The filled cells at one moment, in key order. Later additions do not show."""

    def __init__(self, content: Keyed, bits: tuple[int, ...]) -> None:
        self._content, self._bits = content, bits

    def __len__(self) -> int:
        return len(self._content.keys)

    def entries(self, part: slice = slice(None)) -> Entries:
        keys, counts, sums = self._content.take(part)
        return Entries(_unpack(keys, self._bits), counts, sums)

    def with_axes(self, axes: int) -> FrozenCells:
        """With more axes in front, which have one code each."""
        return FrozenCells(self._content, (0,) * (axes - len(self._bits)) + self._bits)

    def scaled(self, factor: float) -> FrozenCells:
        keys, counts, sums = self._content
        sums = Entries(keys[None], counts, sums).scaled(factor).sums
        return FrozenCells(Keyed(keys, counts, sums), self._bits)

    def with_sums(self, names: Sequence[str]) -> FrozenCells:
        """Without any others, but for the weights."""
        keys, counts, sums = self._content
        kept = {name: sums[name] for name in sums if name in (WEIGHT, SQUARED_WEIGHT, *names)}
        return FrozenCells(Keyed(keys, counts, kept), self._bits)

    def with_more(self, sums: Mapping[str, Array]) -> FrozenCells:
        """With further sums, one for each of `entries`."""
        keys, counts, own = self._content
        return FrozenCells(Keyed(keys, counts, {**own, **sums}), self._bits)

    def only(self, firsts: Array) -> FrozenCells:
        """The cells at these ascending codes of the first axis, without touching the rest."""
        return FrozenCells(self._content.under(firsts, sum(self._bits[1:])), self._bits)

    def sizes(self, firsts: Array) -> Array:
        """How many cells each of these codes of the first axis has."""
        starts, stops = self._content.ranges(firsts, sum(self._bits[1:]))
        sizes: Array = stops - starts
        return sizes

    def chunks(self, whole_axes: int | None = None) -> Iterator[Entries]:
        """Parts of bounded size; cells that share their first `whole_axes` codes stay together."""
        keys = self._content.keys
        shift = 0 if whole_axes is None else sum(self._bits[whole_axes:])
        start = 0
        while start < len(keys):
            last = int(keys[min(start + _CHUNK, len(keys)) - 1])
            stop = int(keys.searchsorted((last >> shift) + 1 << shift))
            yield self.entries(slice(start, stop))
            start = stop


def _bits_for(sizes: Sequence[int]) -> tuple[int, ...]:
    bits = tuple(max(size - 1, 0).bit_length() for size in sizes)
    _check_bits(bits)
    return bits


def _check_bits(bits: tuple[int, ...]) -> None:
    if sum(bits) > _KEY_BITS:
        raise InputError(
            f"windows x slices x classes x classes exceeds the limit of 2**{_KEY_BITS} possible "
            "cells; use longer windows, fewer slices or keep="
        )


def _pack(codes: Array, bits: tuple[int, ...]) -> Array:
    keys: Array = codes[0].astype(np.int64)
    for axis in range(1, len(bits)):
        keys <<= bits[axis]
        keys |= codes[axis]
    return keys


def _unpack(keys: Array, bits: tuple[int, ...]) -> Array:
    codes = np.empty((len(bits), len(keys)), np.int32)
    for axis, width in enumerate(bits):
        shifted = keys >> sum(bits[axis + 1 :])
        np.bitwise_and(shifted, (1 << width) - 1, out=codes[axis], casting="unsafe")
    return codes


def check_room(events: int) -> None:
    if events > 2**62:
        raise InputError(f"{events:,} events are more than the limit of 2**62")
