"""Named columns, nested ones included, out of whatever holds a batch or one event."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any

from streamcm.counting.rows import place_of
from streamcm.errors import InputError, RowError, shown
from streamcm.inputs.columns import Column, as_column, is_arrow, is_scalar
from streamcm.inputs.labels import listed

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


def event_values(event: Any, names: Iterable[str], required: Collection[str]) -> dict[str, Any]:
    if not hasattr(event, "keys"):
        raise InputError(f"an event is a mapping of column names to values, not {shown(event)}")
    values = {name: field(event, name) for name in names}
    for name, value in values.items():
        if value is ABSENT:
            if name in required:
                raise _no_column(name, event.keys())
            values[name] = None
    return values


def batch_columns(batch: Any, names: Iterable[str], required: Collection[str]) -> dict[str, Column]:
    """In a list of events an absent key is a missing value, unless all lack a `required` one."""
    if type(batch) is list:
        return {name: _gathered(batch, name, name in required) for name in names}
    library = type(batch).__module__.partition(".")[0]
    # Asking a table itself for its columns would make them all.
    is_table = library in ("pandas", "polars", "pyarrow") and hasattr(type(batch), "columns")
    if not is_table and hasattr(batch, "__arrow_c_stream__"):
        import pyarrow as pa

        batch, is_table = pa.table(batch), True
    if is_table and library == "polars":
        if hasattr(batch, "collect"):
            raise InputError("a LazyFrame has no rows yet; call its collect() first")
        return {name: _polars_column(batch, name) for name in names}
    if is_table or isinstance(batch, Mapping):
        known = batch.schema.names if is_table and library == "pyarrow" else _names(batch)
        return {
            name: as_column(batch[name], place_of(name))
            if known.count(name) == 1
            else _table_column(batch, name)
            for name in names
        }
    if is_scalar(batch):
        raise InputError(
            f"a batch is a table, a dict of columns or a list of events, not {shown(batch)}"
        )
    return batch_columns(list(batch), names, required)


def _gathered(events: Sequence[Any], name: str, required: bool) -> list[Any]:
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
    values = [field(event, name) for event in events]
    if required and events and all(value is ABSENT for value in values):
        raise _no_column(name, dict.fromkeys(key for event in events[:100] for key in event))
    return [None if value is ABSENT else value for value in values]


def _table_column(table: Any, name: str) -> Column:
    column = _child(table, name)
    if column is ABSENT:
        raise _no_column(name, _names(table))
    return as_column(column, place_of(name))


def _polars_column(frame: Any, name: str) -> Column:
    """Text stays in Polars' own layout, which `to_arrow` would rewrite."""
    column = frame.get_column(name, default=None) if hasattr(frame, "get_column") else None
    if column is None or str(column.dtype) != "String" or column.null_count():
        return _table_column(frame, name)
    import pyarrow as pa

    return as_column(pa.chunked_array(column), name)


def _child(holder: Any, name: str) -> Any:
    """A column of a table, or a field of a column of records."""
    names = _names(holder)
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
            found = _child(inner, rest)
        else:
            values = [field(record, rest) for record in inner]
            is_absent = bool(values) and all(value is ABSENT for value in values)
            found = ABSENT if is_absent else [None if v is ABSENT else v for v in values]
        if found is not ABSENT:
            return found
    return ABSENT


def _names(holder: Any) -> list[Any]:
    if isinstance(holder, Mapping):
        return list(holder)
    if not is_arrow(holder):
        return list(holder.columns)
    return list(
        holder.schema.names if hasattr(holder, "schema") else getattr(holder.type, "names", ())
    )


def _take(holder: Any, name: str, names: list[Any]) -> Any:
    if is_arrow(holder) and not hasattr(holder, "schema"):
        return holder.flatten()[names.index(name)]  # unlike field(), this keeps a record's nulls
    return holder[name]


def _splits(name: str) -> list[tuple[str, str]]:
    return [(name[:at], name[at + 1 :]) for at, letter in enumerate(name) if letter == "."]


def _no_column(name: str, names: Iterable[Any]) -> InputError:
    return InputError(f"there is no column {shown(name)}; the columns are {listed(names, 30)}")
