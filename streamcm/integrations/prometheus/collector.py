"""The collector: a state's counts as families of series, within the budget."""

from __future__ import annotations

import hashlib
import math
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from streamcm.accumulators.monitor import Monitor
from streamcm.accumulators.state import State
from streamcm.arrays import Array
from streamcm.errors import InputError, import_extra, shown
from streamcm.integrations.prometheus.budget import (
    OTHER,
    Budget,
    Labels,
    Seats,
    alert_series,
    check_max_series,
    estimate_series,
    label_names,
    label_value,
)
from streamcm.integrations.prometheus.counts import Counts, counts_of_accumulator, counts_of_cells
from streamcm.integrations.prometheus.estimates import HELP, Estimator
from streamcm.integrations.prometheus.totals import RunningTotals, StoreTotals, recent_of_monitor

import_extra("prometheus_client", "prometheus")

# ruff: noqa: E402
from prometheus_client.metrics_core import Metric

if TYPE_CHECKING:
    import pyarrow as pa

    from streamcm.sources.kafka.status import Status

MAX_SERIES = 10_000
Series = Iterable[tuple[Labels, float]]

_HELP = {
    "events": "Events, or their weight, by whether the prediction was right.",
    "outcomes": "True positives, false positives and false negatives of each class.",
    "loss": "The sum of the labelled events' losses.",
    "rows": "Every row received: counted, or the reason why it is not.",
    "labels": "Every label received: counted, or the reason why it is not.",
    "predictions": "Predictions that hold the default label, or whose id has expired.",
    "pooled": "Slices and classes that share a series, because of the budget.",
    "alert_firing": "Incidents that have not resolved.",
    "readable": "1 if the state could be read.",
    "store_info": "Which store these counts are the whole of.",
    "consumer_lag_messages": "Messages not yet read in this worker's partitions.",
    "consumer_partitions": "Partitions that this worker holds.",
    "consumer_waiting": "1 while this worker waits for a broker, a registry or the database.",
    "consumer_messages": "Messages that this worker has read.",
    "consumer_rejected": "Messages that this worker could not count.",
    **HELP,
}


class Collector:
    """For a `prometheus_client` registry of your own.

    >>> from prometheus_client import CollectorRegistry
    >>> from streamcm import ConfusionMatrix
    >>> cm, registry = ConfusionMatrix(), CollectorRegistry()
    >>> registry.register(Collector(cm))
    >>> cm.update("cat", "cat")
    >>> registry.get_sample_value("streamcm_current_events", {"result": "correct"})
    1.0

    state:      an accumulator, a monitor or a store; or a function that gives the present state.
    incidents:  a function that gives the table of `Monitor.alerts`.
    estimate:   True, or the metrics to estimate for the newest window; see `Monitor.results`.
    reference:  a labelled state to calibrate those estimates by.
    max_series: past it, further slices and classes are pooled.
    prefix:     of every name. Collectors that share a registry need different ones.
    """

    def __init__(
        self,
        state: Any,
        *,
        incidents: Callable[[], pa.Table | None] | None = None,
        estimate: bool | str | Sequence[str] = False,
        reference: object = None,
        max_series: int = MAX_SERIES,
        prefix: str = "streamcm",
    ) -> None:
        check_max_series(max_series)
        if not isinstance(prefix, str) or not re.fullmatch("[a-zA-Z][a-zA-Z0-9_]*", prefix):
            raise InputError(f"a prefix is letters, digits and underscores, not {shown(prefix)}")
        self._store = state if hasattr(state, "claim") else None
        self._store_totals = self._store and StoreTotals(self._store)
        self._state = getattr(state, "monitor", state)
        if not isinstance(self._state, State) and not callable(self._state):
            raise InputError(f"{shown(state)} is no accumulator, monitor or store")
        self._only_grows = isinstance(state, Monitor) or hasattr(state, "monitor")
        self._incidents, self._max_series, self._prefix = incidents, max_series, prefix
        self._lock, self._totals = threading.Lock(), RunningTotals()
        self._monitor: Monitor | None = None
        self._budget: Budget | None = None
        self._counters: dict[tuple[str, Labels], tuple[float, float, object]] = {}
        self._estimator: Estimator | None = None
        if estimate:
            names = [estimate] if isinstance(estimate, str) else estimate
            metrics = list(dict.fromkeys(names)) if isinstance(names, Iterable) else None
            self._estimator = Estimator(metrics, reference, estimate_series(max_series))
            if hasattr(state, "settings"):
                self._estimator.check(state)
        elif reference is not None:
            raise InputError("reference= calibrates estimates, so it needs estimate=True")

    def describe(self) -> list[Metric]:
        """Lets a registry refuse a second collector with this prefix, without a read."""
        return [_family(self._prefix, "readable", "gauge", ())]

    def collect(self) -> list[Metric]:
        with self._lock:
            found: list[Metric] = []
            try:
                found += self._families(counts := self._read())
                found += self._estimates()
                if self._incidents and (incidents := self._incidents()) is not None:
                    firing = self._firing(incidents, counts.columns)
                    found.append(_family(self._prefix, "alert_firing", "gauge", firing))
                is_readable = True
            except (InputError, OSError):  # the registry's other series must still get through
                is_readable = False
            return [*found, _family(self._prefix, "readable", "gauge", [((), is_readable)])]

    def _present(self) -> State:
        return self._state if isinstance(self._state, State) else self._state()

    def _estimates(self) -> list[Metric]:
        if self._estimator is None or self._budget is None:
            return []
        # All of a store's windows are read, since the calibration comes from earlier ones.
        families: dict[str, list[tuple[Labels, float]]] = {}
        for name, labels, value in self._estimator.samples(self._present(), self._budget.slices):
            families.setdefault(name, []).append((labels, value))
        return [_family(self._prefix, name, "gauge", series) for name, series in families.items()]

    def _read(self) -> Counts:
        if self._store_totals is not None:
            return counts_of_cells(*self._store_totals.summed())
        if not isinstance(state := self._present(), Monitor):
            return counts_of_accumulator(state)
        if state is not self._monitor:
            self._monitor, self._totals = state, RunningTotals()
        return counts_of_cells(*self._totals.summed(partial(recent_of_monitor, state)))

    def _families(self, counts: Counts) -> Iterator[Metric]:
        if self._budget is None or not self._only_grows:
            self._budget = Budget(
                self._max_series, bool(counts.columns), counts.most_classes, bool(self._estimator)
            )
        status, prefix = counts.label_status, self._prefix
        quantities, pooled = _seated(counts, self._budget)
        for name, series in (quantities | {"rows": _tally(counts.tally)}).items():
            if not self._only_grows:
                yield _family(f"{prefix}_current", name, "gauge", series)
            elif status is not None:
                yield _family(f"{prefix}_joined", name, "gauge", series)
            else:
                yield _family(prefix, name, "counter", self._never_lower(name, series))
        if status is not None:
            yield _family(f"{prefix}_joined", "labels", "gauge", _tally(status.tally))
            yield _family(f"{prefix}_joined", "predictions", "gauge", _tally(status.predictions))
        yield _family(prefix, "pooled", "gauge", pooled)
        if self._store is not None:
            name = self._store.shared("group") or self._store.name
            digest = hashlib.sha256(label_value(name).encode()).hexdigest()[:12]
            yield _family(prefix, "store_info", "gauge", [((("store", digest),), 1)])

    def _never_lower(self, name: str, series: Series) -> Series:
        """Rounding, or "NA" turning out to be a class, must not look like a restart from 0."""
        server = self._store_totals and self._store_totals.server
        for labels, value in series:
            if math.isnan(value):  # for as long as unobserved events leave it open
                yield labels, value
                continue
            last, exported, seen_on = self._counters.get((name, labels), (0.0, 0.0, server))
            if value >= last or seen_on == server:  # what a failover lost is about to come again
                exported += max(value - last, 0)
                self._counters[name, labels] = value, exported, server
            yield labels, exported

    def _firing(self, incidents: pa.Table, columns: tuple[str, ...]) -> Series:
        names = dict(zip(columns, label_names(columns), strict=True))
        names = {"alert": "alert", "metric": "metric"} | names
        keys = [
            tuple((name, label_value(row[key])) for key, name in names.items() if key in row)
            for row in incidents.to_pylist()
            if row["resolved_at"] is None
        ]
        seats = Seats(alert_series(self._max_series) - 1)
        counted = Counter(seats.places(keys).tolist())
        labels = [*seats.taken, (("alert", OTHER), ("pooled", "true"))]
        return [(labels[seat], count) for seat, count in counted.items()]


