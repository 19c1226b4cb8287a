"""From the files that a user names to pieces that can be read side by side."""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import ModuleType
from typing import Any

from streamcm.errors import InputError, shown
from streamcm.monitoring.settings import Settings
from streamcm.sources.locations import File, Source, find_files
from streamcm.sources.pieces import Batch, Piece, Request, reading
from streamcm.sources.streams import FORMATS, format_of, open_stream

__all__ = ["FORMATS", "Batch", "Piece", "plan"]

SMALLEST_PIECE = 4 << 20
LARGEST_PIECE = 128 << 20
_PIECES_PER_CORE = 4
_READERS = {"csv": "csv", "jsonl": "json", "parquet": "parquet", "arrow": "arrow"}


def plan(
    sources: Source | Iterable[Source],
    columns: Sequence[str],
    *,
    numbers: Sequence[str] = (),
    format: str | None = None,
    skip_malformed: bool = False,
    filesystem: Any = None,
    counted_by: Settings | None = None,
) -> list[Piece]:
    """Cut files into pieces whose batches hold `columns`, and every row exactly once.

    `numbers` are the columns in which a CSV file may use decimal commas. Pipes are not touched
    until their piece is read.
    """
    if format is not None and format not in FORMATS:
        raise InputError(f"there is no format {shown(format)}; choose from {', '.join(FORMATS)}")
    request = Request(
        tuple(dict.fromkeys([*columns, *numbers])), frozenset(numbers), skip_malformed, counted_by
    )
    files = find_files(sources, filesystem)
    share = sum(file.size or 0 for file in files) // (_PIECES_PER_CORE * (os.cpu_count() or 1))
    split = partial(_split, request, format, min(max(share, SMALLEST_PIECE), LARGEST_PIECE))
    if len(files) == 1:
        plans = [split(files[0])]
    else:
        with ThreadPoolExecutor() as pool:  # on a remote filesystem this is mostly waiting
            plans = list(pool.map(split, files))
    json_files = [file for file, (kind, _) in zip(files, plans, strict=True) if kind == "jsonl"]
    if json_files:
        _reader("jsonl").check_names(json_files, request.columns)
    return [piece for _, pieces in plans for piece in pieces]


def _split(
    request: Request, format: str | None, piece_bytes: int, file: File
) -> tuple[str | None, list[Piece]]:
    unsplit = [Piece(file, request, file.size, partial(_read_stream, format))]
    if file.is_pipe:
        return None, unsplit
    with reading(file), open_stream(file) as stream:
        format = format or format_of(file, stream)
        if stream.codec or file.size is None:
            return format, unsplit
        parts = max(1, round(file.size / piece_bytes))
        return format, _reader(format).split(file, request, stream, parts) or unsplit


def _read_stream(format: str | None, file: File, request: Request) -> Iterator[Batch]:
    with open_stream(file) as stream:
        yield from _reader(format or format_of(file, stream)).read_stream(file, request, stream)


def _reader(format: str) -> ModuleType:
    """A format's module, imported late because each brings a heavy part of pyarrow."""
    return importlib.import_module(f"streamcm.sources.{_READERS[format]}_files")
