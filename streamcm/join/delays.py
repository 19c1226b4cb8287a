"""How long labels took to come, by outcome and prediction, for estimates to learn from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.kind import predicted_in
from streamcm.counting.label_status import delay_keys, pivot_of
from streamcm.counting.settings import Settings
from streamcm.inputs.spellings import meaning_of
from streamcm.join.records import UNDATED
from streamcm.join.rules import Events


def delays_of(
    events: Events,
    settings: Settings,
    default: Any,
    truths: Sequence[Any],
    predicted: Sequence[Any],
) -> Counter[str]:
    """As in `LabelStatus.delays`. The events' codes point into these values."""
    is_dated = events.label_times != UNDATED
    if settings.window is None or not is_dated.any():
        return Counter()
    records, numbers = events.records[is_dated], dict[Any, int]()

    def meanings(values: Sequence[Any]) -> Array:
        plain = (meaning_of(predicted_in(value)) for value in values)
        return np.array([numbers.setdefault(value, len(numbers)) for value in plain])

    true = meanings(truths)[events.truths[is_dated]]
    pivot = meanings([pivot_of(settings, default)])
    if settings.score is not None:
        usual = 0.0 if settings.scale == "logit" else 0.5
        threshold = usual if settings.threshold is None else settings.threshold
        is_pivot, holds = records["score"] >= threshold, true == pivot
    else:
        if settings.pred:
            guess = meanings(predicted)[records["code"]]
        else:
            guess = meanings(settings.rules.labels or ())[records["probabilities"].argmax(axis=1)]
        is_pivot, holds = guess == pivot, true == guess
    delays = events.label_times[is_dated] - settings.window.panes(records["time"])[0]
    keys, counts = np.unique(delay_keys(is_pivot, holds, delays), return_counts=True)
    return Counter(dict(zip(map(str, keys.tolist()), counts.tolist(), strict=True)))
