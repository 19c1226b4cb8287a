"""Counts from a matrix that was made elsewhere."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.cells import check_room
from streamcm.counting.class_rules import ClassRules
from streamcm.counting.entries import Entries, weight_sums
from streamcm.counting.settings import Settings
from streamcm.counting.table import Table
from streamcm.errors import InputError, shown
from streamcm.inputs.labels import listed
from streamcm.inputs.numbers import bad_weights
from streamcm.kinds.labels import LabelKind
from streamcm.kinds.reading import table_of


def table_from_matrix(matrix: Any, labels: Iterable[Any] | None, **settings: Any) -> Table:
    """Whole numbers are events. Other numbers are weights, with each cell as one event."""
    if settings.pop("window", None) is not None:
        raise InputError("a matrix does not say when its events came, so it takes no window")
    rules = ClassRules.checked(labels=labels, **settings)
    try:
        grid = np.asarray(matrix)
    except ValueError:
        raise InputError("the rows of the matrix differ in length") from None
    if grid.ndim != 2 or grid.dtype.kind not in "iuf":
        raise InputError(f"a matrix is rows of numbers that fit in 64 bits, not {shown(matrix)}")
    if (bad := bad_weights(grid.astype(np.float64))) is not None:
        row, column = np.argwhere(bad)[0]
        raise InputError(f"row {row}, column {column}: {grid[row, column]} cannot be a count")
    true, predicted = _axes(matrix, grid.shape, rules)

    rows, columns = np.nonzero(grid)
    amounts = grid[rows, columns]
    cells = Entries(np.array([rows, columns], np.int32))
    if (amounts % 1 == 0).all():
        check_room(int(amounts.sum(dtype=np.float64)))
        cells.counts = amounts.astype(np.int64)
    else:
        cells.sums = weight_sums(amounts.astype(np.float64))

    for label in (*true, *predicted):
        rules.label_of(label, true[0] if true else None)
    ignored = np.array([label in rules.ignore for label in true], bool)[rows]
    table = table_of(
        LabelKind(Settings.alone(rules, pred="y_pred")), true, predicted, cells[~ignored]
    )
    table.left_out["ignored"] = int(cells.events[ignored].sum())
    return table


def _axes(matrix: Any, shape: tuple[int, ...], rules: ClassRules) -> tuple[Any, Any]:
    numbered = list(range(shape[0])), list(range(shape[1]))
    if hasattr(matrix, "columns") and hasattr(matrix, "index"):  # such as pandas.crosstab
        named = list(matrix.index), list(matrix.columns)
        if named != numbered:
            true, predicted = (ClassRules.checked(labels=names).labels or () for names in named)
            _check_named(true, predicted, np.asarray(matrix))
            return true, predicted
    classes = numbered[0] if rules.labels is None else rules.labels
    if shape != (len(classes), len(classes)):
        raise InputError(
            f"{len(classes)} classes need a {len(classes)} x {len(classes)} matrix, "
            f"not {shape[0]} x {shape[1]}"
        )
    return classes, classes


def _check_named(true: tuple[Any, ...], predicted: tuple[Any, ...], grid: Array) -> None:
    if len(true) > 1 < len(predicted) and not set(true) & set(predicted):
        raise InputError(
            f"the rows ({listed(true, 3)}) and columns ({listed(predicted, 3)}) share no class; "
            "if these are only headings, give matrix.to_numpy() and labels="
        )
    has_totals = np.allclose(grid[:-1].sum(axis=0), grid[-1])
    if has_totals and str(true[-1]).lower() in ("all", "total", "sum"):
        raise InputError(f"the row {shown(true[-1])} holds totals; leave the margins out")
