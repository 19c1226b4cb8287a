"""The table of incidents."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from streamcm.analysis.alerts import judges, shifts
from streamcm.analysis.alerts.rules import Rule, checked_rules, is_number
from streamcm.analysis.alerts.watch import Finding, Watch
from streamcm.analysis.history import slice_text
from streamcm.counting.holder import Holder, table_in
from streamcm.counting.settings import column_names
from streamcm.errors import InputError, shown
from streamcm.inputs.arrow import to_arrow, values_to_arrow
from streamcm.query.results import named_table
from streamcm.query.view import time_range

_JUDGES: dict[str, Callable[[Watch, Any], Iterator[Finding]]] = {
    "drop": judges.drops,
    "floor": judges.breaches,
    "ceiling": judges.breaches,
    "coverage": judges.gaps_in_labels,
    "silence": judges.silences,
    "mix_shift": shifts.mix_shifts,
    "score_drift": shifts.score_drifts,
    "miscalibration": judges.miscalibrations,
}
_ESTIMATE_COLUMNS = "estimate", "estimate_low", "estimate_high"


def alerts(
    monitor: Holder,
    rules: Rule | Sequence[Rule],
    *,
    false_alarm_every: float = 30,
    by: str | Iterable[str] | None = None,
    where: Mapping[str, Any] | None = None,
    complete: bool | None = None,
    now: object = None,
    start: Any = None,
    end: Any = None,
    reference: object = None,
) -> pa.Table:
    """A row for each incident, in order of time.

    false_alarm_every: windows for each false alarm, over all rules and slices together.
    by, where:         as for `Monitor.results`.
    complete:          whether the newest window is over; by default, once it is nearly as full
                       as those before it. False suits a live stream.
    now:               windows that end by this time are over, even if no events came.
    start, end:        only the incidents that were open in this range, as they stood at its end.
    reference:         as for `Monitor.results`, for `estimate=True` and `Miscalibration`.
    """
    listed = checked_rules(rules)
    if not is_number(false_alarm_every) or not 1 <= false_alarm_every <= 1e12:
        raise InputError(f"false_alarm_every is 1 to 1e12 windows, not {shown(false_alarm_every)}")
    columns = monitor.settings.by if by is None else column_names(by, "by")
    budget = 1 / false_alarm_every / max(len(listed), 1)
    watch = Watch(monitor, columns, where, budget, complete, now, reference)
    first, last = time_range(table_in(monitor), start, end, monitor.settings.window)
    until = math.inf if last is None else int(watch.window.panes([last])[0][0])
    found, idle, unestimated = [], [], dict[str, str]()
    for rule in listed:
        watch.judged, watch.passed_over = [], None
        for each in _JUDGES[rule.kind](watch, rule):
            if each.resolved is not None and each.resolved >= until:
                each = replace(each, resolved=None)
            is_past = first is not None and each.resolved is not None and each.resolved <= first
            if each.fired < until and not is_past:
                found.append((each, rule))
        if not any(at < until for at in watch.judged):
            idle.append(rule.title)
        if watch.passed_over and last is None:
            unestimated[rule.title] = watch.passed_over
    found.sort(key=lambda pair: (pair[0].fired, pair[0].slice))
    table = _table(
        watch,
        [each for each, _ in found],
        [rule.title for _, rule in found],
        any(rule.judges_estimates for rule in listed),
    )
    notes = {"unjudged": idle, "unestimated": unestimated}
    metadata = {name: json.dumps(note) for name, note in notes.items() if note}
    return table.replace_schema_metadata(metadata) if metadata else table


def _table(watch: Watch, found: list[Finding], titles: list[str], has_estimates: bool) -> pa.Table:
    history, kind = watch.history, pa.timestamp("us", watch.window.tz)

    def times(instants: list[int | None]) -> pa.Array:
        is_set = np.array([instant is not None for instant in instants], bool)
        return to_arrow(np.array([instant or 0 for instant in instants], np.int64), is_set, kind)

    def numbers(values: list[float]) -> pa.Array:
        return to_arrow(np.array(values, float), ~np.isnan(values))

    def sentence(each: Finding) -> str:
        place = slice_text(history.columns, each.slice)
        return f"{place}: {each.text}" if place else each.text

    keys, names = history.keys(history.columns), list(history.columns)
    # Made only of what a restart or a later event leaves as it was.
    subjects = [
        json.dumps([title, names, keys[each.slice]]).encode()
        for each, title in zip(found, titles, strict=True)
    ]
    incidents = [
        f"{hashlib.sha256(subject).hexdigest()[:16]}@{each.fired // 1000}"
        for each, subject in zip(found, subjects, strict=True)
    ]
    slices = to_arrow(np.array([each.slice for each in found], np.int64))
    estimated = [
        (name, numbers([each.estimate[place] if each.estimate else np.nan for each in found]))
        for place, name in enumerate(_ESTIMATE_COLUMNS * has_estimates)
    ]
    return named_table(
        [
            ("window_start", times([each.fired for each in found])),
            ("resolved_at", times([each.resolved for each in found])),
            *((name, values_to_arrow(all_).take(slices)) for name, all_ in history.columns.items()),
            ("metric", values_to_arrow([each.metric for each in found])),
            ("value", numbers([each.value for each in found])),
            *estimated,
            ("baseline", numbers([each.baseline for each in found])),
            ("message", values_to_arrow(list(map(sentence, found)))),
            ("why", values_to_arrow([each.why for each in found])),
            ("alert", values_to_arrow(titles)),
            ("incident", values_to_arrow(incidents)),
        ]
    )
