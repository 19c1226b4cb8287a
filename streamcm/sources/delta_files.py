"""Delta tables, as their log says they are now. deltalake applies deletions and renamings."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING
from urllib.parse import unquote

import pyarrow as pa

from streamcm.errors import InputError, import_extra
from streamcm.sources.columns import locate, paths_of
from streamcm.sources.locations import File
from streamcm.sources.pieces import Batch, Request
from streamcm.sources.typed import typed_batches

if TYPE_CHECKING:
    from deltalake import DeltaTable


def read_table(file: File, request: Request) -> Iterator[Batch]:
    with _opened(file) as table:
        paths = locate(request.columns, list(paths_of(pa.schema(table.schema()))), file)
        rows = table.scan(columns=sorted({path[0] for path in paths.values()}) or None)
        yield from typed_batches(file, pa.RecordBatchReader.from_stream(rows), paths, int)


def current_files(file: File) -> set[str]:
    """The names, without folders, of the files that hold the table's rows."""
    with _opened(file) as table:
        return {unquote(uri.rpartition("/")[2]) for uri in table.file_uris()}


@contextmanager
def _opened(file: File) -> Iterator[DeltaTable]:
    deltalake = import_extra("deltalake", "delta")
    try:
        yield deltalake.DeltaTable(file.delta_uri)
    except (deltalake.exceptions.DeltaError, OSError, pa.ArrowException) as error:
        detail = str(error).strip()[:300]
        raise InputError(f"{file.name} cannot be read as a Delta table: {detail!r}") from None
