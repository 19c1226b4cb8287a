"""What became of the labels of a join, beside the predictions' own tally."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class LabelStatus:
    """labels:       every label received, under "counted" or the reason why it is not.
    predictions:  how many hold the default label ("defaulted"), how many ids were let go
                  ("expired"), and how many of those had no label ("expired_unlabelled").
    final_before: windows that end by this instant (microseconds, UTC) wait for no more labels.
    """

    labels: Mapping[str, int] = field(default_factory=dict)
    predictions: Mapping[str, int] = field(default_factory=dict)
    final_before: int | None = None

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
        )

    def as_json(self) -> dict[str, Any]:
        return {
            "labels": _summed(self.labels),
            "predictions": _summed(self.predictions),
            "final_before": self.final_before,
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> LabelStatus:
        status = cls(dict(saved["labels"]), dict(saved["predictions"]), saved["final_before"])
        counts = [*status.labels.values(), *status.predictions.values()]
        if any(type(count) is not int or count < 0 for count in counts):
            raise ValueError("the labels' tally is invalid")
        if status.final_before is not None and type(status.final_before) is not int:
            raise ValueError("final_before is not an instant")
        return status


def _summed(*tallies: Mapping[str, int]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for tally in tallies:
        total.update(tally)
    return {name: count for name, count in sorted(total.items()) if count}
