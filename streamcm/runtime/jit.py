"""Kernels: plain Python functions that Numba compiles once the work done repays it."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

# Seconds of uncompiled work to accept first. Importing Numba is most of the price.
_PATIENCE, _PATIENCE_WITH_NUMBA = 0.25, 0.02

mode = os.environ.get("STREAMCM_KERNELS", "auto")  # or "compile", or "interpret"
_imported_at = time.time()
_seconds_spent = 0.0
_compiling = threading.Lock()
_registered: set[Callable[..., Any]] = set()
# Kernels allocate nothing, so they need no reference counts (_nrt). Without those and checks for
# division by zero, loops over text run four times as fast.
_OPTIONS = {"error_model": "numpy", "_nrt": False}


class Kernel:
    """A loop over arrays that allocates none, with the plain functions that it calls.

    Compiled code checks no bounds, so a kernel checks each index that comes from data.
    """

    compiled: Callable[..., Any] | None = None

    def __init__(self, source: Callable[..., Any], *helpers: Callable[..., Any]) -> None:
        self._source, self._helpers = source, helpers
        self._seconds_spent = 0.0

    def choose(self, seconds: float) -> Callable[..., Any]:
        """The function to call for work that would take `seconds` interpreted."""
        if self.compiled is not None and mode != "interpret":
            return self.compiled
        return self.if_worthwhile(seconds) or self._interpreted

    def if_worthwhile(self, seconds: float) -> Callable[..., Any] | None:
        """The kernel, or None while work that takes `seconds` without it does not repay it."""
        global _seconds_spent
        if mode == "interpret":
            return self._interpreted
        if self.compiled is None:
            _seconds_spent += seconds
            self._seconds_spent += seconds
            numba_repaid = _seconds_spent > _PATIENCE or "numba" in sys.modules
            if mode == "compile" or (numba_repaid and self._seconds_spent > _PATIENCE_WITH_NUMBA):
                self._compile()
        return self.compiled

    def _interpreted(self, *arguments: Any) -> Any:
        with np.errstate(over="ignore"):  # hashes and range checks wrap on purpose
            return self._source(*arguments)

    def _compile(self) -> None:
        with _compiling:
            import numba
            from numba.extending import register_jitable

            if self.compiled is not None:
                return
            for helper in set(self._helpers) - _registered:
                # Inlining by LLVM, rather than by Numba, compiles many times sooner.
                register_jitable(forceinline=True, **_OPTIONS)(helper)
                _registered.add(helper)
            self.compiled = _cached(self._source) or numba.njit(nogil=True, **_OPTIONS)(
                self._source
            )


def _cached(source: Callable[..., Any]) -> Callable[..., Any] | None:
    """Numba watches only a kernel's own file, and not its helpers', but files it by its name."""
    import numba

    if (digest := _package_digest()) is None:
        return None
    source.__qualname__ = f"{source.__name__}.{digest}"
    try:
        compiled = numba.njit(nogil=True, cache=True, **_OPTIONS)(source)
    except RuntimeError:  # no folder for the cache can be written
        return None
    compiled.compile = partial(_despite_a_full_disk, compiled.compile)
    stem = Path(source.__code__.co_filename).stem
    for file in Path(compiled.stats.cache_path).glob(f"{stem}.{source.__name__}[.-]*.nb[ci]"):
        if digest not in file.name:
            with suppress(OSError):
                file.unlink()
    return compiled  # type: ignore[no-any-return]


@cache
def _package_digest() -> str | None:
    """Of all the source. None if it has changed since, and so may not be what is running."""
    import hashlib  # which small jobs never need

    digest = hashlib.sha256()
    try:
        for file in sorted(Path(__file__).parents[1].rglob("*.py")):
            digest.update(file.read_bytes())
            if file.stat().st_ctime > _imported_at:
                return None
    except OSError:
        return None
    return digest.hexdigest()[:16]


def _despite_a_full_disk(compile: Callable[[Any], Any], signature: Any) -> Any:
    """Numba keeps what it compiled before it writes the cache, so a second try finds it."""
    try:
        return compile(signature)
    except OSError:
        return compile(signature)


def kernel(*helpers: Callable[..., Any]) -> Callable[[Callable[..., Any]], Kernel]:
    return lambda source: Kernel(source, *helpers)


def expect_work(seconds: float) -> None:
    """Announce a job that will arrive in parts, so that its first part is already compiled."""
    global _seconds_spent
    _seconds_spent += seconds
