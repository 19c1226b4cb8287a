"""Decimal commas in the weight and score columns of a CSV file."""

from __future__ import annotations

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from streamcm.errors import InputError, shown
from streamcm.sources.lines import count

_GROUP = r"[., '\x{a0}\x{202f}]\d{3}"
_GROUPED = rf"[1-9]\d{{0,2}}{_GROUP}(({_GROUP})+|({_GROUP})*[.,]\d*)"


def decimal_marks(column: pa.Array) -> frozenset[str]:
    """The marks that the column uses where they cannot be separating thousands."""
    return frozenset(
        mark
        for mark in ".,"
        if _has(column, mark)
        and pc.any(pc.and_not(_decimal(column, mark), _could_be_thousands(column, mark))).as_py()
    )


def with_decimal_points(
    column: pa.Array,
    name: str,
    marks: frozenset[str],
    separator: bytes,
    place: Callable[[int], str],
) -> pa.Array:
    """Turn 0,5 into 0.5, and leave other text alone. `marks` are those of the file's first rows."""
    if "," not in marks and not _has(column, ","):
        return column
    decimal = _decimal(column, ",")
    if separator == b";" and not marks:
        marks = frozenset(",")
    doubts = [] if decimal.true_count == len(column) else [_spelled(column, _GROUPED)]
    if marks != {","}:
        doubts.append(_could_be_thousands(column, ","))
    if "," in marks and _has(column, "."):
        doubts.append(_could_be_thousands(column, "."))
    for doubt in doubts:
        if doubt.true_count:
            row = pc.indices_nonzero(doubt)[0].as_py()
            raise InputError(
                f"{place(row)}, column {shown(name)}: {shown(column[row].as_py())} may have a "
                "thousands separator; save numbers without one, and with a decimal point"
            )
    return pc.if_else(decimal, pc.replace_substring(column, ",", "."), column)


def _has(column: pa.Array, mark: str) -> bool:
    data = column.buffers()[2]
    return data is not None and count(memoryview(data), mark.encode()) > 0


def _decimal(column: pa.Array, mark: str) -> pa.Array:
    return _spelled(column, rf"\d*[{mark}]\d+([eE][+-]?\d+)?")


def _could_be_thousands(column: pa.Array, mark: str) -> pa.Array:
    return _spelled(column, rf"[1-9]\d{{0,2}}[{mark}]\d{{3}}")


def _spelled(column: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(column, rf"^\s*[+-]?(?:{pattern})\s*$")
