"""How each kind of rule finds its incidents. Those about predictions alone are in `shifts`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from streamcm.analysis.alerts.baselines import Baseline, baselines_of, first_windows
from streamcm.analysis.alerts.estimated import Estimated, claimed, estimates_by_row
from streamcm.analysis.alerts.measuring import Calibration, Observed, Scale, observed, scale_of
from streamcm.analysis.alerts.rules import (
    USUAL_BASELINE,
    Ceiling,
    Coverage,
    Drop,
    Floor,
    Miscalibration,
    Silence,
    check_min_change,
)
from streamcm.analysis.alerts.watch import Alarm, Finding, Watch
from streamcm.analysis.changes import Comparison, Side
from streamcm.analysis.history import History
from streamcm.arrays import Array, ranks_in, ratio
from streamcm.errors import InputError
from streamcm.inputs.times.durations import microseconds
from streamcm.metrics.evidence.contradictions import contradictions
from streamcm.metrics.evidence.gaps import surprising_gaps

_EVENTS_TO_CALIBRATE = 100


# The rules that judge a metric: Drop, Floor and Ceiling.


def drops(watch: Watch, rule: Drop) -> Iterator[Finding]:
    history, count = watch.history, watch.history.slice_count
    scale = scale_of(history.reading, rule.metric)
    if scale.is_bounded:
        check_min_change(rule.min_change, rule.metric, scale.lowest)
    estimated, usable = _series(watch, scale, rule.estimate)
    raw = estimated.seen
    saved = watch.saved(rule.baseline)
    saved_raw = raw if saved is None else observed(saved, scale_of(saved.reading, rule.metric))
    for baseline in baselines_of(history, usable, rule.baseline, saved, saved_raw.trials > 0):
        seen, source = raw, baseline.history
        past = (raw if source is history else saved_raw).at(baseline.rows)
        usual = _usual(baseline, past, past.values, count)
        doubt, is_guess = estimated.doubt, np.zeros(count, bool)
        if source is history:
            usual_doubt = _usual(baseline, past, doubt[baseline.rows], count)
            doubt = np.hypot(doubt, usual_doubt[history.slices])
            is_guess[baseline.slices[estimated.is_open[baseline.rows]]] = True
        if not scale.is_share:
            seen, past = _calibrated_on(baseline, history, raw, past, scale, estimated.is_open)
        step = rule.min_change if scale.higher_is_worse else -rule.min_change
        least = scale.badness(usual + step) - scale.badness(usual)
        for alarm in watch.against_baseline(seen, baseline, past, least, np.ones(count), doubt):
            level = float(usual[alarm.slice])
            article = "an estimated" if is_guess[alarm.slice] else "a"
            against = f"against {article} baseline of {level:.4g}"
            if is_guess[alarm.slice] or estimated.is_open[alarm.rows].any():
                yield alarm.estimated_finding(rule.metric, against, level, estimated)
            else:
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
    estimated, rows = _series(watch, scale, rule.estimate)
    seen, is_open = estimated.seen, estimated.is_open
    usable = rows[~is_open[rows]]
    if not scale.is_share:
        seen, calibrated = _calibrated_on_first(history, seen, usable, scale)
        rows = np.union1d(calibrated, rows[is_open[rows]])
    side = "above the ceiling" if scale.higher_is_worse else "below the floor"
    against, limit = f"{side} of {rule.limit:g}", float(scale.badness(np.array(rule.limit)))
    for alarm in watch.against_limit(seen, rows, limit, estimated.doubt):
        if is_open[alarm.rows].any():
            yield alarm.estimated_finding(rule.metric, against, rule.limit, estimated)
            continue
        earlier = usable[: usable.searchsorted(alarm.rows[0])][-USUAL_BASELINE:]
        why = _why(watch, alarm, history, earlier[history.slices[earlier] == alarm.slice], scale)
        yield alarm.finding(rule.metric, rule.metric, against, rule.limit, why)


def _series(watch: Watch, scale: Scale, estimate: bool) -> tuple[Estimated, Array]:
    """A metric in each row, measured or else estimated, and the rows that can be judged."""
    history = watch.history
    known = seen = observed(history, scale)
    rows = np.flatnonzero(watch.is_final & (seen.trials > 0))
    if not estimate:
        return Estimated.nowhere(seen), rows
    if not scale.is_share:
        known, rows = _calibrated_on_first(history, seen, rows, scale)
    # Had it all its labels, a window would have as many trials for each as those that do.
    trials, labels = (
        np.bincount(history.slices[rows], each[rows], history.slice_count)
        for each in (known.trials, history.labelled)
    )
    trials = ratio(trials, labels)[history.slices] * history.events
    estimated = Estimated.of(history, scale, watch.reference, seen, trials)
    watch.passed_over = estimated.gaps(history, np.flatnonzero(watch.is_closed))
    return estimated, np.flatnonzero(watch.is_closed & (estimated.seen.trials > 0))


def _usual(baseline: Baseline, past: Observed, values: Array, count: int) -> Array:
    """Each slice's mean of values for the baseline's rows."""
    sums, trials = (np.bincount(baseline.slices, each * past.trials, count) for each in (values, 1))
    return ratio(sums, trials)


def _calibrated_on(
    baseline: Baseline,
    history: History,
    seen: Observed,
    past: Observed,
    scale: Scale,
    is_open: Array,
) -> tuple[Observed, Observed]:
    """The judged rows and the baseline's. Estimates stay as they are."""
    source, judged = baseline.history, baseline.judged[~is_open[baseline.judged]]
    own = np.flatnonzero(~is_open[baseline.rows] if source is history else baseline.rows >= 0)
    rows, slices = baseline.rows[own], baseline.slices[own]
    # A baseline of estimates has no events to redraw, so the first measured window serves.
    more = first_windows(history, judged[~np.isin(history.slices[judged], slices)], 1)
    pooled = source.pooled(np.append(rows, more.rows), np.append(slices, more.slices))
    calibration, has_size = Calibration(source.reading, pooled, scale), source.windows[rows] > 0
    measured = calibration.applied(past.at(own), slices, source.labelled[rows], has_size)
    return calibration.of_rows(history, seen, judged), past.with_rows(own, measured)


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
    covered = (history.labelled + history.unobserved) / history.events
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


