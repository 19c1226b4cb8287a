"""The rules that judge a metric: `Drop`, `Floor` and `Ceiling`."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from streamcm.analysis.alerts.baselines import baselines_of
from streamcm.analysis.alerts.calibration import Calibration
from streamcm.analysis.alerts.comparison import Comparison, Side
from streamcm.analysis.alerts.history import History
from streamcm.analysis.alerts.measuring import Observed, Scale, observed, scale_of
from streamcm.analysis.alerts.rules import USUAL_BASELINE, Ceiling, Drop, Floor, check_min_change
from streamcm.analysis.alerts.watch import Alarm, Finding, Watch
from streamcm.arrays import Array, ranks_in, ratio
from streamcm.errors import InputError

_EVENTS_TO_CALIBRATE = 100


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
        past = Observed(
            *(part[baseline.rows] for part in (raw if source is history else saved_raw))
        )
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
            text = alarm.told(rule.metric, f"against a baseline of {level:.4g}")
            why = _why(watch, alarm, source, baseline.rows_of(alarm.slice), scale)
            times = alarm.fired, alarm.resolved
            yield Finding(alarm.slice, *times, rule.metric, alarm.value, level, text, why)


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
        text = alarm.told(rule.metric, f"{side} of {rule.limit:g}")
        times = alarm.fired, alarm.resolved
        yield Finding(alarm.slice, *times, rule.metric, alarm.value, rule.limit, text, why)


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
    return calibration.of_rows(history, seen, rows)._replace(share=seen.share), rows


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
