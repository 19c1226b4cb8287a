"""However events arrive, the results are those of a GROUP BY over all of them."""

import pickle
import random
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from streamcm import Monitor, Sliding, Tumbling, load
from streamcm.counting import cells

BERLIN = "Europe/Berlin"
ERAS = ["2024-10-27", "2024-03-31", "1969-12-31", "1947-06-29"]  # clock changes, and the epoch
WINDOWS = [
    Tumbling("1h"),
    Tumbling("1d", tz=BERLIN),
    Tumbling("1w", tz=BERLIN),
    Tumbling("1mo", tz="America/New_York"),
    Sliding("3h", every="1h"),
    Sliding("26h", every="2h"),
    Sliding("3d", every="1d", tz=BERLIN),
]
CONTAINERS = [
    list,
    pa.Table.from_pylist,
    lambda events: pa.Table.from_pylist(events).to_pydict(),
    lambda events: pa.Table.from_pylist(events).to_pandas(),
    lambda events: pl.from_arrow(pa.Table.from_pylist(events)),
    lambda events: pa.table(
        {
            name: column.dictionary_encode() if column.type == pa.string() else column
            for name, column in zip(events[0], pa.Table.from_pylist(events).columns, strict=True)
        }
    ),
]
SQL = """
WITH placed AS (
    SELECT * FROM events JOIN windows ON ts >= since AND ts < window_end
    WHERE t IS NOT NULL AND {where}
), classes AS (
    SELECT {keys}, label, count(*) FILTER (side = 0) AS n, sum(if(t = p, w, 0)) AS hits,
           sum(w) AS total, sum(if(side = 0, w, 0)) AS support
    FROM (SELECT *, unnest([t, p]) AS label, unnest([0, 1]) AS side FROM placed)
    WHERE label IS NOT NULL GROUP BY ALL
)
"""
OVERALL = """SELECT {keys}, sum(n)::BIGINT AS n, sum(hits) / 2 / sum(support) AS accuracy,
avg(hits / total) AS macro_f1 FROM classes GROUP BY ALL ORDER BY {keys}"""
PER_CLASS = "SELECT {keys}, label, n, hits / total AS f1 FROM classes ORDER BY {keys}, label"
connection = duckdb.connect()


def some_events(rng, count=240):
    classes = rng.choice([[0, 1, 7], ["cat", "dog", "émeu", "a label of more than sixteen bytes"]])
    eras = [datetime.fromisoformat(era).replace(tzinfo=UTC) for era in rng.sample(ERAS, 2)]

    def sometimes(value):
        return None if rng.random() < 0.04 else value

    return [
        {
            "t": sometimes(rng.choice(classes)),
            "p": sometimes(rng.choice(classes)),
            "ts": sometimes(rng.choice(eras) + timedelta(minutes=30 * rng.randint(-70, 70))),
            "country": rng.choice(["DE", "FR", "", None]),
            "model": rng.randint(1, 2),
            "w": rng.choice([0.25, 1.0, 3.0]),
        }
        for _ in range(count)
    ]


