"""Class probabilities, in whatever container, as a checked array with a column a class."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from streamcm.arrays import Array
from streamcm.errors import InputError, RowError, shown
from streamcm.inputs.columns import Column, as_column, check_lengths, is_arrow, is_scalar
from streamcm.inputs.labels import Label, Spelling, as_label, listed, plain
from streamcm.inputs.numbers import as_number, as_numbers
from streamcm.inputs.spellings import Named, as_spelling
from streamcm.inputs.tensors import is_tensor, to_host

NAME = "y_proba"
ROUNDING = 1e-3  # how far past 0 or 1 a probability is still taken for that end
_OTHER_SCALES = "logits need a softmax, and percentages a division by 100"
_SUM_TOLERANCE = 0.05  # room for probabilities that were saved with two decimals


def as_row(probabilities: Any, labels: Sequence[Label]) -> list[Any]:
    """One event's. A mapping may leave out classes whose probability is 0, as river's do."""
    if is_tensor(probabilities):
        probabilities = to_host(probabilities)
    if type(probabilities) is list:
        return probabilities
    if isinstance(probabilities, np.ma.MaskedArray) and probabilities.ndim == 1:
        return probabilities.tolist()  # type: ignore[no-any-return]
    if type(probabilities) is np.ndarray and probabilities.ndim == 1:
        return probabilities.tolist() if probabilities.dtype.kind == "f" else list(probabilities)
    if type(probabilities).__module__.startswith("pandas"):
        return as_matrix(probabilities.to_frame().T, labels)[0].tolist()  # type: ignore[no-any-return]
    if not isinstance(probabilities, Mapping):
        if is_scalar(probabilities):
            raise _wrong_shape(labels, shown(probabilities))
        return list(probabilities)
    given = {as_label(label): value for label, value in probabilities.items()}
    if strays := given.keys() - set(labels):
        raise InputError(f"{NAME} names {listed(strays)}, but the labels are {listed(labels)}")
    return [given.get(label, 0.0) for label in labels]


def as_matrix(table: Any, labels: Sequence[Label]) -> Array:
    """Floats shaped (events, classes), with NaN where a value is missing."""
    if is_tensor(table):
        return _unnamed(to_host(table), labels)
    if isinstance(table, Mapping):
        names = list(table)
    elif hasattr(table, "column_names"):
        names = table.column_names
    elif hasattr(table, "columns") and type(table.columns).__name__ != "RangeIndex":
        names = list(table.columns)
    else:
        return _unnamed(table, labels)
    columns = {
        shown(name): as_column(table[name], NAME) for name in columns_for(names, labels, NAME)
    }
    check_lengths(columns)
    return np.stack([_numbers(column, 1) for column in columns.values()], axis=1)


def of_lists(column: Column, labels: Sequence[Any]) -> tuple[Array, dict[int, str]]:
    """A column with a list, a mapping or its JSON for each event, and why each bad row is bad."""
    matrix, causes = np.full((len(column), len(labels)), np.nan), {}
    named = Named(labels)
    if is_arrow(column) and (whole := _of_arrow_lists(column, len(labels))) is not None:
        return whole, {}
    with suppress(TypeError, ValueError):
        whole = np.array(list(column))
        if whole.shape == matrix.shape and whole.dtype.kind == "f":
            return whole, {}
    for row, value in enumerate(column.to_pylist() if is_arrow(column) else column):
        try:
            if isinstance(value, str):
                value = (
                    json.loads(value)
                    if value.strip() and not Spelling(value).says_missing
                    else None
                )
            if type(value) is list and value and type(value[0]) is tuple:  # an Arrow map
                value = dict(value)
            if isinstance(value, Mapping):
                # In a column of records, a class that one event left out is null.
                given = {named.place(as_spelling(k)): n for k, n in value.items() if n is not None}
                if None in given:
                    raise _wrong_shape(labels, listed(value), "this")
                value = [given.get(place, 0.0) for place in range(len(labels))] if given else None
            if is_scalar(value) and plain(value) is None:
                continue
            if is_scalar(value) or len(value) != len(labels):
                raise _wrong_shape(labels, shown(value), "this")
            matrix[row] = [as_number(number, text=True) for number in value]
        except InputError as error:
            causes[row] = str(error)
        except (ValueError, RecursionError):
            causes[row] = f"{shown(value)} is not a list of probabilities"
    return matrix, causes


def _of_arrow_lists(column: Column, width: int) -> Array | None:
    """Without an object for each number, if every row is a list of so many."""
    import pyarrow.compute as pc

    if "list" not in str(column.type).partition("<")[0] or column.null_count:
        return None
    lengths = as_numbers(pc.list_value_length(column))[0]
    numbers, causes = as_numbers(pc.list_flatten(column), text=True)
    return None if causes or (lengths != width).any() else numbers.reshape(-1, width)


def distributions(matrix: Array) -> tuple[Array, Array, dict[int, str]]:
    """The matrix within 0 and 1, its rows with a NaN, and why any others are no distributions."""
    given = matrix
    is_outside: Any = np.zeros(len(matrix), bool)
    if len(matrix) and not (matrix.min() >= 0 and matrix.max() <= 1):
        is_outside = ((matrix < -ROUNDING) | (matrix > 1 + ROUNDING)).any(axis=1)
        matrix = matrix.clip(0, 1)
    totals, causes = matrix.sum(axis=1, dtype=np.float64), {}
    for row in np.flatnonzero(is_outside | (abs(totals - 1) > _SUM_TOLERANCE)).tolist():
        if is_outside[row]:
            odd = given[row, np.nanargmax(abs(given[row] - 0.5) > 0.5 + ROUNDING)]
            causes[row] = f"{shown(odd)} is not a probability; {_OTHER_SCALES}"
        else:
            causes[row] = f"the probabilities add up to {totals[row]:.4g}, not to 1"
    return matrix, np.isnan(totals), causes


def columns_for(names: list[Any], classes: Sequence[Label | Spelling], place: str) -> list[Any]:
    """The columns named after the labels, within any one pattern; failing that, all in order."""
    exact = [str(label.text if isinstance(label, Spelling) else label) for label in classes]
    spellings = [(exact, list(map(str, names)))]
    loose = [_loosely(str(name)) for name in names]
    spellings.append((list(map(_loosely, exact)), loose))
    if {*exact} == {"0", "1"}:
        spellings.append(([("false", "true")[int(label)] for label in exact], loose))
    is_named = False
    for labels, texts in spellings:
        if len({*labels}) < len(labels) or len({*texts}) < len({*map(str, names)}):
            continue
        by_text, first = dict(zip(texts, names, strict=True)), labels[0]
        patterns = {p(first)[::2] for t in texts if first in t for p in (t.partition, t.rpartition)}
        whole = [(a, z) for a, z in patterns if all(f"{a}{c}{z}" in by_text for c in labels)]
        if len(whole) == 1 or ("", "") in whole:
            before, after = min(whole)
            return [by_text[f"{before}{label}{after}"] for label in labels]
        # A name that holds a label as a word may stand anywhere, so order would be a guess.
        words = {word for text in texts for word in (text, *re.split(r"[\W_]+", text))}
        is_named |= any(c in words or any(t.endswith(f"_{c}") for t in texts) for c in labels)
    if len(names) != len(classes) or is_named:
        raise _wrong_shape(classes, f"the columns {listed(names)}", place)
    return names


def _loosely(name: str) -> str:
    return re.sub(r"[\s._-]+", "_", name.casefold()) or name


def _unnamed(table: Any, labels: Sequence[Label]) -> Array:
    if isinstance(table, np.ma.MaskedArray):
        table = np.array(table.tolist(), object)  # with None where it is masked
    matrix = np.asarray(table) if hasattr(table, "__array__") else np.array(table, object)
    if matrix.shape == (0,):
        return np.empty((0, len(labels)))
    if matrix.ndim != 2 or matrix.shape[1] != len(labels):
        raise _wrong_shape(labels, f"the shape {matrix.shape}")
    if matrix.dtype.kind == "f":
        return matrix
    flat = matrix.ravel().tolist() if matrix.dtype == object else matrix.ravel()
    return _numbers(flat, len(labels)).reshape(matrix.shape)


def _numbers(values: Any, per_row: int) -> Array:
    numbers, causes = as_numbers(values)
    if causes:
        raise RowError(causes[min(causes)], min(causes) // per_row, NAME)
    return numbers


def _wrong_shape(labels: Sequence[object], found: str, place: str = NAME) -> InputError:
    return InputError(f"{place} needs a probability for each of {listed(labels)}, not {found}")
