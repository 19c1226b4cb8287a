"""Record batches from Parquet and Arrow files, brought to a size that suits counting."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import pyarrow as pa

from streamcm.sources.columns import Path, column_at
from streamcm.sources.locations import File
from streamcm.sources.pieces import BATCH_ROWS, Batch, even_ranges

_FEW_ROWS = 1 << 14
_MOST_JOINED_BYTES = 32 << 20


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
    small: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        if small and (
            batch.num_rows >= _FEW_ROWS or rows >= BATCH_ROWS // 2 or size >= _MOST_JOINED_BYTES
        ):
            yield from _join(small)
            small, rows, size = [], 0, 0
        if batch.num_rows >= _FEW_ROWS:
            yield batch
        elif batch.num_rows:
            small.append(batch)
            rows += batch.num_rows
            size += batch.get_total_buffer_size()
    yield from _join(small)


def _join(batches: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    try:
        return [pa.concat_batches(batches)] if len(batches) > 1 else batches
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # dictionaries that do not unite
        return batches


def _place(file: File, rows_before: Callable[[], int], done: int, row: int) -> str:
    return f"{file.name}, row {rows_before() + done + row + 1}"
