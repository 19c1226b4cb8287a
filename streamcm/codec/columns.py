"""Cells as Arrow columns and back, checking what a file claims."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamcm.accumulators.base import check_room
from streamcm.arrays import Array
from streamcm.counting.entries import SQUARED_WEIGHT, WEIGHT, Entries
from streamcm.inputs.arrow import nulls_of, numbers_of, to_arrow, values_to_arrow
from streamcm.inputs.numbers import HEAVIEST

INSTANT = pa.timestamp("us", "UTC")
# Room for the heaviest weight times decay's boost and a loss, yet no sum or square overflows.
_MOST_AN_EVENT = HEAVIEST * 1e30


def require(condition: object, what: str) -> None:
    if not condition:
        raise ValueError(what)


def coded_column(codes: Array, values: Sequence[Any]) -> pa.Array:
    """A dictionary column. A None among the values becomes null rows."""
    present = np.array([value is not None for value in values], bool)
    dictionary = values_to_arrow([value for value in values if value is not None])
    if present.all():
        return pa.DictionaryArray.from_arrays(to_arrow(codes), dictionary, safe=False)
    indices = (present.cumsum(dtype=np.int32) - 1).clip(min=0)[codes]
    return pa.DictionaryArray.from_arrays(to_arrow(indices, present[codes]), dictionary, safe=False)


def read_coded(column: pa.Array) -> tuple[Array, list[Any]]:
    """Codes and values; null rows point at a None."""
    codes, values = numbers_of(column.indices).astype(np.int32), column.dictionary.to_pylist()
    if (nulls := nulls_of(column.indices)) is not None:
        codes[nulls] = len(values)
        values.append(None)
    return codes, values


def edge_column(codes: Array, edges: Array) -> pa.Array:
    """A bin is saved as its edge, so that the file means something by itself. No score is null."""
    return to_arrow(edges.take(codes, mode="clip"), codes < len(edges))


def read_edges(column: pa.Array) -> tuple[Array, list[float | None]]:
    """Codes and edges; null rows point at a None."""
    require(column.type == pa.float64(), "an edge is not a number")
    nulls = nulls_of(column)
    has_edge = np.ones(len(column), bool) if nulls is None else ~nulls
    edges, places = np.unique(numbers_of(column)[has_edge], return_inverse=True)
    codes = np.full(len(column), len(edges), np.int32)
    codes[has_edge] = places
    return codes, [*edges.tolist(), None]


def quantity_columns(entries: Entries) -> dict[str, pa.Array]:
    sums = {name: to_arrow(entries.sums[name]) for name in sorted(entries.sums)}
    return {"count": to_arrow(entries.events), **sums}


def read_entries(
    columns: dict[str, pa.Array], codes: Sequence[Array], other_sums: Sequence[str] = ()
) -> Entries:
    counts = plain_column(columns["count"], pa.int64())
    require(counts.min(initial=1) > 0, "a count is not positive")
    check_room(int(counts.sum(dtype=np.float64)))
    require((WEIGHT in columns) == (SQUARED_WEIGHT in columns), "a weight column is absent")
    names = [name for name in (WEIGHT, SQUARED_WEIGHT, *other_sums) if name in columns]
    sums = {name: plain_column(columns[name], pa.float64()) for name in names}
    for name, values in sums.items():
        most = _MOST_AN_EVENT**2 if name == SQUARED_WEIGHT else _MOST_AN_EVENT
        is_valid = (values >= 0) & (values <= most * counts)
        require(is_valid.all(), f"a {name} is negative or impossibly large")
    return Entries(np.array(codes, np.int32), counts, sums)


def read_count(value: Any) -> int:
    require(type(value) is int and value >= 0, "a tally is not a count")
    return int(value)


def reason_details(left_out: Counter[str]) -> dict[str, int]:
    """The reasons that occur, in order of name."""
    return dict(sorted((+left_out).items()))


def read_reasons(reasons: dict[str, Any]) -> Counter[str]:
    require(not reasons.keys() & {"received", "counted"}, "a reason has a reserved name")
    return Counter({reason: read_count(count) for reason, count in reasons.items()})


def plain_column(column: pa.Array, kind: pa.DataType) -> Array:
    require(column.type == kind and not column.null_count, f"a column is not all {kind}")
    return numbers_of(column, np.int64 if kind == INSTANT else None)
