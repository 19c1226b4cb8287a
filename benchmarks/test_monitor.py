"""A monitor fed event by event and in small batches, beside river; its reads; and its scale."""

import os
import subprocess
import sys
import time
from collections import defaultdict
from datetime import UTC, datetime
from functools import partial, reduce
from operator import itemgetter

import numpy as np
import pyarrow as pa
import pytest
from river import metrics

from benchmarks.test_files import METRICS, SETTINGS, events
from streamcm import Monitor, Sliding, load

EVENTS = 100_000


def some_events(form="plain"):
    """A day of events whose times are seconds, unless they are ISO text."""
    table = events(7 * EVENTS)[:EVENTS]
    rows = table.drop_columns("ts").to_pylist()
    for row, micros in zip(rows, table["ts"].cast("int64").to_pylist(), strict=True):
        row["ts"] = ts = micros // 10**6
        if form.startswith("ISO times"):
            instant = ts if form == "ISO times" else micros / 1e6
            row["ts"] = datetime.fromtimestamp(instant, UTC).isoformat()
        row["w"], row["payload"] = 1.0 + ts % 3, {"label": row["label"]}
    return rows


def with_river(rows, form="plain"):
    matrices = defaultdict(metrics.ConfusionMatrix)
    if form == "plain":
        for e in rows:
            matrices[e["ts"] // 3600, e["country"]].update(e["label"], e["prediction"])
    elif form == "weights":
        for e in rows:
            matrices[e["ts"] // 3600, e["country"]].update(e["label"], e["prediction"], e["w"])
    elif form == "nested fields":
        for e in rows:
            matrices[e["ts"] // 3600, e["country"]].update(e["payload"]["label"], e["prediction"])
    else:
        for e in rows:
            hour = datetime.fromisoformat(e["ts"]).timestamp() // 3600
            matrices[hour, e["country"]].update(e["label"], e["prediction"])
    ordered = sorted(matrices.items(), key=itemgetter(0))
    return [matrix.total_true_positives / matrix.total_weight for _, matrix in ordered]


def accuracies(feed, items, **settings):
    monitor = Monitor(**SETTINGS | settings)
    add = getattr(monitor, feed)
    for item in items:
        add(item)
    return monitor.results("accuracy")["accuracy"].to_numpy()


@pytest.mark.parametrize(
    ("form", "settings", "target"),
    [
        ("plain", {}, 3),
        ("weights", {"weight": "w"}, 3),
        ("nested fields", {"true": "payload.label"}, 3),
        ("ISO times", {}, 3),
        ("ISO times to the microsecond", {}, 3),
    ],
)
def test_single_events(compare, form, settings, target):
    rows = some_events(form)
    compare(
        f"Monitor.update, {form}",
        target,
        lambda: accuracies("update", rows, **settings),
        {"river": lambda: with_river(rows, form)},
        per=EVENTS,
        rounds=5,
    )


@pytest.mark.parametrize("size", [100, 1000])
@pytest.mark.parametrize("container", ["Arrow", "dicts"])
def test_small_batches(compare, container, size):
    rows = some_events()
    batches = [rows[start : start + size] for start in range(0, EVENTS, size)]
    if container == "Arrow":
        batches = pa.Table.from_pylist(rows).to_batches(size)
    compare(
        f"Monitor.update_many, {size:,} rows as {container}, a row",
        None,
        lambda: accuracies("update_many", batches),
        {"river": lambda: with_river(rows)},
        per=EVENTS,
        rounds=5,
    )


def least_seconds(job, rounds=3):
    def once():
        start = time.perf_counter()
        job()
        return time.perf_counter() - start

    return min(once() for _ in range(rounds))


@pytest.mark.parametrize(
    ("what", "settings"),
    [("two slice columns", {"by": ["country", "model"]}), ("weights", {"weight": "w"})],
)
def test_wider_tables(figure, what, settings):
    table = events(5_000_000)
    numbers = np.random.default_rng(0).integers(1, 4, size=len(table))
    table = table.append_column("model", [numbers]).append_column("w", [numbers / 2])
    seconds = least_seconds(lambda: accuracies("update_many", [table], **settings))
    figure(f"Arrow table, {what}", len(table) / seconds / 1e6, "M rows/s")


def test_reads_of_a_full_week(figure):
    table, monitor = events(2_000_000), Monitor(**SETTINGS)
    monitor.update_many(table)
    cursor, saved = monitor.changes(), monitor.to_bytes()
    reads = {
        "latest()": monitor.latest,
        "changes().results()": lambda: cursor.results(METRICS),
        "results()": lambda: monitor.results(METRICS),
        "results(), sliding over 72 panes": lambda: monitor.results(
            METRICS, window=Sliding("72h", every="1h")
        ),
        "to_bytes()": monitor.to_bytes,
        "load()": lambda: load(saved),
    }
    for name, read in reads.items():
        seconds = least_seconds(lambda read=read: (monitor.update_many(table[-100:]), read()))
        figure(f"168 windows x 50 slices: 100 rows, then {name}", seconds * 1e3, "ms")


def minutes(first, count, unpredicted=False):
    """Ten events in each of so many minutes."""
    rows = np.arange(10 * first, 10 * (first + count))
    guesses = np.where(rows % 50, rows % 3, np.nan) if unpredicted else rows % 3
    return {"t": rows % 2, "p": guesses, "ts": 1_700_000_040 + 6 * rows, "c": rows % 5}


def by_minute(batches):
    monitor = Monitor(true="t", pred="p", time="ts", window="1m", by="c")
    for batch in batches:
        monitor.update_many(batch)
    return monitor


@pytest.mark.parametrize("how", ["in order", "newest first", "with rows left out"])
def test_ten_times_the_windows(figure, how):
    def seconds(windows):
        batches = [minutes(first, 5, "left out" in how) for first in range(0, windows, 5)]
        batches = batches[::-1] if how == "newest first" else batches
        assert len(by_minute(batches).results("accuracy", by=[])) == windows
        return least_seconds(lambda: by_minute(batches).results("accuracy"), rounds=2)

    row = f"100,000 windows against 10,000, five a batch, {how}"
    figure(row, seconds(100_000) / seconds(10_000), "x", at_most=13)


def test_ten_times_the_partials(figure):
    parts = [by_minute([minutes(first, 50)]) for first in range(0, 100_000, 50)]

    def summed(count):
        assert sum(parts[:count]).snapshot().n == 500 * count

    def merged():
        assert reduce(Monitor.merge, parts, by_minute([])).snapshot().n == 500 * len(parts)

    many, few = (least_seconds(partial(summed, count)) for count in (2000, 200))
    figure("sum() of 2,000 monitors against 200, time", many / few, "x", at_most=13)
    figure("sum() of 2,000 monitors against merge(), time", many / least_seconds(merged), "x")


STREAM = """
import time
import numpy as np
from streamcm import Monitor

random = np.random.default_rng(0)

def run(batches):
    monitor, seconds = Monitor(true="t", pred="p", time="ts", window="1h", by="slice"), 0
    for _ in range(batches):
        t, p = random.integers({classes}, size=(2, 100_000))
        ts = 1_700_002_800 + random.integers({windows} * 3600, size=100_000)
        batch = dict(t=t, p=p, ts=ts, slice=random.integers({slices}, size=100_000))
        start = time.perf_counter()
        monitor.update_many(batch)
        seconds += time.perf_counter() - start
    start = time.perf_counter()
    assert monitor.results(["accuracy", "macro_f1"])["n"].to_numpy().sum() == batches * 100_000
    return seconds + time.perf_counter() - start

run(20)  # so that the kernels are loaded
print(run({rows} // 100_000))
print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""
ON_LINUX = pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")


def seconds_and_megabytes(**shape):
    compiled = os.environ | {"STREAMCM_KERNELS": "compile"}
    output = subprocess.check_output([sys.executable, "-c", STREAM.format(**shape)], env=compiled)
    seconds, kibibytes = map(float, output.split())
    return seconds, kibibytes * 1024 / 1e6


@ON_LINUX
def test_many_cells(figure):
    shape = {"classes": 1000, "slices": 200, "windows": 720, "rows": 20_000_000}
    seconds, megabytes = seconds_and_megabytes(**shape)
    row = "1,000 classes x 200 slices x 720 windows, 20M random guesses"
    figure(f"{row}, time", seconds, "s")
    figure(f"{row}, peak", megabytes, "MB", at_most=2000)


@ON_LINUX
def test_ten_times_the_rows(figure):
    few, many = (
        seconds_and_megabytes(classes=5, slices=50, windows=168, rows=rows)
        for rows in (10_000_000, 100_000_000)
    )
    figure("100M rows against 10M, time", many[0] / few[0], "x", at_most=12)
    figure("100M rows against 10M, peak memory", many[1] / few[1], "x", at_most=1.1)
