"""`streamcm consume`: Kafka topics in, a state that is always up to date out."""

from __future__ import annotations

import logging
import math
import shutil
import sys
import time
from typing import TYPE_CHECKING, Any

import click

from streamcm.accumulators.monitor import Monitor
from streamcm.cli.config import config_option, section
from streamcm.cli.live import answerable, series_flag, stop_on_signals
from streamcm.cli.live_consumer import Live
from streamcm.cli.options import (
    counting_flags,
    join_flags,
    option,
    switch,
    take_join,
    take_settings,
)
from streamcm.cli.output import Output, check_not_an_input, output_flags
from streamcm.cli.states import Estimating
from streamcm.display.tables import metric_columns
from streamcm.display.text import clipped, counted, metric_text, visible
from streamcm.errors import InputError
from streamcm.integrations.newest import newest_estimates
from streamcm.sources.kafka.client import RECORD_TIME, log
from streamcm.sources.kafka.consumer import FORMATS, consume

if TYPE_CHECKING:
    from streamcm.sources.kafka.status import Status
    from streamcm.storage.sql.store import Store

_LOG_EVERY = 10.0  # seconds between status lines that are not on a terminal
_OWN = (
    *("brokers", "topic", "state", "truth_topic", "horizon", "group"),
    *("until_end", "accept_gaps", "save_every", "timeout"),
)


@click.command("consume")
@option("--brokers", metavar="HOST:PORT,...", required=True, help="Where Kafka is.")
@option("--topic", metavar="T", required=True, help="The predictions, with or without truth.")
@option("--state", metavar="FILE|URL", required=True, help="An SQLite file or a PostgreSQL URL.")
@counting_flags
@option("--truth-topic", metavar="T", help="Labels, to join to the predictions by --id.")
@join_flags
@option("--horizon", metavar="LENGTH", help="Forget ids after this long.")
@click.option("--input-format", type=click.Choice(FORMATS), default="json", help="Of messages.")
@option("--registry", metavar="URL", help="The Schema Registry, for Avro.")
@option("--group", metavar="ID", help="Instead of the state's own consumer group.")
@switch("--until-end", help="Read what the topics hold now, show the results and exit.")
@switch("--accept-gaps", help="Go on where messages were deleted before they were read.")
@option("--save-every", metavar="SECONDS", type=float, default=1.0, help="1 by default.")
@option("--timeout", metavar="SECONDS", type=float, default=20.0, help="To wait for a server.")
@option("--listen", metavar="HOST:PORT", help="Serve a report, /metrics and /health.")
@series_flag
@option("--lateness", metavar="LENGTH", default="1m", help="Alerts wait so long after a window.")
@output_flags
@config_option
def command(input_format: str, registry: str | None, **given: Any) -> None:
    """Count the predictions in a Kafka topic, each exactly once.

    Without --time, windows follow the records' timestamps. Run the same command several times
    to share the work. SIGTERM or Ctrl-C saves and leaves the group. Incidents of the
    [[alerts]] in --config go to standard output, a line of JSON each.
    """
    time_column = given["time"]  # unlike a file, a topic always has times
    given["time"] = RECORD_TIME if given["window"] else None
    estimating = Estimating.taken_from(given)
    settings = take_settings(given, estimating.truth)
    settings["time"] = time_column or settings["time"]
    own = {name: given.pop(name) for name in _OWN} | take_join(given)
    watching = {name: given.pop(name) for name in ("listen", "max_series", "lateness")}
    output = Output(estimating, **given)
    check_not_an_input((own["state"],), output.output, output.html)
    output.check(Monitor(**settings))  # a mistyped metric should not cost a whole run
    # A run that ends has its results on standard output, and its incidents among them.
    watching |= {"save_every": own["save_every"], "announces": not own["until_end"]}
    warnings: list[str] = []

    def repeat_warnings() -> None:
        for warning in warnings:
            click.echo(visible(f"Warning: {warning}"), err=True)

    click.get_current_context().call_on_close(repeat_warnings)  # last, however the run ends
    with (
        stop_on_signals() as stop,
        _StatusLine(output.metrics, estimating) as status_line,
        Live(output, stop, **watching) as live,
    ):

        def on_save(store: Store, status: Status) -> None:
            warnings[:] = status.warnings
            live.note(store, status)
            status_line.show(store, status)

        store = consume(
            **own,
            **settings,
            format=input_format,
            client=section("kafka"),
            registry=section("registry") | ({"url": registry} if registry else {}),
            stop=stop,
            on_save=on_save,
        )
    if store is not None and own["until_end"] and not stop.is_set():
        monitor = store.monitor()
        output.show(monitor, output.results(monitor))
    elif own["until_end"]:
        raise click.ClickException("stopped before the end; run the same command to go on")


