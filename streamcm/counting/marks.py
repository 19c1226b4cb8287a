"""What is known of an event's label besides its class. Each mark is a sum in the event's cell."""

from __future__ import annotations

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.codes.vocabulary import Vocabulary
from streamcm.counting.entries import Entries
from streamcm.counting.rows import Rows, ValueColumn
from streamcm.counting.settings import Settings
from streamcm.errors import InputError, place_of, shown
from streamcm.inputs.columns import Column
from streamcm.inputs.labels import as_label
from streamcm.inputs.numbers import HEAVIEST, as_numbers
from streamcm.inputs.spellings import as_spelling

# The events that hold the default label, and those marked as never to get a label. The second
# means nothing in a cell that has a truth, and the third nothing in one that has none.
MARKS = DEFAULTED, UNOBSERVED, SAMPLING_WEIGHT = "defaulted", "unobserved", "sampling_weight"
HOLDS_DEFAULT = "\0default"  # the column by which a join says so, which no user's can be called
_WORDS = {"yes": 1, "y": 1, "t": 1, "no": 0, "n": 0, "f": 0, "": 0}


def marks_of(rows: Rows, settings: Settings) -> dict[str, Array]:
    marks: dict[str, Array] = {}
    if HOLDS_DEFAULT in rows.columns:
        marks[DEFAULTED] = np.asarray(rows.columns[HOLDS_DEFAULT], np.float64)
    if (name := settings.unobserved) is not None:
        flags, skips = np.empty(rows.codes.shape[1], np.int32), settings.bad_rows == "skip"
        ValueColumn(name, place_of(name), Vocabulary(), as_label, _flag, skips, _flag).encode(
            rows, flags
        )
        if (flags < 0).any():
            rows.refuse(flags < 0, place_of(name), str)
        marks[UNOBSERVED] = (flags > 0) * 1.0
    if (name := settings.sampling_weight) is not None:
        marks[SAMPLING_WEIGHT], causes = sampling_weights(rows.columns[name])
        rows.refuse_each(causes, place_of(name))
    return marks


def marked(cells: Entries, mark: str, has_it: bool = True) -> Entries:
    """Only the events with the mark, or those without. A cell's sums are shared out evenly."""
    counts = cells.sum(mark).round().astype(np.int64)
    counts = counts if has_it else cells.events - counts
    cells, counts = cells[counts > 0], counts[counts > 0]
    sums = {n: each * (counts / cells.events) for n, each in cells.sums.items() if n not in MARKS}
    return Entries(cells.codes, counts, sums | ({mark: counts * 1.0} if has_it else {}))


def sampling_weights(column: Column) -> tuple[Array, dict[int, str]]:
    """1 where there is none, and why each bad row is bad."""
    weights, causes = as_numbers(column, text=True)
    is_bad = (weights < 1) | (weights > HEAVIEST)
    for row in np.flatnonzero(is_bad).tolist():
        weight = weights[row]
        causes[row] = (
            f"a sampling weight is 1 / the chance of a label, so 1 or more, not {shown(weight)}"
        )
    return np.where(is_bad | np.isnan(weights), 1.0, weights), causes


def _flag(value: object) -> int:
    spelled = as_spelling(value)
    if spelled is None or spelled.says_missing:
        return 0
    if (flag := _WORDS.get(spelled.text.lower(), spelled.number)) not in (0, 1):
        raise InputError(f"{shown(value)} is neither true nor false")
    return int(flag or 0)
