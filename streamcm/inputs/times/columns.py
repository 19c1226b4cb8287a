"""Whole columns of times. Arrays do the bulk; `TimeReader.one` settles and explains the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from streamcm.arrays import Array
from streamcm.errors import InputError
from streamcm.inputs import arrow
from streamcm.inputs.columns import Column
from streamcm.inputs.times import text as time_text
from streamcm.inputs.times.durations import DAY, SECOND
from streamcm.inputs.times.fields import BLANK, LEFT, READ, ZONELESS, Bytes
from streamcm.inputs.times.iso import parse_iso
from streamcm.inputs.times.patterns import parse_pattern, steps_of
from streamcm.inputs.times.text import AMBIGUOUS_FROM, EPOCH_SIZES, NANOSECONDS, TimeSettingError
from streamcm.inputs.times.zones import EARLIEST, LATEST, Mask, Micros, Times, to_utc

if TYPE_CHECKING:
    from streamcm.inputs.times.reader import TimeReader

_TICK_NANOSECONDS = {**NANOSECONDS, "D": DAY * 1000}
_NUMPY_TICKS = {(unit, 1) for unit in NANOSECONDS}
# The counts of each unit that are times, from and before: if the unit is known, and if it is not.
_IN_RANGE = {
    unit: (EARLIEST * 1000 // size, (LATEST + 1) * 1000 // size)
    for unit, size in _TICK_NANOSECONDS.items()
}
_BY_SIZE = {"s": (EARLIEST // SECOND, AMBIGUOUS_FROM), **EPOCH_SIZES}


def read(reader: TimeReader, column: Column, check_range: bool) -> Times:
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
        return _read_text(reader, column)
    if arrow.is_numeric(kind) and name != "bool":
        if not reader.pattern:
            return _read_numbers(reader, arrow.numbers_of(column), arrow.nulls_of(column))
        if pa.types.is_floating(kind):
            return _read_distinct(reader, column.cast("float64"))
        return _read_text(reader, column.cast("large_string"))
    if pa.types.is_date(kind):
        return _read_ticks(reader, column, "D" if kind.bit_width == 32 else "ms", False, True)
    if pa.types.is_dictionary(kind):
        return _read_dictionary(reader, column, check_range)
    if name == "string_view" or pa.types.is_decimal(kind):
        return _read_text(reader, column.cast("large_string"))
    raise InputError(f"a column of {kind} cannot hold times: give timestamps, text or numbers")


def _plain_numbers(values: Sequence[object]) -> Array | None:
    """The values as an array, if all are floats or all are integers that fit."""
    kind = type(values[0]) if values else None
    if kind in (int, float) and list(map(type, values)).count(kind) == len(values):
        with suppress(OverflowError):
            return np.fromiter(values, np.int64 if kind is int else np.float64, len(values))
    return None


def _either(first: Mask | None, second: Mask | None) -> Mask | None:
    return first if second is None else second if first is None else first | second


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


def _read_list(reader: TimeReader, values: Sequence[object]) -> Times:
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
        raise time_text.date_or_seconds(dates[0])
    return Times(
        np.array(micros, np.int64), missing if absent else None, bad if cause else None, cause
    )


def _read_ticks(
    reader: TimeReader, column: pa.Array, unit: str, has_zone: bool, check_range: bool
) -> Times:
    ticks = arrow.numbers_of(column, np.int32 if unit == "D" else np.int64).astype("i8", copy=False)
    missing, is_utc = arrow.nulls_of(column), has_zone or reader.zone == "UTC"
    if unit == "us" and is_utc and not check_range:
        return Times(ticks, missing)
    # Every 64-bit count of nanoseconds is in range.
    extent = (0, 0) if unit == "ns" else _extent(ticks)
    micros, bad = _in_units(ticks, extent, {unit: _IN_RANGE[unit]})
    if not is_utc:
        if reader.zone is None:
            raise reader.zone_needed(f"the column of {column.type}")
        unusable = _either(missing, bad)
        if unusable is not None:  # Stray values would cost zone look-ups.
            micros = np.where(unusable, micros[unusable.argmin()], micros)
        micros, unclear = to_utc(reader.zone, micros)
        bad = _either(bad, unclear | (micros < EARLIEST) | (micros > LATEST))
    return _explained(micros, missing, bad, lambda row: reader.ticks(int(ticks[row]), unit, is_utc))


def _read_numbers(reader: TimeReader, numbers: Array, missing: Mask | None) -> Times:
    numbers = numbers.astype(numbers.dtype.kind + "8", copy=False)
    if numbers.dtype.kind == "f":
        missing = _either(missing, np.isnan(numbers))
    units = {reader.unit: _IN_RANGE[reader.unit]} if reader.time_format else _BY_SIZE
    micros, bad = _in_units(numbers, extent := _extent(numbers), units)
    if not (reader.time_format or extent[0] > time_text.LAST_DATE):
        _check_not_dates(numbers if missing is None else numbers[~missing])
    return _explained(micros, missing, bad, lambda row: reader.epoch(numbers[row].item()))


def _check_not_dates(numbers: Array) -> None:
    """Refuse numbers that mostly read as YYYYMMDD. A stray 0 does not make them seconds."""
    near = numbers[(numbers >= time_text.FIRST_DATE) & (numbers <= time_text.LAST_DATE)]
    if 2 * len(near) > len(numbers):
        values, counts = np.unique(near, return_counts=True)
        are_dates = list(map(time_text.looks_like_date, values.tolist()))
        if 2 * counts[are_dates].sum() > len(numbers):
            raise time_text.date_or_seconds(values[are_dates][0])


def _extent(counts: Array) -> tuple[float, float]:
    if len(counts) < 10_000:  # These start sooner, but go more slowly.
        return counts.item(counts.argmin()), counts.item(counts.argmax())
    return counts.min().item(), counts.max().item()


def _in_units(
    counts: Array, extent: tuple[float, float], units: dict[str, tuple[int, int]]
) -> tuple[Micros, Mask | None]:
    """Microseconds, by the unit whose range holds each count; and which counts none holds."""
    for unit, (low, high) in units.items():
        if low <= extent[0] and extent[1] < high:
            return _scaled(counts, unit), None
    micros, bad = np.zeros(len(counts), np.int64), np.ones(len(counts), bool)
    for unit, (low, high) in units.items():
        if (fits := (counts >= low) & (counts < high)).any():
            micros += _scaled(np.where(fits, counts, 0), unit)
            bad &= ~fits
    return micros, bad


def _scaled(counts: Array, unit: str) -> Micros:
    """The arithmetic of `TimeReader.epoch`, on 64-bit counts that are in range."""
    scale = _TICK_NANOSECONDS[unit] // 1000
    if counts.dtype.kind != "f":
        counts = counts // 1000 if unit == "ns" else counts if unit == "us" else counts * scale
        return np.ascontiguousarray(counts).view(np.int64)
    whole = np.floor(counts)
    if unit == "ns":  # Split first: the count may not fit 64 bits, and floats divide inexactly.
        upper, lower = np.divmod(whole, 1000.0 * 2**20)
        return np.asarray(upper.astype(np.int64) * 2**20 + lower.astype(np.int64) // 1000)
    part = (counts - whole) * scale
    nearest = np.rint(part)
    micros: Micros = whole.astype(np.int64) * scale + nearest.astype(np.int64)
    micros -= (nearest > part) & (micros / scale > counts)
    return micros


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


def _read_text(reader: TimeReader, column: pa.Array) -> Times:
    micros, states = _parsed(reader, column)
    missing = arrow.nulls_of(column)
    if not np.count_nonzero(states):  # All are READ.
        return Times(micros, missing)
    if (states == LEFT).all():
        return _read_distinct(reader, column)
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


def _parsed(reader: TimeReader, column: pa.Array) -> tuple[Micros, Bytes]:
    """Each row's microseconds and state, by the kernels, once compiling them pays.

    They take only rows that `TimeReader.one` reads to the same value, and leave it the others.
    """
    size, (_, offsets, data) = len(column), column.buffers()
    width = np.int32 if type(column) is pa.StringArray else np.int64
    offsets = np.frombuffer(offsets, width, column.offset + size + 1)[column.offset :]
    data = np.frombuffer(data or b"", np.uint8)
    offsets.flags.writeable = data.flags.writeable = False  # or Numba would compile them twice
    micros, states = np.empty(size, np.int64), np.full(size, LEFT, np.uint8)
    zoneless = READ if reader.zone == "UTC" else ZONELESS if reader.zone else LEFT
    pattern = reader.pattern
    if pattern is None and (run := parse_iso.if_worthwhile(1e-6 * size)):
        run(offsets, data, micros, states, zoneless, NANOSECONDS.get(reader.time_format or "", 0))
        if size > 200 and len(rows := np.flatnonzero(states == LEFT)) >= 200 + size // 100:
            samples = (column[row].as_py() or "" for row in rows[:: len(rows) // 3])
            pattern = next(filter(None, map(time_text.pattern_like, map(str.strip, samples))), None)
    steps = steps_of(pattern) if pattern else None
    if steps is not None and (run := parse_pattern.if_worthwhile(5e-6 * size)):
        run(offsets, data, micros, states, zoneless, steps)
    return micros, states
