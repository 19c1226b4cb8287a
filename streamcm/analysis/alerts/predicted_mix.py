"""`MixShift`: each class's share of the predictions, against the baseline's."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from streamcm.analysis.alerts.baselines import Baseline, baselines_of
from streamcm.analysis.alerts.history import History, prediction_text, spelled_key
from streamcm.analysis.alerts.measuring import Observed
from streamcm.analysis.alerts.rules import MixShift, check_min_change
from streamcm.analysis.alerts.watch import Finding, Watch
from streamcm.arrays import Array, ranks_in, ratio
from streamcm.counting.cells import Cells
from streamcm.counting.entries import Entries

_CLASSES_WATCHED = 8  # a slice's most predicted ones; the rest are watched together
_PART_THAT_CHOOSES = 0.2
_BY_ROW = ("rows", "slices", "known_after")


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
            merged[-1] = last._replace(resolved=until)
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
    is_left = past_counts.any(axis=0)
    past_counts = past_counts[:, is_left]
    baseline = baseline._replace(**{name: getattr(baseline, name)[is_left] for name in _BY_ROW})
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
            scope = baseline._replace(judged=judged)
            for alarm in watch.against_baseline(
                seen, scope, past, np.full(count, least), 1 / tests
            ):
                own = keys[(ranks == rank) & (keys // len(labels) == alarm.slice)] % len(labels)
                name = "rare or new classes" if is_rest else prediction_text(labels[own[0]])
                level, times = float(usual[alarm.slice]), (alarm.fired, alarm.resolved)
                subject = f"the share predicted as {name}"
                text = alarm.told(subject, f"against a baseline of {level:.4g}")
                yield Finding(alarm.slice, *times, "predicted_share", alarm.value, level, text)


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
    classes = own[history.reading.as_matrix("MixShift")[2]][cells.codes[2]]
    total = Cells(len(rows), len(labels))
    total.add(Entries(np.array([cells.codes[0], classes], np.int32), cells.events))
    found = total.entries()
    at, classes = found.codes
    return at, slices[at] * np.int64(len(labels)) + classes, found.events
