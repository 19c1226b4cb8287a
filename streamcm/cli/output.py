"""Results to standard output or a file, and messages to standard error."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click
import numpy as np
import pyarrow as pa

from streamcm.accumulators.monitor import Monitor
from streamcm.cli import checks
from streamcm.cli.options import estimate_flags, flags, labels_of, option, switch
from streamcm.cli.states import Estimating, single_state_results
from streamcm.counting.holder import Holder, table_in
from streamcm.display import tables
from streamcm.display.alerts import alert_records, alerts_text
from streamcm.display.figures import check_plot_path, save_figure
from streamcm.display.notes import is_join, notes_on
from streamcm.display.report import matrix_of
from streamcm.display.text import visible
from streamcm.errors import InputError, import_extra, shown
from streamcm.inputs.arrow import to_arrow
from streamcm.metrics.catalog import SCORE_METRICS
from streamcm.metrics.question import is_average
from streamcm.query.view import boundary, complete_part
from streamcm.runtime.atomic import replacing

FORMATS = ("table", "json", "csv", "parquet")
_MOST_CLASSES_IN_JSON = 100

output_flags = flags(
    option("--metric", "metrics", metavar="NAME", multiple=True, help="Such as macro_f1."),
    option("--interval", metavar="LEVEL", type=float, help="Add intervals, such as at 0.95."),
    option("--average-over", metavar="A,B,...", help="The classes of micro_f1 and the like."),
    estimate_flags,
    switch("--per-class", help="A row for each class."),
    switch("--cumulative", help="Running totals, up to each window's end."),
    click.option("--format", type=click.Choice(FORMATS, case_sensitive=False), help="Of results."),
    option("--output", "-o", metavar="FILE", help="Write the results here."),
    option("--plot", metavar="FILE", help="Draw the metrics by window and slice, or the matrix."),
    option("--heatmap", metavar="FILE", help="Draw the matrix."),
    option("--html", metavar="FILE", help="Write a report that opens offline."),
    checks.limit_flags,
    checks.budget_flag,
)


@dataclass
class Output:
    estimating: Estimating
    metrics: tuple[str, ...]
    interval: float | None
    average_over: str | None
    per_class: bool
    cumulative: bool
    format: str | None
    output: str | None
    plot: str | None
    heatmap: str | None
    html: str | None
    fail_under: tuple[str, ...]
    fail_over: tuple[str, ...]
    false_alarm_every: float

    def __post_init__(self) -> None:
        suffix = Path(self.output or "").suffix.lower()[1:]
        if self.format is None and suffix not in (*FORMATS, "txt", ""):
            raise InputError(f"results cannot be a .{suffix} file; give --format, such as csv")
        self.format = self.format or (suffix if suffix in FORMATS else "table")
        if self.format == "parquet" and self.output is None and sys.stdout.isatty():
            raise InputError("Parquet is not for a terminal: give --output FILE")
        check_folder(self.output)
        check_folder(self.html)
        check_not_an_input(self.estimating.files, self.output, self.html)
        if self.html:
            import_extra("plotly", "html")
        for picture in filter(None, (self.plot, self.heatmap)):
            check_plot_path(picture)
        self.chosen = labels_of(self.average_over)
        self.limits = checks.limits_from(self.fail_under, self.fail_over)
        self.rules = checks.configured_rules()

    @property
    def needs_no_curves(self) -> bool:
        asked = {*self.metrics, *(limit.metric for limit in self.limits)}
        may_use_scores = self.html or self.rules or self.estimating.is_asked
        return bool(self.metrics) and not (asked & SCORE_METRICS.keys() or may_use_scores)

    def check(self, empty: Monitor) -> None:
        """Ask an empty monitor everything, so that a mistyped name does not cost a whole run."""
        self.results(empty)
        self._breaches(empty, {})
        self._incidents(empty, {})

    def results(self, state: Holder, **query: Any) -> pa.Table:
        self.estimating.check_suits(state)
        query |= self.estimating.keywords
        return self._table(state, self.metrics or None, self.interval, query, self.chosen)

    def show(self, state: Holder, table: pa.Table, **query: Any) -> None:
        """Write everything that was asked for. Exits with 1 if a limit or an alert says so."""
        failures, incidents = self._breaches(state, query), self._incidents(state, query)
        self._draw(state, table, query)
        if self.html:
            from streamcm.display.html_report import html_report

            asked: dict[str, Any] = query | ({"average_over": self.chosen} if self.chosen else {})
            page = html_report(state, metrics=self.metrics or None, incidents=incidents, **asked)
            write(page, self.html)
        write(self._formatted(state, table, incidents, query), self.output)

        notes = notes_on(state, len(table), self.chosen)
        if incidents is not None:
            notes += alerts_text(incidents).splitlines()
            if firing := incidents["resolved_at"].null_count:
                failures.append(f"{firing:,} of the alerts {'is' if firing == 1 else 'are'} firing")
        for note in notes:
            click.echo(visible(note), err=True)
        checks.fail_if_any(failures)

    def _table(
        self, state: Holder, metrics: Any, level: float | None, query: Any, chosen: Any
    ) -> pa.Table:
        if isinstance(state, Monitor):
            options: Any = {"per_class": self.per_class, "cumulative": self.cumulative}
            return state.results(metrics, interval=level, average_over=chosen, **options, **query)
        if query or self.cumulative or self.rules:
            raise InputError(f"this is a {type(state).__name__}, which has no windows or slices")
        return single_state_results(state, metrics, self.per_class, level, chosen)

    def _breaches(self, state: Holder, query: dict[str, Any]) -> list[str]:
        if not self.limits:
            return []
        names = [limit.metric for limit in self.limits]
        chosen = self.chosen if self.per_class or any(map(is_average, names)) else None
        table = self._table(complete_part(state)[0], names, None, query, chosen)
        if "unlabelled" in table.column_names:  # a row that has no label yet cannot fail
            judged = table.select([n for n in ("n", "unobserved") if n in table.column_names])
            table = table.filter(to_arrow(np.any([events.to_numpy() for events in judged], axis=0)))
        return list(checks.breaches(table, self.limits))

    def _incidents(self, state: Any, query: dict[str, Any]) -> pa.Table | None:
        if not self.rules:
            return None
        asked: dict[str, Any] = {name: query[name] for name in ("by", "where") if name in query}
        window = query.get("window") or state.settings.window  # whose zone the range is in
        for name in query.keys() & {"start", "end"}:
            micros = boundary(table_in(state), query[name], name, window) or 0
            asked[name] = datetime.fromtimestamp(micros / 1e6, UTC)
        return state.alerts(
            self.rules,
            false_alarm_every=self.false_alarm_every,
            reference=self.estimating.reference,
            **asked,
        )

    def _draw(self, state: Holder, table: pa.Table, query: dict[str, Any]) -> None:
        if self.plot and (self.estimating.is_asked or not _is_one_row(table)):
            from streamcm.display.timeline import results_timeline

            save_figure(lambda figure: results_timeline(table, figure=figure), self.plot)
        elif self.plot:
            frozen = _snapshot(state, query)
            if frozen.settings.score and frozen.threshold is None:
                save_figure(lambda figure: frozen.plot(figure=figure), self.plot)
            else:
                _draw_matrix(frozen, self.plot)
        if self.heatmap:
            _draw_matrix(_snapshot(state, query), self.heatmap)

    def _formatted(
        self, state: Any, table: pa.Table, incidents: pa.Table | None, query: dict[str, Any]
    ) -> str | bytes:
        if self.format == "parquet":
            sink = pa.BufferOutputStream()
            tables.write_parquet(table, sink)
            return bytes(sink.getvalue())
        if self.format == "csv":
            return tables.as_csv(table)
        if self.format == "table":
            asks_more = self.metrics or self.interval or self.chosen or self.estimating.is_asked
            if asks_more or not _is_one_row(table):
                return tables.as_text(table)
            return str(_snapshot(state, query).report())
        more: dict[str, Any] = {}
        matrix = matrix_of(_snapshot(state, query)) if _is_one_row(table) else None
        if matrix is not None and len(matrix.labels) <= _MOST_CLASSES_IN_JSON:
            more |= {"labels": matrix.labels, "matrix": matrix.to_numpy().tolist()}
        if is_join(state):
            more |= {"label_tally": state.label_tally, "join_tally": state.join_tally}
        if incidents is not None:
            more["alerts"] = alert_records(incidents)
        return tables.as_json(table, state.tally, **more)


def write(results: str | bytes, path: str | None) -> None:
    if isinstance(results, str):
        if path is None and sys.stdout.isatty():
            results = "\n".join(map(visible, results.splitlines()))
        results = f"{results}\n".encode()
    if path is None:
        # Past the buffer, which would fail again at exit. A raw write may take only a part.
        sys.stdout.flush()
        raw, rest = getattr(sys.stdout.buffer, "raw", sys.stdout.buffer), memoryview(results)
        while rest:
            rest = rest[raw.write(rest) or 0 :]
    else:
        with replacing(path) as file:
            file.write(results)


def check_folder(path: str | None) -> None:
    """Fail before a long run rather than after it."""
    if path is not None and (os.path.isdir(path) or not Path(path).absolute().parent.is_dir()):
        cause = "it is a folder" if os.path.isdir(path) else "its folder does not exist"
        raise InputError(f"cannot write {shown(path, 300)}: {cause}")


def check_not_an_input(inputs: tuple[str, ...], *outputs: str | None) -> None:
    for output in filter(None, outputs):
        if os.path.isfile(output) and any(
            os.path.exists(path) and os.path.samefile(path, output) for path in inputs
        ):
            raise InputError(f"{shown(output, 300)} is an input, and would be overwritten")


def _is_one_row(table: pa.Table) -> bool:
    return bool(table.column_names[0] == "n")


def _snapshot(state: Holder, query: dict[str, Any]) -> Any:
    return state.snapshot(
        **{name: query[name] for name in ("start", "end", "where") if name in query}
    )


def _draw_matrix(frozen: Any, path: str) -> None:
    matrix = matrix_of(frozen)
    if matrix is None:
        raise InputError("a heatmap needs one predicted class an event: --pred, or a --threshold")
    save_figure(lambda figure: matrix.plot(figure=figure), path)
