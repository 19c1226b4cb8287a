"""Whatever container label sets come in, as all their labels end to end."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Any

import numpy as np

from streamcm.arrays import Array
from streamcm.errors import InputError, RowError, shown
from streamcm.inputs.columns import Column, as_column, is_arrow, is_scalar
from streamcm.inputs.labels import plain, spelling
from streamcm.inputs.tensors import is_tensor, to_host


@dataclass
class SetColumn:
    """Event i has the next `lengths[i]` of `values`."""

    lengths: Array
    values: Column
    missing: Array | None = None  # the events that have no set at all
    all_lists: bool = False  # so that they could be meant as indicator rows
    absent: Sequence[tuple[int, Any]] = ()  # (event, label), where a mapping said False
    width: int | None = None  # of an indicator array, whose `values` are column numbers
    names: list[Any] | None = None  # of its columns

    def __len__(self) -> int:
        return len(self.lengths)


def members(event: Any) -> tuple[Collection[Any] | None, list[Any]]:
    """One event's labels, or None if it is missing; and those that it names as absent."""
    if isinstance(event, set | list | frozenset | tuple):
        return event, []
    if isinstance(event, Mapping):
        flags = {label: f if type(f) is bool else _flag(f, label) for label, f in event.items()}
        if None in flags.values():
            return None, []
        return [k for k, f in flags.items() if f], [k for k, f in flags.items() if not f]
    if hasattr(event, "as_py") and not is_scalar(event := event.as_py()):
        return members(event)
    if not is_scalar(event):
        return event.tolist() if hasattr(event, "tolist") else list(event), []
    if plain(event) is None:
        return None, []
    raise InputError(
        f"{shown(event)} is one value, not a set of labels; put it in a set or a list, "
        "and split text that joins several labels"
    )


def is_ordered(event: object) -> bool:
    return not isinstance(event, Set | Mapping)


def as_sets(values: object, name: str) -> SetColumn:
    """Anything with two dimensions is an indicator array; anything else has a set an event."""
    if len(getattr(values, "shape", ())) == 2:
        return _sparse(values, name) if hasattr(values, "tocsr") else _dense(values, name)
    column = as_column(values, name)
    if is_arrow(column):
        import pyarrow as pa

        if hasattr(column.type, "value_field") and not pa.types.is_map(column.type):
            return _arrow_lists(column, name)
        column = column.to_pylist()
    kinds = set(map(type, column))
    if kinds <= {set, frozenset, list, tuple}:
        return _joined(column, all_lists=kinds <= {list, tuple})
    sets, absent = [], []
    for row, event in enumerate(column):
        try:
            labels, others = members(event)
        except InputError as error:
            raise RowError(str(error), row, name) from None
        sets.append(labels)
        absent += [(row, label) for label in others]
    return _joined(
        [() if labels is None else labels for labels in sets],
        missing=np.array([labels is None for labels in sets], bool),
        all_lists=all(map(is_ordered, column)),
        absent=absent,
    )


def _joined(sets: Sequence[Collection[object]], **facts: Any) -> SetColumn:
    lengths = np.fromiter(map(len, sets), np.int64, len(sets))
    return SetColumn(lengths, list(chain.from_iterable(sets)), **facts)


def _flag(value: object, label: object) -> bool | None:
    flag = plain(value)
    if flag is not None and not (is_scalar(flag) and flag in (0, 1)):
        raise InputError(
            f"label {shown(label)} maps to {shown(value)}, not to True or False; "
            "compare probabilities with a threshold first"
        )
    return None if flag is None else bool(flag)


def _arrow_lists(column: object, name: str) -> SetColumn:
    from streamcm.inputs.arrow import as_one_array, nulls_of, numbers_of

    lists = as_one_array(column)
    lengths, missing = numbers_of(lists.value_lengths()).astype(np.int64), nulls_of(lists)
    if missing is not None:
        lengths[missing] = 0
    return SetColumn(lengths, as_column(lists.flatten(), name), missing, all_lists=True)


def _sparse(matrix: Any, name: str) -> SetColumn:
    rows = matrix.tocsr()
    stored = slice(0, rows.nnz)
    return _indicators(rows.shape, rows.indptr, rows.indices[stored], rows.data[stored], name)


