"""Files of predictions and files of labels, joined by id on temporary disk."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from streamcm.accumulators.monitor import Monitor
from streamcm.errors import InputError, place_of, shown
from streamcm.inputs.times.days import are_like_days, days_or_seconds
from streamcm.join.screening import Absent
from streamcm.sources.files import Batch, Dialect, plan
from streamcm.sources.locations import Source
from streamcm.sources.pieces import Progress, reporter
from streamcm.sources.strays import refuse_strays
from streamcm.storage.sql.store import Partition, Store

_ROWS_A_SAVE = 1 << 20


def evaluate_joined(
    sources: Source | Iterable[Source],
    truth: Source | Iterable[Source],
    *,
    dialect: Dialect | None = None,
    filesystem: Any = None,
    progress: Progress | None = None,
    **keywords: Any,
) -> Monitor:
    """Count the predictions in `sources` against the labels in `truth`. The keywords are `Store`'s.

    Files have no order, so labels of one id that differ at their greatest time are conflicts.
    The dialect's format is that of `sources`; the name or first bytes of `truth` say its own.
    """
    if keywords.get("id") is None:
        raise InputError("truth= needs id= (--id), the column that both files share")
    with (
        tempfile.TemporaryDirectory(prefix="streamcm-") as folder,
        Store(Path(folder, "join.db"), durable=False, ties="conflict", **keywords) as store,
    ):
        skip = store.settings.bad_rows == "skip"
        common = {"skip_malformed": skip, "filesystem": filesystem}
        numbers = store.settings.number_columns
        dialect = dialect or Dialect()
        scores = [name for name in numbers if name in store.columns]
        predictions = plan(sources, store.columns, numbers=scores, dialect=dialect, **common)
        own = replace(dialect, format=None)
        weights = [name for name in numbers if name in store.label_columns]
        labels = plan(truth, store.label_columns, numbers=weights, dialect=own, **common)
        report = reporter(progress, predictions + labels)
        part, examples = store.claim("files"), {}
        for pieces, is_label in (predictions, False), (labels, True):
            for batch in (batch for piece in pieces for batch in piece.batches()):
                _add(part, batch, is_label, skip)
                if batch.rows and is_label not in examples:
                    examples[is_label] = batch.columns[keywords["id"]][0].as_py()
                    if not is_label:
                        _check_not_day_numbers(store, batch)
                if part.unsaved >= _ROWS_A_SAVE:
                    part.save({}, labels_caught_up=False)
                report(batch.progress)
        part.save({})
        tally = store.label_status().tally
        is_unmet = tally.keys() & {"waiting", "expired"} and "conflict" not in tally
        if len(examples) == 2 and is_unmet and not tally["counted"]:
            raise _never_met(examples[False], examples[True])
        refuse_strays(monitor := store.monitor(), labels, predictions)
        return monitor


def _never_met(*ids: Any) -> InputError:
    return InputError(
        f"no label meets a prediction: the predictions' ids are like {shown(ids[0])} and the "
        f"labels' like {shown(ids[1])}"
    )


def _check_not_day_numbers(store: Store, batch: Batch) -> None:
    settings, join = store.settings, store.join
    if join is None or settings.time_format or not (name := join.time_column(settings)):
        return
    try:
        times = settings.time_reader.many(batch.columns[name], check_range=False)
    except InputError:  # the join says which row is at fault
        return
    if are_like_days(batch.columns[name], times):
        raise days_or_seconds(place_of(name))


def _add(part: Partition, batch: Batch, is_label: bool, skip: bool) -> None:
    add = part.add_labels if is_label else part.add
    for row, cause in add(batch.columns, batch.untyped).items():
        if not skip and not isinstance(cause, Absent):
            raise InputError(f"{batch.place(row)}, {cause}")
    if batch.malformed:
        part.reject("file", 0, "malformed", None, is_label, rows=batch.malformed)
