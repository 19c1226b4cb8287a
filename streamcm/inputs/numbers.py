"""Weights and scores: columns of real numbers, and what makes a weight acceptable."""

from __future__ import annotations

import math

import numpy as np

from streamcm.arrays import Array
from streamcm.errors import InputError, RowError, shown
from streamcm.inputs.columns import Column, as_column, check_lengths, is_arrow, is_scalar
from streamcm.inputs.labels import Spelling, plain

HEAVIEST = 1e100  # so that no sum of weights, or of their squares, overflows
# uint64 is left out because its upper half would pass for negative numbers.
COUNTABLE = frozenset(np.dtype(code) for code in "?bBhHiIlq")
WEIGHABLE = frozenset(np.dtype(code) for code in "fd")


def as_number(value: object, *, text: bool = False) -> float:
    """A real number, or NaN if it is missing. With `text`, its spelling will do."""
    if type(value) is float:
        return value
    if isinstance(value, np.floating) or (type(value) is int and abs(value) < 2**63):
        return float(value)
    value = plain(value)
    if (
        isinstance(value, str)
        and text
        and (not value.strip() or Spelling(value.strip()).says_missing)
    ):
        return math.nan
    try:
        if not isinstance(value, str | bytes) or (text and "_" not in str(value)):
            return math.nan if value is None else float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{shown(value)} is not a number")


def as_numbers(column: Column, *, text: bool = False) -> tuple[Array, dict[int, str]]:
    """float64 values, NaN where missing or bad, and why each bad row is bad."""
    if is_arrow(column):
        column = _from_arrow(column, text)
    elif not isinstance(column, np.ndarray) and set(map(type, column)) <= {float, type(None)}:
        column = np.array(column, np.float64)
    if isinstance(column, np.ndarray) and column.dtype.kind in "biuf":
        return np.ascontiguousarray(column, np.float64), {}
    numbers, causes = np.full(len(column), math.nan), {}
    for row, value in enumerate(column):
        try:
            numbers[row] = as_number(value, text=text)
        except InputError as error:
            causes[row] = str(error)
    return numbers, causes


def as_weight(value: object, *, text: bool = False) -> float:
    if type(value) is int and value == 1:  # the default, so by far the commonest
        return 1.0
    try:
        weight = as_number(value, text=text)
    except InputError as error:
        raise InputError(f"the weight {error}") from None
    if not 0 <= weight <= HEAVIEST:
        raise InputError(bad_weight(value))
    return weight


def as_weights(column: Column, name: str) -> Array:
    weights, causes = as_numbers(column)
    bad = bad_weights(weights)
    if bad is not None:
        row = int(bad.argmax())
        raise RowError(causes.get(row) or bad_weight(weights[row]), row, name)
    return weights


def weights_of(w: object, columns: dict[str, Column]) -> Array | None:
    """A weight for each row of the columns, whose lengths must agree, or None if all are 1."""
    if w is None:
        check_lengths(columns)
        return None
    if is_scalar(w):
        weights = np.full(check_lengths(columns), as_weight(w))
    else:
        weights = as_weights(as_column(w, "w"), "w")
        check_lengths({**columns, "w": weights})
    return None if (weights == 1).all() else weights


def bad_weights(weights: Array) -> Array | None:
    if weights.min(initial=0) >= 0 and weights.max(initial=0) <= HEAVIEST:
        return None
    bad: Array = ~((weights >= 0) & (weights <= HEAVIEST))
    return bad


def bad_weight(value: object) -> str:
    if value is None or value != value:
        return "the weight is missing (NaN), and must be finite and not negative"
    return f"a weight must be finite, not negative and at most {HEAVIEST:g}, not {shown(value)}"


def _from_arrow(column: object, text: bool) -> Column:
    import pyarrow as pa

    from streamcm.inputs import arrow

    array = arrow.as_one_array(column)
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if not arrow.is_numeric(array.type):
        if not (text or pa.types.is_decimal(array.type) or pa.types.is_null(array.type)):
            return array.to_pylist()
        try:
            array = array.cast(pa.float64())
        except pa.ArrowException:
            return array.to_pylist()
    numbers, nulls = arrow.numbers_of(array), arrow.nulls_of(array)
    return numbers if nulls is None else np.where(nulls, math.nan, numbers.astype(np.float64))
