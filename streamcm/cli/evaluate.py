"""`streamcm evaluate`: files in, metrics out."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from typing import Any

import click

from streamcm.accumulators.monitor import Monitor
from streamcm.cli.config import config_option
from streamcm.cli.options import (
    counting_flags,
    join_flags,
    option,
    reading_flags,
    take_join,
    take_reading,
    take_settings,
)
from streamcm.cli.output import Output, check_folder, check_not_an_input, output_flags
from streamcm.cli.states import Estimating, check_positive_occurs
from streamcm.errors import InputError, import_extra, shown
from streamcm.sources.evaluate import evaluate
from streamcm.sources.pieces import Progress


@click.command("evaluate")
@click.argument("files", nargs=-1)
@counting_flags
@option("--truth", metavar="FILE", multiple=True, help="Labels, to join to the rows by --id.")
@join_flags
@output_flags
@option("--save", metavar="FILE", help="Save the counts, for merge and report.")
@reading_flags
@option("--scheduler", metavar="ADDRESS", help="Count on this Dask cluster.")
@config_option
def command(
    files: tuple[str, ...],
    truth: tuple[str, ...],
    save: str | None,
    scheduler: str | None,
    **given: Any,
) -> None:
    """Count the predictions in files, globs or folders, or from standard input.

    CSV, JSON, Parquet, Arrow, Excel and NumPy files are read, compressed or not, and Delta tables.
    """
    estimating = Estimating.taken_from(given)
    settings = take_settings(given, estimating.truth)
    join, reading = take_join(given), take_reading(given)
    if join and not truth:
        raise InputError(f"--{next(iter(join)).replace('_', '-')} belongs to --truth FILE")
    output = Output(estimating, **given)
    check_folder(save)
    check_not_an_input(files + truth + estimating.files, save, output.output, output.html)
    if settings["threshold"] is not None and not save and output.needs_no_curves:
        settings["curves"] = False
    output.check(Monitor(**settings))  # a mistyped metric should not cost a whole run
    if not files and sys.stdin.isatty():
        raise InputError("name the files to read, or pipe predictions to standard input")
    with _cluster(scheduler) as executor, _progress_bar() as progress:
        monitor = evaluate(
            files or "-",
            truth=truth or None,
            truth_optional=settings["true"] == estimating.truth,
            executor=executor,
            progress=progress,
            **reading,
            **settings,
            **join,
        )
    table = output.results(monitor)
    if save:
        monitor.save(save)
    else:  # a shard may well lack a class
        check_positive_occurs(monitor)
    output.show(monitor, table)


@contextmanager
def _cluster(address: str | None) -> Iterator[Any]:
    if address is None:
        yield None
        return
    try:
        client = import_extra("distributed", "dask").Client(address)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {shown(address)}: {error}") from None
    with client:
        yield client


@contextmanager
def _progress_bar() -> Iterator[Progress | None]:
    if not sys.stderr.isatty():
        yield None
        return
    with ExitStack() as stack:
        bars: list[Any] = []

        def advance(size: int, total: int | None) -> None:
            if not bars:  # only now is the total known
                bar = click.progressbar(
                    count(), total, label="Counting", file=sys.stderr, show_pos=total is None
                )
                bars.append(stack.enter_context(bar))
            bars[0].update(size)

        yield advance