def windows_around(events, window):
    """Window bounds from the standard library's calendar."""
    zone, bounds = ZoneInfo(window.tz), set()
    amount, unit = int(window.every.rstrip("hdwmo")), window.every.lstrip("0123456789")
    if window.tz == "UTC" and unit == "d":
        amount, unit = 24 * amount, "h"

    def edge(ts, steps):
        if unit == "h":
            hours = (int(ts.timestamp()) // (3600 * amount) + steps) * amount
            return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(hours=hours)
        day = ts.astimezone(zone).replace(hour=0, minute=0, fold=0)
        if unit == "mo":
            year, month = divmod(day.year * 12 + day.month - 1 + steps, 12)
            return datetime(year, month + 1, 1, tzinfo=zone).astimezone(UTC)
        return (day + timedelta(7 * steps - day.weekday() if unit == "w" else steps)).astimezone(
            UTC
        )

    for ts in {event["ts"] for event in events} - {None}:
        bounds |= {(edge(ts, -back), edge(ts, window.span - back)) for back in range(window.span)}
    return sorted(bounds)


def assert_same_as_sql(monitor, events, *, where_sql="true", **query):
    window = query.get("window", monitor.settings.window)
    since = datetime(1900, 1, 1, tzinfo=UTC) if query.get("cumulative") else None
    windows = [
        {"window_start": start, "window_end": end, "since": since or start}
        for start, end in windows_around(events, window)
    ]
    unweighted = {} if monitor.settings.weight else {"w": 1.0}
    connection.register("windows", pa.Table.from_pylist(windows))
    connection.register("events", pa.Table.from_pylist([event | unweighted for event in events]))
    keys = ", ".join(["window_start", "window_end", *query.get("by", monitor.settings.by)])
    per_class = query.get("per_class")
    sql = (SQL + (PER_CLASS if per_class else OVERALL)).format(keys=keys, where=where_sql)
    expected = connection.sql(sql).to_arrow_table()
    metrics = ["f1"] if per_class else ["accuracy", "macro_f1"]
    found = monitor.results(metrics, **query)
    assert len(expected)
    for name in expected.column_names:
        if name in metrics:
            np.testing.assert_allclose(found[name].to_numpy(), expected[name].to_numpy())
        else:
            assert found[name].cast(expected[name].type).to_pylist() == expected[name].to_pylist()


def parts(rng, items, most):
    cuts = sorted(rng.sample(range(1, len(items)), min(rng.randrange(most), len(items) - 1)))
    return [items[start:stop] for start, stop in pairwise([0, *cuts, len(items)])]


def counted_somehow(rng, events, **settings):
    shards = []
    for shard in parts(rng, rng.sample(events, len(events)), 4):
        monitor = Monitor(true="t", pred="p", time="ts", **settings)
        for batch in parts(rng, shard, 5):
            if rng.random() < 0.25:
                for event in batch:
                    monitor.update(event)
            else:
                monitor.update_many(rng.choice(CONTAINERS)(batch))
            if rng.random() < 0.2:
                monitor = load(monitor.to_bytes())
        shards.append(pickle.loads(pickle.dumps(monitor)) if rng.random() < 0.3 else monitor)
    return sum(shards)


@pytest.mark.parametrize("store", ["dense", "sparse"])
@pytest.mark.parametrize("window", WINDOWS, ids=repr)
def test_any_order_batching_container_and_sharding(
    window, store, kernels, small_limits, monkeypatch
):
    rng = random.Random(f"{window}{store}{kernels}")
    monkeypatch.setattr(cells, "ALWAYS_DENSE", 1 << 22)
    monkeypatch.setattr(cells, "DENSE_BUDGET", 1 << 22 if store == "dense" else 0)
    monkeypatch.setenv("STREAMCM_THREADS", str(rng.randint(1, 4)))
    events, by = some_events(rng), rng.choice([[], ["country"], ["country", "model"]])
    monitor = counted_somehow(rng, events, window=window, by=by, weight=rng.choice([None, "w"]))
    assert_same_as_sql(monitor, events)

    timed = [event for event in events if event["ts"] is not None]
    predicted = [event for event in timed if (event["t"], event["p"]) != (None, None)]
    labelled = [event for event in predicted if event["t"] is not None]
    expected = {
        "received": len(events),
        "counted": len(labelled),
        "missing_time": len(events) - len(timed),
        "missing_prediction": len(timed) - len(predicted),
        "missing_label": len(predicted) - len(labelled),
    }
    assert monitor.tally == {reason: n for reason, n in expected.items() if n}


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize(
    "query",
    [
        {"by": ["model"]},
        {"by": ["model", "country"], "per_class": True},
        {"by": [], "cumulative": True},
        {"cumulative": True, "window": Tumbling("1d", tz=BERLIN), "per_class": True},
        {"by": [], "where": {"country": ["DE", "FR"]}, "where_sql": "country IN ('DE', 'FR')"},
        {"where": {"country": None, "model": 2}, "where_sql": "country IS NULL AND model = 2"},
        *({"window": window} for window in WINDOWS[1:]),
    ],
    ids=str,
)
def test_queries_of_hourly_panes(query, weight, small_limits):
    rng = random.Random(f"{query}{weight}")
    events = some_events(rng)
    monitor = counted_somehow(rng, events, window="1h", by=["country", "model"], weight=weight)
    assert_same_as_sql(monitor, events, **query)


@pytest.mark.parametrize("window", [WINDOWS[0], WINDOWS[4]], ids=repr)
def test_a_range_gives_the_windows_inside_it(window):
    rng = random.Random(1)
    events = some_events(rng)
    start = min(event["ts"] for event in events if event["ts"]).replace(minute=0) + timedelta(1)
    end = start + timedelta(hours=20)
    monitor = counted_somehow(rng, events, window=window, by=["country"])
    inside = f"window_start >= '{start}' AND window_end <= '{end}'"
    assert_same_as_sql(monitor, events, start=start, end=end, where_sql=inside)
    whole = [e for e in events if None not in (e["t"], e["p"], e["ts"]) and start <= e["ts"] < end]
    assert monitor.snapshot(start, end).n == len(whole)
    assert monitor.snapshot(start, end, {"country": "DE"}).n == sum(
        event["country"] == "DE" for event in whole
    )
