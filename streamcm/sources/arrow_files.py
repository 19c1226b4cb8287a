"""Arrow IPC, in its file (Feather) and stream forms."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial

import pyarrow as pa

from streamcm.errors import InputError
from streamcm.sources.columns import Path, locate, paths_of
from streamcm.sources.locations import File
from streamcm.sources.pieces import Batch, Piece, Request, even_ranges
from streamcm.sources.streams import Stream, spooled
from streamcm.sources.typed import typed_batches

_FILE_SIGNATURE = b"ARROW1"


def split(file: File, request: Request, stream: Stream, parts: int) -> list[Piece] | None:
    """None for the stream form, which can only be read from its start."""
    assert file.size is not None
    if stream.peek(len(_FILE_SIGNATURE)) != _FILE_SIGNATURE:
        return None
    with file.open() as handle:
        reader = pa.ipc.open_file(handle)
        locate(request.columns, list(paths_of(reader.schema)), file)
        count = reader.num_record_batches
    pieces = []
    for start, stop in even_ranges(0, count, max(1, min(parts, count))):
        size = file.size * (stop - start) // max(count, 1)
        pieces.append(Piece(file, request, size, partial(_read_range, range(start, stop), size)))
    return pieces


def read_stream(file: File, request: Request, stream: Stream) -> Iterator[Batch]:
    if stream.peek(len(_FILE_SIGNATURE)) == _FILE_SIGNATURE:
        with spooled(stream) as handle:
            yield from _read_file(handle, None, stream.progress(), file, request)
        return
    reader = pa.ipc.open_stream(stream)
    paths = locate(request.columns, list(paths_of(reader.schema)), file)
    fields = _fields(reader.schema, paths)
    batches = _checked(batch.select(fields) for batch in reader)
    for batch in typed_batches(file, batches, paths, int):
        batch.progress = stream.progress()
        yield batch
    if stream.peek(1):
        raise InputError(f"{file.name} goes on after the end of its Arrow stream")


def _read_range(indices: range, size: int, file: File, request: Request) -> Iterator[Batch]:
    with file.open(mapped=True) as handle:
        yield from _read_file(handle, indices, size, file, request)


def _read_file(
    handle: pa.NativeFile, indices: range | None, size: int, file: File, request: Request
) -> Iterator[Batch]:
    schema = pa.ipc.open_file(handle).schema
    paths = locate(request.columns, list(paths_of(schema)), file)
    options = pa.ipc.IpcReadOptions(included_fields=_fields(schema, paths))
    reader = pa.ipc.open_file(handle, options=options)
    indices = range(reader.num_record_batches) if indices is None else indices
    unreported = 0

    def read(index: int) -> pa.RecordBatch:
        nonlocal unreported
        unreported += size // len(indices)
        return reader.get_batch(index)

    before = partial(_rows_before, file, indices.start)
    for batch in typed_batches(file, _checked(map(read, indices)), paths, before):
        batch.progress, unreported = unreported, 0
        yield batch


def _fields(schema: pa.Schema, paths: dict[str, Path]) -> list[int]:
    needed = {path[0] for path in paths.values()}
    return [index for index, name in enumerate(schema.names) if name in needed]


def _checked(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        # The reader trusts offsets and indices, and the kernels would follow damaged ones.
        batch.validate(full=True)
        yield batch


def _rows_before(file: File, index: int) -> int:
    if index == 0:
        return 0
    with file.open(mapped=True) as handle:
        reader = pa.ipc.open_file(handle)
        return sum(reader.get_batch(earlier).num_rows for earlier in range(index))
