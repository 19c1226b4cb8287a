"""The rules that need no labels: shares of the predictions, each against the baseline's."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from streamcm.analysis.alerts.baselines import Baseline, baselines_of, reference_of
from streamcm.analysis.alerts.estimated import Claimed, claimed
from streamcm.analysis.alerts.measuring import Observed
from streamcm.analysis.alerts.rules import MixShift, ScoreDrift, check_min_change
from streamcm.analysis.alerts.watch import Finding, Watch
from streamcm.analysis.history import History, prediction_text, spelled_key
from streamcm.arrays import Array, looked_up, ranks_in, ratio
from streamcm.counting.cells import Cells
from streamcm.counting.entries import Entries
from streamcm.counting.settings import Settings
from streamcm.errors import InputError
from streamcm.metrics.evidence.variation import Shares
from streamcm.metrics.logistic import sigmoid

_CLASSES_WATCHED = 8  # a slice's most predicted ones; the rest are watched together
_PART_THAT_CHOOSES = 0.2

_QUANTILES = 0.02, 0.16, 0.5, 0.84, 0.98  # of a slice's baseline, at which its scores are cut
_LOW_SIDES = (np.less, "below"), (np.greater_equal, "of at least")
_HIGH_SIDES = (np.greater, "above"), (np.less_equal, "of at most")


# MixShift: each class's share.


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
    yield from _merged(found)


def _merged(found: list[Finding]) -> list[Finding]:
    merged: list[Finding] = []
    # Of shares that fire together, the one that rose most is named.
    for each in sorted(
        found, key=lambda each: (each.slice, each.fired, each.baseline - each.value)
    ):
        last = merged[-1] if merged and merged[-1].slice == each.slice else None
        if last is None or (last.resolved is not None and last.resolved < each.fired):
            merged.append(each)
        elif last.resolved is not None:
            until = None if each.resolved is None else max(last.resolved, each.resolved)
            merged[-1] = replace(last, resolved=until)
    return merged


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
        rank = looked_up(keys, ranks, wanted, _CLASSES_WATCHED)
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


# ScoreDrift: the share on either side of a few cuts.


def score_drifts(watch: Watch, rule: ScoreDrift) -> Iterator[Finding]:
    """One incident a slice, for as long as any part of its distribution is off."""
    ours, saved = _numbers_of(watch.monitor.settings), watch.saved(rule.baseline)
    if ours is None:
        raise InputError(
            "ScoreDrift needs score= with its curves, confidence= or probabilities=; "
            "for predicted classes alone, use MixShift"
        )
    if saved is not None and _numbers_of(saved.grouped.view.settings) != ours:
        raise InputError(f"these counts have {ours}, so the baseline of ScoreDrift must too")
    check_min_change(rule.min_change, "a share of the scores")
    usable, sound = np.flatnonzero(watch.is_closed), np.ones(len(saved or ()), bool)
    baselines = baselines_of(watch.history, usable, rule.baseline, saved, sound)
    yield from _merged([f for each in baselines for f in _drifted(watch, each, rule.min_change)])


def _numbers_of(settings: Settings) -> str | None:
    if settings.score is not None:
        return f"scores on the {settings.scale} scale" if settings.curves else None
    has_top = settings.probabilities and not settings.is_alone
    return "confidences" if settings.confidence is not None or has_top else None


def _drifted(watch: Watch, baseline: Baseline, least: float) -> Iterator[Finding]:
    history, source, count = watch.history, baseline.history, watch.history.slice_count
    settings, now = watch.monitor.settings, claimed(history)
    before = now if source is history else claimed(source)
    before = before.at(np.isin(before.rows, baseline.rows))
    past_cuts = _quantiles(source.slices[before.rows], before, source.slice_count)
    cuts = np.full((len(_QUANTILES), count), np.nan)
    cuts[:, baseline.slices] = past_cuts[:, source.slices[baseline.rows]]
    noun = "confidence" if settings.score is None else "score"
    shown = cuts if settings.score is not None and settings.scale == "logit" else sigmoid(cuts)
    portion = np.full(count, 1 / (2 * len(_QUANTILES) + 1))

    def rises(marks: Array, past_marks: Array, subjects: list[str]) -> Iterator[Finding]:
        seen = _share_of(now, marks, history)
        past = _share_of(before, past_marks, source).at(baseline.rows)
        usual = reference_of(Shares(baseline.slices, baseline.rows, *past[1:]), count).share
        for alarm in watch.against_baseline(seen, baseline, past, np.full(count, least), portion):
            subject, level = f"the share {subjects[alarm.slice]}", float(usual[alarm.slice])
            against = f"against a baseline of {level:.4g}"
            yield alarm.finding(f"{noun}_share", subject, against, level)

    yield from rises(np.isnan(now.log_odds), np.isnan(before.log_odds), [f"with no {noun}"] * count)
    for place, quantile in enumerate(_QUANTILES):
        cut = cuts[place, history.slices[now.rows]]
        past_cut = past_cuts[place, source.slices[before.rows]]
        # Ties go with the middle, so that a mass of equal scores is seen to move either way.
        for is_in, words in _LOW_SIDES if quantile < 0.5 else _HIGH_SIDES:
            subjects = [f"of {noun}s {words} {value:.3g}" for value in shown[place]]
            yield from rises(is_in(now.log_odds, cut), is_in(before.log_odds, past_cut), subjects)


def _quantiles(slices: Array, cells: Claimed, count: int) -> Array:
    """Of the log-odds, shaped (quantile, slice). NaN for a slice that has none."""
    own = np.flatnonzero(~np.isnan(cells.log_odds))
    own = own[np.lexsort([cells.log_odds[own], slices[own]])]
    totals = np.bincount(slices[own], cells.events[own], count)
    wanted = totals.cumsum() - totals + np.ceil(np.outer(_QUANTILES, totals))
    found = np.append(cells.log_odds[own], np.nan)[cells.events[own].cumsum().searchsorted(wanted)]
    return np.where(totals > 0, found, np.nan)


def _share_of(cells: Claimed, marks: Array, history: History) -> Observed:
    share = np.bincount(cells.rows, cells.events * marks, len(history)) / history.events
    return Observed(share, share, history.events * 1.0)
