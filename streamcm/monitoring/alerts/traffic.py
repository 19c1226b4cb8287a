"""The rules that need no metric: `Coverage`, `Silence` and `MixShift`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from streamcm.counting.durations import microseconds
from streamcm.errors import shown
from streamcm.metrics.evidence_gaps import surprising_gaps
from streamcm.metrics.margins import Array, ratio
from streamcm.monitoring.alerts.baselines import Baseline, baselines_of
from streamcm.monitoring.alerts.history import History, predicted_classes, ranks_in, spelled_key
from streamcm.monitoring.alerts.measuring import Observed
from streamcm.monitoring.alerts.rules import Coverage, MixShift, Silence
from streamcm.monitoring.alerts.watch import Finding, Watch

_CLASSES_WATCHED = 8  # a slice's most predicted ones; the rest are watched together


def gaps_in_labels(watch: Watch, rule: Coverage) -> Iterator[Finding]:
    history, due = watch.history, watch.closed_before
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
    rows = np.flatnonzero((history.windows > 0) & (watch.starts <= watch.closed_before))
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
    series = history.slices[rows], numbers, history.events[rows]
    for gap in surprising_gaps(*series, judged, watch.budgets[rows], rule.windows):
        empty = gap.fired - max(int(numbers[gap.after]) + 1, judged.start) + 1
        span = "a window" if empty == 1 else f"{empty:,} windows"
        text = f"no events came for {span}, against a usual {gap.usual:,.0f} in each"
        times = start(gap.fired), None if gap.resolved is None else start(gap.resolved)
        yield Finding(int(series[0][gap.after]), *times, "events", 0.0, gap.usual, text)


def mix_shifts(watch: Watch, rule: MixShift) -> Iterator[Finding]:
    """One incident a slice, for as long as any of its classes is off."""
    history, saved = watch.history, watch.saved(rule.baseline)
    usable, sound = np.flatnonzero(watch.is_closed), np.ones(len(saved or ()), bool)
    found = [
        finding
        for baseline in baselines_of(history, usable, rule.baseline, saved, sound)
        for finding in _shifted_classes(watch, baseline, rule.min_change)
    ]
    merged: list[Finding] = []
    # Of classes that fire together, the one that rose is named.
    for each in sorted(
        found, key=lambda each: (each.slice, each.fired, each.baseline - each.value)
    ):
        last = merged[-1] if merged and merged[-1].slice == each.slice else None
        if last is None or (last.resolved is not None and last.resolved < each.fired):
            merged.append(each)
        elif last.resolved is not None:
            until = None if each.resolved is None else max(last.resolved, each.resolved)
            merged[-1] = last._replace(resolved=until)
    yield from merged


def _shifted_classes(watch: Watch, baseline: Baseline, least: float) -> Iterator[Finding]:
    history, source, count = watch.history, baseline.history, watch.history.slice_count
    names = dict.fromkeys([*source.reading.labels, *history.reading.labels])
    labels = list({spelled_key([label]): label for label in names}.values())
    before = _predictions(source, baseline.rows, baseline.slices, labels)
    now = _predictions(history, np.arange(len(history)), history.slices, labels)

    # Each slice's classes in order of how often its baseline predicted them.
    keys, places = np.unique(before[1], return_inverse=True)
    order = np.lexsort([-np.bincount(places, before[2]), keys // len(labels)])
    ranks = np.empty(len(keys), np.int64)
    ranks[order] = ranks_in(keys[order] // len(labels)).clip(max=_CLASSES_WATCHED)
    watched = np.bincount(keys // len(labels), minlength=count).clip(max=_CLASSES_WATCHED)

    def by_rank(rows: Array, wanted: Array, events: Array, size: int) -> Array:
        at = keys.searchsorted(wanted).clip(max=len(keys) - 1)
        rank = np.where(keys[at] == wanted, ranks[at], _CLASSES_WATCHED)
        counts = np.bincount(rank * size + rows, events, (_CLASSES_WATCHED + 1) * size)
        return counts.reshape(-1, size)

    # With two classes, one falls when the other rises. The rest are watched for a rise only.
    tests = np.where(watched > 2, 2 * watched, watched) + 1
    totals, past_totals = history.events * 1.0, source.events[baseline.rows] * 1.0
    slice_totals = np.bincount(baseline.slices, past_totals, count)
    counts = zip(by_rank(*now, len(history)), by_rank(*before, len(baseline.rows)), strict=True)
    for rank, (events, past_events) in enumerate(counts):
        is_rest = rank == _CLASSES_WATCHED
        values, past_values = events / totals, past_events / past_totals
        usual = ratio(np.bincount(baseline.slices, past_events, count), slice_totals)
        for rises, applies in ((True, (watched > rank) | is_rest), (False, watched > max(rank, 2))):
            judged = baseline.judged[applies[history.slices[baseline.judged]]]
            if not len(judged) or (not events.any() and not past_events.any()):
                continue
            seen = Observed(values, values if rises else 1 - values, totals)
            past = Observed(past_values, past_values if rises else 1 - past_values, past_totals)
            scope = baseline._replace(judged=judged)
            for alarm in watch.against_baseline(
                seen, scope, past, np.full(count, least), 1 / tests
            ):
                own = keys[(ranks == rank) & (keys // len(labels) == alarm.slice)] % len(labels)
                name = "rare or new classes" if is_rest else shown(labels[own[0]])
                level, times = float(usual[alarm.slice]), (alarm.fired, alarm.resolved)
                text = alarm.told(
                    f"the share predicted as {name}", f"against a baseline of {level:.4g}"
                )
                yield Finding(alarm.slice, *times, "predicted_share", alarm.value, level, text)


def _predictions(
    history: History, rows: Array, slices: Array, labels: list[Any]
) -> tuple[Array, Array, Array]:
    """For each cell: its place among `rows`, one key for its slice and class, and its events."""
    places = {spelled_key([label]): place for place, label in enumerate(labels)}
    own = np.array([places[spelled_key([label])] for label in history.reading.labels])
    cells = history.cells(rows, unlabelled=True)
    classes = own[predicted_classes(history.reading)][cells.codes[2]]
    return cells.codes[0], slices[cells.codes[0]] * np.int64(len(labels)) + classes, cells.events
