"""Copies of some groups, in each of which the curve and the outcomes have turned out otherwise."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from streamcm.analysis.estimates.curves import Curves
from streamcm.arrays import Array, numbered, ratio
from streamcm.counting.entries import SQUARED_WEIGHT, Entries
from streamcm.kinds.claims import Claims
from streamcm.kinds.reading import Measured
from streamcm.metrics.logistic import logit, sigmoid, while_waiting

COPIES = 64
_LATE_DOUBT = 0.04  # in the share of labels that should be in
_MOST_SOURCES = 63 * 64  # of noise, beyond which they share their draws


class Unlabelled(NamedTuple):
    """Cells, and for each: its log-odds, the share that no label can reach, and `arrived`."""

    cells: Entries
    log_odds: Array
    never: Array
    arrived: Array

    def chances(self, shifts: Array | float = 0.0) -> Array:
        chances = sigmoid(self.log_odds + shifts)
        if self.arrived.any():
            chances += (1 - self.never) * (while_waiting(chances, self.arrived) - chances)
        return chances


def copies_of(
    claims: Claims,
    curves: Curves,
    covariances: Array,
    labelled: Entries,
    unlabelled: Unlabelled,
    errors: Entries,
    rows: Measured,
) -> dict[str, Array]:
    """Each metric of the rows, shaped (COPIES + 1, rows). The last copy has no noise.

    Only the spread matters here, so the cells of one level and predicted class are taken as one.
    """
    count, features = len(covariances), curves.level_features
    units = numbered(curves.predicted * len(curves.sides) + curves.levels)[1][curves.places[0]]
    stand_ins = np.zeros(units.max() + 1, np.int32)
    for cells in labelled, unlabelled.cells:
        np.maximum.at(stand_ins, units[cells.codes[2]], cells.codes[2])

    def merged(cells: Entries, *values: Array) -> tuple[Entries, list[Array]]:
        shape = count, claims.classes + 1, len(stand_ins)
        keys, own = numbered(np.ravel_multi_index((*cells.codes[:2], units[cells.codes[2]]), shape))
        groups, true, unit = np.unravel_index(keys, shape)
        sums = {name: np.bincount(own, each) for name, each in cells.sums.items()}
        total = Entries(cells.codes, np.bincount(own, cells.events).astype(np.int64), sums)
        total = total.at(groups, true, stand_ins[unit])
        return total, [ratio(np.bincount(own, cells.amounts * v), total.amounts, 0) for v in values]

    means = (
        unlabelled.chances(),
        sigmoid(unlabelled.log_odds),
        unlabelled.never,
        *unlabelled.arrived,
    )
    cells, (centre, plain, never, *arrived) = merged(unlabelled.cells, *means)
    size, (groups, _, columns) = features.shape[1], cells.codes
    shifts = features @ np.linalg.cholesky(covariances) @ _noise(np.arange(size))[0].T
    shifts = shifts[groups, curves.levels[curves.places[0][columns]]].T
    # The few labels that are still to come at a great age are the least known.
    lateness = np.max(arrived, axis=0)
    shifts += _LATE_DOUBT * lateness / (1 + _LATE_DOUBT - lateness) * _noise(np.array([size]))[0]
    size += 1
    moved = Unlabelled(cells, logit(plain), never, np.array(arrived)).chances(shifts)
    events = ratio(cells.amounts**2.0, cells.sum(SQUARED_WEIGHT), 1.0).clip(min=1)
    chances = (moved - moved[-1] + centre).clip(0, 1)
    chances = _outcomes(chances, events, _noise(size + units[columns]))
    # Which class a wrong event has is known only as well as those errors show it.
    slots = numbered(errors.codes[0].astype(np.int64) * claims.classes + errors.codes[1])[1]
    spread = np.sqrt(np.log1p(4 / np.bincount(slots, errors.amounts)[slots]))
    factors = np.exp(spread * _noise(size + len(stand_ins) + errors.codes[1])[0])
    found = claims.measure(
        _tiled(merged(labelled)[0], count),
        _tiled(cells, count),
        chances.ravel(),
        list(rows.metrics),
        rows.classes is not None,
        _tiled(errors, count).scaled(factors.ravel()),
    )
    stride = count * (1 if rows.classes is None else claims.classes)
    keys = rows.keys(claims.classes) + np.arange(COPIES + 1)[:, None] * stride
    return found.values_at(keys, claims.classes)


def _tiled(cells: Entries, groups: int) -> Entries:
    codes = np.tile(cells.codes, COPIES + 1)
    codes[0] += np.arange(COPIES + 1, dtype=np.int32).repeat(len(cells)) * groups
    sums = {name: np.tile(values, COPIES + 1) for name, values in cells.sums.items()}
    return Entries(codes, np.tile(cells.events, COPIES + 1), sums)


@cache
def _block(number: int) -> Array:
    """Rows of normal draws that are exactly uncorrelated, and uniform ones in the same order."""
    random = np.random.default_rng(number)
    noise = np.column_stack([np.ones(COPIES), random.standard_normal((COPIES, COPIES - 1))])
    normal = np.linalg.qr(noise)[0].T[1:] * np.sqrt(COPIES)
    uniform = (normal.argsort().argsort() + random.random(normal.shape)) / COPIES
    return np.pad([normal, uniform], ((0, 0), (0, 0), (0, 1)))


def _noise(sources: Array) -> Array:
    """Normal and uniform draws for each source and copy. A last, quiet copy has zeros."""
    blocks, places = np.divmod(sources % _MOST_SOURCES, COPIES - 1)
    noise: Array = np.stack([_block(n) for n in range(blocks.max(initial=0) + 1)], axis=1)
    return noise[:, blocks, places].swapaxes(1, 2)


def _outcomes(chances: Array, events: Array, noise: Array) -> Array:
    """For each copy, the share of so many events that holds by luck, given its chance."""
    rare, (normal, uniform) = np.minimum(chances, 1 - chances), noise
    many = rare + np.where(chances < 0.5, normal, -normal) * np.sqrt(rare * (1 - rare) / events)
    # Few events are all or nothing, with the same mean and variance.
    some = rare + (1 - rare) / events
    rare = np.where(rare * events > 2, many.clip(0, 1), some * (uniform * some < rare))
    shares: Array = np.where(chances < 0.5, rare, 1 - rare)
    shares[-1] = chances[-1]
    return shares
