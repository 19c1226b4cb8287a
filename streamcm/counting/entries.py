"""The one shape in which counts travel between stores, windows, files and readers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from streamcm.arrays import Array

WEIGHT, SQUARED_WEIGHT = "weight", "squared_weight"


@dataclass(slots=True)
class Entries:
    """Cells, or single events, by their code on each axis.

    `codes` is int32, shaped (axes, entries). `counts` is None for one event each. `sums` holds
    further quantities that add, by name; where weights are absent, every weight is 1.
    """

    codes: Array
    counts: Array | None = None
    sums: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def none(cls, axes: int) -> Entries:
        return cls(np.empty((axes, 0), np.int32), np.empty(0, np.int64))

    @classmethod
    def joined(cls, parts: Sequence[Entries]) -> Entries:
        if len(parts) == 1:
            return parts[0]
        names = dict.fromkeys(name for part in parts for name in part.sums)
        return cls(
            np.concatenate([part.codes for part in parts], axis=1),
            np.concatenate([part.events for part in parts]),
            {name: np.concatenate([part.sum(name) for part in parts]) for name in names},
        )

    def __len__(self) -> int:
        return int(self.codes.shape[1])

    def __getitem__(self, chosen: Array | slice) -> Entries:
        if isinstance(chosen, slice):
            codes = self.codes[:, chosen]
        else:
            chosen = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
            codes = self.codes.take(chosen, axis=1)
        counts = None if self.counts is None else self.counts[chosen]
        return Entries(codes, counts, {name: sums[chosen] for name, sums in self.sums.items()})

    @property
    def events(self) -> Array:
        return np.ones(len(self), np.int64) if self.counts is None else self.counts

    @property
    def amounts(self) -> Array:
        """What metrics are made of: weights where there are any, else counts."""
        return self.sum(WEIGHT) if WEIGHT in self.sums else self.events

    def sum(self, name: str) -> Array:
        return self.sums[name] if name in self.sums else implied_sum(name, self.events)

    def at(self, *codes: Array) -> Entries:
        """The same quantities under other codes."""
        return Entries(np.array(codes, np.int32), self.counts, self.sums)

    def mapped(self, *tables: Array) -> Entries:
        """The codes of the first axes looked up in a table each."""
        codes = self.codes.copy()
        for axis, table in enumerate(tables):
            codes[axis] = table.take(codes[axis])
        return Entries(codes, self.counts, self.sums)

    def scaled(self, factor: Array | float) -> Entries:
        """Every event's weight times `factor`."""
        names = dict.fromkeys([WEIGHT, SQUARED_WEIGHT, *self.sums])
        sums = {name: self.sum(name) * factor for name in names}
        sums[SQUARED_WEIGHT] *= factor
        return replace(self, sums=sums)

    def as_one_group(self) -> Entries:
        return self.at(np.zeros(len(self), np.int32), *self.codes)

    def with_weights_only(self) -> Entries:
        names = self.sums.keys() & {WEIGHT, SQUARED_WEIGHT}
        return replace(self, sums={name: self.sums[name] for name in names})

    def negated(self) -> Entries:
        return Entries(self.codes, -self.events, {name: -s for name, s in self.sums.items()})

    def counted(self) -> Entries:
        """Without the events that a negative code marks as left out."""
        if not len(self) or self.codes.min() >= 0:
            return self
        return self[self.codes.min(axis=0) >= 0]


def implied_sum(name: str, counts: Array) -> Array:
    """What a sum is for events that came without it."""
    return counts.astype(np.float64) if name in (WEIGHT, SQUARED_WEIGHT) else np.zeros(len(counts))


def weight_sums(weights: Array | None) -> dict[str, Array]:
    return {} if weights is None else {WEIGHT: weights, SQUARED_WEIGHT: weights * weights}
