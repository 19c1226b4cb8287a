"""Record batches from Parquet and Arrow files, brought to a size that suits counting."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import pyarrow as pa

from streamcm.sources.columns import Path, column_at
from streamcm.sources.locations import File
from streamcm.sources.pieces import BATCH_ROWS, Batch, even_ranges

_ENOUGH_BYTES = 6 << 20  # below this, copying a batch costs less than counting it alone


def typed_batches(
    file: File,
    batches: Iterable[pa.RecordBatch],
    paths: dict[str, Path],
    rows_before: Callable[[], int],
) -> Iterator[Batch]:
    done = 0
    for batch in _joined(batches):
        parts = max(1, batch.num_rows // BATCH_ROWS)
        for start, stop in even_ranges(0, batch.num_rows, parts):
            part = batch.slice(start, stop - start)
            columns = {name: column_at(part, path) for name, path in paths.items()}
            yield Batch(columns, stop - start, partial(_place, file, rows_before, done))
            done += stop - start


def _joined(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    held: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in filter(len, batches):
        held.append(batch)
        rows, size = rows + len(batch), size + batch.get_total_buffer_size()
        if rows >= BATCH_ROWS or size >= _ENOUGH_BYTES:
            yield from _join(held)
            held, rows, size = [], 0, 0
    yield from _join(held)


def _join(batches: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    try:
        return [pa.concat_batches(batches)] if len(batches) > 1 else batches
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # dictionaries that do not unite
        return batches


def _place(file: File, rows_before: Callable[[], int], done: int, row: int) -> str:
    return f"{file.name}, row {rows_before() + done + row + 1}"
