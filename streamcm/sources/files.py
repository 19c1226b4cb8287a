"""From the files that a user names to pieces that can be read side by side."""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from types import ModuleType

from streamcm.counting.settings import Settings
from streamcm.errors import InputError, shown
from streamcm.sources.formats import FORMATS
from streamcm.sources.locations import File, Source
from streamcm.sources.pieces import Batch, Dialect, Piece, Request, reading
from streamcm.sources.search import find_files
from streamcm.sources.streams import open_stream

__all__ = ["Batch", "Dialect", "Piece", "plan"]

SMALLEST_PIECE = 4 << 20
LARGEST_PIECE = 128 << 20
_PIECES_PER_CORE = 4
_READERS = {
    "csv": "csv.reader",
    "json": "json.reader",
    "jsonl": "json.reader",
    "npy": "numpy_files",
}
_UNSPLIT = "xlsx", "npy"
_USUAL = Dialect()


def plan(
    sources: Source | Iterable[Source],
    columns: Sequence[str],
    *,
    numbers: Sequence[str] = (),
    dialect: Dialect = _USUAL,
    skip_malformed: bool = False,
    filesystem: object = None,
    counted_by: Settings | None = None,
    optional: tuple[str, ...] = (),
) -> list[Piece]:
    """Cut files into pieces whose batches hold `columns`, and every row exactly once.

    `numbers` are the columns in which a CSV file may use decimal commas. Pipes are not touched
    until their piece is read.
    """
    if dialect.format not in (None, *FORMATS):
        raise InputError(
            f"there is no format {shown(dialect.format)}; choose from {', '.join(FORMATS)}"
        )
    names = tuple(dict.fromkeys([*columns, *numbers]))
    request = Request(names, frozenset(numbers), skip_malformed, dialect, counted_by)
    files = [replace(file, optional=optional) for file in find_files(sources, filesystem)]
    share = sum(file.size or 0 for file in files) // (_PIECES_PER_CORE * (os.cpu_count() or 1))
    split = partial(_split, request, min(max(share, SMALLEST_PIECE), LARGEST_PIECE))
    if len(files) == 1:
        plans = [split(files[0])]
    else:
        with ThreadPoolExecutor() as pool:  # on a remote filesystem this is mostly waiting
            plans = list(pool.map(split, files))
    kinds = zip(files, plans, strict=True)
    if json_files := [file for file, (kind, _) in kinds if kind in ("json", "jsonl")]:
        _reader("json").check_names(json_files, request)
    return [piece for _, pieces in plans for piece in pieces]


def _split(request: Request, piece_bytes: int, file: File) -> tuple[str | None, list[Piece]]:
    if file.delta_uri is not None:
        return None, [Piece(file, request, None, _reader("delta").read_table)]
    unsplit = [Piece(file, request, file.size, _read_stream)]
    if file.is_pipe:
        return None, unsplit
    with reading(file), open_stream(file, request.dialect) as stream:
        if not stream.is_as_stored or file.size is None or stream.format in _UNSPLIT:
            return stream.format, unsplit
        parts = max(1, round(file.size / piece_bytes))
        return stream.format, _reader(stream.format).split(file, request, stream, parts) or unsplit


def _read_stream(file: File, request: Request) -> Iterator[Batch]:
    with open_stream(file, request.dialect) as stream:
        yield from _reader(stream.format).read_stream(file, request, stream)


def _reader(format: str) -> ModuleType:
    """A format's module, imported late because each brings a heavy library or part of pyarrow."""
    return importlib.import_module(f"streamcm.sources.{_READERS.get(format, f'{format}_files')}")
