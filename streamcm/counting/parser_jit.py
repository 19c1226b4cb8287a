"""Kernels that parse text, which are made of many small helpers and allocate nothing."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from streamcm.counting.jit import Kernel

# Inlining by LLVM, rather than by Numba, compiles such code many times sooner. Without reference
# counts (_nrt) and checks for division by zero, it also runs four times as fast.
_OPTIONS = {"error_model": "numpy", "_nrt": False}
_compiling = threading.Lock()
_registered: set[Callable[..., Any]] = set()


class _ParserKernel(Kernel):
    def _compile(self) -> None:
        with _compiling:
            import numba
            from numba.extending import register_jitable

            if self.compiled is not None:
                return
            for helper in set(self._helpers) - _registered:
                register_jitable(forceinline=True, **_OPTIONS)(helper)
                _registered.add(helper)
            try:
                self.compiled = numba.njit(nogil=True, cache=True, **_OPTIONS)(self._source)
            except RuntimeError:  # no folder for the cache can be written
                self.compiled = numba.njit(nogil=True, **_OPTIONS)(self._source)


def parser_kernel(*helpers: Callable[..., Any]) -> Callable[[Callable[..., Any]], Kernel]:
    return lambda source: _ParserKernel(source, *helpers)
