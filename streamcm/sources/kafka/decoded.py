"""What every format of message becomes: one batch, in the log's order, and the refusals.

Classes, slices and ids are turned into text, which is resolved when results are read. So no
message can fix a column's type against those that follow it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcm.arrays import Array
from streamcm.errors import shown
from streamcm.sources.kafka.records import Records

LARGEST_MESSAGE = 256 << 20


@dataclass(frozen=True)
class Fields:
    """The names to read. The `spelled` ones become text, and some of those are `classes`."""

    names: tuple[str, ...]
    spelled: frozenset[str]
    classes: frozenset[str]


class Rows(NamedTuple):
    columns: dict[str, pa.Array]
    messages: Array  # the message that each row came from

    def taken(self, rows: Array) -> Rows:
        return Rows({name: c.take(rows) for name, c in self.columns.items()}, self.messages[rows])


Refuse = Callable[[int, str, int], None]  # a message, the reason, and how many of its rows
Decoder = Callable[[Records, Refuse], Iterator[Rows]]


def unreadable(value: bytes | None) -> str | None:
    """Why a value is of no use in any format."""
    if value is None:
        return "a tombstone: the message has no value"
    if len(value) > LARGEST_MESSAGE:
        return f"the message is larger than {LARGEST_MESSAGE >> 20} MB"
    return None if value else "the message is empty"


def format_hint(value: bytes, tried: str) -> str:
    """For a value that did not parse in the format `tried`."""
    starts = {"arrow": (b"\xff\xff\xff\xff", b"ARROW1"), "avro": (b"\0\0",), "json": (b'{"',)}
    likely = [name for name, marks in starts.items() if name != tried and value.startswith(marks)]
    if not likely:
        return ""
    other = ", or like Protobuf, which is not read" if likely == ["avro"] else ""
    return f"; it begins like --input-format {likely[0]}{other}"


def united(parts: Sequence[Rows], fields: Fields, refuse: Refuse) -> Iterator[Rows]:
    """Parts of any types as one batch, if they have rows. A later label must stay later."""
    parts = [_spelled(part, fields, refuse) for part in parts]
    parts = [part for part in parts if len(part.messages)]
    if len(parts) <= 1:
        yield from parts
        return
    columns = {
        name: pa.concat_arrays(alike([part.columns[name] for part in parts]))
        for name in fields.names
    }
    rows = Rows(columns, np.concatenate([part.messages for part in parts]))
    is_in_order = (np.diff(rows.messages) >= 0).all()
    yield rows if is_in_order else rows.taken(np.argsort(rows.messages, kind="stable"))


def as_text(column: pa.Array) -> pa.Array:
    """A whole number has one spelling, whether it came as an integer or as a float."""
    if not pa.types.is_floating(column.type):
        return column.cast(pa.string())
    whole = _is_whole(column)
    integers = pc.if_else(whole, column, None).cast(pa.int64()).cast(pa.string())
    if integers.null_count == column.null_count:
        return integers
    fractions = pc.if_else(pc.is_nan(column), None, column).cast(pa.string())
    return pc.coalesce(integers, fractions)


def _is_whole(column: pa.Array) -> pa.Array:
    return pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**63))


def _spelled(part: Rows, fields: Fields, refuse: Refuse) -> Rows:
    for name in sorted(fields.classes):
        if pa.types.is_floating(part.columns[name].type):
            part = _without_fractions(part, name, refuse)
    texts = {name: as_text(part.columns[name]) for name in fields.spelled}
    return Rows(part.columns | texts, part.messages)


def _without_fractions(part: Rows, name: str, refuse: Refuse) -> Rows:
    column = part.columns[name]
    fine = pc.or_(_is_whole(column), pc.is_nan(column)).fill_null(True).to_numpy(False)
    if fine.all():
        return part
    bad = np.flatnonzero(~fine)
    messages, firsts, sizes = np.unique(part.messages[bad], return_index=True, return_counts=True)
    for message, row, size in zip(messages.tolist(), bad[firsts], sizes.tolist(), strict=True):
        cause = f"{column[row].as_py()} cannot be a class, as it is not a whole number"
        refuse(message, f"column {shown(name)}: {cause}", size)
    return part.taken(np.flatnonzero(fine))


def alike(pieces: list[pa.Array]) -> list[pa.Array]:
    """Times and numbers of several types meet as text, which is read alike."""
    kinds = {piece.type for piece in pieces} - {pa.null()}
    if len(kinds) > 1:
        return list(map(as_text, pieces))
    kind = kinds.pop() if kinds else pa.null()
    return [piece.cast(kind) for piece in pieces]
