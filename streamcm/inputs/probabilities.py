"""Class probabilities, in whatever container, as a checked array with a column a class."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.axes.bins import ROUNDING
from streamcm.errors import InputError, RowError, shown
from streamcm.inputs.columns import as_column, check_lengths, is_scalar
from streamcm.inputs.labels import Label, as_label, listed
from streamcm.inputs.numbers import as_numbers
from streamcm.inputs.tensors import is_tensor, to_host

NAME = "y_proba"
_SUM_TOLERANCE = 0.05  # room for probabilities that were saved with two decimals
_SURELY_LOWEST, _SURELY_HIGHEST = 1 - _SUM_TOLERANCE / 2, 1 + _SUM_TOLERANCE / 2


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


def is_distribution(row: Sequence[Any]) -> bool:
    """Whether a row of numbers is one beyond doubt."""
    total = sum(row)
    if not (_SURELY_LOWEST < total < _SURELY_HIGHEST and min(row) >= 0.0):
        return False
    return bool(total <= 1.0 or max(row) <= 1.0)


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
    columns = {shown(name): as_column(table[name], NAME) for name in _chosen(names, labels)}
    check_lengths(columns)
    return np.stack([_numbers(column, 1) for column in columns.values()], axis=1)


def distributions(matrix: Array) -> tuple[Array, Array]:
    """The matrix within 0 and 1, and its rows with a NaN. Raises for any other odd row."""
    if len(matrix) and not (matrix.min() >= 0 and matrix.max() <= 1):
        outside = np.argwhere((matrix < -ROUNDING) | (matrix > 1 + ROUNDING))
        if len(outside):
            row, column = outside[0].tolist()
            cause = f"{shown(matrix[row, column])} is not a probability; logits need a softmax"
            raise RowError(cause, row, NAME)
        matrix = matrix.clip(0, 1)
    totals = matrix.sum(axis=1, dtype=np.float64)
    if (off := abs(totals - 1) > _SUM_TOLERANCE).any():
        row = int(off.argmax())
        raise RowError(f"the probabilities add up to {totals[row]:.4g}, not to 1", row, NAME)
    return matrix, np.isnan(totals)


def _chosen(names: list[Any], labels: Sequence[Label]) -> list[Any]:
    """The columns named after the labels, within any one pattern; failing that, all in order."""
    by_text, first = {str(name): name for name in names}, str(labels[0])
    patterns = {
        part(first)[::2] for t in by_text if first in t for part in (t.partition, t.rpartition)
    }
    whole = [(a, z) for a, z in patterns if all(f"{a}{label}{z}" in by_text for label in labels)]
    if len(whole) == 1 or ("", "") in whole:
        before, after = min(whole)
        return [by_text[f"{before}{label}{after}"] for label in labels]
    # A name that holds a label as a word may stand anywhere, so order would be a guess.
    words = {word for text in by_text for word in (text, *re.split(r"[\W_]+", text))}
    is_named = any(
        str(label) in words or any(t.endswith(f"_{label}") for t in by_text) for label in labels
    )
    if len(names) != len(labels) or is_named:
        raise _wrong_shape(labels, f"the columns {listed(names)}")
    return names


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


def _wrong_shape(labels: Sequence[Label], found: str) -> InputError:
    return InputError(f"{NAME} needs a probability for each of {listed(labels)}, not {found}")
