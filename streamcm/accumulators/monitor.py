"""Metrics by window of event time and by slice."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self

from streamcm.accumulators.state import LiveState, State
from streamcm.counting.holder import held, holding
from streamcm.counting.large_batches import LARGE_BATCH, counted_apart
from streamcm.counting.live.events import Field, LiveMonitor, is_unmarked
from streamcm.counting.live.log import BITS, MASK
from streamcm.counting.settings import Settings
from streamcm.counting.sums import Addends, outline_of, total_of
from streamcm.counting.table import Checked, Table
from streamcm.errors import InputError, RowError
from streamcm.inputs.columns import check_lengths
from streamcm.inputs.labels import can_be_a_key
from streamcm.inputs.tables import batch_columns, event_values
from streamcm.inputs.times.windows import Window
from streamcm.kinds.tables import new_table
from streamcm.metrics.intervals import normal_quantile
from streamcm.query.grouped import OWN_WINDOW, Query
from streamcm.query.view import View, time_range, unreadable
from streamcm.runtime.threads import HAS_GIL

if TYPE_CHECKING:
    import pyarrow as pa
    from matplotlib.axes import Axes

    from streamcm.accumulators.matrix_reads import Snapshot
    from streamcm.accumulators.multilabel import MultilabelSnapshot
    from streamcm.accumulators.probabilities import ProbabilitySnapshot
    from streamcm.accumulators.score_reads import ScoreSnapshot
    from streamcm.analysis.alerts.rules import Rule

    AnySnapshot = Snapshot | ScoreSnapshot | MultilabelSnapshot | ProbabilitySnapshot

Keywords = ParamSpec("Keywords")


def _with_keywords_of(
    check: Callable[Keywords, Settings],
) -> Callable[[Callable[[Any, Settings], None]], Callable[Concatenate[Any, Keywords], None]]:
    """Files and stores take the same keywords as a monitor, so they are written only once."""

    def decorate(start: Callable[[Any, Settings], None]) -> Any:
        def __init__(
            self: object, /, *arguments: Keywords.args, **keywords: Keywords.kwargs
        ) -> None:
            try:
                signature.bind(self, *arguments, **keywords)
            except TypeError as error:
                raise TypeError(f"{type(self).__name__}() {error}") from None
            start(self, check(*arguments, **keywords))

        own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
        parameters = own, *inspect.signature(check).parameters.values()
        signature = vars(__init__)["__signature__"] = inspect.Signature(parameters)
        return __init__

    return decorate


class Monitor(LiveState, LiveMonitor):
    """One mergeable state that answers "how did the model do, each hour, in each country?".

    >>> monitor = Monitor(true="label", pred="guess", time="ts", window="1h", by="country")
    >>> monitor.update({"label": "cat", "guess": "cat", "ts": "2026-01-01 09:30", "country": "DE"})
    >>> monitor.results(["accuracy"], window=None).to_pylist()
    [{'country': 'DE', 'n': 1, 'accuracy': 1.0}]

    true, pred, score, weight, time, by: columns; "payload.label" reaches into a record.
    probabilities: a column for each of `labels`, or one column of lists.
    confidence: with `pred`, the model's probability that it is right. Estimates use it.
    sampling_weight: how many events a labelled one stands for. Only estimates use it.
    unobserved: a column that is true where no label can ever come, as for a blocked payment.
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

    _saved_as = "Monitor"
    _addends: Addends | None = None  # until they are added, the table has no cells

    @_with_keywords_of(Settings.checked)
    def __init__(self, settings: Settings) -> None:
        self._start(new_table(settings))

    def _start(self, table: Table) -> None:
        super()._start(table)
        settings, reader = table.settings, table.settings.time_reader
        self._true, self._marks = Field(settings.true), list(map(Field, settings.marks))
        number = settings.confidence if settings.pred else settings.predictions[0]
        self._guess = None if settings.pred is None else Field(settings.pred)
        self._number = None if number is None else Field(number)
        self._time = None if settings.window is None else Field(settings.time or "")
        self._weight = None if settings.weight is None else Field(settings.weight)
        self._by, self._slices = list(map(Field, settings.by)), {} if settings.by else 0
        self._read_time, self._unit = reader.one, reader.scale
        self._earliest, self._latest = reader.plain_integers
        self._reads_iso, self._is_utc = reader.pattern is None, reader.zone == "UTC"
        self._low, self._high = table.kind.plain_scores

    # Counting.

    def update_many(self, batch: Any) -> None:
        """Count a table (Arrow, pandas, Polars), a dict of columns or a list of events.

        If the batch is refused, none of it counts.
        """
        columns = batch_columns(
            batch, self.settings.columns, self._required(), self.settings.probabilities
        )
        if len(columns[self.settings.true]) >= LARGE_BATCH:
            take_over(self, counted_apart(self._table, columns, check_lengths(columns)))
            return
        with self._lock:
            self._summed().add(columns)
            self._table.expire(exactly=False)

    def _required(self) -> tuple[str, ...]:
        """Keys whose absence from the first events can only be a mistake in their name."""
        if self._table.events or self._log.used:
            return ()
        optional = self.settings.true, *self.settings.by, *self.settings.marks
        return tuple(name for name in self.settings.columns if name not in optional)

    def _add_event(self, event: Mapping[str, object]) -> None:
        with self._lock:
            values = event_values(event, self.settings.columns, self._required())
            if not (self._table.events or self._log.used):
                fields = self._true, self._guess, self._number, self._time, self._weight, *self._by
                for field in filter(None, fields):
                    field.meet(event)
            if all(is_unmarked(values[name]) for name in self.settings.marks):
                self._log_event(self._summed(), values, 1.0, None)
                return
            try:  # the log has no room for marks
                self._summed().add({name: [value] for name, value in values.items()})
            except RowError as error:
                raise InputError(f"{error.column}: {error.cause}") from None

    def _learn(self, values: Mapping[str, Any], event: Checked) -> None:
        settings, key = self.settings, event.keys[-1]
        known = [
            values[name] for name in (settings.true, settings.pred or settings.true, *settings.by)
        ]
        # Whether an event without an answer counts depends on its truth too.
        if not (
            self._table.kind.is_plain(key & MASK) and HAS_GIL and all(map(can_be_a_key, known))
        ):
            return
        level: Any = self._slices
        for value in known[2:-1]:
            level = level.setdefault(value, {})
        if settings.by:
            level[known[-1]] = key >> 2 * BITS << 2 * BITS
        if settings.pred is not None:
            self._columns[known[1]] = key & MASK
        super()._learn(values, event)

    def _summed(self) -> Table:
        """The table, fit to be changed. Hold the lock."""
        if self._addends is not None:
            self._table, self._addends = total_of(self._table, self._addends.parts), None
        return self._table

    def _settled(self, *, exactly: bool = True) -> Table:
        self._summed()
        return super()._settled(exactly=exactly)

    def __add__(self, other: State) -> Self:
        # keep= bounds what there is to copy, and must expire windows as they come.
        if not isinstance(other, Monitor) or self.settings.keep is not None:
            return super().__add__(other)
        with self._lock:
            ours = (self._table if self._addends else self._settled()).export()
            addends = self._addends or Addends.of(ours)
        with held(other) as table:
            theirs = table.export()
        outline, addends = outline_of(self._table, ours, theirs), addends.plus(theirs)
        if not addends.can_wait(outline):
            return holding(type(self), total_of(outline, addends.parts))
        total = holding(type(self), outline)
        total._addends = addends
        return total

    # Reading.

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
        estimate: bool = False,
        reference: Any = None,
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
        estimate:   adds METRIC_estimate, what it would be if every prediction had its label, with
                    an interval at the level of `interval` or else 0.95, and its track record.
        reference:  a labelled state to calibrate estimates by; else the latest complete windows.
        """
        query = Query(window, by, start, end, where, cumulative)
        return _results(
            self, query, metrics, per_class, interval, average_over, estimate, reference
        )[0]

    def changes(self) -> Changes:
        """A cursor whose `results` gives only the windows that changed since it last asked."""
        return Changes(self)

    def alerts(self, rules: Rule | Sequence[Rule], **options: Any) -> pa.Table:
        """A row for each incident that the rules find. See `Drop` and its neighbours."""
        from streamcm.analysis.alerts.incidents import alerts

        return alerts(self, rules, **options)

    def snapshot(
        self, start: Any = None, end: Any = None, where: Mapping[str, Any] | None = None
    ) -> AnySnapshot:
        """The immutable matrix of the events from `start` to just before `end`, in those slices."""
        with held(self) as table:
            view = View(table, *time_range(table, start, end, self.settings.window)).freeze(table)
        return snapshot_of(view.alone(where))

    def latest(self, where: Mapping[str, Any] | None = None) -> AnySnapshot:
        """The snapshot of the newest window, by the stream's clock."""
        window = self.settings.window
        with held(self) as table:
            pane = None if window is None else table.latest_pane()
            if window is None or pane is None:
                view = View(table)
            else:
                starts, ends = window.covering([pane])
                view = View(table, int(starts[0, 0]), int(ends[0, 0]))
            view.freeze(table)
        return snapshot_of(view.alone(where))

    @property
    def tally(self) -> dict[str, int]:
        """The rows received, those counted, and the rest by reason."""
        with held(self) as table:
            return table.tally(unreadable(table))

    @property
    def label_tally(self) -> dict[str, int] | None:
        """As `tally`, for labels that were joined by id; None if they came with the predictions."""
        status = self._table.label_status
        return None if status is None else status.tally

    @property
    def join_tally(self) -> dict[str, int] | None:
        """How many predictions hold the default label, and how many ids have expired."""
        status = self._table.label_status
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


