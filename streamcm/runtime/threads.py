"""Spreading work that releases the GIL over the cores."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TypeVar

from streamcm.errors import InputError, shown

# Single events are counted without a lock, in steps that the GIL keeps whole.
HAS_GIL = getattr(sys, "_is_gil_enabled", lambda: True)()

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_count() -> int:
    """STREAMCM_THREADS, or the cores that this process may use."""
    setting = os.environ.get("STREAMCM_THREADS")
    if not setting:
        affinity = getattr(os, "sched_getaffinity", None)
        return len(affinity(0)) if affinity else os.cpu_count() or 1
    if not setting.isdecimal() or int(setting) < 1:
        raise InputError(f"STREAMCM_THREADS must be a positive number, not {shown(setting)}")
    return int(setting)


def shares(rows: int, smallest: int) -> list[slice]:
    """Cut `rows` into one share a thread, none under `smallest` unless it is the only one."""
    parts = max(1, min(thread_count(), rows // smallest))
    return [slice(*ends) for ends in pairwise(rows * part // parts for part in range(parts + 1))]


def in_threads(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Do the items side by side, and raise the earliest one's error.

    No pool outlives the call, so a process can fork afterwards. `ThreadPoolExecutor` would refuse
    the work once the main thread has ended.
    """
    results: dict[int, Result] = {}
    errors: dict[int, Exception] = {}

    def run(index: int) -> None:
        try:
            results[index] = work(items[index])
        except Exception as error:
            errors[index] = error

    others = [threading.Thread(target=run, args=(i,), daemon=True) for i in range(1, len(items))]
    for thread in others:
        thread.start()
    run(0)
    for thread in others:
        thread.join()
    if errors:
        raise errors[min(errors)]
    return [results[index] for index in range(len(items))]


def all_in_threads(work: Callable[[Item], Result | None], items: Sequence[Item]) -> list[Result]:
    """As `in_threads`, but with no results at all if the work on any item gives None."""
    results = [result for result in in_threads(work, items) if result is not None]
    return results if len(results) == len(items) else []
