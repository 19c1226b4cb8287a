"""Writing a file so that a failure leaves the old one whole."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

_DESCRIPTOR = re.compile(r"/dev/std(?:out|(err))|/(?:dev|proc/self)/fd/([0-9]{1,9})")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete and on disk."""
    try:
        # A descriptor may lead to a file that is being appended to, which must keep its past.
        if named := _DESCRIPTOR.fullmatch(os.path.abspath(path)):
            with open(int(named[2] or (2 if named[1] else 1)), "wb", closefd=False) as stream:
                yield stream
        elif os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device
            with open(path, "wb") as stream:
                yield stream
        else:
            yield from _drafted(Path(path).resolve())
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def _drafted(target: Path) -> Iterator[BinaryIO]:
    draft = target.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        if draft.exists():
            draft.unlink()
