"""`streamcm serve`: a state in, a page and Prometheus series out."""

from __future__ import annotations

import os
import threading
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import click

from streamcm.cli import checks
from streamcm.cli.config import config_option
from streamcm.cli.live import check_readable, exposition, live_page, series_flag, stop_on_signals
from streamcm.cli.options import label_of, option, positive_flag
from streamcm.cli.positive import load_with_positive
from streamcm.errors import InputError
from streamcm.integrations.server import DEFAULT_ADDRESS, Cached, Server
from streamcm.monitoring.monitor import Monitor
from streamcm.storage.sql.locations import is_store

if TYPE_CHECKING:
    import pyarrow as pa


@click.command("serve")
@click.argument("state")
@option(
    "--listen", metavar="HOST:PORT", default=DEFAULT_ADDRESS, help=f"{DEFAULT_ADDRESS} by default."
)
@option("--metric", "metrics", metavar="NAME", multiple=True, help="For the page. Repeatable.")
@positive_flag
@series_flag
@checks.budget_flag
@config_option
def command(
    state: str,
    listen: str,
    metrics: tuple[str, ...],
    positive: str | None,
    max_series: int,
    false_alarm_every: float,
) -> None:
    """Serve a saved state or a store: a report at /, with /metrics and /health."""
    from streamcm.integrations.prometheus import Collector

    rules = checks.configured_rules()
    with ExitStack() as stack:
        source: Any
        if is_live := is_store(state):
            from streamcm.storage.sql.store import Store

            source = stack.enter_context(Store(state, positive=positive and label_of(positive)))
            read = source.monitor
        else:
            source = read = _SavedFile(state, positive)

        def find_incidents() -> pa.Table | None:
            if not rules:
                return None
            if not isinstance(found := read(), Monitor):
                raise InputError(f"this is a {type(found).__name__}, and alerts need windows")
            complete = False if is_live else None
            return found.alerts(rules, false_alarm_every=false_alarm_every, complete=complete)

        def check() -> None:
            incidents()
            check_readable(read(), metrics)

        incidents = Cached(find_incidents, 1.0)
        check()  # a mistyped name is told now, and not to the first viewer
        collector = Collector(source, incidents=incidents, max_series=max_series)
        stop = stack.enter_context(stop_on_signals())
        server = Server(
            listen,
            page=lambda: live_page(read(), metrics, incidents()),
            metrics=lambda: exposition(collector.collect),
            check=check,
        )
        click.echo(f"Serving on {stack.enter_context(server).url}", err=True)
        while not stop.wait(0.5):  # an endless wait is deaf to Ctrl-C on Windows
            pass


class _SavedFile:
    """Gives the state that the file holds now."""

    def __init__(self, path: str, positive: str | None) -> None:
        self._path, self._positive, self._lock = path, positive, threading.Lock()
        self._version: tuple[int, ...] = ()

    def __call__(self) -> Any:
        with self._lock:
            status = os.stat(self._path)
            if (version := (status.st_ino, status.st_mtime_ns, status.st_size)) != self._version:
                self._state, self._version = load_with_positive(self._path, self._positive), version
            return self._state
