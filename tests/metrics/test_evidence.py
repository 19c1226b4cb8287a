"""The false-alarm budget and the power of the evidence, in seeded simulations."""

import numpy as np
import pytest
from scipy import stats

from streamcm.metrics.evidence.episodes import Reference, episodes, surprise
from streamcm.metrics.evidence.gaps import surprising_gaps
from streamcm.metrics.evidence.variation import Shares, learned_variation

BASELINE, SLICES, DAYS = 14, 50, 74


def incidents(rng, errors, sizes=1000):
    """(slice, day fired, day resolved) under a budget of one false alarm in 30 days."""
    slices, days = np.indices(errors.shape).reshape(2, -1)
    sizes = np.broadcast_to(sizes, errors.shape).astype(int).ravel()
    shares = Shares(
        slices, days, rng.binomial(sizes, errors.clip(0, 1).ravel()) / sizes, sizes * 1.0
    )
    first, rest = shares.at(days < BASELINE), shares.at(days >= BASELINE)
    trials, bad, squares = (
        np.bincount(first.series, first.trials * factor)[rest.series]
        for factor in (1, first.share, first.trials)
    )
    ones, count = np.ones(len(trials)), len(errors)
    known = learned_variation(
        first, np.full(len(first.times), BASELINE - 1), rest, count, healthy=True
    )
    reference = Reference(bad / trials, trials, squares / trials, BASELINE * ones)
    return [
        (rest.series[fired], rest.times[fired], None if end is None else rest.times[end])
        for _, fired, end in episodes(rest, reference, known, ones / 30 / count, 0 * ones)
    ]


def swings(rng, slices):
    values = rng.standard_normal((slices, DAYS))
    for day in range(1, DAYS):
        values[:, day] = 0.6 * values[:, day - 1] + 0.8 * values[:, day]
    return values


SHAPE = SLICES, DAYS
STEADY = np.full(SHAPE, 0.1)
HEALTHY = {
    "sampling alone": lambda rng: (STEADY, 1000),
    "a little more": lambda rng: (rng.normal(0.1, 0.005, SHAPE), 1000),
    "much more": lambda rng: (rng.beta(10, 90, SHAPE), 1000),
    "bad days": lambda rng: (STEADY + rng.normal(0, 0.015, DAYS), 1000),
    "slow swings": lambda rng: (0.1 + 0.015 * swings(rng, SLICES), 1000),
    "weekends": lambda rng: (STEADY + 0.03 * (np.arange(DAYS) % 7 > 4), 1000),
    "a few restless slices": lambda rng: (
        0.1 + rng.normal(0, 0.025, SHAPE) * (np.arange(SLICES) < 5)[:, None],
        1000,
    ),
    "tiny windows": lambda rng: (STEADY, 1 + rng.poisson(5, SHAPE)),
    "rare errors": lambda rng: (STEADY / 500, 1000),
    "unequal windows": lambda rng: (
        rng.normal(0.1, 0.015, SHAPE),
        1 + np.exp(rng.normal(5, 2, (SLICES, 1)) + rng.normal(0, 0.7, SHAPE)),
    ),
    "one slice": lambda rng: (rng.normal(0.1, 0.01, (1, DAYS)), 1000),
}


@pytest.mark.parametrize("kind", HEALTHY)
def test_healthy_windows_stay_within_the_budget(kind):
    rng = np.random.default_rng(1)
    alarms = [len(incidents(rng, *HEALTHY[kind](rng))) for _ in range(150)]
    assert np.mean(alarms) <= (DAYS - BASELINE) / 30


@pytest.mark.parametrize(("drop", "within"), [(0.05, 3), (0.02, 8)])
def test_a_drop_in_one_of_fifty_slices_is_caught_in_time(drop, within):
    rng, errors = np.random.default_rng(2), np.full((SLICES, 20 + within), 0.1)
    errors[7, 20:] += drop
    runs = [incidents(rng, errors) for _ in range(600)]
    assert np.mean([any(s == 7 and fired >= 20 for s, fired, _ in run) for run in runs]) >= 0.9


def test_a_long_incident_is_one_incident_and_ends_promptly():
    rng, errors = np.random.default_rng(3), np.full((SLICES, 420), 0.1)
    errors[7, 20:400] += 0.05
    for _ in range(10):
        [(*_, resolved)] = [i for i in incidents(rng, errors) if i[0] == 7 and i[1] < 400]
        assert 400 <= resolved <= 403


def test_a_partial_recovery_does_not_end_an_incident():
    rng, errors = np.random.default_rng(4), np.full((SLICES, 80), 0.1)
    errors[7, 20:30], errors[7, 30:] = 0.6, 0.15
    for _ in range(10):
        assert [i for i in incidents(rng, errors) if i[0] == 7 and i[1] >= 20] == [(7, 20, None)]


def test_surprise_is_the_root_of_the_g_test():
    expected = stats.chi2_contingency([[149.5, 850.5], [1400, 12600]], False, "log-likelihood")
    found = surprise(*np.array([[0.15], [1000], [0.1], [14000]]))
    assert found[0] ** 2 == pytest.approx(expected.statistic)


def test_habits_of_silence_outlive_the_windows_that_are_folded_away():
    numbers = np.array([n for n in [*range(60), *range(140, 152)] if n % 7 < 5 and n != 149])
    ones = np.ones(len(numbers), np.int64)
    assert surprising_gaps(0 * ones, numbers, 100 * ones, range(140, 152), ones / 1500, 1) == []
    [gap] = surprising_gaps(0 * ones, numbers, 100 * ones, range(140, 170), ones / 1500, 1)
    assert (numbers[gap.after], gap.resolved) == (151, None)
