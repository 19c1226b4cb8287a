"""The rules about what failed to arrive: `Coverage` and `Silence`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from streamcm.analysis.alerts.measuring import Observed
from streamcm.analysis.alerts.rules import Coverage, Silence
from streamcm.analysis.alerts.watch import Finding, Watch
from streamcm.errors import InputError
from streamcm.inputs.times.durations import microseconds
from streamcm.metrics.evidence.gaps import surprising_gaps


def gaps_in_labels(watch: Watch, rule: Coverage) -> Iterator[Finding]:
    history, due = watch.history, watch.closed_before
    if watch.monitor.settings.multilabel:
        raise InputError("Coverage needs the unlabelled events, which label sets only tally")
    if rule.wait is not None:
        due -= microseconds(rule.wait, "wait")
    elif watch.is_joined:
        if watch.final_before is None:
            return
        due = min(due, watch.final_before)
    covered = history.labelled / history.events
    seen = Observed(covered, 1 - covered, history.events * 1.0)
    rows = np.flatnonzero(watch.is_closed & (watch.ends <= due))
    for alarm in watch.against_limit(seen, rows, 1 - rule.limit):
        text = alarm.told("label coverage", f"below the floor of {rule.limit:g}")
        times = alarm.fired, alarm.resolved
        yield Finding(alarm.slice, *times, "coverage", alarm.value, rule.limit, text)


def silences(watch: Watch, rule: Silence) -> Iterator[Finding]:
    history, length = watch.history, watch.window.nominal_pane
    rows = np.flatnonzero(watch.has_begun & (watch.starts <= watch.closed_before))
    if not len(rows):
        return
    # Calendar windows stray from their nominal length, but never by half of it in all.
    origin = watch.closed_before

    def number(instants: Any) -> Any:
        return (instants - origin + length // 2) // length

    def start(number: int) -> int:
        return int(watch.window.panes([origin + number * length + length // 2])[0][0])

    numbers = number(watch.starts[rows])
    kept_from = -((origin - watch.horizon) // length)
    judged = range(max(int(numbers.min()), kept_from), 0)
    watch.judged += map(start, judged[:1])
    series = history.slices[rows], numbers, history.events[rows]
    for gap in surprising_gaps(*series, judged, watch.budgets[rows], rule.windows):
        empty = gap.fired - max(int(numbers[gap.after]) + 1, judged.start) + 1
        span = "a window" if empty == 1 else f"{empty:,} windows"
        text = f"no events came for {span}, against a usual {gap.usual:,.0f} in each"
        times = start(gap.fired), None if gap.resolved is None else start(gap.resolved)
        yield Finding(int(series[0][gap.after]), *times, "events", 0.0, gap.usual, text)
