"""What `serve` and `consume --listen` share."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from streamcm.accumulators.monitor import Monitor
from streamcm.cli.options import option
from streamcm.cli.states import single_state_results
from streamcm.counting.holder import Holder
from streamcm.display.alerts import unestimated
from streamcm.display.text import visible
from streamcm.errors import InputError, shown
from streamcm.integrations.server import Cached, Server
from streamcm.query.view import reading_of

if TYPE_CHECKING:
    import pyarrow as pa
    from prometheus_client.metrics_core import Metric

    from streamcm.analysis.alerts.rules import Rule
    from streamcm.integrations.prometheus import Collector

_REFRESH_SECONDS = 10

series_flag = option(
    "--max-series",
    metavar="N",
    type=int,
    default=10_000,
    help="Past so many Prometheus series, pool slices and classes. 10,000 by default.",
)


class Verdict(NamedTuple):
    incidents: pa.Table | None
    unjudged: dict[str, str]  # by a rule's title, why it cannot be judged

    @property
    def causes(self) -> dict[str, str]:
        """Those, and the rules that lack an estimate for the latest window."""
        return self.unjudged | ({} if self.incidents is None else unestimated(self.incidents))


def judged(monitor: Monitor, rules: Sequence[Rule], budget: float, **when: Any) -> Verdict:
    """The incidents of those rules that can be judged, each with its usual share of `budget`."""
    try:
        return Verdict(monitor.alerts(rules, false_alarm_every=budget, **when), {})
    except InputError:
        causes = {
            rule.title: f"the alert {shown(rule.title)} cannot be judged: {cause}"
            for rule in rules
            if (cause := _refusal(partial(monitor.alerts, rule, **when)))
        }
    if not (rest := [rule for rule in rules if rule.title not in causes]):
        return Verdict(None, causes)
    budget *= len(rules) / len(rest)
    return Verdict(monitor.alerts(rest, false_alarm_every=budget, **when), causes)


def answerable(state: Holder, metrics: Sequence[str]) -> tuple[list[str], list[str]]:
    """The metrics that suit the classes so far, and why the others do not."""
    ask: Callable[[Sequence[str] | None, bool], object]
    ask = (
        partial(single_state_results, state) if state.settings.is_alone else reading_of(state).check
    )
    ask(None, False)  # what spoils every metric is a failure of the state
    causes = {name: _refusal(partial(ask, [name], False)) for name in metrics}
    return [name for name in causes if not causes[name]], list(filter(None, causes.values()))


def _refusal(ask: Callable[[], object]) -> str | None:
    try:
        ask()
    except InputError as error:
        return str(error)
    return None


class Views:
    """The page, health and alerts of a state. A question that it cannot answer spares the rest.

    `probe` quickly raises if the state is gone, and its answer changes if it may be damaged.
    """

    def __init__(
        self,
        read: Callable[[], Holder],
        probe: Callable[[], object],
        metrics: Sequence[str],
        verdict: Callable[[], Verdict],
    ) -> None:
        self._read, self._metrics, self._verdict = read, metrics, verdict
        self.health = Cached(lambda: self._answerable(read())[1], 0.5, Cached(probe, 0.5))

    def page(self) -> str:
        from streamcm.display.html_report import html_report

        metrics, notices = self._answerable(state := self._read())
        return html_report(
            state,
            metrics=metrics or None,
            incidents=self.incidents(),
            notices=notices,
            refresh=_REFRESH_SECONDS,
        )

    def incidents(self) -> pa.Table | None:
        return self._verdict().incidents

    def families(self, collector: Collector) -> Iterator[Metric]:
        from prometheus_client.metrics_core import GaugeMetricFamily

        yield from collector.collect()
        meaning = "1 for each rule that the classes so far do not suit, or that lacks an estimate."
        unjudged = GaugeMetricFamily("streamcm_alert_unjudged", meaning, labels=["alert"])
        with suppress(InputError, OSError):  # the collector has told of those
            for title in self._verdict().causes:
                unjudged.add_metric([title], 1)
        yield unjudged

    def _answerable(self, state: Holder) -> tuple[list[str], list[str]]:
        metrics, causes = answerable(state, self._metrics)
        return metrics, list(map(visible, [*causes, *self._verdict().causes.values()]))


@contextmanager
def serving(
    listen: str,
    views: Views,
    collect: Callable[[], Iterator[Metric]],
    check: Callable[[], list[str]],
) -> Iterator[None]:
    from prometheus_client import generate_latest

    metrics = partial(generate_latest, SimpleNamespace(collect=collect))
    with Server(listen, page=views.page, metrics=metrics, check=check) as server:
        click.echo(f"Serving on {server.url}", err=True)
        yield


@contextmanager
def stop_on_signals() -> Iterator[threading.Event]:
    stop = threading.Event()

    def request_stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # a second one does not wait, and loses nothing
        # The interrupted code may hold the event's lock.
        threading.Thread(target=stop.set).start()

    usual = {n: signal.signal(n, request_stop) for n in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield stop
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
