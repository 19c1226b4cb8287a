"""Cells on disk, in blocks of one pane and a few slices, so that a save rewrites little."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from sqlalchemy import Connection, func, select

from streamcm.arrays import Array
from streamcm.counting.entries import SQUARED_WEIGHT, WEIGHT, Entries
from streamcm.counting.marks import MARKS
from streamcm.counting.rows import COLUMN, PANE, ROW, SLICE
from streamcm.counting.table import Table
from streamcm.join.screening import slice_tuples
from streamcm.storage.sql.schema import blocks
from streamcm.storage.sql.terms import Terms, adopt

_SLICES_A_BLOCK = 64
_CELLS_AT_ONCE = 1 << 19
_AXES = (SLICE, ROW, COLUMN)

# Cells under the store's codes, and the pane starts that their first axis points into.
Coded = tuple[Array, Entries]


def coded(counts: Table, terms: Terms) -> Coded:
    """The cells under the store's codes. Terms that it lacks are saved."""
    cells = counts.frozen().entries()
    used = _renumber(cells)
    values = slice_tuples(counts), *counts.kind.values()
    wanted = [[known[code] for code in codes] for known, codes in zip(values, used, strict=True)]
    starts = counts.panes.starts()
    return starts, cells.mapped(np.arange(len(starts)), *terms.codes(*wanted))


def changed_rows(
    connection: Connection, part: int, changes: Sequence[Coded], event_rows: Array | None
) -> list[tuple[Any, ...]]:
    """The rows of the blocks that `changes` touch, with the changes added.

    Where an event has several cells, those in the marked `event_rows` count it once.
    """
    if not any(len(cells) for _, cells in changes):
        return []
    starts, change = _together(changes)
    places = np.unique(_places(change))
    panes, numbers = starts[places >> 32].tolist(), (places & 0xFFFFFFFF).tolist()
    touched = set(zip(panes, numbers, strict=True))
    old, is_near = [], blocks.c.block.between(min(numbers), max(numbers))
    for first in range(0, len(starts), 500):
        some = set(starts[first : first + 500].tolist())
        query = select(blocks).where(blocks.c.part == part, blocks.c.pane.in_(some), is_near)
        old += [row for row in connection.execute(query) if (row.pane, row.block) in touched]
    starts, total = _together([(starts, change), *([_decoded(old)] if old else [])])
    total = _summed(total)
    packed, names = _packed(total), json.dumps(list(total.sums))
    where = _places(total)
    events = total.events if event_rows is None else total.events * event_rows[total.codes[ROW]]
    rows = dict.fromkeys(touched, (0, names, b""))
    for first, stop in pairwise([*np.unique(where, return_index=True)[1].tolist(), len(where)]):
        pane, block = divmod(int(where[first]), 1 << 32)
        rows[int(starts[pane]), block] = (
            int(events[first:stop].sum()),
            names,
            packed[first:stop].tobytes(),
        )
    return [(pane, part, block, *content) for (pane, block), content in sorted(rows.items())]


def events_by_pane(connection: Connection) -> tuple[Array, Array]:
    """The ascending starts of the panes that have events, and how many each has."""
    query = select(blocks.c.pane, func.sum(blocks.c.events)).where(blocks.c.events > 0)
    rows = connection.execute(query.group_by(blocks.c.pane).order_by(blocks.c.pane))
    found = np.array([(pane, int(events)) for pane, events in rows], np.int64).reshape(-1, 2)
    return found[:, 0], found[:, 1]


def add_saved(counts: Table, connection: Connection, terms: Terms, start: int | None) -> None:
    """Add every partition's cells from `start` on."""
    for starts, cells in saved(connection, start):
        used = zip(_AXES, _renumber(cells), strict=True)
        codes = adopt(counts, *([terms.values(axis)[c] for c in found] for axis, found in used))
        with counts.growing():
            panes = counts.panes.adopt(starts, fold=False)
        cells = cells.mapped(panes, *codes)
        counts.add_entries(cells)
        counts.fold_again()


def saved(connection: Connection, start: int | None) -> Iterator[Coded]:
    """Every partition's cells from `start` on, in parts of bounded size."""
    query = select(blocks).where(blocks.c.events > 0).order_by(blocks.c.pane)
    query = query.execution_options(yield_per=256)
    rows, size = [], 0
    for row in connection.execute(query if start is None else query.where(blocks.c.pane >= start)):
        rows.append(row)
        size += len(row.cells) // 20 + 16
        if size >= _CELLS_AT_ONCE:
            yield _decoded(rows)
            rows, size = [], 0
    if rows:
        yield _decoded(rows)


def _renumber(cells: Entries) -> list[list[int]]:
    """Number the slices, rows and columns that occur from 0, and return their old codes."""
    used = []
    for axis in _AXES:
        occurs = np.bincount(cells.codes[axis]) > 0
        cells.codes[axis] = (occurs.cumsum() - 1)[cells.codes[axis]]
        used.append(np.flatnonzero(occurs).tolist())
    return used


def _places(cells: Entries) -> Array:
    """Each cell's pane and block, as one number."""
    places: Array = cells.codes[PANE].astype(np.int64) << 32 | cells.codes[SLICE] // _SLICES_A_BLOCK
    return places


def _together(parts: Sequence[Coded]) -> Coded:
    starts = np.unique(np.concatenate([own for own, _ in parts]))
    return starts, Entries.joined([cells.mapped(starts.searchsorted(own)) for own, cells in parts])


def _summed(cells: Entries) -> Entries:
    """One entry for each cell that has events. An emptied cell goes, with its rounding errors."""
    cells = cells[np.lexsort(cells.codes[::-1])]
    firsts = np.flatnonzero(np.diff(cells.codes, prepend=-1).any(axis=0))
    sums = {name: np.add.reduceat(values, firsts) for name, values in cells.sums.items()}
    for name in sums.keys() & {WEIGHT, SQUARED_WEIGHT, *MARKS}:
        sums[name] = sums[name].clip(min=0)
    total = Entries(cells.codes[:, firsts], np.add.reduceat(cells.events, firsts), sums)
    return total[total.events != 0]


def _layout(sums: int) -> np.dtype[Any]:
    return np.dtype([("codes", "<i4", (3,)), ("count", "<i8"), ("sums", "<f8", (sums,))])


def _packed(cells: Entries) -> Array:
    packed = np.empty(len(cells), _layout(len(cells.sums)))
    packed["codes"], packed["count"] = cells.codes[SLICE:].T, cells.events
    for place, values in enumerate(cells.sums.values()):
        packed["sums"][:, place] = values
    return packed


def _decoded(rows: Sequence[Any]) -> Coded:
    parts = []
    for sums in dict.fromkeys(row.sums for row in rows):
        names, alike = json.loads(sums), [row for row in rows if row.sums == sums]
        layout = _layout(len(names))
        packed = np.frombuffer(b"".join(row.cells for row in alike), layout)
        panes = np.repeat(np.arange(len(alike)), [len(r.cells) // layout.itemsize for r in alike])
        cells = Entries(
            np.array([panes, *packed["codes"].T], np.int32),
            packed["count"].copy(),
            {name: packed["sums"][:, place].copy() for place, name in enumerate(names)},
        )
        parts.append((np.array([row.pane for row in alike], np.int64), cells))
    return _together(parts)
