"""The shapes that a curve from a model's claims to their chances of holding can take."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamcm.analysis.estimates.stream import Stream
from streamcm.arrays import Array, numbered, ratio
from streamcm.metrics.logistic import logit

_OWN_CLASSES = 12  # the commonest predictions, each of which has a height of its own
# Ranks are in log-odds too, so that the rare events at either end get as much room as the middle.
_FURTHEST_RANK, _LEVEL_WIDTH, _BUMP_WIDTH = 8.0, 0.6, 1.3
_BUMPS = np.arange(-7.5, 8, 1.5)


class Spreads(NamedTuple):
    """The standard deviation, in log-odds, of each sort of departure from a curve."""

    height: float
    slope: float
    side: float
    bump: float


UNKNOWN = Spreads(3.0, 1.0, 0.5, 0.4)  # from what the model says itself
CHANGED = Spreads(0.8, 0.5, 0.5, 0.3)  # from a calibration that no longer holds
DRIFT = Spreads(0.03, 0.03, 0.03, 0.0)  # from one that does


class Curves:
    """A curve is the model's own log-odds plus a weighed sum of features.

    `places` has, for each stream, each stored column's place in the other arrays. Neighbouring
    places share a level, and each level lies on one side: a predicted class, or all the rare ones.
    """

    def __init__(self, streams: Sequence[Stream], predicted: Sequence[Array]) -> None:
        """`predicted` has each stream's `Claims.predicted`, under the first one's classes."""
        each = [np.bincount(s.columns, s.events, len(s.claims.columns)) for s in streams]
        used = np.flatnonzero(events := np.concatenate(each))
        places = ((events > 0).cumsum() - 1).clip(min=0)
        self.places = np.split(places, np.cumsum([len(own) for own in each[:-1]]))
        events, self.predicted = events[used], np.concatenate(predicted)[used]
        stated = np.concatenate([stream.claims.log_odds for stream in streams])[used]
        self.is_stated = ~np.isnan(stated)
        self.log_odds, slope, ranks = np.zeros((3, len(used)))
        if (own := self.is_stated).any():
            self.log_odds[own], slope[own], ranks[own] = _scales(stated[own], events[own])

        commonest = (-np.bincount(self.predicted, events)).argsort(kind="stable").argsort()
        sides, side = numbered(commonest[self.predicted].clip(max=_OWN_CLASSES))
        steps = np.floor((ranks + _FURTHEST_RANK) / _LEVEL_WIDTH).astype(np.int64) + 1
        # Losses read a score by the class that it leans to, so no level may hold both leanings.
        levels, self.levels = numbered((side * 64 + steps * own) * 2 + (stated >= 0))
        self.sides, self.side_count = levels // 128, len(sides)
        bumps = np.exp(-(((ranks[:, None] - _BUMPS) / _BUMP_WIDTH) ** 2) / 2) * own[:, None]
        bumps = bumps[:, bumps.max(axis=0, initial=0) > 0.5]
        heights = [side == at for at in range(len(sides))] + [~own] * bool(0 < own.mean() < 1)
        self.features = np.column_stack([np.ones(len(used)), slope, *heights, bumps])
        self._sorts = np.repeat(range(4), [1, 1, len(heights), bumps.shape[1]])
        weights = (self.levels == np.arange(len(levels))[:, None]) * events
        weights = weights / weights.sum(axis=1, keepdims=True)
        self.level_features = weights @ self.features

    def covariance(self, spreads: Spreads) -> Array:
        return np.diag(np.array(spreads)[self._sorts] ** 2)

    def prior(self, spreads: Spreads, fits: int) -> Array:
        precision = np.linalg.inv(self.covariance(spreads))
        return np.broadcast_to(precision, (fits, *precision.shape))


def _scales(stated: Array, events: Array) -> tuple[Array, Array, Array]:
    """The log-odds made believable, since they may be any score; standardised; and as ranks."""
    values, places = np.unique(stated, return_inverse=True)
    shares = np.bincount(places, events) / events.sum()
    below = shares.cumsum() - shares / 2
    low, middle, high = np.interp([0.05, 0.5, 0.95], below, values)
    spread = (high - low) / 3.3
    believable = (stated - middle + np.clip(middle, -8, 8)) / max(spread / 4, 1)
    standard = ratio(stated - middle, spread, 0.0)
    ranks = logit(below)[places].clip(-_FURTHEST_RANK, _FURTHEST_RANK)
    return believable.clip(-12, 12), standard.clip(-4, 4), ranks
