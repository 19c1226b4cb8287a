"""Files to a monitor: cut them into pieces, count each share apart, and merge."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any

from streamcm.accumulators.monitor import Monitor, take_over
from streamcm.counting.holder import held, holding, table_in
from streamcm.counting.settings import Settings
from streamcm.counting.table import Table
from streamcm.errors import InputError, RowError
from streamcm.kinds.tables import new_table
from streamcm.runtime.jit import expect_work
from streamcm.runtime.threads import thread_count
from streamcm.sources.files import Piece, plan
from streamcm.sources.locations import Source
from streamcm.sources.pieces import Batch, Dialect, Progress, reporter
from streamcm.sources.strays import refuse_strays

_LARGEST_TASK = 256 << 20  # bytes


def evaluate(
    sources: Source | Iterable[Source],
    *,
    truth: Source | Iterable[Source] | None = None,
    truth_optional: bool = False,
    executor: Any = None,
    format: str | None = None,
    encoding: str | None = None,
    multiline: bool | None = None,
    row_names: bool = False,
    filesystem: Any = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Monitor:
    """Count files, globs or directories of predictions. The keywords are `Monitor`'s.

    truth:      files of labels, joined by the column `id=`; see `Store` for the other keywords.
    truth_optional: a file that lacks the column `true` is unlabelled, and not a mistake.
    executor:   a `concurrent.futures.Executor` or a Dask client; by default, a thread a core.
    format:     "csv", "jsonl", "json", "parquet", "arrow", "xlsx" or "npy", if it does not show.
    encoding:   of text files that are not UTF-8, UTF-16, UTF-32 or Windows-1252.
    multiline:  whether a quote in a CSV file joins lines that look like rows of their own.
    row_names:  whether CSV rows with one field more than their header begin with a name.
    filesystem: a pyarrow filesystem in which to look for the paths.
    progress:   called with the bytes just read, and the bytes in all if that is known.
    """
    dialect = Dialect(format, encoding, multiline, row_names)
    if truth is not None:
        if executor is not None:
            raise InputError("truth= joins on this machine's disk, so it takes no executor=")
        from streamcm.sources.truth_files import evaluate_joined

        reading: Any = {"dialect": dialect, "filesystem": filesystem, "progress": progress}
        return evaluate_joined(sources, truth, **reading, **settings)
    if settings.get("id") is not None:
        raise InputError("id= joins predictions with labels, so it needs truth= (--truth)")
    checked = Settings.checked(**settings)
    pieces = plan(
        sources,
        checked.columns,
        numbers=checked.number_columns,
        dialect=dialect,
        skip_malformed=checked.bad_rows == "skip",
        filesystem=filesystem,
        counted_by=checked,
        optional=(checked.true,) if truth_optional else (),
    )
    report = reporter(progress, pieces)
    monitor = holding(Monitor, new_table(checked))
    if files := [piece for piece in pieces if not piece.local]:
        partials = (
            _on_threads(checked, files, report)
            if executor is None
            else _on_executor(checked, files, report, executor)
        )
        take_over(monitor, _tree_merged(partials))
    # A pipe may never end, so it goes straight to the monitor, where keep= bounds its memory.
    for piece in pieces:
        for batch in piece.batches() if piece.local else ():
            with held(monitor, exactly=False) as table:
                _count_batch(table, piece, batch)
            report(batch.progress)
    refuse_strays(monitor, pieces, pieces)
    return monitor


def _on_threads(
    settings: Settings, pieces: list[Piece], report: Callable[[int], None]
) -> Iterator[Table]:
    stop = threading.Event()

    def after_batch(size: int) -> None:
        if stop.is_set():
            raise InterruptedError
        report(size)

    threads = thread_count()
    expect_work(sum(piece.size or 0 for piece in pieces) * 3e-9)
    with ThreadPoolExecutor(threads) as pool:
        try:
            tasks = _tasks(pieces, threads)
            yield from _in_order(
                lambda t: pool.submit(_count, settings, t, after_batch), tasks, 2 * threads
            )
        finally:
            stop.set()


def _on_executor(
    settings: Settings, pieces: list[Piece], report: Callable[[int], None], executor: Any
) -> Iterator[Table]:
    if hasattr(executor, "get_executor"):
        workers = sum(executor.nthreads().values())
        executor = executor.get_executor(pure=False)
    elif isinstance(executor, Executor):
        workers = getattr(executor, "_max_workers", 16)
    else:
        raise InputError("executor must be a concurrent.futures.Executor or a Dask client")
    tasks = _tasks(pieces, 4 * max(workers, 1))
    done = _in_order(
        lambda t: executor.submit(_count_elsewhere, settings, t), tasks, 2 * workers + 2
    )
    for task, partial in zip(tasks, done, strict=True):
        report(sum(piece.size or 0 for piece in task))
        yield table_in(partial)


def _count_elsewhere(settings: Settings, pieces: Sequence[Piece]) -> Monitor:
    """A monitor travels in its saved form. Only the whole, not one share, may expire windows."""
    share = _count(settings, pieces, lambda size: None)
    share.hold_expiry()
    return holding(Monitor, share)


def _count(
    settings: Settings, pieces: Sequence[Piece], after_batch: Callable[[int], None]
) -> Table:
    counts = new_table(settings)
    for piece in pieces:
        for batch in piece.batches():
            _count_batch(counts, piece, batch)
            after_batch(batch.progress)
    return counts


def _count_batch(counts: Table, piece: Piece, batch: Batch) -> None:
    try:
        counts.add(batch.columns, batch.untyped)
    except RowError as error:
        raise InputError(f"{batch.place(error.row)}, {error.column}: {error.cause}") from None
    except InputError as error:
        raise InputError(f"{piece.file.name}: {error}") from None
    counts.left_out["bad_row"] += batch.malformed


def _tasks(pieces: list[Piece], wanted: int) -> list[list[Piece]]:
    """Runs of neighbouring pieces, of about one size."""
    sizes = [(piece.size or _LARGEST_TASK) + 50_000 for piece in pieces]  # opening costs too
    count = wanted * -(-sum(sizes) // (wanted * _LARGEST_TASK))
    tasks: dict[int, list[Piece]] = {}
    before, total = 0, sum(sizes)
    for piece, size in zip(pieces, sizes, strict=True):
        tasks.setdefault((before + size // 2) * count // total, []).append(piece)
        before += size
    return list(tasks.values())


def _in_order(
    submit: Callable[[list[Piece]], Future[Any]], tasks: list[list[Piece]], at_once: int
) -> Iterator[Any]:
    """Each task's result, with only so many under way or waiting to be taken."""
    futures: deque[Future[Any]] = deque()
    try:
        for task in tasks:
            futures.append(submit(task))
            if len(futures) >= at_once:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    finally:
        for future in futures:
            future.cancel()


def _tree_merged(partials: Iterable[Table]) -> Table:
    """Merge equals with equals, so that only a logarithm of the partials is ever held."""
    stack: list[tuple[int, Table]] = []
    for counts in partials:
        height = 0
        while stack and stack[-1][0] == height:
            earlier = stack.pop()[1]
            earlier.absorb(counts.export())
            counts, height = earlier, height + 1
        stack.append((height, counts))
    total = stack[0][1]
    for _, counts in stack[1:]:
        total.absorb(counts.export())
    return total
