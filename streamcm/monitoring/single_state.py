"""The results of a state that has no windows or slices, in the shape of a monitor's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamcm.errors import InputError
from streamcm.inputs.arrow import to_arrow
from streamcm.inputs.spellings import Named
from streamcm.metrics.names import USUAL
from streamcm.metrics.question import is_average
from streamcm.query.results import named_table


def usual_metrics(frozen: Any) -> tuple[str, ...]:
    if hasattr(frozen, "top_k_accuracy"):
        return (*USUAL["multiclass"], "log_loss", "macro_roc_auc")
    if hasattr(frozen, "roc_auc"):
        return USUAL["scores"] if frozen.threshold is None else (*USUAL["binary"], "roc_auc")
    if not hasattr(frozen, "positive"):
        return USUAL["sets"]
    return USUAL["multiclass" if frozen.positive is None else "binary"]


def single_state_results(
    state: Any,
    metrics: Sequence[str] | None,
    per_class: bool,
    level: float | None = None,
    average_over: Sequence[Any] | None = None,
) -> pa.Table:
    frozen = state.snapshot()
    if per_class:
        if level is not None or average_over or not hasattr(frozen, "per_class"):
            raise InputError(f"a saved {type(state).__name__} has no such rows for each class")
        return frozen.per_class(*[metrics] if metrics else []).rename_columns({"support": "n"})
    values = {"n": frozen.n} | ({"total_weight": frozen.total_weight} if frozen.weighted else {})
    intervals = []
    for name in metrics or usual_metrics(frozen):
        is_of_chosen = average_over and is_average(name)
        options = {"labels": Named(frozen.labels).found(average_over or ())} if is_of_chosen else {}
        values[name] = frozen.metric(name, **options)
        if level is not None:
            intervals.append(frozen.interval(name, level, **options))
            values[f"{name}_low"], values[f"{name}_high"] = intervals[-1]
    if intervals:
        values["sparse"] = any(interval.sparse for interval in intervals)
    if getattr(frozen, "unanswered", 0):
        values["unanswered"] = frozen.unanswered
    return named_table([(name, to_arrow(np.array([value]))) for name, value in values.items()])
