"""Estimates for the groups of a query, with their intervals, track records and notes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamcm.analysis.estimates.calibration import Calibration
from streamcm.analysis.estimates.corrections import CONTRADICTION
from streamcm.analysis.estimates.intervals import bounds_of, widened
from streamcm.analysis.estimates.outlook import FACTS, Outlook
from streamcm.analysis.estimates.priors import Priors
from streamcm.analysis.estimates.reference import reference_stream
from streamcm.analysis.estimates.stream import Stream
from streamcm.analysis.estimates.track_record import (
    RECORD,
    Lags,
    records_of_reference,
    track_records,
)
from streamcm.arrays import Array, ratio
from streamcm.inputs.arrow import numbers_of, to_arrow, values_to_arrow
from streamcm.metrics.names import needs_scores
from streamcm.query.grouped import Grouped

_FEWEST_TESTS = 3

NO_LABELS = "no labels to learn from: give reference= (--reference), or label 10 events or more"
NO_SAMPLE = (
    "no window is complete, and the labels so far are no fair sample: give reference= (--reference)"
)
NO_SCORES = "no labels here, and the counts have no score bins or confidence= (--confidence)"
UNSUPPORTED = "some of these events are unlike any that the calibration has a label for"
NOT_KEPT = "{} cannot be estimated: of an unlabelled event, only the top probability is kept"
CONTRADICTED = "the labels contradict the calibration: scores no longer mean what they did"
NEWS = "the labels of recent windows contradict the calibration, and the estimate follows them"
STUCK = "nearly every score here is the same, unlike before, so the model may be stuck"
WORSE = "on this stream, the last labelled {} has been nearer the mark than the estimate"


class Estimate(NamedTuple):
    """One metric in each row. `bounds` has the lows, then the highs. `record` is a RECORD."""

    value: Array
    bounds: Array
    record: Array


class Estimates(NamedTuple):
    """A row for each of the ascending `keys`, which are those of `Measured.keys` for the query."""

    keys: Array
    facts: Array  # the FACTS of each row's group
    metrics: dict[str, Estimate]
    notes: dict[str, Array]  # the rows of which each is true

    def columns_of(self, name: str, measured: pa.Array) -> list[tuple[str, pa.Array]]:
        value, bounds, record = self.metrics[name]
        is_open = self.facts["open_share"] > 0
        value, low, high = np.where(is_open, [value, *bounds], numbers_of(measured))
        columns = {
            "estimate": value,
            "estimate_low": low,
            "estimate_high": high,
            "estimate_past_error": record["error"].copy(),
            "carried_past_error": record["carried_error"].copy(),
        }
        return [(f"{name}_{end}", to_arrow(values)) for end, values in columns.items()]

    def note_column(self) -> tuple[str, pa.Array]:
        texts, places = [""], np.zeros(len(self.keys), np.int64)
        for note, rows in self.notes.items():
            before, own = np.unique(places[rows], return_inverse=True)
            places[rows] = len(texts) + own
            texts += [f"{texts[place]}; {note}".removeprefix("; ") for place in before.tolist()]
        column = values_to_arrow(texts).take(to_arrow(places, places > 0))
        return "estimate_note", column


def estimates_of(
    grouped: Grouped, metrics: Sequence[str], per_class: bool, z: float, reference: object = None
) -> Estimates:
    """The query must be `with_history`."""
    view, plan = grouped.view, grouped.plan
    grouped.check_size(per_class)
    teacher = None if reference is None else reference_stream(reference, view.settings)
    classes = () if teacher is None else teacher.claims.reading.labels
    stream = Stream(
        view, plan.window or view.settings.window, view.reading.claims(classes), metrics
    )
    names = [name for name in metrics if stream.claims.of_scores or not needs_scores(name)]
    is_asked = np.bincount(stream.step_of_pane, plan.first >= 0) > 0
    keys, facts, found = np.empty(0, np.int64), np.empty(0, FACTS), dict[str, Estimate]()
    if stream.events[is_asked[stream.steps]].any():
        keys, facts, found = _estimated(grouped, stream, teacher, is_asked, names, per_class, z)
    nothing = np.full((3, len(keys)), np.nan)
    unknown = Estimate(nothing[0], nothing[1:], np.full(len(keys), np.nan, RECORD))

    is_gap, has_labels, is_blind = facts["is_gap"], facts["has_labels"], facts["is_blind"]
    notes = {
        NO_SAMPLE if stream.is_one_sided else NO_LABELS: is_gap & ~has_labels,
        NO_SCORES: is_gap & has_labels & is_blind,
        UNSUPPORTED: is_gap & has_labels & ~is_blind & ~facts["is_stuck"],
        **{NOT_KEPT.format(name): facts["open_share"] > 0 for name in metrics if name not in names},
        STUCK: facts["is_stuck"],
        CONTRADICTED: facts["surprise"] > CONTRADICTION,
        NEWS: facts["has_news"] & (facts["surprise"] <= CONTRADICTION),
    }
    for name, (_, _, record) in found.items():
        is_worse = (record["tests"] >= _FEWEST_TESTS) & (record["error"] > record["carried_error"])
        notes[WORSE.format(name)] = is_worse & (facts["own_say"] < 0.5)
    return Estimates(keys, facts, {name: found.get(name, unknown) for name in metrics}, notes)


def _estimated(
    grouped: Grouped,
    stream: Stream,
    teacher: Stream | None,
    is_asked: Array,
    metrics: Sequence[str],
    per_class: bool,
    z: float,
) -> tuple[Array, Array, dict[str, Estimate]]:
    plan, classes = grouped.plan, len(grouped.view.reading.labels)
    is_open = is_asked & (stream.unlabelled_by_step > 0)
    lags = Lags(stream, is_open)
    ends = np.concatenate([lags.ends[is_asked], *map(lags.ends_of_tests, lags.tests)])
    calibration = Calibration(stream, teacher, ends)
    is_single = plan.span == 1 and (plan.window is not None or len(stream.starts) == 1)
    steps_each = min(plan.span if plan.window else len(is_open), max(int(is_open.sum()), 1))

    parts = [(np.empty(0, np.int64), np.empty(0, FACTS), np.empty((len(metrics), 3, 0)))]
    priors = Priors(stream, calibration, calibration.fit_for(lags.ends), is_single)
    for part in priors.parts(grouped):
        outlook = Outlook(priors, part.cells, steps_each)
        rows, facts = outlook.measure(metrics, per_class)
        figures = np.array([[rows.metrics[name]] * 3 for name in metrics], float)
        figures = figures.reshape(len(metrics), 3, len(facts))
        if facts["open_share"].any() and metrics:
            for own, (name, copies) in zip(figures, outlook.copies(rows).items(), strict=True):
                own[1:] = bounds_of(name, own[0], copies, z)
        is_ours = slice(None) if rows.classes is None else rows.classes < classes
        keys = rows.keys(classes, grouped.keys(part))
        parts.append((keys[is_ours], facts[is_ours], figures[..., is_ours]))
    keys, facts, figures = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
    order = keys.argsort()
    keys, facts, figures = keys[order], facts[order], figures[..., order]

    groups, places = np.divmod(keys, classes if per_class else 1)
    windows, series = np.divmod(groups, grouped.slices.count)
    series = series * stream.claims.classes + places if per_class else series
    latest, panes = np.zeros(len(plan.starts), np.int64), is_open[stream.step_of_pane]
    panes &= plan.first >= 0
    np.maximum.at(latest, plan.first[panes], stream.step_of_pane[panes])
    steps = np.where(facts["open_share"] > 0, np.maximum.accumulate(latest)[windows], -1)
    records = track_records(
        stream, calibration, lags, grouped.slices, metrics, per_class, series, steps
    )
    is_untested = (steps >= 0) & np.any([~(own["tests"] > 0) for own in records.values()], axis=0)
    if teacher is not None and is_untested.any():
        for name, own in records_of_reference(teacher, stream, metrics, per_class).items():
            rows = is_untested & ~(records[name]["tests"] > 0)
            records[name][rows] = own[places[rows]]
    found, reliance = {}, facts["open_share"] * (1 - facts["own_say"])
    for name, own in zip(metrics, figures, strict=True):
        value, bounds, record = own[0], own[1:], records[name]
        record[np.isnan(value)] = np.nan
        # Past errors beyond chance count as far as this estimate too rests on the calibration.
        chance = ((bounds[1] - bounds[0]) / (2 * z)) ** 2 * ratio(facts["events"], record["labels"])
        excess = (record["squared_error"] - chance) * reliance**2
        found[name] = Estimate(
            value, widened(name, value, bounds, excess, record["tests"], z), record
        )
        record[facts["is_blocked"]] = np.nan
    return keys, facts, found