def _dense(table: Any, name: str) -> SetColumn:
    names: Iterable[object] | None = getattr(
        table, "column_names" if is_arrow(table) else "columns", None
    )
    grid = to_host(table) if is_tensor(table) else np.asarray(table)
    if np.ma.is_masked(table):
        grid = np.where(table.mask, None, grid)  # type: ignore[call-overload]
    if grid.dtype.kind == "O":  # a data frame of mixed or nullable columns
        flags = [np.nan if (flag := plain(value)) is None else flag for value in grid.flat]
        if all(isinstance(flag, int | float) for flag in flags):
            grid = np.array(flags, np.float64).reshape(grid.shape)
    if grid.dtype.kind not in "biuf":
        raise InputError(f"{name} holds {grid.dtype} values, but {_NOT_INDICATORS}")
    flat = grid.ravel()
    places = np.flatnonzero(flat != 0)
    offsets = places.searchsorted(np.arange(len(grid) + 1) * grid.shape[1])
    column = _indicators(grid.shape, offsets, places % max(grid.shape[1], 1), flat[places], name)
    if names is not None and list(names) != list(range(grid.shape[1])):
        column.names = list(names)
    return column


def _indicators(
    shape: tuple[int, ...], offsets: Array, columns: Array, flags: Array, name: str
) -> SetColumn:
    is_set, missing = flags == 1, None
    if not is_set.all():
        unknown = flags != flags
        if (bad := ~is_set & ~unknown & (flags != 0)).any():
            place = int(bad.argmax())
            row = int(offsets.searchsorted(place, "right")) - 1
            raise RowError(f"found {shown(flags[place])}, but {_NOT_INDICATORS}", row, name)
        missing = np.diff(np.append(0, unknown.cumsum())[offsets]) > 0
        offsets, columns = np.append(0, is_set.cumsum())[offsets], columns[is_set]
    return SetColumn(np.diff(offsets), columns, missing, width=shape[1])


_NOT_INDICATORS = (
    "a two-dimensional array must hold 0 or 1 for each label. Compare scores with a threshold "
    "first; if its rows list labels, pass its tolist()"
)


def as_indicators(lists: SetColumn, names: list[Any]) -> tuple[SetColumn, Array]:
    """Lists of 0 and 1 as an indicator array; and the events that are no such list."""
    flags = _spelled_numbers(lists.values)
    owners = np.arange(len(lists)).repeat(lists.lengths)
    is_bad = (lists.lengths != len(names)) & (lists.lengths > 0)
    is_bad[owners[~np.isin(flags, (0, 1))]] = True
    places = np.arange(len(flags)) - (lists.lengths.cumsum() - lists.lengths)[owners]
    is_set = (flags == 1) & ~is_bad[owners]
    lengths = np.bincount(owners[is_set], minlength=len(lists))
    missing = is_bad | (lists.lengths == 0)
    return SetColumn(lengths, places[is_set], missing, width=len(names), names=names), is_bad


def _spelled_numbers(values: Column) -> Array:
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        return values
    if is_arrow(values) and values.type in ("string", "large_string"):
        from streamcm.inputs.arrow import numbers_of

        coded = values.dictionary_encode("encode")
        return _spelled_numbers(coded.dictionary.to_pylist()).take(numbers_of(coded.indices))
    values = values.to_pylist() if is_arrow(values) else values
    try:
        return np.fromiter(map(cache(_spelled_number), values), float, len(values))
    except TypeError:  # something unhashable
        return np.fromiter(map(_spelled_number, values), float, len(values))


def _spelled_number(value: object) -> int | None:
    try:
        return None if (text := spelling(value)) is None else text.number
    except InputError:
        return None


def split_sets(column: Column, separator: str) -> Column:
    """Texts such as "cat|sofa" as lists. An empty text is an empty list."""
    if not is_arrow(column):
        texts = [plain(value) for value in column]
        return [_split(text, separator) if isinstance(text, str) else text for text in texts]
    import pyarrow as pa
    import pyarrow.compute as pc

    if column.type.num_fields:  # lists already
        return column
    texts = pc.utf8_trim(column.cast(pa.large_string()), f" {separator}")
    lists = pc.split_pattern(texts, separator)
    return pc.if_else(pc.equal(texts, ""), pa.scalar([], lists.type), lists)


def _split(text: str, separator: str) -> list[str]:
    text = text.strip(f" {separator}")
    return text.split(separator) if text else []
