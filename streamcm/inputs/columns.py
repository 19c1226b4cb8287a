"""Whatever container a column comes in, as a list, a NumPy array or an Arrow array."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Set
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from streamcm.arrays import Array
from streamcm.errors import InputError, shown
from streamcm.inputs.tensors import is_tensor, to_host

Column: TypeAlias = Any  # list, tuple, np.ndarray, pa.Array or pa.ChunkedArray


def is_arrow(column: object) -> bool:
    return type(column).__module__.startswith("pyarrow")


@cache
def arrow_modules() -> tuple[Any, Any]:
    """pyarrow and our `arrow`, on first use. An import statement takes a microsecond each time."""
    import pyarrow

    from streamcm.inputs import arrow

    return pyarrow, arrow


def is_scalar(value: object) -> bool:
    is_text = isinstance(value, str | bytes)
    return is_text or getattr(value, "ndim", None) == 0 or not isinstance(value, Iterable)


def as_column(values: Any, name: str) -> Column:
    """One value an event, without copying typed data. Numbers without nulls come as NumPy."""
    if isinstance(values, list | tuple):
        return values
    if type(values) is np.ndarray:
        return _numpy(values, name)
    if is_arrow(values) and hasattr(values, "null_count"):
        return _arrow(values)
    if is_tensor(values):
        return _numpy(to_host(values), name)
    library = type(values).__module__.partition(".")[0]
    if library == "pandas" and values.ndim == 1 and not isinstance(values.dtype, np.dtype):
        values = _pandas_extension(values)
    elif library not in ("pandas", "pyarrow", "numpy") and _exports_arrow(values):
        import pyarrow as pa

        values = pa.chunked_array(values) if library != "polars" else _polars(values, name)
    if is_arrow(values) and hasattr(values, "null_count"):
        return _arrow(values)
    if isinstance(values, np.ma.MaskedArray):
        values = np.where(np.ma.getmaskarray(values), np.array(None), values.data.astype(object))
    if hasattr(values, "__array__"):
        return _numpy(np.asarray(values), name)
    if isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping | Set):
        return list(values)
    raise InputError(
        f"{name} must hold one value for each event, in order, not {shown(values)}; "
        "update() takes a single event"
    )


def check_lengths(columns: Mapping[str, Column]) -> int:
    lengths = set(map(len, columns.values()))
    if len(lengths) > 1:
        found = ", ".join(f"{name} has {len(column):,}" for name, column in columns.items())
        raise InputError(f"the columns differ in length: {found}")
    return lengths.pop()


def _exports_arrow(values: object) -> bool:
    return hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__")


def _polars(values: Any, name: str) -> Column:
    if len(values.shape) > 1:
        if values.width != 1:
            raise _not_one_column(name, values.shape)
        values = values.to_series()
    kind = str(values.dtype)
    if kind == "String":  # to_arrow() would copy it into another layout
        import pyarrow as pa

        return pa.chunked_array(values)
    return values.to_list() if kind == "Object" else values.to_arrow()


def _pandas_extension(values: Any) -> Column:
    import pyarrow as pa

    kind = getattr(values.dtype, "categories", values).dtype
    if kind.name.startswith(("interval", "period")):  # such as the buckets of pandas.cut
        values = values.astype("category").map(str, na_action="ignore")
    try:
        return pa.array(values)
    except (pa.ArrowException, TypeError):  # such as categories of mixed types
        return np.asarray(values, object)


def _arrow(values: Any) -> Column:
    pa, arrow = arrow_modules()
    if type(values) is pa.StringArray:
        return values
    if getattr(values, "num_chunks", None) == 1:
        values = values.chunk(0)
    if not hasattr(values, "chunks") and not values.null_count and arrow.is_numeric(values.type):
        return arrow.numbers_of(values)
    return values


def _numpy(values: Array, name: str) -> Column:
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise _not_one_column(name, values.shape)
    return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))


def _not_one_column(name: str, shape: tuple[int, ...]) -> InputError:
    return InputError(
        f"{name} must hold one value for each event, but its shape is {shape}; turn class "
        "probabilities into classes with argmax(axis=1), and flatten anything else with ravel()"
    )
