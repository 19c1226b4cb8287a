"""`--positive` for a state that has been counted already."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from streamcm.accumulators.monitor import Monitor
from streamcm.cli.notes import check_positive_occurs
from streamcm.cli.options import label_of
from streamcm.counting.table import Table
from streamcm.errors import InputError
from streamcm.inputs.spellings import comparable
from streamcm.storage.states import load


def load_with_positive(path: str, positive: str | None) -> Any:
    state = load(path)
    if positive is None:
        return state
    label = label_of(positive)
    if not isinstance(state, Monitor):
        if comparable(label) != getattr(state, "positive", None):
            raise InputError(f"this is a {type(state).__name__}, which keeps its positive class")
        return state
    if (settings := state.settings.with_positive(label)) is state.settings:
        return state
    counts = Table(settings)
    counts.absorb(replace(state._export(), settings=settings))
    check_positive_occurs(monitor := Monitor._around(counts))
    return monitor
