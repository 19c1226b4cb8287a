"""Named columns, nested ones included, out of whatever holds a batch or one event."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from streamcm.errors import InputError, RowError, place_of, shown
from streamcm.inputs.columns import Column, as_column, is_arrow, is_scalar
from streamcm.inputs.labels import listed
from streamcm.inputs.tensors import is_tensor, to_host

ABSENT: Any = object()
_NO_RECORD: Mapping[str, Any] = {}


def field(event: Any, name: str) -> Any:
    """An event's value under a name or a dotted path, or ABSENT."""
    if not hasattr(event, "keys"):
        return ABSENT
    if name in event:
        return event[name]
    for head, rest in _splits(name):
        if head in event and (value := field(event[head], rest)) is not ABSENT:
            return value
    return ABSENT


def quick_getter(names: Sequence[str]) -> Callable[[Any], Any]:
    """Like `itemgetter`, for paths too. It may fail on an event that is not plainly complete."""
    if not any("." in name for name in names):
        return itemgetter(*names) if names else type
    if len(names) == 1:
        return path_getter(names[0])
    getters = [quick_getter([name]) for name in names]
    return lambda event: tuple([get(event) for get in getters])


def path_getter(name: str) -> Callable[[Any], Any]:
    """A dotted path's value, or None if it is absent. It may fail where a record is no mapping."""
    head, rest = name.split(".", 1)
    if "." in rest:
        return lambda event: None if (value := field(event, name)) is ABSENT else value
    return lambda event: event[name] if name in event else event.get(head, _NO_RECORD).get(rest)


def event_values(event: object, names: Iterable[str], required: Collection[str]) -> dict[str, Any]:
    if not hasattr(event, "keys"):
        raise InputError(f"an event is a mapping of column names to values, not {shown(event)}")
    values = {name: field(event, name) for name in names}
    for name, value in values.items():
        if value is ABSENT:
            if name in required:
                raise _no_column(name, event.keys())
            values[name] = None
    return values


def batch_columns(
    batch: Any, names: Iterable[str], required: Collection[str], matrix: object = None
) -> dict[str, Column]:
    """In a list of events an absent key is a missing value, unless all lack a `required` one.

    In a dict of columns, the one named by `matrix` may be an array with a row for each event.
    """
    if matrix and isinstance(batch, Mapping) and getattr(rows := batch.get(matrix), "ndim", 1) == 2:
        others = batch_columns(batch, [name for name in names if name != matrix], required)
        return others | {str(matrix): to_host(rows) if is_tensor(rows) else np.asarray(rows)}
    if type(batch) is list:
        return {name: _gathered(batch, name, name in required) for name in names}
    library = type(batch).__module__.partition(".")[0]
    # Asking a table itself for its columns would make them all.
    is_table = library in ("pandas", "polars", "pyarrow") and hasattr(type(batch), "columns")
    if not is_table and hasattr(batch, "__arrow_c_stream__"):
        import pyarrow as pa

        batch, is_table = pa.table(batch), True
    if is_table and library == "polars" and hasattr(batch, "collect"):
        raise InputError("a LazyFrame has no rows yet; call its collect() first")
    if is_table or isinstance(batch, Mapping):
        known = _names(batch)
        return {name: _table_column(batch, name, known) for name in names}
    if is_scalar(batch):
        raise InputError(
            f"a batch is a table, a dict of columns or a list of events, not {shown(batch)}"
        )
    return batch_columns(list(batch), names, required)


def _gathered(events: Sequence[Any], name: str, required: bool) -> Column:
    try:
        if "." not in name:
            return [event[name] for event in events]
        if name.count(".") == 1 and not required:
            return list(map(path_getter(name), events))
    except (LookupError, TypeError, AttributeError):
        pass
    if not set(map(type, events)) <= {dict}:
        for row, event in enumerate(events):
            if not hasattr(event, "keys"):
                raise RowError(f"{shown(event)} is not a mapping", row, "the event")
    if (values := _of_records(events, name)) is ABSENT and required:
        raise _no_column(name, dict.fromkeys(key for event in events[:100] for key in event))
    return [None] * len(events) if values is ABSENT else values


def _of_records(records: Iterable[object], name: str) -> Any:
    """Each record's value, or ABSENT if there are records and all lack it."""
    values = [field(record, name) for record in records]
    if values and all(value is ABSENT for value in values):
        return ABSENT
    return [None if value is ABSENT else value for value in values]


def _table_column(table: object, name: str, known: list[str]) -> Column:
    if (column := _child(table, name, known)) is ABSENT:
        raise _no_column(name, known)
    return as_column(column, place_of(name))


def _child(holder: object, name: str, names: list[str]) -> object:
    """A column of a table, or a field of a column of records."""
    if name in names:
        if names.count(name) > 1:
            raise InputError(f"there is more than one column called {shown(name)}")
        return _take(holder, name, names)
    for head, rest in _splits(name):
        if head not in names:
            continue
        inner = _take(holder, head, names)
        inner = inner if isinstance(inner, Mapping) else as_column(inner, place_of(head))
        if isinstance(inner, Mapping) or is_arrow(inner):
            found = _child(inner, rest, _names(inner))
        else:
            found = _of_records(inner, rest)
        if found is not ABSENT:
            return found
    return ABSENT


def _names(holder: Any) -> list[str]:
    if isinstance(holder, Mapping):
        return list(holder)
    if not is_arrow(holder):
        return list(holder.columns)
    return list(
        holder.schema.names if hasattr(holder, "schema") else getattr(holder.type, "names", ())
    )


def _take(holder: Any, name: str, names: list[str]) -> Any:
    if is_arrow(holder) and not hasattr(type(holder), "schema"):
        return holder.flatten()[names.index(name)]  # unlike field(), this keeps a record's nulls
    return holder[name]


def _splits(name: str) -> list[tuple[str, str]]:
    return [(name[:at], name[at + 1 :]) for at, letter in enumerate(name) if letter == "."]


def _no_column(name: str, names: Iterable[object]) -> InputError:
    return InputError(f"there is no column {shown(name)}; the columns are {listed(names, 30)}")
