"""Alerts over 200 slices and 720 windows. The time follows the cells, not the events in them."""

import timeit

import numpy as np
import pytest

from streamcm.analysis.alerts.incidents import alerts
from streamcm.analysis.alerts.rules import Coverage, Drop, Floor, MixShift, Silence
from tests.traffic import daily, errors_with, events

SLICES, WINDOWS = 200, 720
FIVE_RULES = [Drop("accuracy"), Floor("recall", 0.8), Coverage(0.9), Silence(), MixShift()]


def filled(errors, classes=2):
    rng, monitor = np.random.default_rng(0), daily()
    for first in range(0, WINDOWS, 20):
        monitor.update_many(events(rng, errors[:, first : first + 20], 300, first, classes))
    return monitor


@pytest.mark.parametrize(
    ("row", "rules", "classes", "failing"),
    [
        ("accuracy", [Drop("accuracy")], 2, 1),
        ("accuracy, every slice failing", [Drop("accuracy")], 2, SLICES),
        ("accuracy, 10 classes", [Drop("accuracy")], 10, 1),
        ("macro F1", [Drop("macro_f1")], 2, 1),
        ("five rules", FIVE_RULES, 2, 1),
    ],
)
def test_alerts_take_under_a_second(figure, row, rules, classes, failing):
    monitor = filled(errors_with(SLICES, WINDOWS, (slice(failing), 30, None, 0.3)), classes)
    found = alerts(monitor, rules).to_pylist()
    assert {each["shop"] for each in found if each["resolved_at"] is None} >= set(range(failing))
    seconds = min(timeit.repeat(lambda: alerts(monitor, rules), number=1, repeat=3))
    figure(f"alerts, 200 slices x 720 windows: {row}", seconds, "s", at_most=1)
