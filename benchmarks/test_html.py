"""The HTML report at 200 slices and 720 windows: time to build, size, and time to open."""

import time
import timeit

import numpy as np
import pytest

from streamcm import Monitor
from streamcm.display.html_report import html_report
from tests.browser import chromium, visit

EVENTS, SLICES, WINDOWS = 2_000_000, 200, 720


def filled(classes):
    rng = np.random.default_rng(0)
    y, shop, hour = (rng.integers(0, most, EVENTS) for most in (classes or 2, SLICES, WINDOWS))
    if classes:
        column = {"pred": "p"}
        p = np.where(rng.random(EVENTS) < 0.2, rng.integers(0, classes, EVENTS), y)
    else:
        column, p = {"score": "p", "threshold": 0.5}, rng.beta(2 + 2 * y, 4 - 2 * y)
    monitor = Monitor(true="y", time="ts", window="1h", by="shop", **column)
    times = np.datetime64("2026-03-01T00:00:00") + hour * 3600
    monitor.update_many({"y": y, "p": p, "shop": shop, "ts": times})
    return monitor


@pytest.mark.parametrize(
    ("row", "classes"), [("2 classes", 2), ("1,000 classes", 1000), ("scores", None)]
)
def test_a_large_report_is_quick_to_build_and_to_open(figure, tmp_path, row, classes):
    monitor, path = filled(classes), tmp_path / "report.html"
    path.write_text(html_report(monitor), encoding="utf-8")
    seconds = min(timeit.repeat(lambda: html_report(monitor), number=1, repeat=2))
    figure(f"HTML report, {row}: size", path.stat().st_size / 1e6, "MB", at_most=12)
    with chromium() as browser:
        start = time.perf_counter()
        page = visit(browser, path.as_uri())
        assert page.locator("#slices td.name").count() == SLICES
        figure(f"HTML report, {row}: open", time.perf_counter() - start, "s", at_most=3)
        assert (page.requests, page.errors) == ([], [])
    figure(f"HTML report, {row}: build", seconds, "s", at_most=5)
