"""Python values to codes, deciding what each distinct value means only once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.codes.vocabulary import BAD
from streamcm.errors import InputError, RowError
from streamcm.inputs.labels import can_be_a_key

_PART = 8192  # objects that stay in the cache
_MOST_IN_A_BYTE = 256
# Keys after the real ones enlarge a dict, so that those rarely collide. No byte holds their code.
_PADDING = {f"\0{number}": -1 for number in range(1400)}
_MOST_STRAYS = 4096  # values to remember that are left out


class ValueCodes(dict[Any, int]):
    """Maps values to `resolve(value)`.

    A value that `resolve` refuses gets the code BAD, and so do new values after it, unseen:
    a column of scores or ids is refused quickly. The caller then raises `refusal` and calls
    `forget`. A missing value must get a code of its own, not a refusal.
    """

    def __init__(self, resolve: Callable[[Any], int]) -> None:
        self._resolve = resolve
        self._refused: InputError | None = None

    def __missing__(self, value: Any) -> int:
        if self._refused:
            return BAD
        try:
            code = self._resolve(value)
        except InputError as error:
            self._refused = error
            return BAD
        if can_be_a_key(value) and (code >= 0 or len(self) < _MOST_STRAYS):
            self[value] = code
        return code

    def one(self, value: Any, name: str) -> int:
        """A single value's code. A refusal is raised, naming the value's place."""
        try:
            code = self[value]
        except TypeError:  # something unhashable
            code = self.__missing__(value)
        if self._refused:
            error, self._refused = self._refused, None
            raise InputError(f"{name}: {error}")
        return code

    def refusal(self, codes: Array, column: str) -> RowError | None:
        """The error for the first refused row of the column just encoded, if any."""
        if self._refused is None:
            return None
        return RowError(str(self._refused), int((codes == BAD).argmax()), column)

    def forget(self) -> None:
        """Call when codes were taken back."""
        self.clear()
        self._refused = None

    def _sequence(self, values: Sequence[Any], out: Array) -> int:
        if len(values) <= _PART:
            return self._objects(values, out)
        known, lowest = {}, self._objects(values[:_PART], out[:_PART])
        if len(self) < _MOST_IN_A_BYTE:
            known = self | _PADDING | self
        for start in range(_PART, len(values), _PART):
            part, size = slice(start, start + _PART), len(self)
            lowest = min(lowest, self._objects(values[part], out[part], known))
            if size < len(self) < _MOST_IN_A_BYTE:
                known |= self
        return lowest

    def _objects(self, values: Sequence[Any], out: Array, known: Any = None) -> int:
        if 0 < len(self) < min(len(values), _MOST_IN_A_BYTE):
            # Where every value is known and has a small code, a plain dict is three times as fast.
            with suppress(KeyError, TypeError, ValueError):
                out[:] = np.frombuffer(
                    bytearray(itemgetter(*values)(known or dict(self))), np.uint8
                )
                return 0
        try:
            out[:] = np.fromiter(map(self.__getitem__, values), np.int32, len(values))
        except TypeError:  # something unhashable
            out[:] = [self.__missing__(value) for value in values]
        return int(out.min(initial=0))
