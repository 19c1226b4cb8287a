"""Asking a monitor for a table of results: all of it, or what changed since last time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from streamcm.counting.settings import as_window, column_names
from streamcm.inputs.times.windows import Window
from streamcm.metrics.intervals import normal_quantile
from streamcm.monitoring.feeding import Feeding
from streamcm.query.view import View, time_range
from streamcm.query.window_plan import WindowPlan

if TYPE_CHECKING:
    import pyarrow as pa

OWN_WINDOW: Any = object()


def asked_window(window: Window | str | None, own: Window | None) -> Window | None:
    """A bare length is in the zone of the monitor's own window."""
    return own if window is OWN_WINDOW else as_window(window, own.tz if own else "UTC")


class Queries(ABC):
    """What a monitor and its cursors share."""

    @abstractmethod
    def _asked(self) -> tuple[Feeding, Changes | None]:
        """The monitor to read, and any cursor to move."""

    def results(
        self,
        metrics: str | Sequence[str] | None = None,
        *,
        by: str | Iterable[str] | None = None,
        window: Window | str | None = OWN_WINDOW,
        start: Any = None,
        end: Any = None,
        where: Mapping[str, Any] | None = None,
        cumulative: bool = False,
        per_class: bool = False,
        interval: float | None = None,
        average_over: Iterable[Any] | None = None,
    ) -> pa.Table:
        """A row for each window and slice that has events, in order.

        by:         the slice columns to keep; all by default, and [] rolls every slice up.
        window:     coarser windows to cut the panes into, or None for all time together.
        start, end: the range of time, on pane boundaries.
        where:      `{column: value or values}`, the slices to take.
        cumulative: each row totals everything up to its window's end.
        per_class:  a row for each class, whose `n` is its true events.
        interval:   a confidence level, for the columns METRIC_low, METRIC_high and sparse.
        average_over: the classes of each average, as scikit-learn's `labels`.
        """
        from streamcm.query.results import SliceGroups, results_table

        monitor, cursor = self._asked()
        z = None if interval is None else normal_quantile(interval)
        own = monitor.settings.window
        cut = asked_window(window, own)
        names = None if metrics is None else list(dict.fromkeys(_listed(metrics)))
        with monitor._lock:
            counts = monitor._settled()
            view = View(counts, *time_range(counts, start, end, cut if cut and own else own))
            plan = WindowPlan(view, cut, cumulative=cumulative)
            if cursor is not None:
                activity = counts.activity()
                revision = activity.revision
                if cursor.revision is not None:
                    plan.show_only_those_with(
                        activity.changed_at[: len(view.starts)] > cursor.revision
                    )
            view.freeze(counts, plan.first >= 0)
        names = view.reading.check(names, per_class)
        if average_over is not None:
            view.reading = view.reading.averaging_over(average_over, names, per_class)
        slices = monitor.settings.by if by is None else column_names(by, "by")
        table = results_table(view, plan, SliceGroups(view, slices, where), names, per_class, z)
        if cursor is not None:  # only now, so that a refused question loses no change
            cursor.revision = revision
        return table


class Changes(Queries):
    """One consumer's place in a monitor's history.

    Its `results` has every window at first, and then those with new events since it last asked.
    """

    def __init__(self, monitor: Feeding) -> None:
        self._monitor = monitor
        self.revision: int | None = None

    def _asked(self) -> tuple[Feeding, Changes]:
        return self._monitor, self


def _listed(metrics: Any) -> list[Any]:
    is_many = isinstance(metrics, Iterable) and not isinstance(metrics, str)
    return list(metrics) if is_many else [metrics]
