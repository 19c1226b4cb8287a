"""Other libraries' commonest columns as NumPy arrays or lists, in about a microsecond.

For a small batch, finding out what a container holds would otherwise cost more than counting it.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from streamcm.inputs.tensors import viewed

SHORT = 128  # rows that are quicker to count as Python objects


def plain_column(values: object) -> Any:
    """Numbers without nulls as an array, short text as a list, and most else as it is."""
    return plain_converter(type(values))(values)


class _Converters(dict[type, Callable[[Any], Any]]):
    def __missing__(self, kind: type) -> Callable[[Any], Any]:
        names = ((base.__module__.partition(".")[0], base.__name__) for base in kind.__mro__)
        self[kind] = found = next(filter(None, map(_BY_NAME.get, names)), lambda values: values)
        return found


plain_converter = _Converters().__getitem__


def _list(values: list[Any]) -> Any:
    """Integers as an array, in a fraction of the time that NumPy takes."""
    if len(values) <= SHORT or type(values[0]) is not int:
        return values
    try:
        try:
            return np.frombuffer(bytearray(values), np.uint8)
        except ValueError:
            return np.frombuffer(struct.pack(f"{len(values)}q", *values), np.int64)
    except (TypeError, struct.error):
        return values


def _arrow_numbers(values: Any) -> Any:
    return values if values.null_count else np.from_dlpack(values)


def _arrow_text(values: Any) -> Any:
    return values.to_pylist() if len(values) <= SHORT else values


def _pandas(values: Any) -> Any:
    array = values.values
    if type(array) is np.ndarray:
        return array if array.dtype.kind in "biuf" else values
    if type(array).__name__ == "ArrowStringArray":
        return _arrow_text(array.__arrow_array__())
    return values


def _polars(values: Any) -> Any:
    kind = type(values.dtype).__name__
    if kind == "String":
        return values.to_list() if len(values) <= SHORT else values
    return values.to_numpy() if kind in _POLARS_NUMBERS and not values.null_count() else values


_POLARS_NUMBERS = {f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)}
_POLARS_NUMBERS |= {"Float32", "Float64"}
_BY_NAME: dict[tuple[str, str], Callable[[Any], Any]] = {
    ("builtins", "list"): _list,
    ("pyarrow", "IntegerArray"): _arrow_numbers,
    ("pyarrow", "FloatArray"): _arrow_numbers,
    ("pyarrow", "DoubleArray"): _arrow_numbers,
    ("pyarrow", "StringArray"): _arrow_text,
    ("pyarrow", "LargeStringArray"): _arrow_text,
    ("pyarrow", "StringViewArray"): _arrow_text,
    ("pandas", "Series"): _pandas,
    ("polars", "Series"): _polars,
    ("torch", "Tensor"): viewed,
}
