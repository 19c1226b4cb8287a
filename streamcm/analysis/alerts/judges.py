"""How each kind of rule finds its incidents."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from streamcm.analysis.alerts.baselines import Baseline, baselines_of
from streamcm.analysis.alerts.measuring import Calibration, Observed, Scale, observed, scale_of
from streamcm.analysis.alerts.rules import (
    USUAL_BASELINE,
    Ceiling,
    Coverage,
    Drop,
    Floor,
    MixShift,
    Silence,
    check_min_change,
)
from streamcm.analysis.alerts.watch import Alarm, Finding, Watch
from streamcm.analysis.changes import Comparison, Side
from streamcm.analysis.history import History, prediction_text, spelled_key
from streamcm.arrays import Array, ranks_in, ratio
from streamcm.counting.cells import Cells
from streamcm.counting.entries import Entries
from streamcm.errors import InputError
from streamcm.inputs.times.durations import microseconds
from streamcm.metrics.evidence.gaps import surprising_gaps

_EVENTS_TO_CALIBRATE = 100

_CLASSES_WATCHED = 8  # a slice's most predicted ones; the rest are watched together
_PART_THAT_CHOOSES = 0.2


# The rules that judge a metric: Drop, Floor and Ceiling.


def drops(watch: Watch, rule: Drop) -> Iterator[Finding]:
    history, count = watch.history, watch.history.slice_count
    scale = scale_of(history.reading, rule.metric)
    if scale.is_bounded:
        check_min_change(rule.min_change, rule.metric, scale.lowest)
    raw = observed(history, scale)
    usable = np.flatnonzero(watch.is_final & (raw.trials > 0))
    saved = watch.saved(rule.baseline)
    saved_raw = raw if saved is None else observed(saved, scale_of(saved.reading, rule.metric))
    for baseline in baselines_of(history, usable, rule.baseline, saved, saved_raw.trials > 0):
        seen, source = raw, baseline.history
        past = (raw if source is history else saved_raw).at(baseline.rows)
        slices = baseline.slices
        weighted = np.bincount(slices, past.values * past.trials, count)
        usual = ratio(weighted, np.bincount(slices, past.trials, count))
        if not scale.is_share:
            calibration = Calibration(source.reading, source.pooled(baseline.rows, slices), scale)
            seen = calibration.of_rows(history, raw, baseline.judged)
            has_size = source.windows[baseline.rows] > 0
            past = calibration.applied(past, slices, source.labelled[baseline.rows], has_size)
        step = rule.min_change if scale.higher_is_worse else -rule.min_change
        least = scale.badness(usual + step) - scale.badness(usual)
        for alarm in watch.against_baseline(seen, baseline, past, least, np.ones(count)):
            level = float(usual[alarm.slice])
            against = f"against a baseline of {level:.4g}"
            why = _why(watch, alarm, source, baseline.rows_of(alarm.slice), scale)
            yield alarm.finding(rule.metric, rule.metric, against, level, why)


def breaches(watch: Watch, rule: Floor | Ceiling) -> Iterator[Finding]:
    history = watch.history
    scale = scale_of(history.reading, rule.metric, higher_is_worse=isinstance(rule, Ceiling))
    if rule.limit < scale.lowest or (scale.is_bounded and rule.limit > 1):
        bounds = f"from {scale.lowest:g} to 1" if scale.is_bounded else "0 or more"
        raise InputError(
            f"{rule.metric} is {bounds}, so it cannot have a {rule.kind} of {rule.limit:g}"
        )
    seen = observed(history, scale)
    rows = usable = np.flatnonzero(watch.is_final & (seen.trials > 0))
    if not scale.is_share:
        seen, rows = _calibrated_on_first(history, seen, usable, scale)
    side = "above the ceiling" if scale.higher_is_worse else "below the floor"
    for alarm in watch.against_limit(seen, rows, float(scale.badness(np.array(rule.limit)))):
        earlier = usable[: usable.searchsorted(alarm.rows[0])][-USUAL_BASELINE:]
        why = _why(watch, alarm, history, earlier[history.slices[earlier] == alarm.slice], scale)
        yield alarm.finding(rule.metric, rule.metric, f"{side} of {rule.limit:g}", rule.limit, why)


def _calibrated_on_first(
    history: History, seen: Observed, usable: Array, scale: Scale
) -> tuple[Observed, Array]:
    """And the rows to judge: from the one in which a slice has had enough events to tell."""
    slices, events = history.slices[usable], history.labelled[usable]
    earlier = events.cumsum() - events
    earlier -= earlier[np.arange(len(usable)) - ranks_in(slices)]
    first = earlier < _EVENTS_TO_CALIBRATE
    rows = usable[earlier + events >= _EVENTS_TO_CALIBRATE]
    calibration = Calibration(history.reading, history.pooled(usable[first], slices[first]), scale)
    # A limit is about the values as they are shown, small windows' bias and all.
    return Observed(seen.values, seen.share, calibration.of_rows(history, seen, rows).trials), rows


def _why(watch: Watch, alarm: Alarm, source: History, before: Array, scale: Scale) -> str | None:
    if not len(before):
        return None
    history, metric, direction = watch.history, scale.name, 1 if scale.higher_is_worse else -1
    try:
        if source is history and len(history.columns) < len(watch.monitor.settings.by):
            sides = [Side.of(watch.finest, watch.finer(rows)) for rows in (before, alarm.rows)]
        else:
            parts = (source, before), (history, alarm.rows)
            sides = [Side.of(*part, sliced=False) for part in parts]
        if not scale.is_about_pairs:
            metric, direction = "accuracy", -1
        return Comparison(sides[0], sides[1], metric).summary(direction)
    except InputError:
        return None  # there are no pairs of classes, or the two states name theirs differently


# The rules about what failed to arrive: Coverage and Silence.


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
        against = f"below the floor of {rule.limit:g}"
        yield alarm.finding("coverage", "label coverage", against, rule.limit)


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


# MixShift: each class's share of the predictions, against the baseline's.


def mix_shifts(watch: Watch, rule: MixShift) -> Iterator[Finding]:
    """One incident a slice, for as long as any of its classes is off."""
    history, saved = watch.history, watch.saved(rule.baseline)
    history.reading.as_matrix("MixShift")
    check_min_change(rule.min_change, "a class's share")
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
            merged[-1] = replace(last, resolved=until)
    yield from merged


def _shifted_classes(watch: Watch, baseline: Baseline, least: float) -> Iterator[Finding]:
    history, source, count = watch.history, baseline.history, watch.history.slice_count
    names = dict.fromkeys([*source.reading.labels, *history.reading.labels, None])
    labels = list({spelled_key([label]): label for label in names}.values())
    before = _predictions(source, baseline.rows, baseline.slices, labels)
    now = _predictions(history, np.arange(len(history)), history.slices, labels)

    # Each slice's classes by their votes, which a slice with few classes does without.
    keys, places = np.unique(before[1], return_inverse=True)
    votes = _votes(before[1] // len(labels), before[2], keys // len(labels))
    order = np.lexsort([-np.bincount(places, votes), keys // len(labels)])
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
    past_counts = by_rank(before[0], before[1], before[2] - votes, len(baseline.rows))
    is_left = np.flatnonzero(past_counts.any(axis=0))
    past_counts = past_counts[:, is_left]
    baseline = baseline.only(is_left)
    totals, past_totals = history.events * 1.0, past_counts.sum(axis=0)
    slice_totals = np.bincount(baseline.slices, past_totals, count)
    counts = zip(by_rank(*now, len(history)), past_counts, strict=True)
    for rank, (events, past_events) in enumerate(counts):
        is_rest = rank == _CLASSES_WATCHED
        values, past_values = events / totals, past_events / past_totals
        usual = ratio(np.bincount(baseline.slices, past_events, count), slice_totals)
        for rises, applies in ((True, (watched > rank) | is_rest), (False, watched > max(rank, 2))):
            judged = baseline.judged[applies[history.slices[baseline.judged]]]
            judged = judged[slice_totals[history.slices[judged]] > 0]
            if not len(judged) or (not events.any() and not past_events.any()):
                continue
            seen = Observed(values, values if rises else 1 - values, totals)
            past = Observed(past_values, past_values if rises else 1 - past_values, past_totals)
            scope = replace(baseline, judged=judged)
            for alarm in watch.against_baseline(
                seen, scope, past, np.full(count, least), 1 / tests
            ):
                own = keys[(ranks == rank) & (keys // len(labels) == alarm.slice)] % len(labels)
                name = "rare or new classes" if is_rest else prediction_text(labels[own[0]])
                subject, level = f"the share predicted as {name}", float(usual[alarm.slice])
                against = f"against a baseline of {level:.4g}"
                yield alarm.finding("predicted_share", subject, against, level)


def _votes(slices: Array, events: Array, slice_of_class: Array) -> Array:
    """The events that choose which of a slice's many classes to watch, and then step aside.

    Classes chosen for being frequent in the baseline itself would all seem to fall afterwards.
    """
    votes = np.zeros_like(events)
    for code in np.flatnonzero(np.bincount(slice_of_class) > _CLASSES_WATCHED):
        own = slice(*slices.searchsorted([code, code + 1]))
        random = np.random.default_rng(int(events[own].sum()))
        votes[own] = random.binomial(events[own], _PART_THAT_CHOOSES)
    return votes


def _predictions(
    history: History, rows: Array, slices: Array, labels: list[Any]
) -> tuple[Array, Array, Array]:
    """For each row and class: its place in `rows`, a key for slice and class, and its events."""
    places = {spelled_key([label]): place for place, label in enumerate(labels)}
    own = np.array([places[spelled_key([label])] for label in (*history.reading.labels, None)])
    cells = history.cells(rows, unlabelled=True)
    cells = cells[history.reading.whole_events(cells.codes[1])]
    classes = own[history.reading.as_matrix("MixShift")[2]][cells.codes[2]]
    total = Cells(len(rows), len(labels))
    total.add(Entries(np.array([cells.codes[0], classes], np.int32), cells.events))
    found = total.entries()
    at, classes = found.codes
    return at, slices[at] * np.int64(len(labels)) + classes, found.events
