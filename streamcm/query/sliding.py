"""Sliding and cumulative sums, in memory that follows neither their number nor their length.

Windows are cut into blocks of one span. A window's panes are then the start of its own block and
the end of the block before, so it is a running sum from each side. Nothing is ever subtracted, so
weights leave no residue. Cumulative windows are one block.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from streamcm.arrays import Array, run_heads, run_starts
from streamcm.counting.entries import Entries
from streamcm.counting.rows import PANE, SLICE
from streamcm.query.window_plan import WindowPlan

_CELLS_AT_ONCE = 1 << 18


def rows_of(series: Entries, plan: WindowPlan) -> int:
    """How many shown windows hold these cells, which are (slice, row, first window) in order."""
    slices, rows, firsts = series.codes
    following = np.where(
        np.roll(run_heads(slices, rows), -1), len(plan.starts), np.roll(firsts, -1)
    )
    shown_before = np.append(0, plan.shown.cumsum())
    return int(
        (shown_before[np.minimum(firsts + plan.span, following)] - shown_before[firsts]).sum()
    )


def moving_sums(cells: Entries, plan: WindowPlan, blocks: range) -> Iterator[Entries]:
    """The cells of these blocks' shown windows, from those by the first window that holds them."""
    if not plan.cumulative:  # what expired belongs to no window
        expired = np.count_nonzero(cells.codes[PANE] == 0)
        if blocks.start == 0 and plan.shown[0]:
            yield cells[:expired]
        cells = cells[expired:]
    block = cells.codes[PANE] // plan.span
    offset = cells.codes[PANE] - block * plan.span
    opening = np.flatnonzero(block >= blocks.start)
    source = np.append(opening, np.flatnonzero((offset > 0) & (block + 1 < blocks.stop)))
    # A line is one cell of one slice, through the windows of one block.
    shape = blocks.stop, *(cells.codes[SLICE:].max(axis=1, initial=0) + 1).tolist()
    keys = np.ravel_multi_index((block, *cells.codes[SLICE:]), shape)[source]
    keys[len(opening) :] += math.prod(shape[1:])
    order = keys.astype(np.min_scalar_type(math.prod(shape))).argsort(kind="stable")
    heads = run_starts(keys[order])
    lines = np.array(np.unravel_index(keys[order[heads]], shape), np.int32)
    firsts, edges = run_starts(lines[PANE], lines[SLICE]), np.append(heads, len(order))
    cuts = firsts[run_starts(firsts * plan.span // _CELLS_AT_ONCE)]
    offsets = Entries(offset[None], cells.counts, cells.sums)
    for start, stop in pairwise([*cuts.tolist(), len(heads)]):
        chosen = order[edges[start] : edges[stop]]
        own = np.arange(stop - start).repeat(np.diff(edges[start : stop + 1]))
        closes = chosen >= len(opening)
        yield from _summed(offsets[source[chosen]], own, closes, lines[:, start:stop], plan)


def _summed(
    cells: Entries, lines: Array, closes: Array, codes: Array, plan: WindowPlan
) -> Iterator[Entries]:
    """A cell is in its line from its offset on or, if it `closes`, up to there."""
    offset, origins = cells.codes[0], codes[PANE] * plan.span
    first = 0 if closes.any() else int(offset.min())
    end = int(offset.max()) if closes.all() else plan.span
    is_shown = np.append(plan.shown, False)
    for start in range(first, end, step := max(2 * _CELLS_AT_ONCE // len(origins), 1)):
        width = min(step, end - start)
        windows = origins + np.arange(start, start + width, dtype=np.int32)[:, None]
        if not (wanted := is_shown.take(windows, mode="clip")).any():
            continue
        inside = np.flatnonzero(np.where(closes, offset > start, offset < start + width))
        steps = np.where(
            closes, np.minimum(offset - start, width) - 1 + width, (offset - start).clip(min=0)
        )
        places = (steps * np.int64(len(origins)) + lines)[inside]
        counts = _running(cells.events[inside], places, windows.shape)
        filled = np.flatnonzero((counts != 0) & wanted.ravel())
        sums = {
            name: _running(s[inside], places, windows.shape)[filled]
            for name, s in cells.sums.items()
        }
        found = codes.take(filled - filled // len(origins) * len(origins), axis=1)  # % is slower
        found[PANE] = windows.take(filled)
        yield Entries(found, counts[filled], sums)


def _running(values: Array, places: Array, shape: tuple[int, ...]) -> Array:
    """The values that open summed forwards, and those that close backwards."""
    grid = np.zeros((2, *shape), values.dtype)
    np.add.at(grid.reshape(-1), places, values)
    total: Array = grid[0].cumsum(axis=0) + grid[1, ::-1].cumsum(axis=0)[::-1]
    return total.ravel()
