"""NumPy's .npy and .npz files. Fields and arrays have names, and a grid's columns have numbers."""

from __future__ import annotations

import io
from collections.abc import Iterator
from tokenize import TokenError
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np
import pyarrow as pa
from pyarrow import fs

from streamcm.arrays import Array
from streamcm.errors import InputError, shown
from streamcm.sources.columns import Path, locate
from streamcm.sources.locations import File
from streamcm.sources.pieces import BATCH_ROWS, Batch, Request, reading
from streamcm.sources.streams import Stream, whole
from streamcm.sources.typed import typed_batches

LARGEST = 1 << 30  # of a file that cannot be mapped into memory
_MOST_COLUMNS = 100_000
_FAULTS = ValueError, EOFError, RuntimeError, SyntaxError, BadZipFile, TokenError, ZlibError


def read_stream(file: File, request: Request, stream: Stream) -> Iterator[Batch]:
    is_local = isinstance(file.filesystem, fs.LocalFileSystem) and stream.is_as_stored
    source = file.path if is_local else io.BytesIO(whole(file, stream, LARGEST, "Parquet"))
    with reading(file, *_FAULTS):
        columns = dict(_columns(file, source))
    paths = locate(request.columns, list(columns), file)
    lengths = {name: len(columns[path]) for name, path in paths.items()}
    if len(set(lengths.values())) > 1:
        raise InputError(f"{file.name}: the arrays differ in length: {shown(lengths)}")

    def batch_at(start: int) -> pa.RecordBatch:
        rows = slice(start, start + BATCH_ROWS)
        return pa.record_batch({name: _as_arrow(columns[at][rows]) for name, at in paths.items()})

    rows = max(lengths.values(), default=0)
    batches = map(batch_at, range(0, rows, BATCH_ROWS))
    for batch in typed_batches(file, batches, {name: (name,) for name in paths}, int):
        batch.progress = (file.size or 0) * batch.rows // rows
        yield batch


def _columns(file: File, source: str | io.BytesIO) -> Iterator[tuple[Path, Array]]:
    try:
        loaded = np.load(source, "r" if isinstance(source, str) else None, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            yield from _columns_of(loaded[:, None] if _is_column(loaded) else loaded, ())
            return
        with loaded:
            for name, array in loaded.items():
                yield from _columns_of(np.asarray(array), (name,))
    except MemoryError:
        raise InputError(f"{file.name} is damaged, or too large for memory") from None
    except ValueError as error:
        if "object" not in str(error).lower():
            raise
        raise InputError(
            f"{file.name} holds Python objects, which cannot be loaded safely; "
            "save text with .astype(str)"
        ) from None


def _is_column(array: Array) -> bool:
    return array.ndim == 1 and not array.dtype.names


def _columns_of(array: Array, path: Path) -> Iterator[tuple[Path, Array]]:
    if array.dtype.names:
        for name in array.dtype.names:
            yield from _columns_of(array[name], (*path, name))
    elif array.ndim == 1:
        yield path, array
    elif array.ndim == 2:
        yield from (((*path, str(at)), each) for at, each in enumerate(array.T[:_MOST_COLUMNS]))


def _as_arrow(values: Array) -> pa.Array:
    kind = "M8[us]" if values.dtype.kind == "M" else values.dtype.newbyteorder("=")
    return pa.array(values.astype(kind))
