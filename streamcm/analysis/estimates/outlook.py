"""Groups of cells, and the chances of their unlabelled events in the light of their labels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from streamcm.analysis.estimates import priors
from streamcm.analysis.estimates.copies import Unlabelled, copies_of
from streamcm.analysis.estimates.corrections import corrected, doubt_of, surprise_of
from streamcm.analysis.estimates.histories import NONE
from streamcm.analysis.estimates.priors import Priors
from streamcm.analysis.estimates.stream import FEWEST_LABELS
from streamcm.arrays import Array, ratio, run_heads
from streamcm.counting.entries import WEIGHT, Entries
from streamcm.kinds.reading import Measured
from streamcm.metrics.logistic import Trials, logit

FACTS = np.dtype(
    [
        ("events", float),
        ("open_share", float),  # that has no label
        ("own_say", float),  # of its labels against the calibration, from 0 to 1
        ("surprise", float),  # of its labels under the calibration, as a normal quantile
        ("has_news", bool),  # whether the early labels of earlier steps contradict that
        ("has_labels", bool),  # enough, of its own or in its history
        ("is_blind", bool),  # with neither labels nor any claim but a class
        ("is_stuck", bool),  # on one score, as its history was not
        ("is_blocked", bool),  # so that its past, which lacks such events, is no test
        ("is_gap", bool),  # whether nothing supports some metric
    ]
)
# With so many labels, in most of its steps, a run of steps does without a calibration made of them.
_OWN_SAMPLE, _MOSTLY = 50, 0.9
# Scores without labels are bridged, unless they are this share of their side and a sample should
# have had so many there; or unless they are this share of its blocked events.
_WIDE_GAP, _LABELS_MISSED, _BLOCKED_GAP = 0.1, 30, 0.25


class Outlook:
    """`cells` are a part from `Priors`. A group has unlabelled events in `steps_each` steps."""

    def __init__(self, known: Priors, cells: Entries, steps_each: int) -> None:
        self._claims, self._curves = claims, curves = known.stream.claims, known.calibration.curves
        groups, rows, columns = cells.codes.astype(np.intp)
        count, amounts = int(groups[-1]) + 1, cells.amounts
        is_open, places = rows == claims.classes, curves.places[0][columns]

        def total(values: Array) -> Array:
            return np.bincount(groups, values, count)

        def mean(name: str) -> Array:
            return ratio(cells.sum(name), amounts, 0.0)

        self._facts = facts = np.zeros(count, FACTS)
        facts["open_share"] = ratio(total(amounts * is_open), total(amounts), 0.0)
        facts["events"], has_open = total(cells.events), facts["open_share"] > 0
        weights = amounts * (is_open | ~has_open[groups])
        steps = ratio(total(weights * mean(priors.STEP)), total(weights), 0.0).round().astype(int)
        fits, news = known.fits[steps], known.news[steps]

        evidence, holds = cells.sum(priors.EVIDENCE), claims.holds(rows, columns)
        arrived = np.array([mean(priors.IF_FAILING), mean(priors.IF_HOLDING)])
        timed, stated = mean(priors.TIMED), logit(mean(priors.CHANCE))
        trials = Trials(
            groups,
            curves.levels[places],
            stated,
            evidence * (holds & ~is_open),
            evidence * (~holds & ~is_open),
            evidence * is_open,
            arrived * (timed > 0) + (1 - timed) * ~is_open if timed.any() else None,
        )
        past = known.calibration.labels[fits]
        seen = trials.by_level(trials.hits + trials.misses, *past.shape)
        heard = ratio(total(weights * mean(priors.HEARD)), total(weights), 0.0)
        is_alone = (steps_each > 1) & (seen.sum(axis=1) >= _OWN_SAMPLE) & (heard > _MOSTLY)
        is_alone |= fits == NONE
        backing = total(cells.sum(priors.BACKING)) / steps_each * ~is_alone
        shares = ratio(backing, past.sum(axis=1), 0.0).clip(max=1)
        information = known.calibration.information[fits] * shares[:, None]
        facts["surprise"] = surprise_of(curves, trials, information)
        facts["has_labels"] = (past + seen).sum(axis=1).round() >= FEWEST_LABELS
        facts["is_blind"] = ~curves.is_stated.any() & (seen.sum(axis=1) + total(timed) == 0)
        is_crowd = is_open & (cells.events > _MOSTLY * facts["events"][groups].clip(min=100))
        is_crowd &= 2 * past[groups, trials.levels] < past.sum(axis=1)[groups]
        facts["is_stuck"] = total(is_crowd & curves.is_stated[places] & claims.of_scores) > 0
        facts["is_stuck"] &= seen.sum(axis=1) < FEWEST_LABELS
        facts["is_blocked"] = total(cells.sum(priors.NEVER)) > 0

        doubt = doubt_of(curves, information)
        facts["has_news"] = has_news = (news != NONE) & has_open & ~is_alone
        moved = np.zeros(doubt.shape[:2])
        if has_news.any():
            moved[has_news] = known.recent.coefficients[news[has_news]]
            doubt[has_news] += known.recent.covariances[news[has_news]]
            shifts = (moved @ curves.level_features.T)[groups, trials.levels]
            trials = trials.shifted(shifts)
        own = corrected(curves, trials.only(np.flatnonzero(has_open[groups])), doubt, is_alone)
        facts["own_say"], self._covariances = own.say * heard, own.covariances

        sums = {name: each for name, each in cells.sums.items() if name not in priors.SUMS}
        plain = Entries(cells.codes, cells.counts, sums)
        shifts = ((moved + own.coefficients) @ curves.features.T)[groups, places]
        self._labelled, never = plain[~is_open], mean(priors.NEVER)[is_open]
        self._open = Unlabelled(
            plain[is_open], (stated + shifts)[is_open], never, arrived[:, is_open]
        )
        wrong = Entries(
            plain.at(groups, rows, claims.predicted[columns]).codes, None, {WEIGHT: trials.misses}
        )
        wrong = wrong[(trials.misses > 0) & (claims.classes > 2)]
        self._errors = Entries.joined([known.calibration.errors(fits, self._open.cells), wrong])
        self._is_unknown = self._unlike_any(
            past + seen, known.calibration.is_sampled | (fits == NONE)
        )

    def measure(self, metrics: Sequence[str], per_class: bool) -> tuple[Measured, Array]:
        """With NaN where nothing supports a value, and the FACTS of each row."""
        claims, cells = self._claims, (self._labelled, self._open.cells)
        chances = self._open.chances()
        rows = claims.measure(*cells, chances, metrics, per_class, self._errors)
        facts = self._facts[rows.groups]
        is_lost = ~facts["has_labels"] | facts["is_blind"] | facts["is_stuck"]
        is_lost &= facts["open_share"] > 0
        gaps = dict.fromkeys(metrics, is_lost)
        if self._is_unknown.any():
            chances = np.where(self._is_unknown, np.nan, chances)
            gaps = claims.left_open(*cells, chances, metrics, rows)
        for name in metrics:
            rows.metrics[name] = np.where(gaps[name] | is_lost, np.nan, rows.metrics[name])
        facts["is_gap"] = np.logical_or.reduce([is_lost, *gaps.values()])
        return rows, facts

    def copies(self, rows: Measured) -> dict[str, Array]:
        cells = self._labelled, self._open, self._errors
        return copies_of(self._claims, self._curves, self._covariances, *cells, rows)

    def _unlike_any(self, labels: Array, is_sampled: Array) -> Array:
        """Which unlabelled cells lie on a side that has no label, or where labels are withheld."""
        curves, claims, cells = self._curves, self._claims, self._open.cells
        at = cells.codes[0], curves.levels[curves.places[0][cells.codes[2]]]
        is_first = run_heads(curves.sides)
        sides = np.broadcast_to(is_first, labels.shape).cumsum().reshape(labels.shape)
        gaps = (is_first | (labels > 0)).cumsum().reshape(labels.shape)
        is_bare, near = labels[at] == 0, np.bincount(sides.ravel(), labels.ravel())[sides[at]]

        def share_of_gap(amounts: Array) -> Array:
            inside, around = (
                np.bincount(own, each)[own]
                for own, each in ((gaps[at], amounts * is_bare), (sides[at], amounts))
            )
            return ratio(inside * is_bare, around, 0.0)

        share, blocked = map(share_of_gap, (cells.amounts, cells.amounts * self._open.never))
        is_unlike: Array = (share > _WIDE_GAP) & (share * near > _LABELS_MISSED) & is_sampled[at[0]]
        is_unlike |= (near == 0) | (blocked > _BLOCKED_GAP)
        is_unlike &= claims.of_scores | (claims.predicted[cells.codes[2]] < claims.classes)
        return is_unlike
