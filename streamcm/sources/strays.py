"""A value is known for a stray only when all are counted, so its row is looked for afterwards."""

from __future__ import annotations

from collections.abc import Sequence

from streamcm.accumulators.monitor import Monitor
from streamcm.counting.holder import table_in
from streamcm.counting.table import Table
from streamcm.errors import InputError, place_of
from streamcm.inputs.labels import Spelling
from streamcm.inputs.spellings import as_spelling
from streamcm.kinds.reading import stray_cause
from streamcm.sources.pieces import Piece


def refuse_strays(monitor: Monitor, truths: Sequence[Piece], predictions: Sequence[Piece]) -> None:
    settings, counts = monitor.settings, table_in(monitor)
    _refuse_swapped_header(counts, truths)
    if settings.bad_rows == "skip" or not counts.events:
        return
    reading = counts.reading()
    for side, value in reading.strays(*counts.kind.values()):
        reading.check(None, False)  # a whole column of scores has a message of its own
        name = (settings.true, settings.pred or "")[side]
        row = _first_row(name, value, (truths, predictions)[side])
        raise InputError(f"{row}{place_of(name)}: {stray_cause(value)}")


def _refuse_swapped_header(counts: Table, truths: Sequence[Piece]) -> None:
    """It shows as each column's name among the other's values."""
    settings = counts.settings
    if not settings.pred or settings.multilabel:
        return
    names = Spelling(settings.true), Spelling(settings.pred)
    found = [[name in each.codes for name in names] for each in counts.kind.vocabularies[1:]]
    if found == [[False, True], [True, False]] and names[0].number is None:
        raise InputError(
            f"{_first_row(settings.true, names[1], truths)}a second header has the columns in "
            "another order; give the files one by one instead of joined"
        )


def _first_row(name: str, value: object, pieces: Sequence[Piece]) -> str:
    """Empty if the value came through a pipe, which cannot be read again."""
    from streamcm.join.screening import distinct_labels

    for batch in (b for piece in pieces if not piece.file.is_pipe for b in piece.batches()):
        values, places = distinct_labels(batch.columns[name], name in batch.untyped)
        if as_spelling(value) in (spelled := list(map(as_spelling, values))):
            return f"{batch.place(int((places == spelled.index(as_spelling(value))).argmax()))}, "
    return ""
