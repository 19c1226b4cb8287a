"""False alarms and detection when slices move together, in seeded simulations of whole monitors."""

import numpy as np
import pytest

from streamcm import Drop
from streamcm.counting.entries import Entries
from streamcm.inputs.times.durations import DAY
from tests.traffic import daily, errors_with

JUDGED = 60  # windows, so that the default budget is two false alarms a run


def incidents(rng, errors, sizes=1000, baseline=14):
    """(slice, day fired, day resolved). Counts go straight in, as events would take minutes."""
    sizes = np.broadcast_to(sizes, errors.shape).astype(np.int64)
    wrong = rng.binomial(sizes, errors.clip(0, 1))
    monitor, (slices, days) = daily(), errors.shape
    counts = monitor._table
    with counts.growing():
        counts.panes.adopt(np.arange(days) * DAY)
        counts.slices.adopt([list(range(slices))])
        counts.kind.adopt([1], [0, 1])
    codes = np.indices((days, slices, 1, 2), np.int32).reshape(4, -1)
    cells = np.stack([wrong.T, sizes.T - wrong.T], axis=-1).ravel()
    counts.add_entries(Entries(codes, cells)[cells > 0], int(sizes.sum()))
    table = monitor.alerts(Drop("accuracy", baseline), complete=True)
    times = (table[name].cast("int64").to_pylist() for name in ("window_start", "resolved_at"))
    rows = zip(table["shop"].to_pylist(), *times, strict=True)
    return [(shop, fired // DAY, end and end // DAY) for shop, fired, end in rows]


def swing(rng, correlation, days=14 + JUDGED):
    """Of variance 1, with this correlation between neighbouring days."""
    values = rng.standard_normal(days)
    for day in range(1, days):
        values[day] = correlation * values[day - 1] + (1 - correlation**2) ** 0.5 * values[day]
    return values


@pytest.mark.parametrize(
    ("slices", "correlation", "size", "baseline"),
    [
        (50, 0.6, 0.005, 14),
        (50, 0.6, 0.015, 14),
        (50, 0.8, 0.002, 14),
        (50, 0.8, 0.005, 14),
        (50, 0.8, 0.015, 14),
        (5, 0.8, 0.01, 14),
        (50, 0.9, 0.015, 28),
    ],
)
def test_slow_swings_that_all_slices_share_keep_the_budget(slices, correlation, size, baseline):
    rng, steady = np.random.default_rng(0), errors_with(slices, baseline + JUDGED)
    runs = (steady + size * swing(rng, correlation, baseline + JUDGED) for _ in range(400))
    alarms = [len(incidents(rng, errors, baseline=baseline)) for errors in runs]
    assert np.mean(alarms) <= JUDGED / 30


def test_unlike_slices_that_swing_by_unlike_amounts_keep_the_budget():
    rng, alarms = np.random.default_rng(0), []
    for _ in range(400):
        usual, reach = rng.uniform(0.05, 0.3, (50, 1)), rng.uniform(0, 0.2, (50, 1))
        sizes = 1 + np.exp(rng.normal(7, 1, (50, 1)) + rng.normal(0, 0.5, (50, 14 + JUDGED)))
        alarms.append(len(incidents(rng, usual * (1 + reach * swing(rng, 0.8)), sizes)))
    assert np.mean(alarms) <= JUDGED / 30


@pytest.mark.parametrize(
    ("failing", "drop", "within", "size", "runs", "least"),
    [
        (1, 0.05, 3, 0, 300, 0.99),
        (1, 0.02, 8, 0, 1000, 0.93),
        (50, 0.02, 8, 0, 30, 0.92),
        (1, 0.05, 8, 0.005, 200, 0.98),
        (50, 0.05, 8, 0.005, 30, 0.95),
    ],
)
def test_a_drop_is_no_swing(failing, drop, within, size, runs, least):
    rng, days = np.random.default_rng(0), 20 + within
    errors, caught = errors_with(50, days, (slice(failing), 20, days, 0.1 + drop)), 0
    for _ in range(runs):
        found = incidents(rng, errors + size * swing(rng, 0.6, days))
        caught += len({shop for shop, fired, _ in found if shop < failing and fired >= 20})
    assert caught / failing / runs >= least


def test_an_outage_in_one_slice_does_not_hide_a_small_drop_in_another():
    rng, errors = np.random.default_rng(0), errors_with(50, 28, (0, 20, 28, 0.12), (1, 20, 28, 0.4))
    runs = [incidents(rng, errors) for _ in range(300)]
    assert np.mean([any(shop == 0 and day >= 20 for shop, day, _ in run) for run in runs]) >= 0.9
