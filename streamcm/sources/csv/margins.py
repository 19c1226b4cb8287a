"""Rows that people add around a table: units below its header, and totals at its foot."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection

from streamcm.inputs.labels import Spelling

Row = list[bytes]

_NUMBER = re.compile(rb"[+-]?(\d[\d.,]*|\.\d+)([eE][+-]?\d+)?%?")
_UNIT = re.compile(rb"[(\[].*[)\]]|%")
_TOTAL = re.compile(rb"((grand )?totals?|sum|summe|gesamt|average|mean):?", re.IGNORECASE)


def is_number(cell: bytes) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def is_units(sample: list[Row], classes: Collection[int]) -> bool:
    """Whether the first row has no number and no known class, and has text above numbers."""
    if len(sample) < 3 or any(map(is_number, sample[0])):
        return False
    columns = list(enumerate(zip(*sample, strict=True)))
    if any(cell and cell in rest for at, (cell, *rest) in columns if at in classes):
        return False
    return any(
        # Text may be a class among numbers, so there it must look like a unit.
        (_UNIT.fullmatch(cell) if at in classes else cell)
        and not Spelling(cell.decode(errors="replace")).says_missing
        and _are_numbers(rest)
        for at, (cell, *rest) in columns
    )


def is_totals(row: Row, sample: Callable[[], list[Row]]) -> bool:
    """Whether a row is a word such as Total, then numbers, and unlike the rows in `sample`."""
    word, *figures = [cell for cell in row if cell] or [b""]
    if not (_TOTAL.fullmatch(word) and all(map(is_number, figures))):
        return False
    if not (others := [other for other in sample() if other != row and len(other) == len(row)]):
        return False
    columns = list(map(list, zip(*others, strict=True)))
    return word not in columns[row.index(word)] and any(map(_stands_out, row, columns))


def _stands_out(cell: bytes, column: list[bytes]) -> bool:
    if not cell:
        return all(column)
    if not _are_numbers(column):
        return is_number(cell)
    return not is_number(cell) or _whole_part(cell) > max(map(_whole_part, column))


def _are_numbers(cells: list[bytes]) -> bool:
    return any(cells) and all(is_number(cell) for cell in cells if cell)


def _whole_part(number: bytes) -> float:
    return float(re.split(rb"\D", number.lstrip(b"+"))[0] or 0)
