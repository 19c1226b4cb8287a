"""The join of predictions and late labels, for programs that have no log to read."""

from __future__ import annotations

import os
import random
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

from streamcm.accumulators.monitor import Monitor
from streamcm.errors import InputError
from streamcm.inputs.tables import batch_columns
from streamcm.join.screening import Absent
from streamcm.storage.sql.errors import Fenced
from streamcm.storage.sql.store import Partition, Store

if TYPE_CHECKING:
    import pyarrow as pa

_PARTITION = "direct"
_MOST_TURNS = 12


class LateLabels:
    """Predictions now and their labels later, in either order, joined by id on disk.

        joined = LateLabels("fraud.db", id="payment", true="fraud", pred="flagged")
        joined.add_predictions([{"payment": 7, "flagged": 1}])
        joined.add_labels([{"payment": 7, "fraud": 1}])
        joined.results(["recall"])

    The keywords are `Store`'s. Each call is saved, whole or not at all, before it returns, and
    is safe to repeat. A bad row refuses its batch, unless `bad_rows="skip"`.
    """

    def __init__(self, location: str | os.PathLike[str], **keywords: Any) -> None:
        if keywords.get("true") is not None and keywords.get("id") is None:
            raise InputError("name the column by which labels meet their predictions with id=")
        self.store = Store(location, **keywords)
        if self.store.join is None:
            self.store.close()
            raise InputError(f"the store {self.store.name} was made without id=, so joins nothing")
        self._lock = threading.Lock()

    def add_predictions(self, batch: object) -> None:
        """Take a table, a dict of columns or a list of events, as `Monitor.update_many` does."""
        columns = self._columns(batch, self.store.columns)
        self._saved(lambda part: part.add(columns))

    def add_labels(self, batch: object) -> None:
        """Take labels. Without `truth_time`, a later label for an id replaces an earlier one."""
        columns = self._columns(batch, self.store.label_columns)
        self._saved(lambda part: part.add_labels(columns))

    def caught_up(self) -> None:
        """Say that all that is known so far has been added: defaults and the horizon apply now."""
        self._saved(lambda part: {}, caught_up=True)

    def monitor(self, start: object = None, *, last: int | None = None) -> Monitor:
        """The counts as they stand, to read, plot, merge or save."""
        return self.store.monitor(start, last=last)

    def results(self, metrics: str | Sequence[str] | None = None, **query: Any) -> pa.Table:
        """As `Monitor.results`."""
        return self.monitor().results(metrics, **query)

    def alerts(self, rules: Any, **options: Any) -> pa.Table:
        """As `Monitor.alerts`."""
        return self.monitor().alerts(rules, **options)

    def snapshot(self, *span: Any, **query: Any) -> Any:
        """As `Monitor.snapshot`."""
        return self.monitor().snapshot(*span, **query)

    @property
    def tally(self) -> dict[str, int]:
        """The predictions received, those counted, and the rest by reason."""
        return self.monitor().tally

    @property
    def label_tally(self) -> dict[str, int]:
        """The same for the labels."""
        return self.store.label_status().tally

    def close(self) -> None:
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _columns(self, batch: object, names: Sequence[str]) -> dict[str, Any]:
        """A key that no event has is taken for a mistake in its name."""
        settings = self.store.settings
        required = (
            {*names} - {*settings.by, *settings.marks} if settings.bad_rows == "raise" else ()
        )
        return batch_columns(batch, names, required, settings.probabilities)

    def _saved(self, add: Callable[[Partition], dict[int, str]], caught_up: bool = False) -> None:
        if any(name != _PARTITION for name in self.store.offsets()):
            raise InputError(
                f"the store {self.store.name} is filled from a log, whose partitions each hold "
                "their own ids: send predictions and labels through that log"
            )
        with self._lock:
            for turn in range(_MOST_TURNS):
                try:
                    return self._try(add, caught_up)
                except Fenced:  # by another program, which should get time to finish
                    time.sleep(random.SystemRandom().uniform(0, 0.02 * 2**turn))
            self._try(add, caught_up)

    def _try(self, add: Callable[[Partition], dict[int, str]], caught_up: bool) -> None:
        part = self.store.claim(_PARTITION)  # afresh, so that nothing stays of a refused batch
        for row, cause in add(part).items():
            if self.store.settings.bad_rows == "raise" and not isinstance(cause, Absent):
                raise InputError(f"position {row}, {cause}")
        part.save({}, labels_caught_up=caught_up)
