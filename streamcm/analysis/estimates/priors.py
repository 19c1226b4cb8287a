"""All that is known of each cell before the labels of its own group count."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from streamcm.analysis.estimates.arrivals import arrivals_of
from streamcm.analysis.estimates.calibration import Calibration
from streamcm.analysis.estimates.corrections import CONTRADICTION, corrected, doubt_of, surprise_of
from streamcm.analysis.estimates.histories import NONE, Histories
from streamcm.analysis.estimates.stream import Stream
from streamcm.arrays import Array, ratio, run_starts
from streamcm.counting.codes.vocabulary import MISSING
from streamcm.counting.marks import MARKS, SAMPLING_WEIGHT
from streamcm.metrics.logistic import Trials, logit
from streamcm.query.grouped import Grouped, Part

# The sums that cells bring to their group. All but EVIDENCE are the amount times what they name.
SUMS = CHANCE, STEP, BACKING, EVIDENCE, IF_FAILING, IF_HOLDING, TIMED, NEVER, HEARD = (
    "chance",  # by the calibration
    "step",
    "backing",  # the labels behind the chance, for each event
    "evidence",  # what the cell is worth in a fit, in events
    "if_failing",  # as `Arrivals.arrived`
    "if_holding",
    "timed",  # as `Arrivals.is_timed`
    "never",  # whether no label can come
    "heard",  # whether any label of its step has
)
_ENOUGH = 150  # wrong predictions among the labels of recent steps
_CELLS_AT_ONCE = 1 << 13


class Priors:
    """`fits` has the calibration's for each step. `is_single` if no group spans several steps.

    Where the early labels of earlier steps contradict the calibration, `news` has each step's
    place among the `recent` corrections, or else NONE.
    """

    def __init__(
        self, stream: Stream, calibration: Calibration, fits: Array, is_single: bool
    ) -> None:
        self.stream, self.calibration, self.fits = stream, calibration, fits
        chances, backing = calibration.chances(fits[stream.steps])
        self._arrivals = arrivals = arrivals_of(stream, chances, fits != NONE)
        means = {CHANCE: chances, STEP: stream.steps, BACKING: backing, NEVER: stream.unobserved}
        means |= {IF_FAILING: arrivals.arrived[0], IF_HOLDING: arrivals.arrived[1]}
        means |= {TIMED: arrivals.is_timed, HEARD: (stream.labelled_by_step > 0)[stream.steps]}
        self._sums = {name: stream.amounts * each for name, each in means.items() if each.any()}

        # Known weights say how many others a label stands for; its own event needs no estimate.
        has_open = (stream.unlabelled_by_step > 0)[stream.steps]
        others = stream.stands_for - has_open * (SAMPLING_WEIGHT in stream.cells.sums)
        factors = np.where(arrivals.is_timed, 1 - stream.unobserved, others * arrivals.is_sample)
        factors = factors.clip(min=0) * (stream.is_answered & (has_open | is_single))
        self.news = np.full(len(fits), NONE)
        if factors.any():
            curves = calibration.curves
            levels = curves.levels[curves.places[0][stream.columns]]
            groups = stream.steps * curves.side_count + curves.sides[levels]
            self._sums[EVIDENCE] = stream.evidence(factors, groups)
            self._read_news(chances, levels)

    def parts(self, grouped: Grouped) -> Iterator[Part]:
        """A few groups at a time, as (group, row, stored column) with the unlabelled row last."""
        stream, claims = self.stream, self.stream.claims
        kept = [name for name in stream.cells.sums if name not in MARKS]
        cells = stream.frozen.with_sums(kept).with_more(self._sums)
        rows = np.where(claims.rows == MISSING, claims.classes, claims.rows)
        # Under the few columns that occur, the cells add up without being sorted.
        is_used = np.bincount(stream.columns, stream.events, len(claims.columns)) > 0
        used, columns = np.flatnonzero(is_used), np.where(is_used, is_used.cumsum() - 1, MISSING)
        for part in grouped.parts(cells, rows, columns, (claims.classes + 1, len(used))):
            starts = np.append(run_starts(part.cells.codes[0]), len(part.cells))
            # Each copy of a group has a few cells for each of its levels.
            work = np.diff(starts).clip(8, 64 + claims.classes * 8).cumsum()
            for first, stop in pairwise([*run_starts(work // _CELLS_AT_ONCE).tolist(), len(work)]):
                own = part.cells[starts[first] : starts[stop]]
                own = own.at(own.codes[0] - first, own.codes[1], used[own.codes[2]])
                yield Part(part.windows[first:stop], part.slices[first:stop], own)

    def _read_news(self, chances: Array, levels: Array) -> None:
        """From the steps since the last complete one, all slices together."""
        stream, curves, evidence = self.stream, self.calibration.curves, self._sums[EVIDENCE]
        first = int(np.flatnonzero(np.append(True, stream.is_complete))[-1])
        own = np.flatnonzero((stream.steps >= first) & (evidence > 0))
        if not len(own) or self.fits[-1] == NONE:
            return
        evidence, holds, is_timed = evidence[own], stream.holds[own], self._arrivals.is_timed[own]
        labels = evidence * stream.is_labelled[own]
        is_right = (stream.claims.predicted[stream.columns[own]] == 1) | (
            not stream.claims.of_scores
        )
        ranks = np.arange(len(self.fits)) - first
        histories = Histories(
            stream.steps[own] - first, labels, labels * (holds != is_right), ranks.clip(0), _ENOUGH
        )
        if not histories.count:
            return
        means = chances[own], *np.where(is_timed, self._arrivals.arrived[:, own], 1)
        fits, levels, hits, labels, events, *sums = histories.totals(
            levels[own], labels * holds, labels, evidence, *(evidence * each for each in means)
        )
        chances, arrived = sums[0] / events, ratio(np.array(sums[1:]), events)
        trials = Trials(fits, levels, logit(chances), hits, labels - hits, events - labels, arrived)
        known = self.calibration.information[[self.fits[-1]] * histories.count]
        self.recent = corrected(curves, trials, doubt_of(curves, known), np.zeros(len(known), bool))
        is_news = np.append(surprise_of(curves, trials, known) > CONTRADICTION, False)
        latest = histories.before(ranks)
        self.news = np.where(is_news[latest], latest, NONE)