def worker_families(status: Status) -> Iterator[Metric]:
    """One consumer's own figures, which add across the group."""
    for name, kind, value in (
        ("lag_messages", "gauge", status.lag),
        ("partitions", "gauge", len(status.partitions)),
        ("waiting", "gauge", status.trouble is not None),
        ("messages", "counter", status.messages),
        ("rejected", "counter", status.rejected),
    ):
        yield _family("streamcm", f"consumer_{name}", kind, [((), value)])


def _family(prefix: str, name: str, kind: str, series: Series) -> Metric:
    metric = Metric(f"{prefix}_{name}", _HELP[name], kind)
    sample = metric.name + ("_total" if kind == "counter" else "")
    for labels, value in series:
        metric.add_sample(sample, dict(labels), float(value))
    return metric


def _tally(tally: Mapping[str, int]) -> Series:
    return [((("outcome", name),), n) for name, n in tally.items() if name != "received"]


def _seated(counts: Counts, budget: Budget) -> tuple[dict[str, Series], Series]:
    """Zeros are exported too, since Prometheus misses a new series' first increase."""
    names = label_names(counts.columns)
    slices = budget.slices.places(tuple(map(label_value, key)) for key in counts.slices)
    classes = budget.classes.places(map(label_value, counts.classes))
    slice_labels = [tuple(zip(names, key, strict=True)) for key in budget.slices.taken]
    class_labels: list[Labels] = [(("class", label),) for label in budget.classes.taken]
    if other_slices := int((slices == len(slice_labels)).sum()):
        slice_labels.append((*((name, OTHER) for name in names), ("pooled", "true")))
    if other_classes := int((classes == len(class_labels)).sum()):
        class_labels.append((("class", OTHER), ("pooled_class", "true")))

    def summed(kind: str, values: Mapping[str, Array], places: Array, all_: list[Labels]) -> Series:
        return [
            ((*labels, (kind, name)), total)
            for name, column in values.items()
            for labels, total in zip(
                all_, np.bincount(places, column, len(all_)).tolist(), strict=True
            )
        ]

    pairs = slices[counts.pairs[0]] * len(class_labels) + classes[counts.pairs[1]]
    pair_labels = [(*first, *second) for first in slice_labels for second in class_labels]
    quantities = {
        "events": summed("result", counts.events, slices, slice_labels),
        "loss": summed("loss", counts.losses, slices, slice_labels),
        "outcomes": summed("outcome", counts.outcomes, pairs, pair_labels),
    }
    pooled = [((("what", "slices"),), other_slices), ((("what", "classes"),), other_classes)]
    return {name: series for name, series in quantities.items() if series}, pooled
