"""The newest window's estimates. They are ratios and do not add, so nothing here is pooled."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from streamcm.accumulators.monitor import Monitor
from streamcm.counting.holder import Holder
from streamcm.display.tables import ESTIMATE_ENDINGS
from streamcm.errors import InputError
from streamcm.integrations.newest import newest_estimates
from streamcm.integrations.prometheus.budget import Labels, Seats, label_names, label_value
from streamcm.query.view import reading_of

Sample = tuple[str, Labels, float]  # the family's name comes first

_HELP = {
    "estimate": "An estimate, not a measurement: the newest window's metric if all had labels.",
    "estimate_low": "The low end of the estimate's 95% interval.",
    "estimate_high": "The high end of the estimate's 95% interval.",
    "estimate_past_error": "The mean error of such estimates in earlier windows.",
    "carried_past_error": "The mean error of carrying the last labelled value forward instead.",
    "estimate_note": "1 for why an estimate is undefined, or is not to be trusted.",
}
HELP = {
    **_HELP,
    **{f"slice_{name}": text for name, text in _HELP.items()},
    "estimate_window_start_seconds": "When the window of the estimates began.",
    "estimate_slices_left_out": "Slices of that window that have no estimates of their own.",
}
_FIXED_SERIES = 3  # the two above, and the note of all slices together


class Estimator:
    """`metrics` are None for the usual ones. It gives at most `most` series."""

    def __init__(self, metrics: Sequence[str] | None, reference: object, most: int) -> None:
        self._metrics, self._reference, self._most = metrics, reference, most - _FIXED_SERIES

    def check(self, state: Holder) -> None:
        """Raises if no events could ever make the question answerable."""
        if state.settings.is_alone:
            raise InputError(_keeps_none(state))
        empty = Monitor(**state.settings.as_keywords())
        newest_estimates(empty, self._metrics, self._reference, by=[])

    def samples(self, state: Holder, seats: Seats) -> list[Sample]:
        """A question that cannot be answered becomes a note, and spares the counts."""
        try:
            if not isinstance(state, Monitor):
                raise InputError(_keeps_none(state))
            return list(self._samples(state, seats))
        except InputError as error:
            return list(_note("", (), [str(error)]))

    def _samples(self, monitor: Monitor, seats: Seats) -> Iterator[Sample]:
        metrics, causes = self._answerable(monitor)
        rows = newest_estimates(monitor, metrics, self._reference, by=[]).to_pylist()
        for row in rows:
            yield from _figures("", (), row, metrics)
            if start := row.get("window_start"):
                yield "estimate_window_start_seconds", (), start.timestamp()
        yield from _note("", (), [*causes, *(row["estimate_note"] for row in rows)])
        if not (by := monitor.settings.by):
            return
        rows = newest_estimates(monitor, metrics, self._reference, by).to_pylist()
        keys = [tuple(label_value(row[name]) for name in by) for row in rows]
        # A null and an empty text are one label value, and their estimates cannot be added.
        own = {key for key, times in Counter(keys).items() if times == 1}
        each, by_key = len(metrics) * len(ESTIMATE_ENDINGS), dict(zip(keys, rows, strict=True))
        chosen = [key for key in seats.taken if key in own][: (self._most - each) // (each + 1)]
        for key in chosen:
            labels = tuple(zip(label_names(by), key, strict=True))
            yield from _figures("slice_", labels, by_key[key], metrics)
            yield from _note("slice_", labels, [by_key[key]["estimate_note"]])
        yield "estimate_slices_left_out", (), len(rows) - len(chosen)

    def _answerable(self, monitor: Monitor) -> tuple[list[str], list[str]]:
        """The metrics that suit the classes so far and fit the budget, and why others do not."""
        reading, metrics, causes = reading_of(monitor), [], []
        for name in self._metrics or reading.check(None, False):
            try:
                metrics += reading.check([name], False)
            except InputError as error:
                causes.append(str(error))
        room = self._most // len(ESTIMATE_ENDINGS)
        if metrics[room:]:
            causes.append(f"the budget of series has no room for {', '.join(metrics[room:])}")
        return metrics[:room], causes


def _figures(stem: str, labels: Labels, row: dict[str, Any], metrics: list[str]) -> list[Sample]:
    return [
        (stem + ending[1:], (*labels, ("metric", metric)), row[metric + ending])
        for metric in metrics
        for ending in ESTIMATE_ENDINGS
    ]


def _note(stem: str, labels: Labels, notes: Sequence[str | None]) -> Iterator[Sample]:
    if text := "; ".join(filter(None, notes)):
        yield f"{stem}estimate_note", (*labels, ("estimate_note", label_value(text))), 1


def _keeps_none(state: Holder) -> str:
    return f"a {type(state).__name__} keeps no unlabelled predictions to estimate from"
