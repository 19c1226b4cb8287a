"""Outcomes that are never seen, and the metrics that they leave undefined.

They are those of predictions marked `unobserved`. Without that column, they are the default labels
of a predicted class that has never had a real label: its events were most likely blocked.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streamcm.arrays import Array, numbered, ratio
from streamcm.counting.cells import Cells
from streamcm.counting.codes.vocabulary import BAD
from streamcm.counting.entries import Entries
from streamcm.counting.label_status import LabelStatus
from streamcm.counting.marks import DEFAULTED, UNOBSERVED, marked
from streamcm.counting.rows import COLUMN, PANE, ROW
from streamcm.counting.settings import Settings
from streamcm.inputs.labels import Spelling
from streamcm.inputs.spellings import Named
from streamcm.kinds.claims import Claims
from streamcm.kinds.reading import Measured, Reading
from streamcm.metrics.names import needs_scores

# Defaults without a real label among them are ordinary if they are fewer, or likelier, than this.
_FEWEST_DEFAULTS, _BY_CHANCE = 10, 0.001
_FEWEST_UNFOUNDED = 20  # a class that never had a real label has no usual share to go by
_OF_FALSE_ALARMS = re.compile(r"(specificity|fpr|type_i_error)$")


class Unknowns:
    """Its methods take cells as (group, row, column), under the codes of the reading.

    counts_defaults: whether there is a default label, and the cells say which events hold it.
    never_labelled:  the predicted classes whose defaults are taken as unobserved.
    """

    def __init__(
        self,
        settings: Settings,
        status: LabelStatus | None,
        reading: Reading,
        stored: Iterable[Entries],
    ) -> None:
        """`stored` are all of the state's cells. They are read only if there is a default."""
        default = None if status is None or settings.is_inherited else status.default
        self.counts_defaults = default is not None
        self.never_labelled: list[Any] = []
        self._is_marked = settings.unobserved is not None
        if default is None:
            return
        from streamcm.kinds.scores import ScoreReading

        claims = _under_codes_of(reading)
        self._is_event, self._predicted = claims.rows >= 0, claims.predicted
        labels = [*reading.two[1:]] if isinstance(reading, ScoreReading) else reading.labels
        own = Named(labels).place(Spelling(default))
        own = int(own == 1) if claims.of_scores else own  # any class but the positive is negative
        self._is_flagged = np.arange(len(labels) + 1) < len(labels)
        self._is_flagged[[] if own is None else own] = False

        tables = reading.rows, reading.columns
        _, classes, real, defaults = self._by_class(_by_pane(stored, *tables, reading.sizes))
        # Panes without a real label are left out of the usual share, since they are in question.
        some, events = (
            np.bincount(classes, each, len(labels) + 1)
            for each in (real, (real + defaults) * (real > 0))
        )
        self._real_share = ratio(some, events, 1.0)
        is_many = np.bincount(classes, defaults, len(labels) + 1) >= _FEWEST_UNFOUNDED
        self._is_never = is_many & (some == 0) & (not self._is_marked)
        self.never_labelled = [labels[place] for place in np.flatnonzero(self._is_never)]

    def __bool__(self) -> bool:
        """Whether there can be any."""
        return self._is_marked or bool(self.never_labelled)

    def are_unfounded(self, labelled: Entries) -> Array:
        """Which cells are defaults of the `never_labelled` classes."""
        if not self.never_labelled:
            return np.zeros(len(labelled), bool)
        rows, columns = labelled.codes[-2:]
        found: Array = self._is_event[rows] & self._is_never[self._predicted[columns]]
        return found

    def among(self, labelled: Entries, unlabelled: Entries) -> Entries:
        """The events whose outcomes are unknown."""
        unfounded = labelled[self.are_unfounded(labelled)]
        return Entries.joined([marked(unlabelled, UNOBSERVED), unfounded])

    def only_defaults(self, labelled: Entries) -> Array:
        """The groups in which some flagged class has nothing but defaults, and too many."""
        if not self.counts_defaults:
            return np.empty(0, np.int64)
        groups, classes, real, defaults = self._by_class(labelled)
        is_unusual = (1 - self._real_share[classes]) ** defaults < _BY_CHANCE
        is_unusual &= defaults >= _FEWEST_DEFAULTS
        found: Array = groups[(real == 0) & (is_unusual | self._is_never[classes])]
        return found

    def left_open(
        self,
        reading: Reading,
        labelled: Entries,
        unlabelled: Entries,
        metrics: Sequence[str],
        rows: Measured,
    ) -> dict[str, Array]:
        """For each metric, the `rows` in which it is undefined. They measure the `labelled`."""
        unseen = self.among(labelled, unlabelled)
        if not (len(unseen) and metrics):
            return dict.fromkeys(metrics, np.zeros(len(rows.groups), bool))
        claims, known = _under_codes_of(reading), labelled[~self.are_unfounded(labelled)]
        known = known.at(known.codes[0], claims.rows[known.codes[1]], known.codes[2]).counted()
        # Of class probabilities, only the likeliest class is kept until there is a label.
        stand_in = "accuracy" if rows.classes is None else "f1"
        asked = {m: stand_in if needs_scores(m) and not claims.of_scores else m for m in metrics}
        # Where few events are flagged, all their false alarms are within a point of none.
        also = {name: _OF_FALSE_ALARMS.sub("precision", own) for name, own in asked.items()}
        names, chances = list({*asked.values(), *also.values()}), np.full(len(unseen), np.nan)
        found = claims.left_open(known, unseen, chances, names, rows)
        return {name: found[asked[name]] | found[also[name]] for name in metrics}

    def _by_class(self, labelled: Entries) -> tuple[Array, Array, Array, Array]:
        """Each flagged class of each group: the group, the class, its real labels and defaults."""
        groups, rows, columns = labelled.codes
        classes, size = self._predicted[columns], len(self._is_flagged)
        chosen = self._is_event[rows] & self._is_flagged[classes]
        keys, places = numbered((groups.astype(np.int64) * size + classes)[chosen])
        events, defaults = (
            np.bincount(places, each[chosen]) for each in (labelled.events, labelled.sum(DEFAULTED))
        )
        return keys // size, keys % size, events - defaults, defaults


def _by_pane(
    stored: Iterable[Entries], rows: Array, columns: Array, sizes: tuple[int, int]
) -> Entries:
    total = Cells(1, *sizes)
    for part in stored:
        codes = part.codes[PANE], rows[part.codes[ROW]], columns[part.codes[COLUMN]]
        total.reserve(int(codes[0].max(initial=0)) + 1, *sizes)
        total.add(replace(part, sums={DEFAULTED: part.sum(DEFAULTED)}).at(*codes))
    return total.entries()


def _under_codes_of(reading: Reading) -> Claims:
    """Claims go by stored codes, but groups have the reading's."""
    claims = reading.claims()

    def recoded(values: Array, codes: Array, size: int) -> Array:
        table = np.full(size, BAD, np.int32)
        table[codes[codes >= 0]] = values[codes >= 0]
        return table

    columns = reading.columns, reading.sizes[1]
    return replace(
        claims,
        rows=recoded(claims.rows, reading.rows, reading.sizes[0]),
        columns=recoded(claims.columns, *columns),
        predicted=recoded(claims.predicted, *columns),
    )
