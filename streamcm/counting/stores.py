"""Two ways to hold counts and sums under integer keys: one slot each, or sorted."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from streamcm.arrays import Array, run_heads, run_starts
from streamcm.counting.entries import implied_sum


class Keyed(NamedTuple):
    keys: Array
    counts: Array
    sums: dict[str, Array]

    def sum(self, name: str) -> Array:
        return self.sums[name] if name in self.sums else implied_sum(name, self.counts)

    def take(self, chosen: Array | slice) -> Keyed:
        sums = {name: values[chosen] for name, values in self.sums.items()}
        return Keyed(self.keys[chosen], self.counts[chosen], sums)

    def ranges(self, prefixes: Array, shift: int) -> tuple[Array, Array]:
        """Where the sorted keys that have each of `prefixes` above `shift` bits start and stop."""
        firsts = prefixes.astype(np.int64)
        return self.keys.searchsorted(firsts << shift), self.keys.searchsorted(firsts + 1 << shift)

    def under(self, prefixes: Array, shift: int) -> Keyed:
        starts, stops = self.ranges(prefixes, shift)
        if (starts[1:] == stops[:-1]).all():
            return self.take(slice(starts[0], stops[-1]) if len(starts) else slice(0))
        lengths = stops - starts
        return self.take(np.repeat(stops - lengths.cumsum(), lengths) + np.arange(lengths.sum()))


class DenseStore:
    def __init__(self, size: int) -> None:
        self.counts = np.zeros(size, np.int64)
        self.sums: dict[str, Array] = {}

    @property
    def size(self) -> int:
        return len(self.counts)

    def add(self, keys: Array, counts: Array | None, sums: dict[str, Array]) -> None:
        for name in sums.keys() - self.sums.keys():
            self.sums[name] = implied_sum(name, self.counts)
        if self.sums:
            new = Keyed(keys, np.ones(len(keys), np.int64) if counts is None else counts, sums)
            for name, values in self.sums.items():
                np.add.at(values, keys, new.sum(name))
        np.add.at(self.counts, keys, 1 if counts is None else counts)
        if self.sums and counts is not None:
            emptied = keys[self.counts[keys] == 0]
            for values in self.sums.values():
                values[emptied] = 0

    def lengthen(self, size: int) -> None:
        more = 0, size - self.size
        self.counts = np.pad(self.counts, more)
        self.sums = {name: np.pad(values, more) for name, values in self.sums.items()}

    def get(self, key: int, name: str | None = None) -> int | float:
        value: int | float = self.sums.get(name or "", self.counts).item(key)
        return value

    def filled(self) -> Keyed:
        return self._at(np.flatnonzero(self.counts != 0))

    def filled_under(self, prefixes: Array, shift: int) -> Keyed:
        grid = self.counts.reshape(-1, 1 << shift)
        if len(prefixes) and prefixes[-1] - prefixes[0] == len(prefixes) - 1:
            found = np.flatnonzero(grid[prefixes[0] : prefixes[-1] + 1] != 0)
            return self._at(found + (int(prefixes[0]) << shift))
        found = np.flatnonzero(grid[prefixes] != 0)
        rest = found & (1 << shift) - 1
        return self._at(prefixes.astype(np.int64)[found >> shift] << shift | rest)

    def _at(self, keys: Array) -> Keyed:
        return Keyed(keys, self.counts[keys], {name: s[keys] for name, s in self.sums.items()})


class SparseStore:
    """Sorted keys, with additions held back until they are worth a merge.

    Arrays that `filled` gave out are never written to again, so readers can keep them.
    """

    _SMALLEST_MERGE = 1 << 16

    def __init__(self, content: Keyed | None = None) -> None:
        self._sorted = content or Keyed(np.empty(0, np.int64), np.empty(0, np.int64), {})
        self._waiting: list[Keyed] = []
        self._waiting_rows = self._parts_searched = 0
        self.sums = set(self._sorted.sums)

    @property
    def size(self) -> int:
        return len(self._sorted.keys) + self._waiting_rows

    def add(self, keys: Array, counts: Array | None, sums: dict[str, Array]) -> None:
        counts = np.broadcast_to(np.int64(1), len(keys)) if counts is None else counts.copy()
        self._waiting.append(Keyed(keys, counts, {name: s.copy() for name, s in sums.items()}))
        self._waiting_rows += len(keys) + 64  # each part has an overhead of its own
        self.sums.update(sums)
        if self._waiting_rows > max(self._SMALLEST_MERGE, len(self._sorted.keys) // 3):
            self._merge()

    def get(self, key: int, name: str | None = None) -> int | float:
        self._parts_searched += len(self._waiting)
        is_due = self._parts_searched > 32 + self.size // 256  # that took as long as a merge
        if self._waiting and is_due:
            self._merge()
        place, count, total = int(self._sorted.keys.searchsorted(key)), 0, 0.0
        for part in self._sorted.take(slice(place, place + 1)), *self._waiting:
            found = part.take(part.keys == key)
            count += sum(found.counts.tolist())
            total += sum(found.sum(name).tolist()) if name in self.sums else 0.0
        return count if name not in self.sums else total if count else 0.0

    def filled(self) -> Keyed:
        if self._waiting:
            self._merge()
        return self._sorted

    def filled_under(self, prefixes: Array, shift: int) -> Keyed:
        if len(self._waiting) > 32:
            self._merge()
        chosen = SparseStore(self._sorted.under(prefixes, shift))
        for part in self._waiting:
            chosen.add(*part.take(np.isin(part.keys >> shift, prefixes)))
        return chosen.filled()

    def _merge(self) -> None:
        old, new = self._sorted, _summed(self._waiting, self.sums)
        if len(old.keys):
            places = old.keys.searchsorted(new.keys)
            fresh = old.keys.take(places, mode="clip") != new.keys
            places += fresh.cumsum() - fresh
            is_old = np.ones(len(old.keys) + np.count_nonzero(fresh), bool)
            is_old[places[fresh]] = False

            def widened(values: Array) -> Array:
                result = np.zeros(len(is_old), values.dtype)
                result[is_old] = values
                return result

            keys, counts = widened(old.keys), widened(old.counts)
            sums = {name: widened(old.sum(name)) for name in self.sums}
            keys[places] = new.keys
            counts[places] += new.counts
            for name, values in sums.items():
                values[places] += new.sums[name]
            new = Keyed(keys, counts, sums)
        self._sorted = new if new.counts.all() else new.take(new.counts != 0)
        self._waiting, self._waiting_rows, self._parts_searched = [], 0, 0


def _summed(parts: list[Keyed], names: set[str]) -> Keyed:
    """One row for each distinct key, in order."""
    keys = np.concatenate([part.keys for part in parts])
    if not names and all(not part.counts.strides[0] or (part.counts == 1).all() for part in parts):
        keys.sort()  # bare events need no argsort, which is several times slower
        starts = run_starts(keys)
        return Keyed(keys[starts], np.diff(starts, append=len(keys)), {})
    order = slice(None) if (keys[1:] >= keys[:-1]).all() else keys.argsort()
    keys = keys[order]
    heads, places = run_heads(keys), np.empty(len(keys), np.intp)
    places[order] = heads.cumsum() - 1
    keys = keys[heads]

    def total(columns: list[Array]) -> Array:
        totals = np.zeros(len(keys), columns[0].dtype)
        np.add.at(totals, places, np.concatenate(columns))
        return totals

    sums = {
        name: total([part.sum(name).astype(float, copy=False) for part in parts]) for name in names
    }
    return Keyed(keys, total([part.counts for part in parts]), sums)
