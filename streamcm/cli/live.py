"""What `serve` and `consume --listen` share."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from streamcm.cli.options import option
from streamcm.monitoring.monitor import Monitor
from streamcm.monitoring.single_state import single_state_results

if TYPE_CHECKING:
    import pyarrow as pa

_REFRESH_SECONDS = 10

series_flag = option(
    "--max-series",
    metavar="N",
    type=int,
    default=10_000,
    help="Past so many Prometheus series, pool slices and classes. 10,000 by default.",
)


def live_page(state: Any, metrics: Sequence[str], incidents: pa.Table | None) -> str:
    from streamcm.display.html_report import html_report

    return html_report(
        state, metrics=metrics or None, incidents=incidents, refresh=_REFRESH_SECONDS
    )


def check_readable(state: Any, metrics: Sequence[str]) -> None:
    """Raises if the page could not be made, as when a stray class leaves recall undefined."""
    if isinstance(state, Monitor):
        state._reading().check(metrics or None, False)
    elif metrics:
        single_state_results(state, metrics, per_class=False)


def exposition(collect: Callable[[], Any]) -> bytes:
    from prometheus_client import generate_latest

    return generate_latest(SimpleNamespace(collect=collect))


@contextmanager
def stop_on_signals() -> Iterator[threading.Event]:
    stop = threading.Event()

    def request_stop(number: int, _: Any) -> None:
        signal.signal(number, signal.SIG_DFL)  # a second one does not wait, and loses nothing
        # The interrupted code may hold the event's lock.
        threading.Thread(target=stop.set).start()

    usual = {n: signal.signal(n, request_stop) for n in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield stop
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