# Miscalibration: the labels against the calibration that estimates rest on.


def miscalibrations(watch: Watch, _: Miscalibration) -> Iterator[Finding]:
    history = watch.history
    surprises = estimates_by_row(history, [], watch.reference).facts["surprise"]
    is_judged = watch.is_closed & (history.labelled > 0) & (watch.starts >= watch.horizon)
    if watch.reference is None:  # the first complete window has nothing to contradict
        taught = history.windows[watch.is_final & (history.labelled > 0)]
        is_judged &= history.windows > taught.min(initial=len(history.starts))
    rows = np.flatnonzero(is_judged)
    watch.judged += [int(watch.starts[rows].min())] if len(rows) else []
    cells = claimed(history)
    errors = np.bincount(cells.rows, cells.events * cells.is_wrong, len(history))
    columns = history.slices, history.windows, surprises, errors, watch.is_final, watch.budgets
    for found in contradictions(*(column[rows] for column in columns)):
        span, last = rows[found.first : found.fired + 1], rows[found.fired]
        labels = f"{history.labelled[span].sum():,} labels"
        labels += "" if len(span) == 1 else f" of {len(span)} windows"
        labels += "" if watch.is_final[span].all() else " that have come so far"
        text = f"the {labels} contradict the calibration, so estimates that rest on it are off"
        resolved = None if found.resolved is None else int(watch.starts[rows[found.resolved]])
        times = int(watch.starts[last]), resolved
        yield Finding(int(history.slices[last]), *times, "surprise", surprises[last], 0.0, text)
