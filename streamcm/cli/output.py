"""Results to standard output or a file, and messages to standard error."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import pyarrow as pa

from streamcm.atomic import replacing
from streamcm.cli.options import flags, option, switch
from streamcm.display import tables
from streamcm.display.figures import check_plot_path, save_figure
from streamcm.display.text import visible
from streamcm.errors import InputError, shown
from streamcm.monitoring.monitor import Monitor
from streamcm.monitoring.single_state import single_state_results

_FORMATS = ("table", "json", "csv", "parquet")
_MOST_CLASSES_IN_JSON = 100

output_flags = flags(
    option("--metric", "metrics", metavar="NAME", multiple=True, help="Such as macro_f1."),
    switch("--per-class", help="A row for each class."),
    switch("--cumulative", help="Running totals, up to each window's end."),
    click.option("--format", type=click.Choice(_FORMATS, case_sensitive=False), help="Of results."),
    option("--output", "-o", metavar="FILE", help="Write the results here."),
    option("--plot", metavar="FILE", help="Draw the metrics by window and slice, or the matrix."),
    option("--heatmap", metavar="FILE", help="Draw the matrix."),
)


@dataclass
class Output:
    metrics: tuple[str, ...]
    per_class: bool
    cumulative: bool
    format: str | None
    output: str | None
    plot: str | None
    heatmap: str | None

    def __post_init__(self) -> None:
        suffix = Path(self.output or "").suffix.lower()[1:]
        self.format = self.format or (suffix if suffix in _FORMATS else "table")
        if self.format == "parquet" and self.output is None and sys.stdout.isatty():
            raise InputError("Parquet is not for a terminal: give --output FILE")
        check_folder(self.output)
        for picture in filter(None, (self.plot, self.heatmap)):
            check_plot_path(picture)

    def results(self, state: Any, **query: Any) -> pa.Table:
        metrics = self.metrics or None
        if isinstance(state, Monitor):
            return state.results(
                metrics, per_class=self.per_class, cumulative=self.cumulative, **query
            )
        if query or self.cumulative:
            raise InputError(f"this is a {type(state).__name__}, which has no windows or slices")
        return single_state_results(state, metrics, self.per_class)

    def show(self, state: Any, table: pa.Table, **query: Any) -> None:
        def snapshot() -> Any:
            chosen = {name: query[name] for name in ("start", "end", "where") if name in query}
            return state.snapshot(**chosen)

        tally, is_one_row = state.tally, table.column_names[0] == "n"
        if self.plot and not is_one_row:
            from streamcm.display.timeline import results_timeline

            save_figure(lambda figure: results_timeline(table, figure=figure), self.plot)
        for path in filter(None, (is_one_row and self.plot, self.heatmap)):
            save_figure(lambda figure: snapshot().plot(figure=figure), path)

        if self.format == "parquet":
            sink = pa.BufferOutputStream()
            tables.write_parquet(table, sink)
            self._write(sink.getvalue().to_pybytes())
        elif self.format == "json":
            self._write(tables.as_json(table, tally, **(_matrix(snapshot()) if is_one_row else {})))
        elif self.format == "csv":
            self._write(tables.as_csv(table))
        else:
            is_report = is_one_row and not self.metrics
            self._write(snapshot().report() if is_report else tables.as_text(table))
        if tally["counted"] != tally["received"] or not tally["counted"]:
            click.echo(tables.tally_line(tally), err=True)

    def _write(self, results: str | bytes) -> None:
        if isinstance(results, str):
            if self.output is None and sys.stdout.isatty():
                results = "\n".join(map(visible, results.splitlines()))
            results = f"{results}\n".encode()
        if self.output is None:
            click.echo(results, nl=False)
        else:
            with replacing(self.output) as file:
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


def _matrix(snapshot: Any) -> dict[str, Any]:
    if len(snapshot.labels) > _MOST_CLASSES_IN_JSON:
        return {}
    return {"labels": snapshot.labels, "matrix": snapshot.to_numpy().tolist()}
