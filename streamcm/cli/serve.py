"""`streamcm serve`: a state in, a page and Prometheus series out."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import click

from streamcm.accumulators.monitor import Monitor
from streamcm.cli import checks
from streamcm.cli.config import config_option
from streamcm.cli.live import (
    Verdict,
    Views,
    answerable,
    judged,
    series_flag,
    serving,
    stop_on_signals,
)
from streamcm.cli.options import estimate_flags, label_of, option, positive_flag
from streamcm.cli.states import Estimating, load_with_positive
from streamcm.counting.holder import Holder
from streamcm.errors import InputError
from streamcm.integrations.server import DEFAULT_ADDRESS, Cached
from streamcm.storage.sql.locations import is_store


@click.command("serve")
@click.argument("state")
@option(
    "--listen", metavar="HOST:PORT", default=DEFAULT_ADDRESS, help=f"{DEFAULT_ADDRESS} by default."
)
@option("--metric", "metrics", metavar="NAME", multiple=True, help="For the page and estimates.")
@estimate_flags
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
    **given: Any,
) -> None:
    """Serve a saved state or a store: a report at /, with /metrics and /health."""
    from streamcm.integrations.prometheus import Collector

    rules, estimating = checks.configured_rules(), Estimating.taken_from(given)
    with ExitStack() as stack:
        source: Any
        if is_live := is_store(state):
            from streamcm.storage.sql.store import Store

            source = stack.enter_context(Store(state, positive=positive and label_of(positive)))
            read, probe = source.monitor, source.database.probe
        else:
            source = read = _SavedFile(state, positive)
            probe = source.version

        def judge() -> Verdict:
            if not rules:
                return Verdict(None, {})
            complete = False if is_live else None
            return judged(
                _windowed(read()),
                rules,
                false_alarm_every,
                complete=complete,
                reference=estimating.reference,
            )

        _check_names(source if is_live else read(), metrics, rules, false_alarm_every, estimating)
        views = Views(read, probe, metrics, Cached(judge, 1.0))
        warnings = views.health()
        collector = Collector(
            source,
            incidents=views.incidents,
            max_series=max_series,
            **estimating.for_collector(metrics),
        )
        stop = stack.enter_context(stop_on_signals())
        stack.enter_context(serving(listen, views, lambda: views.families(collector), views.health))
        for warning in warnings:
            click.echo(f"Warning: {warning}", err=True)
        while not stop.wait(0.5):  # an endless wait is deaf to Ctrl-C on Windows
            pass


def _check_names(
    state: Any, metrics: Sequence[str], rules: list[Any], budget: float, estimating: Estimating
) -> None:
    """What fails with no events at all is a mistake, to tell now and not to the first viewer."""
    if not state.settings.is_alone:
        state = Monitor(**state.settings.as_keywords())
    estimating.check_suits(state)
    if estimating.is_asked:
        state.results(metrics or None, **estimating.keywords)
    if rules:
        _windowed(state).alerts(rules, false_alarm_every=budget, reference=estimating.reference)
    if causes := answerable(state, metrics)[1]:
        raise InputError(causes[0])


def _windowed(state: Holder) -> Monitor:
    if not isinstance(state, Monitor):
        raise InputError(f"this is a {type(state).__name__}, and alerts need windows")
    return state


class _SavedFile:
    """Gives the state that the file holds now."""

    def __init__(self, path: str, positive: str | None) -> None:
        self._path, self._positive, self._lock = path, positive, threading.Lock()
        self._version: tuple[int, ...] = ()

    def version(self) -> tuple[int, ...]:
        status = os.stat(self._path)
        return status.st_ino, status.st_mtime_ns, status.st_size

    def __call__(self) -> Any:
        with self._lock:
            if (version := self.version()) != self._version:
                self._state, self._version = load_with_positive(self._path, self._positive), version
            return self._state
