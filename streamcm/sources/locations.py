"""A file to read, wherever it is kept."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from streamcm.sources.columns import find

Source = str | os.PathLike[str]

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class File:
    name: str  # for messages: escaped, and without credentials
    path: str = field(repr=False)
    filesystem: fs.FileSystem | None = field(default=None, repr=False)  # None for a pipe
    size: int | None = None
    has_secrets: bool = False
    sheet: str | None = None  # of a workbook
    delta_uri: str | None = None  # if this is the folder of a Delta table
    optional: tuple[str, ...] = ()  # columns that are read as empty if it lacks them

    @property
    def is_pipe(self) -> bool:
        return self.filesystem is None

    @property
    def folder_values(self) -> dict[str, str | None]:
        """The columns that Hive's `key=value` folders give."""
        pairs = (folder.split("=", 1) for folder in self.path.split("/")[:-1] if "=" in folder)
        return {unquote(key): None if text == _HIVE_NULL else unquote(text) for key, text in pairs}

    def folder_key(self, name: str) -> str | None:
        path = find(name, [(key,) for key in self.folder_values], self.name)
        return path[0] if path else None

    def folder_value(self, name: str) -> str | None:
        return self.folder_values.get(self.folder_key(name) or name)

    def open(self, *, mapped: bool = False) -> pa.NativeFile:
        """The stored bytes, for random access."""
        assert self.filesystem is not None
        if mapped and isinstance(self.filesystem, fs.LocalFileSystem):
            return pa.memory_map(self.path)
        return self.filesystem.open_input_file(self.path)
