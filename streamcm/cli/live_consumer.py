"""What runs beside a consumer: its server, and the announcing of incidents."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Self

import click

from streamcm.cli.live import check_readable, exposition, live_page
from streamcm.cli.output import Output
from streamcm.counting.durations import microseconds
from streamcm.errors import InputError
from streamcm.integrations.server import Cached, Server
from streamcm.monitoring.expiry import latest_pane
from streamcm.sources.kafka.client import log

if TYPE_CHECKING:
    import pyarrow as pa

    from streamcm.sources.kafka.status import Status
    from streamcm.storage.sql.store import Store

_SAVES_A_LOOK, _LONGEST_PAUSE = 5, 60.0
_CAUGHT_UP_WITHIN = 2.0  # seconds of reading; a busy topic's lag is never quite 0


class Live:
    """Every worker sees the whole store. Only the holder of partition 0 speaks for it."""

    def __init__(
        self,
        output: Output,
        stop: threading.Event,
        *,
        listen: str | None,
        max_series: int,
        lateness: str,
        save_every: float,
        announces: bool,
    ) -> None:
        self._output, self._stop, self._listen = output, stop, listen
        self._max_series, self._lateness = max_series, microseconds(lateness, "--lateness") / 1e6
        self._pause = min(max(0.1, _SAVES_A_LOOK * save_every), _LONGEST_PAUSE)
        self._announces = announces
        self._latest: tuple[Store, Status, float] | None = None
        self._incidents = Cached(self._find_incidents, self._pause)
        self._look = Cached(self._announce, 0.0)
        self._collector: Any = None
        self._stack, self._is_over = ExitStack(), threading.Event()
        self._failure: Exception | None = None

    def __enter__(self) -> Self:
        if self._listen is not None:
            from streamcm.integrations.prometheus import check_max_series

            check_max_series(self._max_series)
            server = Server(
                self._listen,
                page=self._page,
                metrics=lambda: exposition(self._families),
                check=self._check,
            )
            click.echo(f"Serving on {self._stack.enter_context(server).url}", err=True)
        if self._output.rules:
            (thread := threading.Thread(target=self._watch, daemon=True)).start()
            self._stack.callback(thread.join)
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over.set()
        self._stack.close()
        if self._latest is not None:
            self._latest[0].close()  # a late viewer may have opened it again
        if self._failure is not None:
            raise self._failure

    def note(self, store: Store, status: Status) -> None:
        self._latest = store, status, time.time()

    def _started(self) -> tuple[Store, Status, float]:
        if self._latest is None:
            raise OSError("the consumer is starting")
        return self._latest

    def _check(self) -> None:
        store, status, _ = self._started()
        if status.trouble:
            raise OSError(status.trouble)
        check_readable(store.monitor(), self._output.metrics)
        self._incidents()

    def _page(self) -> str:
        return live_page(self._started()[0].monitor(), self._output.metrics, self._incidents())

    def _families(self) -> Iterator[Any]:
        from streamcm.integrations.prometheus import Collector, worker_families

        store, status, _ = self._started()
        yield from worker_families(status)
        if 0 in status.partitions:
            self._collector = self._collector or Collector(
                store, incidents=self._incidents, max_series=self._max_series
            )
            yield from self._collector.collect()

    def _find_incidents(self) -> pa.Table | None:
        """A window is over once every partition has been read to `lateness` past its end."""
        from streamcm.storage.sql.announcements import caught_up_at

        store, output = self._started()[0], self._output
        if not output.rules or (caught_up := caught_up_at(store)) is None:
            return None
        monitor = store.monitor()
        # The wall clock says nothing of a stream that runs ahead of it, such as a simulation.
        is_ahead = (latest_pane(monitor._counts) or 0) / 1e6 > time.time() + self._lateness
        now = None if is_ahead else datetime.fromtimestamp(max(caught_up - self._lateness, 0), UTC)
        budget = output.false_alarm_every
        return monitor.alerts(output.rules, false_alarm_every=budget, complete=False, now=now)

    def _watch(self) -> None:
        from streamcm.storage.sql.announcements import note_caught_up
        from streamcm.storage.sql.errors import StoreError

        told = None
        while not self._is_over.wait(self._pause):
            if self._latest is None:
                continue
            store, status, at = self._latest
            try:
                is_caught_up = status.lag <= status.rate * _CAUGHT_UP_WITHIN
                if status.partitions and is_caught_up and not status.trouble:
                    note_caught_up(store, status.partitions, at)
                if self._announces and 0 in status.partitions:
                    self._look()
                told = None
            except (InputError, StoreError) as error:  # later events or a later try may mend it
                if str(error) != told:
                    log.warning("alerts cannot be checked: %s", told := str(error))
            except Exception as error:  # to count on with nobody told of incidents would be worse
                self._failure = error
                self._stop.set()
                return

    def _announce(self) -> None:
        from streamcm.display.alerts import notice_lines
        from streamcm.monitoring.alerts.notices import notices
        from streamcm.storage.sql.announcements import announced, replace_announced

        store = self._started()[0]
        # Read before the counts, so that no older verdict can follow another worker's newer one.
        before = announced(store)
        if (incidents := self._find_incidents()) is None:
            return
        news = notices(incidents, before.incidents)
        lines = before.unsent + notice_lines(news)
        if lines and (saved := replace_announced(store, before, news.announced, lines)):
            click.echo("\n".join(lines))
            replace_announced(store, saved, saved.incidents, [])
