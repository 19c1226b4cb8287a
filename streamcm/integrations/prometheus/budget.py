"""Which slices and classes get series of their own, and what their labels are called."""

from __future__ import annotations

import math
import re
from collections.abc import Hashable, Iterable, Sequence
from datetime import date
from typing import Any

import numpy as np

from streamcm.arrays import Array
from streamcm.errors import InputError, shown

Labels = tuple[tuple[str, str], ...]

OTHER = "(other)"
_FEWEST_SERIES = 100
_FIXED_SERIES = 40  # the tallies, and the exporter's and a worker's own figures
_SERIES_A_SLICE, _SERIES_A_CLASS = 5, 3
_TAKEN = {
    *("class", "outcome", "result", "loss", "pooled", "pooled_class", "alert", "metric"),
    *("job", "instance", "pod", "le", "quantile", "alertname", "alertstate", "severity"),
    "estimate_note",
}


class Seats:
    """First come, first served, and for good: what moved in or out would make the pool jump."""

    def __init__(self, most: int) -> None:
        self.taken: dict[Any, int] = {}
        self._most = most

    def places(self, keys: Iterable[Hashable]) -> Array:
        """Each key's seat. The pool is the one after the last."""
        taken, most = self.taken, self._most
        found = [
            taken.setdefault(key, len(taken)) if len(taken) < most else taken.get(key, most)
            for key in keys
        ]
        return np.array(found, np.int64)


class Budget:
    """Shared out by the settings alone, so that every reader of a store pools alike."""

    def __init__(
        self, series: int, has_slices: bool, most_classes: int | None, has_estimates: bool = False
    ) -> None:
        series -= _FIXED_SERIES + alert_series(series) + has_estimates * estimate_series(series)
        if has_slices:
            classes = math.isqrt(series // _SERIES_A_CLASS) // 2
            classes = min(classes, most_classes or classes)
            slices = series // (_SERIES_A_SLICE + _SERIES_A_CLASS * (classes + 1)) - 1
        else:
            slices, classes = 1, (series - _SERIES_A_SLICE) // _SERIES_A_CLASS - 1
        self.slices, self.classes = Seats(slices), Seats(classes)


def alert_series(series: int) -> int:
    return series // 20


def estimate_series(series: int) -> int:
    return series // 4


def label_names(columns: Sequence[str]) -> list[str]:
    """Valid in every version of Prometheus, and unlike each other and the labels it knows."""
    wanted = [re.sub("[^a-zA-Z0-9_]", "_", column) for column in columns]
    wanted = [n if n[:1].isalpha() and n not in _TAKEN else f"slice_{n}" for n in wanted]
    as_they_are = {name for name, column in zip(wanted, columns, strict=True) if name == column}
    names: list[str] = []
    for stem, column in zip(wanted, columns, strict=True):
        name, number = stem, 1
        while name != column and (name in names or name in as_they_are):
            number += 1
            name = f"{stem}_{number}"
        names.append(name)
    return names


def label_value(value: object) -> str:
    text = "" if value is None else value.isoformat() if isinstance(value, date) else str(value)
    return text.encode(errors="backslashreplace").decode()


def check_max_series(most: int) -> None:
    if type(most) is not int or most < _FEWEST_SERIES:
        raise InputError(f"the budget is at least {_FEWEST_SERIES} series, not {shown(most)}")
