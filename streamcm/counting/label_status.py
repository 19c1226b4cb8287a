"""What became of the labels of a join, beside the predictions' own tally."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.class_rules import positive_of
from streamcm.counting.settings import Settings

# Where each bucket of delays ends, in microseconds: eight to a doubling, from a second.
DELAYS = 1e6 * 2 ** (np.arange(8 * 32) / 8)


def delay_keys(is_pivot: Array, holds: Array, delays: Array) -> Array:
    keys: Array = (2 * is_pivot + holds) * len(DELAYS) + DELAYS[:-1].searchsorted(delays)
    return keys


def pivot_of(settings: Settings, default: Any) -> Any:
    """The class whose predictions have delays of their own; the other classes' are pooled."""
    if default is not None and settings.score is None:
        return default
    return positive_of(settings.rules)


@dataclass(frozen=True)
class LabelStatus:
    """labels:       every label received, under "counted" or the reason why it is not.
    predictions:  how many hold the default label ("defaulted"), how many ids were let go
                  ("expired"), and how many of those had no label ("expired_unlabelled").
    final_before: windows that end by this instant (microseconds, UTC) wait for no more labels.
    default:      the default label as text, if there is one.
    delays:       the labels that have a time, by `delay_keys`: whether the pivot was predicted,
                  whether the model's claim held, and how long after its pane began each came.
    labels_until: the instant to which those times have come.
    label_gap:    the time between their batches; None if their times say nothing of delays.
    """

    labels: Mapping[str, int] = field(default_factory=dict)
    predictions: Mapping[str, int] = field(default_factory=dict)
    final_before: int | None = None
    default: str | None = None
    delays: Mapping[str, int] = field(default_factory=dict)
    labels_until: int | None = None
    label_gap: int | None = None

    @property
    def tally(self) -> dict[str, int]:
        """The labels received, those counted, and the rest by reason."""
        return {"received": sum(self.labels.values()), "counted": 0} | _summed(self.labels)

    def __add__(self, other: LabelStatus) -> LabelStatus:
        ours, theirs = self.final_before, other.final_before
        return LabelStatus(
            _summed(self.labels, other.labels),
            _summed(self.predictions, other.predictions),
            None if ours is None or theirs is None else min(ours, theirs),
            other.default if self.default is None else self.default,
            _summed(self.delays, other.delays),
            _greatest(self.labels_until, other.labels_until),
            _greatest(self.label_gap, other.label_gap),
        )

    def as_json(self) -> dict[str, Any]:
        return {
            "labels": _summed(self.labels),
            "predictions": _summed(self.predictions),
            "final_before": self.final_before,
            "default": self.default,
            "delays": _summed(self.delays),
            "labels_until": self.labels_until,
            "label_gap": self.label_gap,
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> LabelStatus:
        status = cls(**saved)
        counts = [*status.labels.values(), *status.predictions.values(), *status.delays.values()]
        if any(type(count) is not int or count < 0 for count in counts):
            raise ValueError("the labels' tally is invalid")
        if not all(0 <= int(key) < 4 * len(DELAYS) for key in status.delays):
            raise ValueError("a delay is invalid")
        instants = {type(status.final_before), type(status.labels_until), type(status.label_gap)}
        if instants - {int, type(None)} or not isinstance(status.default, str | None):
            raise ValueError("the labels' times or their default are invalid")
        return status


def _greatest(*values: int | None) -> int | None:
    return max((value for value in values if value is not None), default=None)


def _summed(*tallies: Mapping[str, int]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for tally in tallies:
        total.update(tally)
    return {name: count for name, count in sorted(total.items()) if count}
