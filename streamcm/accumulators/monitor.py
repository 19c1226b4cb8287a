"""Metrics by window of event time and by slice."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from streamcm.accumulators.matrix_reads import tally_of
from streamcm.counting.kind import Reading
from streamcm.counting.retention.expiry import latest_pane
from streamcm.counting.sums import total_of
from streamcm.monitoring.feeding import Feeding
from streamcm.monitoring.queries import Changes, Queries
from streamcm.query.completeness import incomplete_text, without_panes
from streamcm.query.view import View, time_range, unreadable

if TYPE_CHECKING:
    import pyarrow as pa
    from matplotlib.axes import Axes

    from streamcm.analysis.alerts.rules import Rule
    from streamcm.counting.kind import AnySnapshot


class Monitor(Feeding, Queries):
    """One mergeable state that answers "how did the model do, each hour, in each country?".

    >>> monitor = Monitor(true="label", pred="guess", time="ts", window="1h", by="country")
    >>> monitor.update({"label": "cat", "guess": "cat", "ts": "2026-01-01 09:30", "country": "DE"})
    >>> monitor.results(["accuracy"], window=None).to_pylist()
    [{'country': 'DE', 'n': 1, 'accuracy': 1.0}]

    true, pred, score, weight, time, by: columns; "payload.label" reaches into a record.
    threshold: with `score`, an event is predicted positive when its score is at least this.
    scale:     "probability", or "logit" for any real score.
    curves:    False keeps only the matrix at `threshold`: far smaller, but without AUC.
    multilabel: True if `true` and `pred` hold lists of labels, or their separator in text.
    indicators: whether those lists are rows of 0 and 1, one for each label.
    window:    `Tumbling`, `Sliding`, a length such as "1h", or None for all time.
    positive, labels, ignore: as for `ConfusionMatrix`.
    input_tz, time_format: how to read times that do not say.
    keep:      how long to keep windows apart; older ones fold into one row.
    bad_rows:  "skip" tallies a row with an unreadable value, which is otherwise refused.
    unanswered: an empty or undeclared prediction is a miss; "skip" leaves its event out.
    """

    def alerts(self, rules: Rule | Sequence[Rule], **options: Any) -> pa.Table:
        """A row for each incident that the rules find. See `Drop` and its neighbours."""
        from streamcm.analysis.alerts.incidents import alerts

        return alerts(self, rules, **options)

    def changes(self) -> Changes:
        """A cursor whose `results` gives only the windows that changed since it last asked."""
        return Changes(self)

    def snapshot(
        self, start: Any = None, end: Any = None, where: Mapping[str, Any] | None = None
    ) -> AnySnapshot:
        """The immutable matrix of the events from `start` to just before `end`, in those slices."""
        with self._lock:
            counts = self._settled()
            view = View(counts, *time_range(counts, start, end, self.settings.window)).freeze(
                counts
            )
        return view.snapshot(where)

    def latest(self, where: Mapping[str, Any] | None = None) -> AnySnapshot:
        """The snapshot of the newest window, by the stream's clock."""
        window = self.settings.window
        with self._lock:
            counts = self._settled()
            pane = None if window is None else latest_pane(counts)
            if window is None or pane is None:
                view = View(counts)
            else:
                starts, ends = window.covering([pane])
                view = View(counts, int(starts[0, 0]), int(ends[0, 0]))
            view.freeze(counts)
        return view.snapshot(where)

    @property
    def tally(self) -> dict[str, int]:
        """The rows received, those counted, and the rest by reason."""
        with self._lock:
            counts = self._settled()
            reasons = unreadable(counts)
            return tally_of(counts.events - reasons.total(), reasons + counts.left_out)

    @property
    def label_tally(self) -> dict[str, int] | None:
        """As `tally`, for labels that were joined by id; None if they came with the predictions."""
        status = self._counts.label_status
        return None if status is None else status.tally

    @property
    def join_tally(self) -> dict[str, int] | None:
        """How many predictions hold the default label, and how many ids have expired."""
        status = self._counts.label_status
        return None if status is None else dict(status.predictions)

    def plot(
        self, metrics: str | Sequence[str] | None = None, axes: Any = None, **query: Any
    ) -> list[Axes]:
        """Draw `results(metrics, **query)` over time, a line for each slice. Returns the axes."""
        from streamcm.display.timeline import results_timeline

        return list(results_timeline(self.results(metrics, **query), axes))

    def __repr__(self) -> str:
        settings, tally = self.settings, self.tally
        parts = {"window": settings.window, "by": list(settings.by), **tally}
        described = ", ".join(f"{name}={value!r}" for name, value in parts.items() if value != [])
        return f"<Monitor {described}>"

    def _asked(self) -> tuple[Feeding, None]:
        return self, None

    def _reading(self) -> Reading:
        with self._lock:
            return self._settled().reading()


def complete_part(state: Any, start: Any = None, end: Any = None) -> tuple[Any, str | None]:
    """A state without its windows whose labels are incomplete, and a sentence on those in range."""
    if not isinstance(state, Monitor):
        return state, None
    window = state.settings.window
    with state._lock:
        counts = state._settled()
        view = View(counts, *time_range(counts, start, end, window))
        panes = view.incomplete_panes
        rest = without_panes(counts.export(), panes) if len(panes) else None
    note = incomplete_text(view.starts[panes[view.in_range[panes]]], window)
    return state if rest is None else state._around(total_of([rest])), note
