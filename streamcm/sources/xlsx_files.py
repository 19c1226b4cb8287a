"""Workbooks. A sheet is read as the CSV file that it would be saved as, line for row."""

from __future__ import annotations

import io
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from streamcm.errors import InputError, import_extra, shown
from streamcm.inputs.labels import listed
from streamcm.sources.csv import reader as csv_files
from streamcm.sources.csv.header import Header, find_header
from streamcm.sources.locations import File
from streamcm.sources.pieces import Batch, Request, reading
from streamcm.sources.streams import Peekable, Stream, whole

if TYPE_CHECKING:
    from fastexcel import ExcelReader

LARGEST = 128 << 20


def read_stream(file: File, request: Request, stream: Stream) -> Iterator[Batch]:
    fastexcel = import_extra("fastexcel", "excel")
    with reading(file, fastexcel.FastExcelError):
        book = fastexcel.read_excel(whole(file, stream, LARGEST, "CSV or Parquet"))
        name, columns, header = _sheet(book, file, request)
        if numbers := [header.positions[n] for n in request.numbers & header.positions.keys()]:
            exact = _columns(book, name, "float")  # as text they are cut to nine decimals
            for at in numbers:
                columns[at] = pc.coalesce(exact[at].cast(pa.string()), columns[at])
    for batch in csv_files.read_stream(_named(file, name), request, _as_csv(columns)):
        batch.progress = stream.progress()
        yield batch


def _sheet(book: ExcelReader, file: File, request: Request) -> tuple[str, list[pa.Array], Header]:
    """The sheet that was named, or else the only one that has the columns."""
    names: list[str] = book.sheet_names
    if file.sheet is not None and file.sheet not in names:
        raise InputError(f"{file.name} has no sheet {shown(file.sheet)}, only {listed(names)}")
    found, faults = [], []
    for name in names if file.sheet is None else [file.sheet]:
        if columns := _columns(book, name, "string"):
            try:
                header = find_header(_named(file, name), _as_csv(columns), request)
                found.append((name, columns, header))
            except InputError as error:
                faults.append(str(error))
    if len(found) > 1:
        raise InputError(
            f"{file.name}: the sheets {listed(name for name, *_ in found)} all have the columns; "
            f"name each one to count, as in {shown(_named(file, found[0][0]).name, 500)}"
        )
    if not found:
        raise InputError(". ".join(faults[:3]) or f"{file.name} is empty")
    return found[0]


def _named(file: File, sheet: str) -> File:
    return replace(file, name=f"{file.name}#{sheet}")


def _columns(book: ExcelReader, sheet: str, kind: Literal["float", "string"]) -> list[pa.Array]:
    cells = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=kind).to_arrow()
    return list(cells.columns)


def _as_csv(columns: list[pa.Array]) -> Stream:
    lines = [pc.replace_substring_regex(column, r"[\r\n]+", " ") for column in columns]
    text = io.BytesIO()
    table = pa.Table.from_arrays(lines, list(map(str, range(len(lines)))))
    csv.write_csv(table, text, csv.WriteOptions(include_header=False))
    text.seek(0)
    return Stream(Peekable(text))
