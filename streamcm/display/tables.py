"""A results table as aligned text, JSON, CSV or Parquet. No text ends with a line break.

Nothing here imports pandas.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from streamcm.arrays import Array
from streamcm.display.text import UNDEFINED, aligned, clipped, metric_text, value_text, visible
from streamcm.inputs.arrow import as_one_array, nulls_of, numbers_of, values_to_arrow
from streamcm.inputs.times.zones import iso_time

ESTIMATE_ENDINGS = (
    *("_estimate", "_estimate_low", "_estimate_high"),
    *("_estimate_past_error", "_carried_past_error"),
)
_NOTHING = "-"
_LONGEST_CELL = 200  # every other row is padded to the longest
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")
# Spreadsheets in some regions split at semicolons, which could start a cell in mid-text.
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]|^$')


def as_text(table: pa.Table) -> str:
    """For a terminal. Metrics have four decimals; the other formats keep every digit."""
    table, footnotes = _with_estimates_folded(table) if has_estimates(table) else (table, [])
    keys = key_count(table)
    columns = []
    for place, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        if pa.types.is_timestamp(column.type):
            cells = spelled(column, _window_text)
        else:
            cells = spelled(column, _key_text if place < keys else _measure_text)
        columns.append([_key_text(name), *cells])
    return "\n".join([aligned(columns, names=keys), *([""] if footnotes else []), *footnotes])


def _with_estimates_folded(table: pa.Table) -> tuple[pa.Table, list[str]]:
    """One column for each estimate, and the lines that hold its track record and the notes."""
    is_estimated, lines = estimated_rows(table), []
    for metric in metric_columns(table):
        names = [metric + ending for ending in ESTIMATE_ENDINGS]
        value, low, high, *errors = (numbers(table, name) for name in names)
        cells = list(map(_estimate_text, value, low, high, is_estimated))
        if (is_defined := is_estimated & ~np.isnan(value)).any():
            lines.append(_record_text(metric, errors, events_of(table) * is_defined))
        place, heading = table.column_names.index(names[0]), f"{names[0]} [low, high]"
        table = table.drop_columns(names).add_column(place, heading, values_to_arrow(cells))
    notes = notes_by_row(table)
    marks = {note: f"({n})" for n, note in enumerate(dict.fromkeys(chain(*notes)), 1)}
    wide = {"estimate_note", "unlabelled_by_class"} & set(table.column_names)
    table = table.drop_columns(list(wide))
    if marks:
        cells = ["".join(map(marks.__getitem__, own)) or _NOTHING for own in notes]
        table = table.append_column("notes", values_to_arrow(cells))
    return table, lines + [f"{mark} {visible(note)}" for note, mark in marks.items()]


def _estimate_text(value: float, low: float, high: float, is_estimated: bool) -> str:
    if not is_estimated:
        return _NOTHING
    bounds = "" if math.isnan(value) else f" [{metric_text(low)}, {metric_text(high)}]"
    return metric_text(value) + bounds


def _record_text(metric: str, errors: list[Array], weights: Array) -> str:
    known = ~np.isnan(errors[0]) & (weights > 0)
    if not known.any():
        return f"Past error of {metric}: unknown, with too few labelled windows to test on."
    own, carried = (metric_text(np.average(e[known], weights=weights[known])) for e in errors)
    return f"Past error of {metric}: {own} for the estimate, {carried} for the last labelled value."


def as_json(table: pa.Table, tally: Mapping[str, int], **more: object) -> str:
    """One object, with a row on each line."""
    row = ", ".join(json.dumps(name).replace("%", "%%") + ": %s" for name in table.column_names)
    columns = [spelled(column, _json_value) for column in table.columns]
    rows = ",".join(map(("\n  {" + row + "}").__mod__, zip(*columns, strict=True)))
    rest = _json_value({"tally": tally, **more})
    return f'{{"rows": [{rows}\n], {rest[1:]}'


def as_csv(table: pa.Table) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    columns = [spelled(column, _csv_value) for column in table.columns]
    rows = [map(_csv_value, table.column_names), *zip(*columns, strict=True)]
    return "\n".join(map(",".join, rows))


def write_parquet(table: pa.Table, file: BinaryIO) -> None:
    import pyarrow.parquet as pq

    pq.write_table(table, file)


def _window_text(time: str | None) -> str:
    return "(expired)" if time is None else time.replace("T", " ")


def _key_text(value: object) -> str:
    return clipped(value_text(value), _LONGEST_CELL)


def _pairs_text(counts: Mapping[Any, int]) -> str:
    return ", ".join(f"{label}: {count}" for label, count in counts.items())


def _measure_text(value: object) -> str:
    if isinstance(value, Mapping):
        return _key_text(_pairs_text(value)) if value else ""
    if isinstance(value, float):
        return metric_text(value)
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return UNDEFINED if value is None else _key_text(value)


def _json_value(value: object) -> str:
    if isinstance(value, float):
        if math.isfinite(value):
            return repr(float(value))
        return "null" if math.isnan(value) else f'"{json.dumps(value)}"'  # JSON has no infinity
    if isinstance(value, Mapping):
        items = (f"{json.dumps(str(key))}: {_json_value(item)}" for key, item in value.items())
        return f"{{{', '.join(items)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_json_value, value))}]"
    return json.dumps(value, default=str)


def _csv_value(value: object) -> str:
    if isinstance(value, Mapping):
        value = _pairs_text(value)
    if isinstance(value, float):
        return "" if math.isnan(value) else repr(value)
    if not isinstance(value, str):
        return "" if value is None else str(value).lower()
    runs = _FORMULA.match(value) and not _NEGATIVE_NUMBER.fullmatch(value)
    text = "'" + value if runs else value
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def spelled(column: pa.ChunkedArray, spell: Callable[[Any], str]) -> list[str]:
    """Each value as text, spelling repeated ones once. Times reach `spell` in ISO 8601."""
    array = as_one_array(column)
    if pa.types.is_floating(array.type):
        return list(map(spell, array.to_pylist()))
    if pa.types.is_map(array.type):
        return [spell(dict(pairs)) for pairs in array.to_pylist()]
    if not pa.types.is_timestamp(array.type):
        values = array.to_pylist()
        texts = {value: spell(value) for value in set(values)}
        return [texts[value] for value in values]
    micros, nulls = numbers_of(array, np.int64), nulls_of(array)
    values = (micros if nulls is None else np.where(nulls, None, micros)).tolist()  # type: ignore[call-overload]
    zone = array.type.tz
    texts = {at: spell(None if at is None else iso_time(at, zone)) for at in set(values)}
    return [texts[value] for value in values]


def key_count(table: pa.Table) -> int:
    """How many columns say what a row is about: its window, slice and class."""
    names: list[str] = table.column_names
    return names.index("n") if "n" in names else 0


def metric_columns(table: pa.Table) -> list[str]:
    """The columns that hold metrics, as opposed to keys, sizes, bounds and waiting labels."""
    others: tuple[str, ...] = (
        "total_weight",
        "sparse",
        "unanswered",
        "unlabelled",
        "unlabelled_by_class",
        "final",
    )
    others += ("defaulted", "only_defaults", "unobserved")
    names = table.column_names[key_count(table) + 1 :]
    of_estimates = {"estimate_note", *(name + end for name in names for end in ESTIMATE_ENDINGS)}
    names = [name for name in names if name not in of_estimates]
    return [name for name in names if name not in others and not name.endswith(("_low", "_high"))]


def numbers(table: pa.Table, name: str) -> Array:
    """A numeric column as floats, with NaN for null."""
    array = as_one_array(table[name])
    values, nulls = numbers_of(array).astype(float), nulls_of(array)
    return values if nulls is None else np.where(nulls, np.nan, values)


def has_estimates(table: pa.Table) -> bool:
    return "estimate_note" in table.column_names[key_count(table) :]


def _without_labels(table: pa.Table) -> Array:
    """How many events of each row its estimate stands in for."""
    names = {"unlabelled", "unobserved"} & set(table.column_names[key_count(table) :])
    return sum((numbers(table, n) for n in names if has_estimates(table)), np.zeros(len(table)))


def events_of(table: pa.Table) -> Array:
    """How many events each row speaks for."""
    return np.asarray(numbers(table, "n") + _without_labels(table))


def estimated_rows(table: pa.Table) -> Array:
    """Those that lack labels. In the others, an estimate only repeats the measured value."""
    return _without_labels(table) > 0


def notes_by_row(table: pa.Table) -> list[list[str]]:
    return [text.split("; ") if text else [] for text in table["estimate_note"].to_pylist()]
