"""What a person should be told about a finished count: what was left out, and likely slips."""

from __future__ import annotations

from typing import Any

from streamcm.accumulators.monitor import Monitor
from streamcm.display.cautions import cautions
from streamcm.display.summary import join_lines, tally_line
from streamcm.inputs.labels import Spelling, likeness, listed
from streamcm.inputs.spellings import Named, resolved_slices
from streamcm.metrics.score_catalog import hidden_order


def notes_on(state: Any, rows: int, chosen: list[Spelling] | None = None) -> list[str]:
    tally = state.tally
    if getattr(state, "label_tally", None):
        notes = join_lines(state)
    else:
        is_whole = tally["counted"] == tally["received"] > 0
        notes = [] if is_whole else [tally_line(tally)]
    if 0 < tally["received"] == tally.get("bad_row"):
        notes.append("Every row is bad. Without --skip-bad-rows, the first one's cause is named.")
    if tally["counted"] and not rows:
        notes.append("No window or slice matches.")
    is_monitor = isinstance(state, Monitor)
    true, predicted = state._reading().classes_seen() if is_monitor else (set(), set())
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
        known = Named(state._reading().labels if is_monitor else state.labels)
        if absent := [label for label in chosen if known.place(label) is None]:
            notes.append(f"No event has {listed(absent)}, named in --average-over.")
    notes += cautions(state) + _lookalikes(true | predicted, "classes")
    for values in state._export().slices if is_monitor else ():
        notes += _lookalikes(set(resolved_slices(values)), "slices")
    return notes + _binning(state)


def skipped_answers(state: Any) -> str | None:
    """For a state that is set beside another, which may have counted such events as misses."""
    has_skipped = state.tally.keys() & {"missing_prediction", "undeclared_label"}
    return tally_line(state.tally) if has_skipped else None


def check_positive_occurs(monitor: Monitor) -> None:
    monitor._reading().check_positive_occurs(monitor.settings.rules)


def _lookalikes(values: set[Any], what: str) -> list[str]:
    alike: dict[str, list[str]] = {}
    for text in sorted(value for value in values if isinstance(value, str)):
        alike.setdefault(likeness(text), []).append(text)
    groups = [group for group in alike.values() if len(group) > 1]
    if not groups:
        return []
    more = f", as are {len(groups) - 1:,} more such groups" * (len(groups) > 1)
    return [f"{listed(groups[0], 4)} look alike, but are counted as different {what}{more}."]


def _binning(state: Any) -> list[str]:
    if isinstance(state, Monitor) and not (state.settings.score and state.settings.curves):
        return []
    frozen = state.snapshot()
    if not hasattr(frozen, "roc_auc_bound") or not frozen.n:
        return []
    hidden = float(hidden_order(frozen._cells())[0])
    crowded = f"The scores crowd into few bins, so roc_auc may be off by up to {hidden:.3f}."
    return [f"{crowded} Spread them out, say by ranking them."] if hidden > 0.005 else []
