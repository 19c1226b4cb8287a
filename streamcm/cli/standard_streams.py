"""Standard streams that were closed before the command started, or that stop taking output."""

from __future__ import annotations

import errno
import io
import os
import sys


class _ClosedOutput(io.FileIO):
    def write(self, data: object) -> int:
        raise OSError(errno.EBADF, "it is closed", "standard output")


def stand_in_for_closed() -> None:
    """Closed input is empty and messages are dropped, but results must not be lost in silence.

    Each stand-in takes the lowest free descriptor, which is the closed one. Otherwise the next
    file to be opened would, and would get whatever a library prints.
    """
    if sys.stdin is None:
        sys.stdin = open(os.devnull)  # noqa: SIM115
    if sys.stdout is None:
        unwritable = _ClosedOutput(os.open(os.devnull, os.O_RDONLY), "w")
        sys.stdout = io.TextIOWrapper(unwritable, write_through=True)
    if sys.stderr is None:
        sys.stderr = open(os.devnull, "w", errors="replace")  # noqa: SIM115


def drop_unwritable_output() -> None:
    """Python would try it again at exit, and report that failure too."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
