"""Ctrl-C waits while counts are being changed, so that it cannot leave them half done."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # signal's own wrappers cost ten times as much
import threading
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_waiting: list[tuple[Any, ...]] = []


def _note(*interrupt: Any) -> None:
    _waiting.append(interrupt)


def uninterrupted(change: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @wraps(change)
    def run(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        handler = _signal.getsignal(_signal.SIGINT)
        is_main = threading.get_ident() == threading.main_thread().ident
        if handler is _note or not is_main or not callable(handler):
            return change(*arguments, **keywords)
        _signal.signal(_signal.SIGINT, _note)
        try:
            return change(*arguments, **keywords)
        finally:
            _signal.signal(_signal.SIGINT, handler)
            if _waiting:
                interrupt, _waiting[:] = _waiting[0], []
                handler(*interrupt)

    return run
