"""A saved state's Arrow columns, checking on the way back what a file claims."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamcm.arrays import Array
from streamcm.counting.cells import check_room
from streamcm.counting.entries import SQUARED_WEIGHT, WEIGHT, Entries
from streamcm.counting.kind import Coded
from streamcm.counting.marks import MARKS
from streamcm.inputs.arrow import nulls_of, numbers_of, to_arrow, values_to_arrow
from streamcm.inputs.labels import Spelling, as_label
from streamcm.inputs.numbers import HEAVIEST
from streamcm.inputs.spellings import any_spelled, as_spelling

INSTANT = pa.timestamp("us", "UTC")
# Room for the heaviest weight times decay's boost and a loss, yet no sum or square overflows.
_MOST_AN_EVENT = HEAVIEST * 1e30


def require(condition: object, what: str) -> None:
    if not condition:
        raise ValueError(what)


class Columns:
    """`spelled` names those that hold text from untyped files."""

    def __init__(self, arrays: dict[str, pa.Array], spelled: Collection[str] = ()) -> None:
        self.arrays, self.spelled = arrays, list(spelled)

    def __contains__(self, name: str) -> bool:
        return name in self.arrays

    def write(self, name: str, numbers: Array, valid: Array | None = None) -> None:
        self.arrays[name] = to_arrow(numbers, valid)

    def write_instants(self, name: str, micros: Array, valid: Array | None = None) -> None:
        self.arrays[name] = to_arrow(micros, valid, INSTANT)

    def write_coded(self, name: str, codes: Array, values: Sequence[Any]) -> None:
        """A dictionary column. A None among the values becomes null rows."""
        if any_spelled(values):
            self.spelled.append(name)
            values = [spelled and spelled.text for spelled in map(as_spelling, values)]
        distinct = {
            v: place for place, v in enumerate(dict.fromkeys(v for v in values if v is not None))
        }
        indices = np.array([distinct.get(value, -1) for value in values], np.int32)[codes]
        valid = None if None not in values else indices >= 0
        self.arrays[name] = pa.DictionaryArray.from_arrays(
            to_arrow(indices.clip(min=0), valid), values_to_arrow(list(distinct)), safe=False
        )

    def write_quantities(self, cells: Entries) -> None:
        self.write("count", cells.events)
        for name in sorted(cells.sums):
            self.write(name, cells.sums[name])

    def read(self, name: str, dtype: type[np.generic]) -> Array:
        column, kind = self.arrays[name], pa.from_numpy_dtype(dtype)
        require(column.type == kind and not column.null_count, f"{name} is not all {kind}")
        return numbers_of(column)

    def read_instants(self, name: str, null: int | None = None) -> Array:
        column = self.arrays[name]
        is_sound = column.type == INSTANT and (null is not None or not column.null_count)
        require(is_sound, f"{name} is not a timestamp")
        micros, nulls = numbers_of(column, np.int64), nulls_of(column)
        return micros if nulls is None else np.where(nulls, null or 0, micros)

    def read_coded(self, name: str, check: Callable[[Any], Any] = as_label) -> Coded:
        """Null rows point at a None."""
        column = self.arrays[name]
        codes, values = numbers_of(column.indices).astype(np.int32), column.dictionary.to_pylist()
        values = (
            [Spelling(v + "") for v in values] if name in self.spelled else list(map(check, values))
        )
        require(None not in values, f"a {name} is null")
        if (nulls := nulls_of(column.indices)) is not None:
            codes[nulls] = len(values)
            values.append(None)
        return codes, values

    def read_edges(self, name: str) -> Coded:
        """Null rows point at a None, which is the last value."""
        column = self.arrays[name]
        require(column.type == pa.float64(), "an edge is not a number")
        nulls = nulls_of(column)
        has_edge = np.ones(len(column), bool) if nulls is None else ~nulls
        edges, places = np.unique(numbers_of(column)[has_edge], return_inverse=True)
        codes = np.full(len(column), len(edges), np.int32)
        codes[has_edge] = places
        return codes, [*edges.tolist(), None]

    def read_quantities(self, codes: Sequence[Array], other_sums: Sequence[str]) -> Entries:
        counts = self.read("count", np.int64)
        require(counts.min(initial=1) > 0, "a count is not positive")
        check_room(int(counts.sum(dtype=np.float64)))
        require((WEIGHT in self) == (SQUARED_WEIGHT in self), "a weight column is absent")
        require(not len(counts) or all(name in self for name in other_sums), "a sum is absent")
        names = WEIGHT, SQUARED_WEIGHT, *MARKS, *other_sums
        sums = {name: self.read(name, np.float64) for name in names if name in self}
        for name, values in sums.items():
            most = _MOST_AN_EVENT**2 if name == SQUARED_WEIGHT else _MOST_AN_EVENT
            is_valid = (values >= 0) & (values <= most * counts)
            require(is_valid.all(), f"a {name} is negative or impossibly large")
        return Entries(np.array(codes, np.int32), counts, sums)
