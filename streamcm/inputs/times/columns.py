"""Whole columns of times. Arrays do the bulk; `TimeReader.one` settles and explains the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamcm.errors import InputError
from streamcm.inputs import arrow
from streamcm.inputs.times import kernels as time_kernels
from streamcm.inputs.times.durations import DAY
from streamcm.inputs.times.fields import BLANK, LEFT, ZONELESS
from streamcm.inputs.times.reader import Mask, TimeReader, Times
from streamcm.inputs.times.text import (
    AMBIGUOUS_FROM,
    EPOCH_SIZES,
    NANOSECONDS,
    TimeSettingError,
    date_or_seconds,
    looks_like_date,
)
from streamcm.inputs.times.zones import EARLIEST, LATEST, Micros, to_utc

_Scaler = Callable[[NDArray[Any], str, int], tuple[Micros, Mask | None]]

_TICK_NANOSECONDS = {**NANOSECONDS, "D": DAY * 1000}
_NUMPY_TICKS = {(unit, 1) for unit in NANOSECONDS}


def read(reader: TimeReader, column: Any, check_range: bool) -> Times:
    if isinstance(column, list | tuple):
        if reader.pattern or (numbers := _plain_numbers(column)) is None:
            return _read_list(reader, column)
        column = numbers
    if isinstance(column, np.ndarray):
        if column.dtype.kind in "iuf" and column.itemsize <= 8:
            if len(column) and not reader.pattern:
                return _read_numbers(reader, column, None)
            column = arrow.to_arrow(column)
        elif column.dtype.kind == "M" and np.datetime_data(column.dtype) in _NUMPY_TICKS:
            kind = pa.timestamp(np.datetime_data(column.dtype)[0])
            column = arrow.to_arrow(column.view(np.int64), ~np.isnat(column), kind)
        else:
            return _read_list(reader, list(column) if column.dtype.kind == "M" else column.tolist())
    column = arrow.as_one_array(column)
    kind, size = column.type, len(column)
    if column.null_count == size:
        return Times(np.zeros(size, np.int64), np.ones(size, bool) if size else None)
    if isinstance(kind, pa.TimestampType):
        return _read_ticks(reader, column, kind.unit, kind.tz is not None, check_range)
    name = str(kind)
    if name in ("string", "large_string"):
        return _read_text(reader, column, np.int32 if name == "string" else np.int64)
    if arrow.is_numeric(kind) and name != "bool":
        if not reader.pattern:
            return _read_numbers(reader, arrow.numbers_of(column), arrow.nulls_of(column))
        if pa.types.is_floating(kind):
            return _read_distinct(reader, column.cast("float64"))
        return _read_text(reader, column.cast("large_string"), np.int64)
    if pa.types.is_date(kind):
        return _read_ticks(reader, column, "D" if kind.bit_width == 32 else "ms", False, True)
    if pa.types.is_dictionary(kind):
        return _read_dictionary(reader, column, check_range)
    if name == "string_view" or pa.types.is_decimal(kind):
        return _read_text(reader, column.cast(pa.large_string()), np.int64)
    raise InputError(f"a column of {kind} cannot hold times: give timestamps, text or numbers")


def _plain_numbers(values: Sequence[Any]) -> NDArray[Any] | None:
    """The values as an array, if all are floats or all are integers that fit."""
    kind = type(values[0]) if values else None
    if kind in (int, float) and list(map(type, values)).count(kind) == len(values):
        with suppress(OverflowError):
            return np.fromiter(values, np.int64 if kind is int else np.float64, len(values))
    return None


def _either(first: Mask | None, second: Mask | None) -> Mask | None:
    return first if second is None else second if first is None else first | second


def _within(values: NDArray[Any], low: float, high: float) -> bool:
    return bool(low <= np.minimum.reduce(values) and np.maximum.reduce(values) <= high)


def _outside(values: NDArray[Any], low: float, high: float) -> Mask | None:
    return None if _within(values, low, high) else ~((values >= low) & (values <= high))


def _explained(
    micros: Micros, missing: Mask | None, bad: Mask | None, reread: Callable[[int], object]
) -> Times:
    """The result, with the cause that `reread` raises for the first bad row."""
    if missing is not None and not missing.any():
        missing = None
    if bad is not None and missing is not None:
        bad = bad & ~missing
    if bad is None or not bad.any():
        return Times(micros, missing)
    try:
        reread(int(bad.argmax()))
    except InputError as error:
        return Times(micros, missing, bad, str(error))
    raise AssertionError("a time was refused in a column but accepted alone")


def _read_list(reader: TimeReader, values: Sequence[Any]) -> Times:
    read_one, size = reader.one, len(values)
    micros, missing, bad = [0] * size, np.zeros(size, bool), np.zeros(size, bool)
    cause, dates = None, []
    for row, value in enumerate(values):
        try:
            instant = read_one(value)
        except TimeSettingError:
            if reader.time_format or not isinstance(value, int | float | np.number):
                raise
            dates.append(value)  # Like YYYYMMDD, which counts only if most others are too.
            instant = reader.epoch(int(value))
        except InputError as error:
            bad[row], cause = True, cause or str(error)
            continue
        if instant is None:
            missing[row] = True
        else:
            micros[row] = instant
    absent = np.count_nonzero(missing)
    if 2 * len(dates) > size - absent:
        raise date_or_seconds(dates[0])
    return Times(
        np.array(micros, np.int64), missing if absent else None, bad if cause else None, cause
    )


def _scaled(ticks: NDArray[Any], unit: str, limit: int = 2**64) -> tuple[Micros, Mask | None]:
    """Whole ticks as microseconds, and which are out of range or reach `limit` in size."""
    if unit == "ns":  # Every 64-bit count of nanoseconds is in range.
        return (ticks // 1000).view(np.int64), None
    scale = _TICK_NANOSECONDS[unit] // 1000
    bad = _outside(ticks, max(EARLIEST // scale, 1 - limit), min(LATEST // scale, limit - 1))
    micros = np.ascontiguousarray(ticks).view(np.int64)
    return micros * scale if scale > 1 else micros, bad


def _read_ticks(
    reader: TimeReader, column: pa.Array, unit: str, has_zone: bool, check_range: bool
) -> Times:
    ticks = arrow.numbers_of(column, np.int32 if unit == "D" else np.int64).astype("i8", copy=False)
    missing, is_utc = arrow.nulls_of(column), has_zone or reader.zone == "UTC"
    if unit == "us" and is_utc and not check_range:
        return Times(ticks, missing)
    micros, bad = _scaled(ticks, unit)

    def reread(row: int) -> object:
        return reader.ticks(int(ticks[row]), unit, is_utc)

    if not is_utc:
        if reader.zone is None:
            raise reader.zone_needed(f"the column of {column.type}")
        unusable = _either(missing, bad)
        if unusable is not None:  # Stray values would cost zone look-ups.
            micros = np.where(unusable, micros[unusable.argmin()], micros)
        micros, unclear = to_utc(reader.zone, micros)
        bad = _either(_either(bad, unclear), _outside(micros, EARLIEST, LATEST))
    return _explained(micros, missing, bad, reread)


def _read_numbers(reader: TimeReader, numbers: NDArray[Any], missing: Mask | None) -> Times:
    kind = numbers.dtype.kind
    is_float, numbers = kind == "f", numbers.astype(kind + "8", copy=False)
    low, high = reader.plain_integers
    if kind == "i" and high and missing is None and _within(numbers, low + 1, high - 1):
        return Times(numbers * reader.scale)
    scaled = _scaled_floats if is_float else _scaled
    if is_float:
        missing = _either(missing, np.isnan(numbers))
    if reader.time_format:
        micros, bad = scaled(numbers, reader.unit, 2**64)
    else:
        micros, bad = _scaled_by_size(numbers, scaled)
        _check_not_dates(numbers if missing is None else numbers[~missing])
    return _explained(micros, missing, bad, lambda row: reader.epoch(numbers[row].item()))


def _scaled_by_size(numbers: NDArray[Any], scaled: _Scaler) -> tuple[Micros, Mask | None]:
    for unit, (low, high) in EPOCH_SIZES.items():
        if low <= numbers[0] < high and low <= numbers.min() and numbers.max() < high:
            return scaled(numbers, unit, high)
    micros, bad = scaled(numbers, "s", AMBIGUOUS_FROM)
    if bad is not None:
        for unit, (low, high) in EPOCH_SIZES.items():
            if (fits := (numbers >= low) & (numbers < high)).any():
                micros[fits], bad[fits] = scaled(numbers[fits], unit, high)[0], False
    return micros, bad


def _check_not_dates(numbers: NDArray[Any]) -> None:
    """Refuse numbers that mostly read as YYYYMMDD. A stray 0 does not make them seconds."""
    near = numbers[(numbers >= 19_000_101) & (numbers <= 20_991_231)]
    if 2 * len(near) > len(numbers):
        values, counts = np.unique(near, return_counts=True)
        are_dates = list(map(looks_like_date, values.tolist()))
        if 2 * counts[are_dates].sum() > len(numbers):
            raise date_or_seconds(values[are_dates][0])


def _scaled_floats(numbers: NDArray[Any], unit: str, limit: int) -> tuple[Micros, Mask | None]:
    """The arithmetic of `TimeReader.epoch`, on an array."""
    nanoseconds = NANOSECONDS[unit]
    high = min((LATEST + 1) * 1000 // nanoseconds, limit if unit == "s" else 2**70)
    bad = _outside(numbers, EARLIEST * 1000 // nanoseconds, np.nextafter(float(high), 0))
    if bad is not None:
        numbers = np.where(bad, 0, numbers)
    whole = np.floor(numbers)
    if unit == "ns":  # Split first: the count may not fit 64 bits, and floats divide inexactly.
        upper, lower = np.divmod(whole, 1000.0 * 2**20)
        return upper.astype(np.int64) * 2**20 + lower.astype(np.int64) // 1000, bad
    scale = nanoseconds // 1000
    part = (numbers - whole) * scale
    nearest = np.rint(part)
    micros = whole.astype(np.int64) * scale + nearest.astype(np.int64)
    micros -= (nearest > part) & (micros / scale > numbers)
    return micros, bad


def _read_dictionary(reader: TimeReader, column: pa.Array, check_range: bool) -> Times:
    entries = column.dictionary
    if entries.type == "string_view":
        entries = entries.cast("large_string")
    if entries.type in ("string", "large_string") and len(entries) <= len(column):
        try:
            distinct = read(reader, entries, check_range)
        except TimeSettingError:
            pass  # The entry at fault may be one that no row uses.
        else:
            if distinct.bad is None:
                return _spread(distinct, column.indices)
    return read(reader, entries.take(column.indices), check_range)


def _spread(distinct: Times, indices: pa.Array) -> Times:
    places, missing = arrow.numbers_of(indices), arrow.nulls_of(indices)
    micros = distinct.micros.take(places, mode="clip")  # A null's index may be anything.
    bad = None if distinct.bad is None else distinct.bad.take(places, mode="clip")
    if distinct.missing is not None:
        missing = _either(missing, distinct.missing.take(places, mode="clip"))
    if missing is not None:
        bad = None if bad is None else bad & ~missing
        missing = missing if missing.any() else None
    return Times(micros, missing, bad, distinct.cause)


def _read_distinct(reader: TimeReader, column: pa.Array) -> Times:
    if len(column) <= 1000:
        return _read_list(reader, column.to_pylist())
    _read_list(reader, column[:1].to_pylist())  # A missing setting is reported without the wait.
    encoded = column.dictionary_encode()  # In order of first use, so the cause is the first row's.
    return _spread(_read_list(reader, encoded.dictionary.to_pylist()), encoded.indices)


def _read_text(reader: TimeReader, column: pa.Array, offset_type: Any) -> Times:
    offsets = np.frombuffer(column.buffers()[1], offset_type, column.offset + len(column) + 1)
    data = np.frombuffer(column.buffers()[2] or b"", np.uint8)
    if (parsed := time_kernels.parse(reader, offsets[column.offset :], data)) is None:
        return _read_distinct(reader, column)
    micros, states, all_read = parsed
    missing = arrow.nulls_of(column)
    if all_read:
        return Times(micros, missing)
    if missing is not None:
        states[missing] = BLANK
    missing, left, local = (states == s for s in (BLANK, LEFT, ZONELESS))
    if reader.zone and local.any():
        which = slice(None) if local.all() else local
        micros[which], left[which] = to_utc(reader.zone, micros[which])
    rows = np.flatnonzero(left)
    bad = cause = None
    if len(rows):
        rest = _read_distinct(reader, column.take(arrow.to_arrow(rows)))
        micros[rows], cause = rest.micros, rest.cause
        if rest.missing is not None:
            missing[rows] = rest.missing
        if rest.bad is not None:
            bad = np.zeros(len(column), bool)
            bad[rows] = rest.bad
    return Times(micros, missing if missing.any() else None, bad, cause)
