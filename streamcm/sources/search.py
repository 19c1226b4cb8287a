"""From paths, globs, directories and URIs to the files that they name."""

from __future__ import annotations

import os
import posixpath
import re
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

import pyarrow as pa
from pyarrow import fs

from streamcm.errors import InputError
from streamcm.sources.formats import EXTENSIONS
from streamcm.sources.locations import File, Source
from streamcm.sources.table_folders import DELTA, SPARK, Tables

_SHEET = re.compile(rf"(.*\.(?:{EXTENSIONS['xlsx']}))#(.+)", re.IGNORECASE)
_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_WILDCARD = re.compile(r"[*?[]")


def find_files(sources: Source | Iterable[Source], filesystem: object = None) -> list[File]:
    """Every file that the sources name, once each, in order."""
    if isinstance(sources, str | os.PathLike):
        sources = [sources]
    if hasattr(sources, "columns"):
        raise InputError("evaluate reads files; give a table to Monitor(...).update_many")
    if filesystem is not None and not isinstance(filesystem, fs.FileSystem):
        filesystem = fs.PyFileSystem(fs.FSSpecHandler(filesystem))
    search = _Search(filesystem)
    for source in sources:
        search.add(os.fspath(source))
    return search.files()


@dataclass
class _Table:
    """A table with a log, and those of its files that the sources matched."""

    kind: str | None
    folder: File
    is_named: bool = False  # as a folder
    parts: dict[str, File] = field(default_factory=dict)  # by their own names
    by_pattern: bool = False

    def resolved(self) -> File:
        """The whole table, or one of its files if just that was asked for by name."""
        from streamcm.sources.delta_files import current_files

        name = self.folder.name
        if len(self.parts) == 1 and not (self.is_named or self.by_pattern):
            return next(iter(self.parts.values()))
        if self.kind != DELTA:
            raise InputError(
                f"{name} is an Apache {self.kind} table, whose files may hold rows that were "
                "deleted or replaced. Its log cannot be read here, so export the table as Parquet"
            )
        if self.folder.delta_uri is None:
            raise InputError(
                f"{name} is a Delta table, which deltalake opens by itself: give a path or a "
                "plain URI without filesystem=, and put any credentials in the environment"
            )
        if self.is_named or current_files(self.folder) <= self.parts.keys():
            return self.folder
        raise InputError(
            f"{self.parts[min(self.parts)].name} is part of the Delta table {name}, whose log says "
            "which rows count. Name the table's folder, and slice it with by= (--by)"
        )


