"""Folders in which a log says which files count: the others were removed, or never committed."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Collection
from contextlib import suppress
from urllib.parse import unquote

from pyarrow import fs

DELTA, SPARK = "Delta", "Spark"
_LOGS = {"_delta_log": DELTA, ".hoodie": "Hudi", "metadata": "Iceberg", "_spark_metadata": SPARK}
_ICEBERG_VERSION = re.compile(r"(v\d+|\d+-[-0-9a-f]+)(\.gz)?\.metadata\.json")
_OF_A_TABLE = re.compile(
    r"/part-[^/]*$|\.(parquet|orc|avro)$|/(_delta_log|_spark_metadata)/|/deletion_vector_[^/]*$"
)


class Tables:
    """What the folders of one filesystem are."""

    def __init__(self, filesystem: fs.FileSystem) -> None:
        self.filesystem = filesystem
        self._kinds: dict[str, str | None] = {}
        self._committed: dict[str, set[str]] = {}

    def kind(self, folder: str, children: Collection[str] = _LOGS) -> str | None:
        """The kind of table that a folder is, if any. Knowing its children saves asking."""
        if folder not in self._kinds:
            logs = (log for log in _LOGS if log in children and self._is_log(folder, log))
            self._kinds[folder] = _LOGS.get(next(logs, ""))
        return self._kinds[folder]

    def around(self, path: str) -> str | None:
        """The folder of the table that a file belongs to, if any. A note beside it is no part."""
        path = posixpath.normpath(path) if _OF_A_TABLE.search(f"/{path}") else ""
        while path != (path := posixpath.dirname(path)):
            if self.kind(path):
                return path
        return None

    def is_committed(self, folder: str, name: str) -> bool:
        """Whether the log of a Spark stream lists a file."""
        if folder not in self._committed:
            names = self._committed[folder] = set[str]()
            for log in self._children(posixpath.join(folder, "_spark_metadata")):
                if log.base_name.removesuffix(".compact").isdigit():
                    with self.filesystem.open_input_stream(log.path) as stream:
                        _version, *entries = stream.read().splitlines()
                    paths = (json.loads(entry)["path"] for entry in entries)
                    names.update(posixpath.basename(unquote(path)) for path in paths)
        return name in self._committed[folder]

    def _is_log(self, folder: str, name: str) -> bool:
        path = posixpath.join(folder, name)
        with suppress(OSError):  # the folders above a file may be closed to us
            if self.filesystem.get_file_info(path).type == fs.FileType.Directory:
                return name != "metadata" or any(
                    _ICEBERG_VERSION.match(child.base_name) for child in self._children(path)
                )
        return False

    def _children(self, folder: str) -> list[fs.FileInfo]:
        return list(self.filesystem.get_file_info(fs.FileSelector(folder)))
