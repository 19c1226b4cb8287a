"""What a scrape every second costs a process that counts as fast as it can.

The scraper is another process, as Prometheus is. Seconds with and without it take turns.
"""

import subprocess
import sys
import time
import timeit
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
from prometheus_client import generate_latest

from streamcm import Monitor, Store
from streamcm.integrations.prometheus import Collector
from streamcm.integrations.server import Server

SETTINGS = {"true": "label", "pred": "guess", "time": "ts", "window": "1h", "by": "country"}
HOURS, TURNS = 720, 6

SCRAPER = """
import http.client, sys
for _ in sys.stdin:
    connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
    connection.request("GET", "/metrics")
    print(connection.getresponse().read().count(b"\\nstreamcm_"), flush=True)
"""


def table(size, hours, slices, classes):
    rng = np.random.default_rng(0)
    true, other = rng.integers(0, classes, (2, size))
    names = pa.array([f"name {number}" for number in range(max(slices, classes))])
    return pa.table(
        {
            "label": names.take(true),
            "guess": names.take(np.where(rng.random(size) < 0.8, true, other)),
            "ts": np.sort(rng.integers(hours[0] * 3600, hours[1] * 3600, size)).astype("M8[s]"),
            "country": names.take(rng.integers(0, slices, size)),
        }
    )


def rate_over_a_second(step):
    start, steps = time.perf_counter(), 0
    while (seconds := time.perf_counter() - start) < 1:
        step()
        steps += 1
    return steps / seconds


@pytest.mark.parametrize(("slices", "classes"), [(50, 5), (200, 20)])
@pytest.mark.parametrize("kind", ["monitor", "store"])
def test_a_scrape_every_second(figure, tmp_path, kind, slices, classes):
    if kind == "monitor":
        state = Monitor(**SETTINGS)
        add = state.update_many
    else:
        state = Store(tmp_path / "state.db", **SETTINGS)
        part = state.claim("0")

        def add(batch):
            part.add(batch)
            if part.unsaved >= 1_000_000:
                part.save()

    add(table(3_000_000, (0, HOURS), slices, classes))
    step = partial(add, table(10_000, (HOURS - 1, HOURS), slices, classes))
    collector = Collector(state)
    for _ in range(3):
        rate_over_a_second(step)
        collector.collect()
    server = Server("127.0.0.1:0", page=str, metrics=partial(generate_latest, collector), check=str)
    command = [sys.executable, "-c", SCRAPER, str(server.server_address[1])]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    alone, scraped = [], []
    with server, subprocess.Popen(command, **pipes) as scraper:
        for _ in range(TURNS):
            alone.append(rate_over_a_second(step))
            print(file=scraper.stdin, flush=True)
            scraped.append(rate_over_a_second(step))
            series = int(scraper.stdout.readline())
            assert series > 900
    row = f"Scraping a {kind} of {HOURS} windows, {series:,} series: ingestion slows by"
    figure(row, 100 * (1 - sum(scraped) / sum(alone)), "%", at_most=10)


def test_a_scrape_of_a_join_does_not_grow_with_its_waiting_ids(figure, tmp_path):
    batch = table(200_000, (0, HOURS), 50, 5)
    seconds = []
    with Store(tmp_path / "state.db", durable=False, id="id", **SETTINGS) as store:
        part, collector = store.claim("0"), Collector(store)
        for turn in range(10):  # the same cells, under new ids
            part.add(batch.append_column("id", pa.array(np.arange(len(batch)) * 10 + turn)))
            part.save()
            if turn in (0, 9):
                seconds.append(min(timeit.repeat(collector.collect, number=1, repeat=9)))
    row = f"Scraping a join of {HOURS} windows"
    figure(f"{row}, 2M ids waiting", seconds[1] * 1000, "ms")
    figure(f"{row}, 2M ids against 200,000", seconds[1] / seconds[0], "x", at_most=1.5)
