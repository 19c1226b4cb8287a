"""Folding old panes together, but for each slice's first ones, which alerts compare with."""

from __future__ import annotations

import numpy as np

from streamcm.arrays import Array, ranks_in
from streamcm.counting.axes.panes import TIMELESS, Panes
from streamcm.counting.cells import Cells, FrozenCells
from streamcm.counting.retention.stream_clock import beginning_of
from streamcm.counting.rows import PANE, SLICE
from streamcm.inputs.times.windows import Window

BASELINE_WINDOWS = 64


def first_pane(starts: Array, events: Array, window: Window, horizon: int | None = None) -> int:
    """When the stream began. Folding leaves a hole before `horizon`, which is no sign of that."""
    is_timed = (starts != TIMELESS) & (events > 0)
    if horizon is not None and events[~is_timed].any():
        is_timed &= starts < horizon
    order = np.flatnonzero(is_timed)[starts[is_timed].argsort()]
    place = beginning_of(starts[order], events[order], window.nominal_pane)
    return int(starts[order[place]]) if place else TIMELESS


def folded(
    cells: FrozenCells, starts: Array, events: Array, panes: Panes, sizes: tuple[int, ...]
) -> Cells:
    """The cells, whose panes begin at `starts`, under the codes of the new `panes`."""
    assert panes.window is not None
    is_early = panes.is_early(starts)
    order = starts.argsort()
    ranks = order.argsort()

    # A key orders a slice's panes by time.
    def keys_of(codes: Array) -> Array:
        return codes[SLICE].astype(np.int64) * len(starts) + ranks[codes[PANE]]  # type: ignore[no-any-return]

    early = [np.unique(keys_of(p.codes)) for p in cells.only(np.flatnonzero(is_early)).chunks()]
    keys = np.unique(np.concatenate([np.empty(0, np.int64), *early]))
    # What slow clocks dated before the stream must not crowd out its real first panes.
    slices, pane_ranks = np.divmod(keys, max(len(starts), 1))
    has_begun = starts[order[pane_ranks]] >= first_pane(starts, events, panes.window)
    places = ranks_in(2 * slices + has_begun)
    is_kept = places < BASELINE_WINDOWS * panes.window.span
    kept, staying = keys[is_kept], order[np.unique(pane_ranks[is_kept])]

    usual, apart = panes.adopt(np.where(is_early, TIMELESS, starts)), np.zeros_like(ranks)
    apart[staying] = panes.adopt(starts[staying])
    result = Cells(len(panes), *sizes)
    for part in cells.chunks():
        old, moved = part.codes[PANE], part.mapped(usual)
        rows = np.flatnonzero(is_early[old])
        rows = rows[np.isin(keys_of(part.codes[:, rows]), kept)]
        moved.codes[PANE, rows] = apart[old[rows]]
        result.add(moved)
        panes.sealed |= not moved.codes[PANE].all()
    return result