class Changes:
    """One consumer's place in a monitor's history."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor, self._revision = monitor, -1

    def results(
        self,
        metrics: str | Sequence[str] | None = None,
        *,
        per_class: bool = False,
        interval: float | None = None,
        average_over: Iterable[Any] | None = None,
        estimate: bool = False,
        reference: Any = None,
        **query: Any,
    ) -> pa.Table:
        """As `Monitor.results`: every window at first, and then those with new events."""
        asked = Query(**query, changed_since=self._revision)
        # It moves only if the question is answered, so that a refused one loses no change.
        table, self._revision = _results(
            self._monitor, asked, metrics, per_class, interval, average_over, estimate, reference
        )
        return table


def _results(
    monitor: Monitor,
    query: Query,
    metrics: Any,
    per_class: bool,
    level: float | None,
    average_over: Any,
    estimate: bool,
    reference: Any,
) -> tuple[pa.Table, int]:
    from streamcm.query.results import results_table

    if reference is not None and not estimate:
        raise InputError("reference= calibrates estimates, so it needs estimate=True (--estimate)")
    z, estimates = None if level is None else normal_quantile(level), None
    grouped = replace(query, with_history=bool(estimate)).of(monitor)
    names = grouped.view.measuring(metrics, per_class, average_over)
    if estimate:
        from streamcm.analysis.estimates.estimate import estimates_of

        estimates = estimates_of(grouped, names, per_class, z or normal_quantile(0.95), reference)
    return results_table(grouped, names, per_class, z, estimates), grouped.revision


def take_over(monitor: Monitor, table: Table) -> None:
    """Add counts that nothing else holds."""
    table.check_not_day_numbers()
    with held(monitor, exactly=False) as ours:
        if ours.is_untouched:
            monitor._table, table.is_share = table, False
        else:
            ours.absorb(table.export())
        monitor._table.expire(exactly=False)


def snapshot_of(table: Table) -> AnySnapshot:
    """Each kind's class is imported only when it is needed."""
    settings = table.settings
    if settings.score is not None:
        from streamcm.accumulators.score_reads import ScoreSnapshot

        return holding(ScoreSnapshot, table)
    if settings.probabilities is not None:
        from streamcm.accumulators.probabilities import ProbabilitySnapshot

        return holding(ProbabilitySnapshot, table)
    if settings.multilabel:
        from streamcm.accumulators.multilabel import MultilabelSnapshot

        return holding(MultilabelSnapshot, table)
    from streamcm.accumulators.matrix_reads import Snapshot

    return holding(Snapshot, table)
