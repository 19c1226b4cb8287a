"""A monitor's cells, keyed by pane, slice, row and column, with the tally of other rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamcm.accumulators.base import check_room
from streamcm.arrays import Array
from streamcm.counting.activity import Activity, ValueEvents
from streamcm.counting.axes.panes import Panes
from streamcm.counting.axes.slices import Slices
from streamcm.counting.cells import Cells, FrozenCells
from streamcm.counting.entries import Entries, weight_sums
from streamcm.counting.kind import Kind, Reading
from streamcm.counting.label_status import LabelStatus
from streamcm.counting.retention.baseline_panes import folded
from streamcm.counting.rows import COLUMN, NO_TIME, PANE, ROW, SLICE, Rows, place_of
from streamcm.counting.settings import Settings
from streamcm.errors import InputError
from streamcm.inputs.columns import Column, check_lengths
from streamcm.inputs.numbers import as_numbers, bad_weight, bad_weights
from streamcm.inputs.times.days import are_like_days, days_or_seconds
from streamcm.inputs.times.reader import Times
from streamcm.kinds.labels import LabelKind
from streamcm.runtime.interrupts import uninterrupted


@dataclass(frozen=True)
class Export:
    """Counts with what each of their codes stands for: all that a merge or a save needs."""

    settings: Settings
    horizon: int | None
    starts: Array
    slices: list[list[Any]]
    rows: list[Any]
    columns: list[Any]
    cells: FrozenCells
    left_out: Counter[str]
    events: int
    label_status: LabelStatus | None
    like_days: int = 0


def outcomes_for(settings: Settings) -> Kind:
    if settings.score is not None:
        from streamcm.kinds.scores import ScoreKind

        return ScoreKind(settings)
    if settings.multilabel:
        from streamcm.kinds.sets import SetKind

        return SetKind(settings)
    return LabelKind(settings)


class Table:
    """Not thread-safe: its owner holds the lock."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.panes = Panes(settings.window)
        self.slices = Slices(settings.by, settings.max_slices, settings.bad_rows == "skip")
        self.outcomes = outcomes_for(settings)
        self._vocabularies = [*self.slices.vocabularies, *self.outcomes.vocabularies]
        self.cells = Cells(1, 1, 1, 1)
        self.left_out: Counter[str] = Counter()
        self.events = 0  # in the cells, unlabelled ones included
        self.label_status: LabelStatus | None = None  # where labels were joined by id
        self._activity: Activity | None = None
        self._panes_when_folded = 0
        self._by_value: ValueEvents | None = None
        # The events whose times may be a spreadsheet's. One share of a file cannot tell.
        self.like_days = 0
        self.is_share = True

    @uninterrupted
    def add(self, columns: Mapping[str, Column], untyped: Collection[str] | None = None) -> None:
        """Count a batch, or raise and change nothing. A file's names its `untyped` columns."""
        size = check_lengths(columns)
        if not size:
            return
        rows = Rows(columns, size, untyped or (), self.settings.bad_rows == "skip")
        with self.growing() as lengths:
            like_days = self.encode_times(rows, from_file=untyped is not None)
            if like_days and not (self.is_share or self.events):
                raise days_or_seconds(place_of(self.settings.time))
            self.slices.encode(rows)
            self.outcomes.encode(rows)
            self.encode_weights(rows)
            left_out = None if rows.all_count else rows.left_out()
            entries = self.outcomes.cells_of(rows)
            counted = size - left_out.total() if left_out else size
            if counted < size and self._lengths() != lengths:
                entries = self._without_unused_values(entries.counted(), lengths)
        self.add_entries(entries, counted)
        if left_out:
            self.left_out.update(left_out)
        self.like_days += counted * like_days

    def check_not_day_numbers(self) -> None:
        if 0 < self.like_days == self.events:
            raise days_or_seconds(place_of(self.settings.time))

    def add_entries(self, entries: Entries, events: int) -> None:
        self.cells.add(entries)
        self.events += events
        if self._activity is not None:
            self._activity.note(self.outcomes.events_in(entries))
        if self._by_value is not None:
            self._by_value.note(entries)

    def reading(self) -> Reading:
        def events() -> tuple[Array, Array]:
            if self._by_value is None:
                self._by_value = ValueEvents(self.cells.frozen().chunks())
            return self._by_value.of(self.outcomes.sizes)

        return self.outcomes.reading(events)

    def activity(self) -> Activity:
        if self._activity is None:
            self._activity = Activity()
            for part in self.cells.frozen().chunks():
                self._activity.note(self.outcomes.events_in(part))
        self._activity.reserve(len(self.panes))
        return self._activity

    @property
    def is_untouched(self) -> bool:
        return not (self.events or self.left_out or self._activity)

    @contextmanager
    def growing(self) -> Iterator[list[int]]:
        """Panes, slices and classes may join inside. If that fails, they are all forgotten."""
        lengths = self._lengths()
        try:
            yield lengths
            self.cells.reserve(len(self.panes), len(self.slices), *self.outcomes.sizes)
        except BaseException:
            self._truncate(lengths)
            raise

    def take_back(self, lengths: list[int]) -> None:
        """Forget any values that joined since `growing` gave these lengths."""
        if self._lengths() != lengths:
            self._truncate(lengths)

    def export(self) -> Export:
        rows, columns = self.outcomes.values()
        return Export(
            settings=self.settings,
            horizon=self.panes.horizon,
            starts=self.panes.starts(),
            slices=self.slices.values(),
            rows=rows,
            columns=columns,
            cells=self.cells.frozen(),
            left_out=self.left_out.copy(),
            events=self.events,
            label_status=self.label_status,
            like_days=self.like_days,
        )

    @uninterrupted
    def absorb(self, other: Export) -> None:
        settings = self._settings_with(other)
        check_room(self.events + other.events)
        with self.growing():
            slices = self.slices.adopt(other.slices)
            rows, columns = self.outcomes.adopt(other.rows, other.columns)
        self.settings = self.outcomes.settings = settings
        if other.horizon is not None and len(other.cells.only(np.zeros(1, np.int64))):
            self.fold_before(other.horizon)  # what it has folded cannot be told apart again
        with self.growing():
            panes = self.panes.adopt(other.starts, fold=False)
        for part in other.cells.chunks():
            self.add_entries(part.mapped(panes, slices, rows, columns), 0)
        if self.panes.is_early(other.starts).any():
            self.fold_again()
        self.events += other.events
        self.left_out.update(other.left_out)
        self.like_days += other.like_days
        if other.label_status is not None:
            ours = self.label_status
            self.label_status = other.label_status if ours is None else ours + other.label_status

    def _settings_with(self, other: Export) -> Settings:
        """Counts from 0.1.0 that skipped no unanswered event join those that count them."""
        ours, theirs = self.settings, other.settings
        if ours.unanswered != theirs.unanswered:
            old = self if ours.unanswered == "skip" else other
            skipped = old.left_out["missing_prediction"] + old.left_out["undeclared_label"]
            if old.settings.is_inherited and not skipped:
                ours, theirs = (
                    replace(s, unanswered="wrong", is_inherited=False) for s in (ours, theirs)
                )
        ours.check_mergeable(theirs)
        return ours

    def fold_before(self, horizon: int) -> None:
        """Fold the panes that start before `horizon` into the timeless one."""
        if self.panes.horizon is None or horizon > self.panes.horizon:
            self._fold(horizon)

    def move_horizon(self, horizon: int | None) -> None:
        """As `fold_before`, but it goes back too while nothing is lost: the clock was wrong."""
        panes = self.panes
        panes.sealed |= panes.horizon is not None and bool(self.activity().events[0])
        if panes.sealed or panes.horizon is None:
            if horizon is not None:
                self.fold_before(horizon)
        elif horizon != panes.horizon or len(panes) > self._panes_when_folded:
            self._fold(horizon)

    def fold_again(self) -> None:
        """Call after panes before the horizon were adopted unfolded."""
        if self.panes.horizon is not None:
            self._fold(self.panes.horizon)

    @uninterrupted
    def _fold(self, horizon: int | None) -> None:
        starts, panes = self.panes.starts(), Panes(self.settings.window, horizon)
        if horizon is None:  # no pane moves, and the timeless one stays empty
            panes.adopt(starts)
            self.panes = panes
            return
        sizes = len(self.slices), *self.outcomes.sizes
        activity = self.activity()
        before = activity.events[: len(starts)]
        self.cells, self.panes = folded(self.cells.frozen(), starts, before, panes, sizes), panes
        self._panes_when_folded = len(panes)
        codes = np.array([panes.vocabulary.codes.get(at, 0) for at in starts.tolist()], np.int32)
        activity.fold(codes, len(panes))

    def _lengths(self) -> list[int]:
        return [len(each.values) for each in (self.panes.vocabulary, *self._vocabularies)]

    def _truncate(self, lengths: list[int]) -> None:
        vocabularies = self.panes.vocabulary, *self._vocabularies
        for vocabulary, length in zip(vocabularies, lengths, strict=True):
            vocabulary.truncate(length)
        for axis in (self.panes, self.slices, self.outcomes):
            axis.forget()

    def _without_unused_values(self, counted: Entries, lengths: list[int]) -> Entries:
        """A row that is left out must bring no class or slice: it could change what others mean."""
        self.panes.drop_unused(lengths[PANE], counted.codes[PANE])
        lengths = [len(self.panes), *lengths[1:]]
        if self._lengths() == lengths:
            return counted
        slices, outcomes = self.slices.values(), self.outcomes.values()
        self._truncate(lengths)
        if not len(counted):
            return counted
        used = {a: np.flatnonzero(np.bincount(counted.codes[a])) for a in (SLICE, ROW, COLUMN)}

        def chosen(values: list[Any], axis: int) -> list[Any]:
            return [values[code] for code in used[axis].tolist()]

        new_codes = (
            self.slices.adopt([chosen(column, SLICE) for column in slices]),
            *self.outcomes.adopt(chosen(outcomes[0], ROW), chosen(outcomes[1], COLUMN)),
        )
        for (axis, old), new in zip(used.items(), new_codes, strict=True):
            table = np.zeros(old[-1] + 1, np.int32)
            table[old] = new
            counted.codes[axis] = table[counted.codes[axis]]
        return counted

    def encode_times(self, rows: Rows, *, from_file: bool = False) -> bool:
        """Returns whether the times may be day numbers."""
        out, like_days = rows.codes[PANE], False
        if self.settings.window is None or self.settings.time is None:
            out.fill(0)
            return False
        name = self.settings.time
        # Checking the range costs a pass, so that waits until a stray pane shows the need.
        for check_range in (False, True):
            times = self._times(rows.columns[name], name, check_range)
            if from_file and self.settings.time_format is None:
                like_days = are_like_days(rows.columns[name], times)
            if times.missing is None and times.bad is None:
                if self.panes.locate(times.micros, out):
                    break
                continue
            unusable = [flags for flags in (times.missing, times.bad) if flags is not None]
            usable = ~np.logical_or.reduce(unusable)
            codes = np.empty(np.count_nonzero(usable), np.int32)
            if len(codes) and not self.panes.locate(times.micros[usable], codes):
                continue
            out.fill(NO_TIME)
            out[usable], rows.all_count = codes, False
            if times.bad is not None:
                rows.refuse(times.bad, name, lambda row, cause=times.cause: cause)  # type: ignore[misc]
            break
        return like_days

    def _times(self, column: Column, name: str, check_range: bool) -> Times:
        try:
            return self.settings.time_reader.many(column, check_range=check_range)
        except InputError as error:
            raise InputError(f"{place_of(name)}: {error}") from None

    def encode_weights(self, rows: Rows) -> None:
        name = self.settings.weight
        if name is None:
            return
        weights, causes = as_numbers(rows.columns[name], text=True)
        if (bad := bad_weights(weights)) is not None:
            rows.refuse(bad, name, lambda row: causes.get(row) or bad_weight(weights[row]))
            weights = np.where(bad, 0.0, weights)
        with np.errstate(invalid="ignore"):  # a row that is left out may hold anything
            rows.sums = {n: s * weights for n, s in rows.sums.items()} | weight_sums(weights)
