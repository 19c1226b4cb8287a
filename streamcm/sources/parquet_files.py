"""Parquet, read by row groups, with text kept as dictionaries."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from streamcm.errors import InputError
from streamcm.sources.columns import locate, paths_of
from streamcm.sources.locations import File
from streamcm.sources.parquet_times import stand_in_times
from streamcm.sources.pieces import BATCH_ROWS, Batch, Piece, Request, even_ranges
from streamcm.sources.streams import Stream, spooled
from streamcm.sources.typed import typed_batches


def split(file: File, request: Request, stream: Stream, parts: int) -> list[Piece]:
    assert file.size is not None
    with file.open() as handle:
        parquet = pq.ParquetFile(handle)
        locate(request.columns, list(paths_of(parquet.schema_arrow)), file)
        groups, rows = parquet.metadata.num_row_groups, parquet.metadata.num_rows
    # Bytes say little about the work in a file that compresses well.
    wanted = max(1, min(max(parts, 4 * (os.cpu_count() or 1)), rows // (2 * BATCH_ROWS)))
    pieces = []
    for start, stop in even_ranges(0, groups, max(1, min(wanted, groups))):
        size = file.size * (stop - start) // max(groups, 1)
        read = partial(_read_groups, range(start, stop), size, wanted > 2 * groups)
        pieces.append(Piece(file, request, size, read))
    return pieces


def read_stream(file: File, request: Request, stream: Stream) -> Iterator[Batch]:
    with spooled(stream) as handle:
        yield from _read(handle, None, stream.progress(), False, file, request)


def _read_groups(
    groups: range, size: int, use_threads: bool, file: File, request: Request
) -> Iterator[Batch]:
    with file.open() as handle:
        yield from _read(handle, groups, size, use_threads, file, request)


def _read(
    handle: pa.NativeFile,
    groups: range | None,
    size: int,
    use_threads: bool,
    file: File,
    request: Request,
) -> Iterator[Batch]:
    footer = pq.ParquetFile(handle)
    metadata = footer.metadata
    groups = range(metadata.num_row_groups) if groups is None else groups
    paths = locate(request.columns, list(paths_of(footer.schema_arrow)), file)
    names = list({".".join(path) for path in paths.values()})
    parquet = pq.ParquetFile(
        handle,
        metadata=metadata,
        read_dictionary=_dictionary_columns(metadata, groups, names),
        buffer_size=1 << 20,
        pre_buffer=False,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit="us",  # nanoseconds wrap outside the years 1677 to 2262
    )
    # INT96, which Spark, Hive and Impala write, holds instants but has no way to say so.
    instants = {column.path for column in footer.schema if column.physical_type == "INT96"}
    counts = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    unread = rows = sum(counts[groups.start : groups.stop])
    time, stand_ins = stand_in_times(footer, groups, paths, request.counted_by)

    def read(group: int) -> Iterator[pa.RecordBatch]:
        """One group at a time: pyarrow cannot read a nested dictionary across two."""
        wanted = [name for name in names if name != time or group not in stand_ins]
        for batch in parquet.iter_batches(BATCH_ROWS, [group], wanted, use_threads=use_threads):
            if group in stand_ins:
                batch = batch.append_column(time, pa.repeat(stand_ins[group], batch.num_rows))
            yield batch.select(sorted(batch.schema.names))  # so that small ones can be joined

    batches = (batch for group in groups for batch in read(group))
    for batch in typed_batches(file, batches, paths, partial(sum, counts[: groups.start])):
        batch.progress = size * batch.rows // max(rows, 1)
        for name, column in batch.columns.items():
            if ".".join(paths[name]) in instants:
                batch.columns[name] = column.cast(pa.timestamp("us", "UTC"))
        unread -= batch.rows
        yield batch
    if unread or sum(counts) != metadata.num_rows:
        raise InputError(f"{file.name} is damaged: its rows do not number what its footer says")


def _dictionary_columns(metadata: pq.FileMetaData, groups: range, names: list[str]) -> list[str]:
    """The text columns, except those in a delta encoding, which pyarrow cannot read that way."""
    return [
        column.path
        for index, column in enumerate(metadata.schema)
        if column.physical_type == "BYTE_ARRAY"
        and column.path in names
        and not any(
            encoding.startswith("DELTA")
            for group in groups
            for encoding in metadata.row_group(group).column(index).encodings
        )
    ]
