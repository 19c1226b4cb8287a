"""Saved states as the commands take them: with `--positive`, and without windows or slices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from streamcm.accumulators.monitor import Monitor
from streamcm.cli.options import label_of
from streamcm.counting.holder import Holder, held, holding
from streamcm.display.report import positive_class
from streamcm.errors import InputError
from streamcm.inputs.arrow import to_arrow
from streamcm.inputs.spellings import Named, comparable
from streamcm.metrics.question import is_average
from streamcm.query.results import named_table
from streamcm.query.view import reading_of
from streamcm.query.whole import Whole
from streamcm.storage.states import load


@dataclass(frozen=True)
class Estimating:
    """What `--estimate` and `--reference` ask for. The reference is read once."""

    is_asked: bool
    reference: Holder | None
    files: tuple[str, ...]  # that no output may overwrite

    @staticmethod
    def taken_from(given: dict[str, Any]) -> Estimating:
        estimate, path = given.pop("estimate"), given.pop("reference")
        if path is None:
            return Estimating(estimate, None, ())
        if not estimate:
            raise InputError("--reference calibrates estimates, so it needs --estimate")
        return Estimating(estimate, load(path), (path,))

    @property
    def keywords(self) -> dict[str, Any]:
        return {"estimate": True, "reference": self.reference} if self.is_asked else {}

    @property
    def truth(self) -> str | None:
        """The reference's column of labels. Input may lack it, as its name is no typing slip."""
        return None if self.reference is None else self.reference.settings.true

    def for_collector(self, metrics: Sequence[str]) -> dict[str, Any]:
        return {"estimate": self.is_asked and (metrics or True), "reference": self.reference}

    def check_suits(self, state: Holder) -> None:
        if self.is_asked and not isinstance(state, Monitor):
            raise InputError(
                f"this is a {type(state).__name__}, which keeps no unlabelled predictions to "
                "estimate from. Count them with streamcm evaluate, or a Monitor"
            )


def load_with_positive(path: str, positive: str | None) -> Any:
    state = load(path)
    if positive is None:
        return state
    label = label_of(positive)
    if not isinstance(state, Monitor):
        if comparable(label) != positive_class(state):
            raise InputError(f"this is a {type(state).__name__}, which keeps its positive class")
        return state
    if (settings := state.settings.with_positive(label)) is state.settings:
        return state
    with held(state) as table:
        monitor = holding(Monitor, table.filled_from(replace(table.export(), settings=settings)))
    check_positive_occurs(monitor)
    return monitor


def check_positive_occurs(monitor: Monitor) -> None:
    reading_of(monitor).check_positive_occurs(monitor.settings.rules)


def single_state_results(
    state: Holder,
    metrics: Sequence[str] | None,
    per_class: bool,
    level: float | None = None,
    average_over: Sequence[Any] | None = None,
) -> pa.Table:
    """The results of an accumulator or a snapshot, in the shape of a monitor's."""
    frozen, settings = state.snapshot(), state.settings
    if per_class:
        if level is not None or average_over or settings.score or settings.probabilities:
            raise InputError(f"a saved {type(state).__name__} has no such rows for each class")
        return frozen.per_class(*[metrics] if metrics else []).rename_columns({"support": "n"})
    values = {"n": frozen.n} | ({"total_weight": frozen.total_weight} if frozen.weighted else {})
    intervals = []
    for name in metrics or Whole.of(frozen).reading.check(None, False):
        is_of_chosen = average_over and is_average(name)
        options = {"labels": Named(frozen.labels).found(average_over or ())} if is_of_chosen else {}
        values[name] = frozen.metric(name, **options)
        if level is not None:
            intervals.append(frozen.interval(name, level, **options))
            values[f"{name}_low"], values[f"{name}_high"] = intervals[-1]
    if intervals:
        values["sparse"] = any(interval.sparse for interval in intervals)
    if frozen.unanswered:
        values["unanswered"] = frozen.unanswered
    return named_table([(name, to_arrow(np.array([value]))) for name, value in values.items()])
