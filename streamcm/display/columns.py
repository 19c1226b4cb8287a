"""The columns of a results table as Python values, without importing pandas."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa

from streamcm.inputs.arrow import as_one_array, nulls_of, numbers_of
from streamcm.inputs.times.durations import DAY
from streamcm.inputs.times.zones import EARLIEST, EPOCH, LATEST, zone_rules


def local_time(micros: int, zone: str | None) -> datetime:
    return (EPOCH + timedelta(microseconds=micros)).astimezone(zone_rules(zone or "UTC"))


def iso_time(micros: int, zone: str | None) -> str:
    if EARLIEST + DAY <= micros <= LATEST - DAY:
        return local_time(micros, zone).isoformat()
    # A window around the year 1 or 9999 reaches beyond what a datetime can hold.
    text = str(np.datetime64(micros, "us")).removesuffix(".000000")
    return f"{'+' * (micros > LATEST)}{text}+00:00"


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
    others = ("total_weight", "sparse", "unanswered", "unlabelled", "unlabelled_by_class", "final")
    names = table.column_names[key_count(table) + 1 :]
    return [name for name in names if name not in others and not name.endswith(("_low", "_high"))]
