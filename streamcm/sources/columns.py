"""Matching the column names that a user gives to those that a file has."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

from streamcm.errors import InputError, shown

if TYPE_CHECKING:
    from streamcm.sources.locations import File

Path = tuple[str, ...]  # a column's name, then the names of the fields nested in it
_MOST_LISTED = 40


def folded(name: str) -> str:
    return name.strip().casefold()


def find(name: str, paths: Sequence[Path], where: str) -> Path | None:
    """The path that `name` means: exactly, else as a dotted path, else ignoring case and spaces."""
    matches: list[Path] = (
        [path for path in paths if path == (name,)]
        or [path for path in paths if ".".join(path) == name]
        or [path for path in paths if folded(".".join(path)) == folded(name)]
    )
    if len(matches) > 1:
        raise InputError(
            f"{where}: the column {shown(name)} appears more than once, as {_listed(matches)}"
        )
    return matches[0] if matches else None


def locate(names: Iterable[str], paths: Sequence[Path], file: File) -> dict[str, Path]:
    """The path of each name, leaving out those that the file's folders supply."""
    keys = [(key,) for key in file.folder_values if (key,) not in paths]
    located = {}
    for name in names:
        path = (name,) if (name,) in keys else find(name, paths, file.name)
        path = path or find(name, keys, file.name)
        if path is None and name not in file.optional:
            raise no_such_column(name, [*paths, *keys], file.name)
        if path is not None and path not in keys:
            located[name] = path
    return located


def no_such_column(name: str, paths: Sequence[Path], where: str) -> InputError:
    known = f"the columns are {_listed(paths)}" if paths else "there are no columns"
    return InputError(f"{where}: there is no column {shown(name)}; {known}")


def paths_of(fields: Iterable[pa.Field], parent: Path = ()) -> Iterator[Path]:
    for field in fields:
        yield (*parent, field.name)
        if pa.types.is_struct(field.type):
            yield from paths_of(field.type, (*parent, field.name))


def column_at(table: pa.RecordBatch | pa.Table, path: Path) -> pa.Array | pa.ChunkedArray:
    column = table.column(path[0])
    for name in path[1:]:
        # Unlike field(), flatten() is null wherever the enclosing struct is.
        column = column.flatten()[column.type.get_field_index(name)]
    return column


def _listed(paths: Sequence[Path]) -> str:
    names = ", ".join(shown(".".join(path)) for path in paths[:_MOST_LISTED])
    more = len(paths) - _MOST_LISTED
    return f"{names} and {more:,} more" if more > 0 else names
