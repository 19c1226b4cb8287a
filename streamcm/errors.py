"""The errors that streamcm raises on purpose."""

from __future__ import annotations

import importlib
from functools import lru_cache
from types import ModuleType
from typing import Any


class InputError(ValueError):
    """Bad input, a refused merge or unreadable saved state. Nothing was changed."""


class RowError(InputError):
    """One bad value in a batch. A file reader restates `row` as a place in its file."""

    def __init__(self, cause: str, row: int, column: str) -> None:
        super().__init__(cause, row, column)
        self.cause, self.row, self.column = cause, row, column

    def __str__(self) -> str:
        return f"{self.column} at position {self.row}: {self.cause}"


class MissingExtraError(ImportError):
    """An optional part was used without the packages that it needs."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this needs {module.partition('.')[0]}: "
            f'run pip install ".[{extra}]" in your copy of streamcm'
        ) from error


def shown(value: Any, limit: int = 80) -> str:
    """A user's value for a message: quoted, escaped and short."""
    try:
        text = repr(value.item() if getattr(value, "ndim", None) == 0 else value)
    except (ValueError, RecursionError):  # too many digits, or too deep
        text = f"a huge {type(value).__name__}"
    return text if len(text) <= limit else text[: limit - 3] + "..."


@lru_cache(maxsize=256)
def place_of(column: str) -> str:
    return f"column {shown(column)}"