class _StatusLine(logging.Handler):
    """One line that a terminal redraws, with warnings above it."""

    def __init__(self, metrics: tuple[str, ...], estimating: Estimating) -> None:
        super().__init__()
        self._estimating = estimating
        self._metrics, self._is_terminal = list(metrics), sys.stderr.isatty()
        self._clear = "\r\x1b[K" if self._is_terminal else ""
        self._due = self._last_cost = 0.0
        self._messages = 0

    def __enter__(self) -> _StatusLine:
        log.addHandler(self)
        log.setLevel(logging.INFO)
        return self

    def __exit__(self, *_: object) -> None:
        log.removeHandler(self)
        if self._is_terminal and self._due:
            click.echo(err=True)

    def emit(self, record: logging.LogRecord) -> None:
        click.echo(self._clear + visible(record.getMessage()), err=True)

    def show(self, store: Store, status: Status) -> None:
        is_first = status.messages and not self._messages
        self._messages = status.messages
        if (started := time.monotonic()) < self._due and not is_first:
            return
        parts = [
            f"{status.rate:,.0f} messages/s",
            "lag unknown" if math.isnan(status.lag) else f"lag {status.lag:,}",
            counted(len(status.partitions), "partition"),
            *([f"{status.rejected:,} rejected"] if status.rejected else []),
            *([f"waiting: {status.trouble}"] if status.trouble else []),
            _current_window(store, self._metrics, self._estimating),
        ]
        line = visible(" | ".join(parts))
        if self._is_terminal:
            line = clipped(line, shutil.get_terminal_size().columns - 1)
        click.echo(self._clear + line, err=True, nl=not self._is_terminal)
        # However large the state, reading it for this line takes a small share of the time.
        pause = 0.0 if self._is_terminal else _LOG_EVERY
        cost = time.monotonic() - started
        self._due = started + max(pause, 20 * min(cost, self._last_cost))
        self._last_cost = cost


def _current_window(store: Store, metrics: list[str], estimating: Estimating) -> str:
    try:
        # Estimates learn from earlier windows.
        monitor = store.monitor(last=None if estimating.is_asked else 1)
        metrics, causes = answerable(monitor, metrics)
        if estimating.is_asked:
            table = newest_estimates(monitor, metrics or None, estimating.reference, by=[])
            names = [f"{name}_estimate" for name in metric_columns(table)]
            keys = [name for name in table.column_names if name in ("window_start", "n")]
            table = table.select([*keys, "unlabelled", *names])
        else:
            table = monitor.results(metrics or None, by=[])
        rows = table.to_pylist()
    except InputError as error:
        return str(error)
    if not rows:
        return "nothing counted yet"
    # Of the sliding windows that hold the newest pane, the first is the full one.
    window = store.settings.window
    row = rows[-min(len(rows), window.span if window else 1)]
    start = row.get("window_start")
    numbers = {name: value for name, value in row.items() if type(value) in (int, float)}
    values = [f"{k} {metric_text(v) if type(v) is float else f'{v:,}'}" for k, v in numbers.items()]
    period = f"{start:%Y-%m-%d %H:%M:%S}" if start else "all time"
    return " | ".join([f"{period}: {', '.join(values)}", *causes])
