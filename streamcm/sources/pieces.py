"""The units of work that files are cut into, and the batches that they give."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from streamcm.errors import InputError

if TYPE_CHECKING:
    from streamcm.sources.locations import File

BATCH_ROWS = 1 << 17


@dataclass(frozen=True)
class Request:
    """What to read from every file."""

    columns: tuple[str, ...]
    numbers: frozenset[str]
    skip_malformed: bool


@dataclass
class Batch:
    """Some rows of one file. It has no rows when it only reports `malformed` or `progress`."""

    columns: dict[str, pa.Array]
    rows: int
    place: Callable[[int], str]
    untyped: frozenset[str] = frozenset()
    malformed: int = 0
    progress: int = 0


@dataclass(frozen=True)
class Piece:
    """A file or a part of one. It can be pickled and read elsewhere, unless it is `local`."""

    file: File
    request: Request
    size: int | None
    read: Callable[[File, Request], Iterator[Batch]] = field(repr=False)

    @property
    def local(self) -> bool:
        return self.file.is_pipe

    def batches(self) -> Iterator[Batch]:
        unreported = self.size or 0
        with reading(self.file):
            for batch in self.read(self.file, self.request):
                if self.size is not None:
                    batch.progress = min(batch.progress, unreported)
                    unreported -= batch.progress
                for name in self.request.columns:
                    if name not in batch.columns:
                        batch.columns[name] = _constant(self.file.folder_value(name), batch.rows)
                        batch.untyped |= {name}
                yield batch


@contextmanager
def reading(file: File) -> Iterator[None]:
    """Restate what the filesystem or a parser raises as a fault of this file."""
    try:
        yield
    except (OSError, pa.ArrowException, UnicodeDecodeError) as error:
        if isinstance(error, MemoryError):
            raise
        detail = "" if file.has_secrets else f": {str(error).strip()[:200]!r}"
        raise InputError(
            f"{file.name} cannot be read; it may be damaged, truncated or in another format{detail}"
        ) from None


def even_ranges(start: int, stop: int, parts: int) -> list[tuple[int, int]]:
    cuts = [start + (stop - start) * part // parts for part in range(parts + 1)]
    return [(cuts[part], cuts[part + 1]) for part in range(parts)]


def whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def text_array(text: str) -> pa.Array:
    """An array of one string, made without `pa.array`, which imports pandas."""
    data = text.encode(errors="replace")
    offsets = np.array([0, len(data)], np.int32)
    return pa.StringArray.from_buffers(1, pa.py_buffer(offsets), pa.py_buffer(data))


def _constant(text: str | None, rows: int) -> pa.Array:
    if text is None:
        indices = pa.nulls(rows, pa.int32())
    else:
        zeros = pa.py_buffer(np.zeros(rows, np.int32))
        indices = pa.Array.from_buffers(pa.int32(), rows, [None, zeros])
    return pa.DictionaryArray.from_arrays(indices, text_array(text or ""), safe=False)
