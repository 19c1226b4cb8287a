"""From paths, globs, directories and URIs to the files that they name."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from streamcm.errors import InputError
from streamcm.sources.columns import find

Source = str | os.PathLike[str]

_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_WILDCARD = re.compile(r"[*?[]")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class File:
    name: str  # for messages: escaped, and without credentials
    path: str = field(repr=False)
    filesystem: fs.FileSystem | None = field(default=None, repr=False)  # None for a pipe
    size: int | None = None
    has_secrets: bool = False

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
        return self.folder_values[self.folder_key(name) or name]

    def open(self, *, mapped: bool = False) -> pa.NativeFile:
        """The stored bytes, for random access."""
        assert self.filesystem is not None
        if mapped and isinstance(self.filesystem, fs.LocalFileSystem):
            return pa.memory_map(self.path)
        return self.filesystem.open_input_file(self.path)


def find_files(sources: Source | Iterable[Source], filesystem: Any = None) -> list[File]:
    """Every file that the sources name, once each, in order."""
    if isinstance(sources, str | os.PathLike):
        sources = [sources]
    if hasattr(sources, "columns"):
        raise InputError("evaluate reads files; give a table to Monitor(...).update_many")
    if filesystem is not None and not isinstance(filesystem, fs.FileSystem):
        filesystem = fs.PyFileSystem(fs.FSSpecHandler(filesystem))
    files: dict[object, File] = {}
    for source in sources:
        for identity, file in _expand(os.fspath(source), filesystem):
            files.setdefault(identity, file)
    if not files:
        raise InputError("no files were given")
    return list(files.values())


def _expand(source: str, filesystem: fs.FileSystem | None) -> list[tuple[object, File]]:
    if source == "-":
        return [("-", File("standard input", "-"))]
    is_uri = bool(_URI.match(source))
    public = re.sub(r"\?.*", "", re.sub(r"://.*@", "://", source)) if is_uri else source
    has_secrets = public != source
    path = source
    try:
        if filesystem is None and is_uri:
            filesystem, path = fs.FileSystem.from_uri(source)
        elif filesystem is None:
            if _is_pipe(source):
                identity = "-" if source == "/dev/stdin" else os.path.realpath(source)
                return [(identity, File(_printable(source), source))]
            filesystem = fs.LocalFileSystem()
            path = os.path.join(os.getcwd(), os.path.expanduser(source)) if source else ""
            path = path.replace(os.sep, "/")
        found = list(_entries(filesystem, path)) if path else []
    except (OSError, ValueError, ImportError, pa.ArrowException) as error:
        # The error's own text may quote the URI.
        detail = type(error).__name__ if has_secrets else repr(str(error)[:200])
        raise InputError(f"{_printable(public)} cannot be opened: {detail}") from None
    if not found:
        raise InputError(f"no file matches {_printable(public) or 'an empty name'}")

    is_local = isinstance(filesystem, fs.LocalFileSystem)
    host = public.split("/")[:3] if is_uri else []
    return [
        (
            os.path.realpath(entry.path) if is_local else (*host, entry.path),
            File(
                _printable(_respelled(entry.path, path, public)),
                entry.path,
                filesystem,
                entry.size,
                has_secrets,
            ),
        )
        for entry in found
    ]


def _respelled(found: str, pattern: str, source: str) -> str:
    """A path that was found, starting as the user's source does: relative, or with its scheme."""
    given, resolved = source.rstrip("/").split("/"), pattern.rstrip("/").split("/")
    while given and resolved and given[-1] == resolved[-1]:
        del given[-1], resolved[-1]
    rest = found.split("/")[len(resolved) :]
    return "/".join(given + rest)


def _is_pipe(path: str) -> bool:
    if not os.path.exists(path):
        return False
    mode = os.stat(path).st_mode
    # These names mean something else in another process, even when a plain file is behind them.
    is_descriptor = path.startswith(("/dev/stdin", "/dev/fd/", "/proc/self/fd/"))
    return is_descriptor or not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))


def _entries(filesystem: fs.FileSystem, path: str) -> Iterator[fs.FileInfo]:
    entry = filesystem.get_file_info(path)
    if entry.type != fs.FileType.NotFound:
        yield from _files_under(filesystem, entry)
        return
    # The longest folder that exists is taken as written, even if its name has brackets.
    parts = path.rstrip("/").split("/")
    for fixed in reversed(range(len(parts))):
        if any(_WILDCARD.search(part) for part in parts[fixed:]):
            root = "/".join(parts[:fixed]) or ("/" if path.startswith("/") else "")
            folder = filesystem.get_file_info(root)
            if folder.type == fs.FileType.Directory or not root:
                yield from _matches(filesystem, folder, parts[fixed:])
                return


def _matches(
    filesystem: fs.FileSystem, entry: fs.FileInfo, pattern: list[str]
) -> Iterator[fs.FileInfo]:
    if not pattern:
        yield from _files_under(filesystem, entry)
    elif entry.type != fs.FileType.File:
        first, *rest = pattern
        if first == "**":
            yield from _matches(filesystem, entry, rest)
        for child in _children(filesystem, entry):
            is_named = first[:1] in "._" and fnmatchcase(child.base_name, first)
            if _is_bookkeeping(child) and not is_named:
                continue
            if first == "**":
                if rest:
                    yield from _matches(filesystem, child, pattern)
            elif child.base_name == first or fnmatchcase(child.base_name, first):
                yield from _matches(filesystem, child, rest)


def _files_under(filesystem: fs.FileSystem, entry: fs.FileInfo) -> Iterator[fs.FileInfo]:
    if entry.type != fs.FileType.Directory:
        yield entry
        return
    for child in _children(filesystem, entry):
        # Spark writes an empty text file for an empty partition.
        is_empty_part = child.size == 0 and re.fullmatch(r"part-.*\.(csv|json)", child.base_name)
        if not (_is_bookkeeping(child) or is_empty_part):
            yield from _files_under(filesystem, child)


def _children(filesystem: fs.FileSystem, folder: fs.FileInfo) -> list[fs.FileInfo]:
    children = filesystem.get_file_info(fs.FileSelector(folder.path))
    return sorted(children, key=lambda child: child.path)


def _is_bookkeeping(entry: fs.FileInfo) -> bool:
    """Hidden files, checksums, saved states, and what Spark leaves: _SUCCESS or _temporary/."""
    name = entry.base_name
    is_marker = name.startswith("_") and "=" not in name and "." not in name
    return is_marker or name.startswith(".") or name.endswith((".crc", ".scm"))


def _printable(name: str) -> str:
    return name if name.isprintable() else repr(name)
