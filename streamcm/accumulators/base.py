"""What every state shares: merging, copying and saving."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Self

from streamcm.errors import InputError, shown

MOST_EVENTS = 2**62


class State(ABC):
    """Counts that add. Snapshots are states; so are accumulators."""

    __slots__ = ("__weakref__",)

    @abstractmethod
    def _copy(self) -> Self: ...

    @abstractmethod
    def _absorb(self, other: Any) -> None:
        """Add another state's counts, or raise and change nothing."""

    def __add__(self, other: State) -> Self:
        if not isinstance(other, State):
            return NotImplemented
        total = self._copy()
        total._absorb(other)
        return total

    def __radd__(self, other: int) -> Self:
        # sum() starts from 0.
        return self._copy() if type(other) is int and other == 0 else NotImplemented

    def __copy__(self) -> Self:
        return self._copy()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self._copy()

    def __reduce__(self) -> tuple[Any, ...]:
        from streamcm.storage.states import load

        return load, (self.to_bytes(),)

    def to_bytes(self) -> bytes:
        """The saved form, which `streamcm.load` reads."""
        from streamcm.storage.states import to_bytes

        return to_bytes(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state to a file. If that fails, an older file there stays whole."""
        from streamcm.storage.states import save

        save(self, path)


class Accumulator(State):
    """A state that changes in place."""

    __slots__ = ()

    def merge(self, other: State) -> Self:
        """Add another state's counts to this one, matching classes by value."""
        self._absorb(other)
        return self

    def __iadd__(self, other: State) -> Self:
        return self.merge(other)


def check_mergeable(ours: State, theirs: object, family: type | tuple[type, ...]) -> None:
    if not isinstance(theirs, family):
        raise InputError(f"cannot merge a {type(ours).__name__} with a {type(theirs).__name__}")


def check_same_settings(ours: Mapping[str, object], theirs: Mapping[str, object]) -> None:
    if ours == theirs:
        return
    differences = [
        f"{name}={shown(ours[name], 200)} with {name}={shown(theirs[name], 200)}"
        for name in ours
        if ours[name] != theirs[name]
    ]
    raise InputError(f"cannot merge unlike settings: {'; '.join(differences)}")


def check_room(events: int) -> None:
    if events > MOST_EVENTS:
        raise InputError(f"{events:,} events are more than the limit of 2**62")
