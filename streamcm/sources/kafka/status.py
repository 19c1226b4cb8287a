"""How a worker is doing."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from streamcm.sources.kafka.client import Secrets, Unavailable, log


@dataclass(frozen=True)
class Status:
    """One worker's own figures. The store has the whole group's counts."""

    group: str
    partitions: tuple[int, ...]
    lag: float  # offsets not yet read in all `assigned`, over both topics of a join; NaN if unknown
    rate: float  # messages a second, since the last status
    messages: int  # read by this worker, counting again those that it had to read again
    rejected: int
    trouble: str | None  # what it is waiting out, such as a broker that does not answer
    warnings: tuple[str, ...] = ()  # about columns that no message of this run has had
    assigned: tuple[int, ...] = ()  # `partitions`, and those that it cannot read for now
    caught_up_at: float | None = None  # all that `assigned` held at this Unix time is saved


class Troubles:
    """Failures that may pass, by activity or partition. Each is told once, not at every retry."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._open: dict[str | int, tuple[float, str]] = {}

    @property
    def oldest(self) -> str | None:
        return min(self._open.values())[1] if self._open else None

    def note(self, subject: str | int, cause: object) -> None:
        text = self._secrets.hidden(cause)
        if subject not in self._open and all(text != told for _, told in self._open.values()):
            log.warning("%s; trying again", text)
        self._open[subject] = self._open.get(subject, (time.monotonic(),))[0], text

    def clear(self, subject: str | int) -> None:
        if self._open.pop(subject, None) and not self._open:
            log.info("working again")

    def keep_only_partitions(self, partitions: Collection[int]) -> None:
        for subject in [s for s in self._open if isinstance(s, int) and s not in partitions]:
            self.clear(subject)

    @contextmanager
    def noting(self, subject: str, *kinds: type[Exception]) -> Iterator[None]:
        try:
            yield
        except kinds as error:
            self.note(subject, error)
        else:
            self.clear(subject)

    def give_up_after(self, seconds: float) -> None:
        if self._open and time.monotonic() - min(self._open.values())[0] >= seconds:
            raise Unavailable(f"gave up after {seconds:g} s: {self.oldest}")
