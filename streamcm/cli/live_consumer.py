"""What runs beside a consumer: its server, and the announcing of incidents."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Self

import click

from streamcm.analysis.alerts.notices import notices_of_judged
from streamcm.cli.live import Verdict, Views, judged, serving
from streamcm.cli.output import Output
from streamcm.counting.holder import table_in
from streamcm.display.alerts import notice_lines
from streamcm.errors import InputError
from streamcm.inputs.times.durations import microseconds
from streamcm.integrations.server import Cached
from streamcm.sources.kafka.client import log
from streamcm.storage.sql.errors import StoreError

if TYPE_CHECKING:
    from prometheus_client.metrics_core import Metric

    from streamcm.integrations.prometheus import Collector
    from streamcm.sources.kafka.status import Status
    from streamcm.storage.sql.store import Store

_SAVES_A_LOOK, _LONGEST_PAUSE = 5, 60.0


class Live:
    """Every worker sees the whole store. Only the one assigned partition 0 speaks for it."""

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
        self._latest: tuple[Store, Status] | None = None
        self._noted_at = -self._pause
        self._views = Views(
            lambda: self._started()[0].monitor(),
            lambda: self._started()[0].database.probe(),
            output.metrics,
            Cached(self._judge, self._pause),
        )
        self._look = Cached(self._announce, 0.0)
        self._collector: Collector | None = None
        self._stack, self._is_over = ExitStack(), threading.Event()
        self._failure: Exception | None = None

    def __enter__(self) -> Self:
        if self._listen is not None:
            from streamcm.integrations.prometheus import check_max_series

            check_max_series(self._max_series)
            server = serving(self._listen, self._views, self._families, self._check)
            self._stack.enter_context(server)
        if self._output.rules and self._announces:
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
        """On the worker's thread, which has just found in the store all that `status` tells of."""
        from streamcm.storage.sql.announcements import note_caught_up

        self._latest = store, status
        is_due = time.monotonic() - self._noted_at >= self._pause
        if self._output.rules and is_due and status.caught_up_at is not None:
            self._noted_at = time.monotonic()
            note_caught_up(store, status.partitions, status.caught_up_at)

    def _started(self) -> tuple[Store, Status]:
        if self._latest is None:
            raise OSError("the consumer is starting")
        return self._latest

    def _check(self) -> list[str]:
        if trouble := self._started()[1].trouble:
            raise OSError(trouble)
        return self._views.health()

    def _families(self) -> Iterator[Metric]:
        from streamcm.integrations.prometheus import Collector, worker_families

        store, status = self._started()
        yield from worker_families(status)
        if 0 in status.assigned:
            self._collector = self._collector or Collector(
                store,
                incidents=self._views.incidents,
                max_series=self._max_series,
                **self._output.estimating.for_collector(self._output.metrics),
            )
            yield from self._views.families(self._collector)

    def _judge(self) -> Verdict:
        """A window is over once every partition has been read to `lateness` past its end."""
        from streamcm.storage.sql.announcements import caught_up_at

        store, output = self._started()[0], self._output
        if not output.rules or (caught_up := caught_up_at(store)) is None:
            return Verdict(None, {})
        monitor = store.monitor()
        # The wall clock says nothing of a stream that runs ahead of it, such as a simulation.
        is_ahead = (table_in(monitor).latest_pane() or 0) / 1e6 > time.time() + self._lateness
        now = None if is_ahead else datetime.fromtimestamp(max(caught_up - self._lateness, 0), UTC)
        return judged(
            monitor,
            output.rules,
            output.false_alarm_every,
            complete=False,
            now=now,
            reference=output.estimating.reference,
        )

    def _watch(self) -> None:
        told: list[str] = []
        while not self._is_over.wait(self._pause):
            if self._latest is None or 0 not in self._latest[1].assigned:
                continue
            try:
                causes = self._look()
            except (InputError, StoreError) as error:  # later events or a later try may mend it
                causes = [f"alerts cannot be checked: {error}"]
            except Exception as error:  # to count on with nobody told of incidents would be worse
                self._failure = error
                self._stop.set()
                return
            for cause in causes:
                if cause not in told:
                    log.warning("%s", cause)
            told = causes

    def _announce(self) -> list[str]:
        """Returns why some rules cannot be judged."""
        from streamcm.storage.sql.announcements import announced, replace_announced

        store = self._started()[0]
        # Read before the counts, so that no older verdict can follow another worker's newer one.
        before = announced(store)
        incidents, unjudged = verdict = self._judge()
        if incidents is not None:
            news = notices_of_judged(incidents, unjudged, before.incidents)
            lines = before.unsent + notice_lines(news)
            if lines and (saved := replace_announced(store, before, news.announced, lines)):
                click.echo("\n".join(lines))
                replace_announced(store, saved, saved.incidents, [])
        return list(verdict.causes.values())
