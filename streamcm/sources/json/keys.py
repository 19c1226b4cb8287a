"""Finding the keys of JSON Lines, any of which may be absent from most rows."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice

from streamcm.errors import InputError, shown
from streamcm.sources.columns import Path, find, no_such_column
from streamcm.sources.encodings import HAS_ZERO_BYTES
from streamcm.sources.locations import File

_SAMPLE_LINES = 100
_DEEPEST = 32


class Keys:
    """The paths of the requested names, learned from blocks of lines as they pass."""

    def __init__(self, file: File, names: Iterable[str], first_paths: Iterable[Path] = ()) -> None:
        self.file = file
        self.paths: dict[str, Path] = {}
        self._names = list(names)
        # What a folder supplies is looked for in the first rows only.
        self.missing = [name for name in self._names if file.folder_key(name) is None]
        self._first_paths, self._start = list(first_paths), b""
        self._match(self._first_paths, self._names)

    def learn(self, data: bytes) -> None:
        if not self._first_paths:
            self._start = self._start or data[:30]
            self._first_paths = first_paths_in(data)
            self._match(self._first_paths, self._names)
        lowered = data.lower() if self.missing else b""
        for name in list(self.missing):
            for line in _lines_that_may_hold(name, data, lowered):
                self._match(list(_paths_in(line)), [name])
                if name in self.paths:
                    break

    def may_be_in_another_case(self, data: bytes) -> bool:
        lowered = data.lower()
        return any(lowered.count(key.lower()) > data.count(key) for key in self._spellings())

    def respelled(self, line: bytes) -> bytes:
        """A line with each key that it has only in another letter case spelled as it was first."""
        for key in self._spellings():
            if key not in line:
                other = re.escape(key) + rb"(?=\s*:)"
                line = re.sub(other, key.replace(b"\\", rb"\\"), line, flags=re.IGNORECASE)
        return line

    def _spellings(self) -> set[bytes]:
        keys = (key for path in self.paths.values() for key in path)
        return {f'"{key}"'.encode(errors="replace") for key in keys}

    def error(self, name: str) -> InputError:
        if not self._start:
            return InputError(f"{self.file.name} is an empty array")
        if b"\0" in self._start:
            return InputError(f"{self.file.name} {HAS_ZERO_BYTES}")
        if not self._first_paths:
            return InputError(
                f"{self.file.name} is not JSON Lines, with one object on each line, "
                f"nor an array of objects: it begins {shown(self._start.decode(errors='replace'))}"
            )
        keys = [(key,) for key in self.file.folder_values]
        return no_such_column(name, [*self._first_paths, *keys], self.file.name)

    def _match(self, paths: list[Path], names: list[str]) -> None:
        for name in names:
            if name not in self.paths and (path := find(name, paths, self.file.name)):
                self.paths[name] = path
        self.missing = [name for name in self.missing if name not in self.paths]


def first_paths_in(data: bytes) -> list[Path]:
    sample = islice(re.finditer(rb"[^\n]+", data), _SAMPLE_LINES)
    return list({path: 0 for line in sample for path in _paths_in(line[0])})


def _lines_that_may_hold(name: str, data: bytes, lowered: bytes) -> Iterator[bytes]:
    # Only the name's plain ending is sure to be spelled in the file as it is here.
    ending = re.split(r"[^a-z0-9_-]", name.strip().lower())[-1].encode()
    is_whole = ending and name.isascii()
    before = rb"(?<![a-z0-9_-]%b)" % ending if is_whole else b""
    pattern = re.compile(ending + before + rb' *"\s*:')
    end = 0
    while key := pattern.search(lowered, end):
        end = data.index(b"\n", key.start()) + 1
        yield data[data.rfind(b"\n", 0, key.start()) + 1 : end]


def _paths_in(line: bytes) -> Iterator[Path]:
    try:
        return _paths_under(json.loads(line.decode("utf-8-sig", "replace")), ())
    except (ValueError, RecursionError):
        return iter(())


def _paths_under(value: object, parent: Path) -> Iterator[Path]:
    if isinstance(value, dict) and len(parent) < _DEEPEST:
        for key, child in value.items():
            yield (*parent, key)
            yield from _paths_under(child, (*parent, key))