class _Search:
    def __init__(self, filesystem: fs.FileSystem | None) -> None:
        self._filesystem = filesystem
        self._usual = Tables(filesystem or fs.LocalFileSystem())
        self._files: dict[object, File] = {}
        self._tables: dict[object, _Table] = {}

    def files(self) -> list[File]:
        if not (files := [*self._files.values(), *(t.resolved() for t in self._tables.values())]):
            raise InputError("no files were given, or none that a Spark stream has committed")
        return files

    def add(self, source: str) -> None:
        is_uri = bool(_URI.match(source))
        if source == "-" or (self._filesystem is None and not is_uri and _is_pipe(source)):
            name = "standard input" if source == "-" else _printable(source)
            identity = "-" if source in ("-", "/dev/stdin") else os.path.realpath(source)
            self._files.setdefault(identity, File(name, source))
            return
        named = None if os.path.exists(source) else _SHEET.fullmatch(source)
        source, sheet = named.groups() if named else (source, None)
        public = re.sub(r"\?.*", "", re.sub(r"://.*@", "://", source)) if is_uri else source
        try:
            tables, path = self._located(source, is_uri)
            found = [e for top in _entries(tables.filesystem, path) for e in _under(tables, top)]
            host = "/".join(public.split("/")[:3]) if is_uri else ""
            for entry in found:
                name = _printable(_respelled(entry.path, path, public))
                file = File(
                    name, entry.path, tables.filesystem, entry.size, public != source, sheet
                )
                self._keep(file, entry, tables, host, is_spelled_out=entry.path == path)
        except (OSError, ValueError, KeyError, ImportError, pa.ArrowException) as error:
            # The error's own text may quote the URI.
            detail = type(error).__name__ if public != source else repr(str(error)[:200])
            raise InputError(f"{_printable(public)} cannot be opened: {detail}") from None
        if not found:
            raise InputError(f"no file matches {_printable(public) or 'an empty name'}")

    def _located(self, source: str, is_uri: bool) -> tuple[Tables, str]:
        if self._filesystem is not None:
            return self._usual, source
        if is_uri:
            filesystem, path = fs.FileSystem.from_uri(source)
            return Tables(filesystem), path
        path = os.path.join(os.getcwd(), os.path.expanduser(source)) if source else ""
        return self._usual, path.replace(os.sep, "/")

    def _keep(
        self, file: File, entry: fs.FileInfo, tables: Tables, host: str, *, is_spelled_out: bool
    ) -> None:
        """Note a file, a table's folder, or a file of a table."""
        is_local = isinstance(file.filesystem, fs.LocalFileSystem)
        is_folder = entry.type == fs.FileType.Directory
        folder = file.path if is_folder else tables.around(file.path)
        is_plain = folder is None or tables.kind(folder) == SPARK
        path = file.path if folder is None or is_plain else folder
        identity = os.path.realpath(path) if is_local else (host, path), file.sheet
        if is_plain:
            if folder is None or tables.is_committed(folder, entry.base_name):
                self._files.setdefault(identity, file)
            return
        if identity not in self._tables:
            depth = 0 if is_folder else posixpath.normpath(file.path).count("/") - path.count("/")
            name = file.name.rsplit("/", depth)[0] if file.name.count("/") >= depth else path
            is_plain_uri = "://" in name and self._filesystem is None and not file.has_secrets
            uri = path if is_local else name if is_plain_uri else None
            whole = replace(file, name=name, path=f"{path}/", size=None, delta_uri=uri)
            self._tables[identity] = _Table(tables.kind(path), whole)
        table = self._tables[identity]
        table.is_named |= is_folder
        table.by_pattern |= not is_spelled_out
        table.parts[entry.base_name] = file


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
    """The files and folders that a path or a pattern names."""
    if not path:
        return
    entry = filesystem.get_file_info(path)
    if entry.type != fs.FileType.NotFound:
        yield entry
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
        yield entry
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


def _under(tables: Tables, entry: fs.FileInfo) -> Iterator[fs.FileInfo]:
    """The files at or below an entry, with just its folder for a table that has its own reader."""
    if entry.type != fs.FileType.Directory:
        yield entry
        return
    folder, children = entry.path.rstrip("/"), _children(tables.filesystem, entry)
    if tables.kind(folder, {child.base_name for child in children}) not in (None, SPARK):
        yield fs.FileInfo(folder, entry.type)
        return
    for child in children:
        # Spark writes an empty text file for an empty partition.
        is_empty_part = child.size == 0 and re.fullmatch(r"part-.*\.(csv|json)", child.base_name)
        if not (_is_bookkeeping(child) or is_empty_part):
            yield from _under(tables, child)


def _children(filesystem: fs.FileSystem, folder: fs.FileInfo) -> list[fs.FileInfo]:
    children = filesystem.get_file_info(fs.FileSelector(folder.path))
    return sorted(children, key=lambda child: child.path)


def _is_bookkeeping(entry: fs.FileInfo) -> bool:
    """Hidden files, Excel's locks, checksums, saved states, and Spark's _SUCCESS or _temporary/."""
    name = entry.base_name
    is_marker = name.startswith("_") and "=" not in name and "." not in name
    return is_marker or name.startswith((".", "~$")) or name.endswith((".crc", ".scm"))


def _printable(name: str) -> str:
    return name if name.isprintable() else repr(name)
