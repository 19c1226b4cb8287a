"""The units of work that files are cut into, and the batches that they give."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from streamcm.errors import InputError, shown
from streamcm.inputs.arrow import to_arrow, values_to_arrow

if TYPE_CHECKING:
    from streamcm.counting.settings import Settings
    from streamcm.sources.locations import File

Progress = Callable[[int, int | None], None]

BATCH_ROWS = 1 << 18


@dataclass(frozen=True)
class Dialect:
    """What the user says of the files, where they cannot say it themselves. See `evaluate`."""

    format: str | None = None
    encoding: str | None = None
    multiline: bool | None = None
    row_names: bool = False

    def __post_init__(self) -> None:
        try:
            "".encode("utf-8" if self.encoding is None else self.encoding)
        except (LookupError, TypeError, ValueError):
            raise InputError(
                f"there is no encoding {shown(self.encoding)}; give one such as cp1250 or shift_jis"
            ) from None


@dataclass(frozen=True)
class Request:
    """What to read from every file."""

    columns: tuple[str, ...]
    numbers: frozenset[str]
    skip_malformed: bool
    dialect: Dialect
    counted_by: Settings | None = None  # if given, a time may come as any other in its pane

    @property
    def sets(self) -> set[str | None]:
        """The columns of label sets, or of lists of probabilities."""
        settings = self.counted_by
        return set(settings.list_columns if settings else ())

    def skip(self, place: Callable[[], str], cause: str) -> int:
        """One malformed row: 1 to tally, if such rows are skipped."""
        if not self.skip_malformed:
            raise InputError(f"{place()}: {cause}")
        return 1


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
        # deltalake has threads of its own, which do not survive a fork.
        return self.file.is_pipe or self.file.delta_uri is not None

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
def reading(file: File, *faults: type[Exception]) -> Iterator[None]:
    """Restate what the filesystem or a parser raises as a fault of this file."""
    try:
        yield
    except (OSError, pa.ArrowException, UnicodeError, *faults) as error:
        if isinstance(error, MemoryError | InputError):
            raise
        detail = "" if file.has_secrets else f": {str(error).strip()[:200]!r}"
        raise InputError(
            f"{file.name} cannot be read; it may be damaged, truncated or in another format{detail}"
        ) from None


def reporter(progress: Progress | None, pieces: list[Piece]) -> Callable[[int], None]:
    """Takes the bytes just read, from any thread, and tells `progress` with the bytes in all."""
    sizes, lock = [piece.size for piece in pieces], threading.Lock()
    total = None if None in sizes else sum(filter(None, sizes))

    def report(size: int) -> None:
        if progress is not None:
            with lock:
                progress(size, total)

    return report


def even_ranges(start: int, stop: int, parts: int) -> list[tuple[int, int]]:
    cuts = [start + (stop - start) * part // parts for part in range(parts + 1)]
    return [(cuts[part], cuts[part + 1]) for part in range(parts)]


def _constant(text: str | None, rows: int) -> pa.Array:
    indices = pa.nulls(rows, pa.int32()) if text is None else to_arrow(np.zeros(rows, np.int32))
    dictionary = values_to_arrow([(text or "").encode(errors="replace").decode()])
    return pa.DictionaryArray.from_arrays(indices, dictionary, safe=False)
