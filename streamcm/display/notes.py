"""What a reader must know to trust a state's numbers: what was left out, and likely slips."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from streamcm.counting.axes.panes import TIMELESS
from streamcm.counting.codes.vocabulary import MISSING
from streamcm.counting.holder import Holder, held, table_in
from streamcm.counting.marks import UNOBSERVED
from streamcm.display.text import counted, label_text, tally_line
from streamcm.inputs.labels import Spelling, likeness, listed
from streamcm.inputs.spellings import Named, resolved_slices
from streamcm.inputs.times.windows import iso
from streamcm.kinds.scores import ScoreReading
from streamcm.metrics.score_formulas import hidden_order
from streamcm.query.completeness import incomplete_text
from streamcm.query.grouped import Query
from streamcm.query.view import View, reading_of
from streamcm.query.whole import Whole

_JOIN_TALLY = {
    "defaulted": "The default label stands in for the truth of {}.",
    "expired": "The ids of {} passed the horizon.",
    "expired_unlabelled": "Of those, {} never had a label.",
}


def notes_on(state: Any, rows: int, chosen: list[Spelling] | None = None) -> list[str]:
    tally = state.tally
    if is_join(state):
        notes = _join_lines(state)
    else:
        is_whole = tally["counted"] == tally["received"] > 0
        notes = [] if is_whole else [tally_line(tally)]
    if 0 < tally["received"] == tally.get("bad_row"):
        notes.append("Every row is bad. Without --skip-bad-rows, the first one's cause is named.")
    if tally["counted"] and not rows:
        notes.append("No window or slice matches.")
    reading = reading_of(state)
    true, predicted = (set(), set()) if state.settings.is_alone else reading.classes_seen()
    if len(true) > 1 and len(predicted) > 1 and not true & predicted:
        notes.append(
            f"No class is both true ({listed(sorted(true), 3)}) and predicted "
            f"({listed(sorted(predicted), 3)}). Are they spelled differently?"
        )
    words = [c for c in sorted(true & predicted) if isinstance(c, str) and Spelling(c).says_missing]
    if words and state.settings.rules.labels is None:
        notes.append(
            f"{listed(words)} is counted as a class, since both columns hold it. If it means "
            "missing, name the classes with --labels."
        )
    if chosen:
        known = Named(reading.labels)
        if absent := [label for label in chosen if known.place(label) is None]:
            notes.append(f"No event has {listed(absent)}, named in --average-over.")
    notes += cautions(state) + _lookalikes(true | predicted, "classes")
    for values in table_in(state).slices.values():
        notes += _lookalikes(set(resolved_slices(values)), "slices")
    return notes + _binning(state)


def is_join(state: Holder) -> bool:
    """Whether its labels came apart from its predictions, and so have a tally of their own."""
    return table_in(state).label_status is not None


def skipped_answers(state: Any) -> str | None:
    """For a state that is set beside another, which may have counted such events as misses."""
    has_skipped = state.tally.keys() & {"missing_prediction", "undeclared_label"}
    return tally_line(state.tally) if has_skipped else None


def _join_lines(monitor: Any) -> list[str]:
    """What became of the predictions and labels of a join."""
    lines = [tally_line(monitor.tally, "prediction"), tally_line(monitor.label_tally, "label")]
    for row in monitor.results([], by=[], window=None).to_pylist():
        if pairs := row.get("unlabelled_by_class"):
            largest = sorted(pairs, key=lambda pair: -pair[1])[:10]
            classes = (f"{label_text(c)}: {n:,}" for c, n in largest)
            lines.append(f"Still unlabelled, by predicted class: {', '.join(classes)}.")
    told = (
        _JOIN_TALLY[name].format(counted(n, "prediction")) for name, n in monitor.join_tally.items()
    )
    return [*lines, *told]


def _lookalikes(values: Iterable[object], what: str) -> list[str]:
    alike: dict[str, list[str]] = {}
    for text in sorted(value for value in values if isinstance(value, str)):
        alike.setdefault(likeness(text), []).append(text)
    groups = [group for group in alike.values() if len(group) > 1]
    if not groups:
        return []
    more = f", as are {len(groups) - 1:,} more such groups" * (len(groups) > 1)
    return [f"{listed(groups[0], 4)} look alike, but are counted as different {what}{more}."]


def _binning(state: Holder) -> list[str]:
    if not (state.settings.score and state.settings.curves):
        return []
    whole = Whole.of(state.snapshot())
    assert isinstance(whole.reading, ScoreReading)
    scores = whole.reading.histograms(whole.cells).scores
    hidden = float(hidden_order(scores).max(initial=0)) if len(scores.bins) else 0.0
    crowded = f"The scores crowd into few bins, so roc_auc may be off by up to {hidden:.3f}."
    return [f"{crowded} Spread them out, say by ranking them."] if hidden > 0.005 else []


def cautions(state: Holder) -> list[str]:
    with held(state) as table:
        view, values = View(table).freeze(table), table.kind.values()
    reading, found = view.reading, []
    if strays := list(dict.fromkeys(value for _, value in reading.strays(*values))):
        found.append(
            f"Rows with {listed(strays)} are bad rows, since the classes are whole numbers. To "
            "count such a value, name all the classes with --labels."
        )
    is_text = any(isinstance(label, str) for label in reading.labels)
    truths = zip(values[0], reading.rows.tolist(), strict=True)
    words = [value for value, row in truths if isinstance(value, Spelling) and row == MISSING]
    if words and is_text:
        found.append(
            f"The truth {listed(words)} was read as missing. If it is a class, name all the "
            "classes with --labels."
        )
    found += filter(
        None, [incomplete_text(view.starts[view.incomplete_panes], view.settings.window)]
    )
    return (
        _misses(view.unanswered(), view.settings.score is not None) + found + _unseen(state, view)
    )


def _unseen(state: Any, view: View) -> list[str]:
    notes, unknowns = [], view.unknowns
    if events := (unknowns or view.settings.is_alone) and state.tally.get(UNOBSERVED):
        notes.append(
            f"The outcomes of {counted(events, 'event')} are unobserved, so metrics that depend "
            "on them are undefined."
        )
    if unknowns.never_labelled:
        notes.append(
            f"Predictions of {listed(unknowns.never_labelled)} have only ever had the default "
            "label, so metrics that depend on them are undefined. If such events are blocked, "
            "mark them with unobserved= (--unobserved)."
        )
    elif unknowns.counts_defaults:
        grouped, starts = Query().of(state), list[int]()
        for windows, _, cells in grouped.labelled(in_order=False, sums=()):
            groups = grouped.view.unknowns.only_defaults(cells)
            starts += grouped.plan.starts[windows[groups]].tolist()
        if starts:
            window, first = view.settings.window, min(set(starts) - {TIMELESS}, default=None)
            when = f", first in the window of {iso(first, window.tz)}" if window and first else ""
            notes.append(
                f"A flagged class has only default labels{when} (see only_defaults). Either its "
                "precision collapsed, or its events were blocked and need unobserved= "
                "(--unobserved). Those rows have no interval."
            )
    return notes


def _misses(events: int, are_scores: bool) -> list[str]:
    if not events:
        return []
    if are_scores:
        what = "score: misses at any threshold, and left out of the metrics of scores"
    else:
        what = "usable prediction, which counts as a miss"
    return [f"Unanswered: {counted(events, 'event')} had no {what}."]
