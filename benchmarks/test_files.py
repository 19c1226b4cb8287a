"""A table or a file through to metrics by hour and country, beside DuckDB and Polars."""

import json
import random

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamcm import Monitor, evaluate

SETTINGS = {"true": "label", "pred": "prediction", "time": "ts", "window": "1h", "by": "country"}
METRICS = ["accuracy", "macro_f1"]
CLASSES = pa.array(["billing", "refund", "shipping", "account", "other"])
LONG_CLASSES = pa.array(
    [
        *("greeting", "card_arrival", "declined_transfer", "pending_card_payment"),
        *("wrong_amount_of_cash_given", "balance_not_updated_after_bank", "exchange_rate"),
    ]
)
COUNTRIES = pa.array([f"{a}{b}" for a in "ABCDEFGHIJ" for b in "VWXYZ"])
WEEK = 168 * 3600 * 10**6

SQL = """
WITH cells AS MATERIALIZED (
    SELECT epoch_us(ts) // 3600000000 AS hour, country, label, prediction, count(*) AS n
    FROM {} GROUP BY ALL
), classes AS (
    SELECT hour, country, class, sum(hits) AS hits, sum(n) AS n FROM (
        SELECT hour, country, unnest([label, prediction]) AS class, n,
               if(label = prediction, n, 0) AS hits
        FROM cells
    ) GROUP BY ALL
)
SELECT (sum(n) // 2)::BIGINT AS n, sum(hits) / sum(n) AS accuracy, avg(hits / n) AS macro_f1
FROM classes GROUP BY hour, country ORDER BY hour, country
"""


def events(rows, in_order=True, classes=CLASSES):
    random = np.random.default_rng(0)
    times = 1_700_002_800 * 10**6 + random.integers(WEEK, size=rows)
    true = random.integers(len(classes), size=rows)
    guess = np.where(random.random(rows) < 0.8, true, random.integers(len(classes), size=rows))
    columns = {
        "ts": pa.array(np.sort(times) if in_order else times, pa.timestamp("us")),
        "country": COUNTRIES.take(random.integers(len(COUNTRIES), size=rows)),
        "label": classes.take(true),
        "prediction": classes.take(guess),
    }
    return pa.table(columns)


def with_duckdb(source, table=None):
    connection = duckdb.connect()
    if table is not None:
        connection.register(source, table)
    return lambda: connection.sql(SQL.format(source)).to_arrow_table()


def with_polars(frame, engine):
    keys, n = ["hour", "country"], pl.col("n")
    hits = n * (pl.col("label") == pl.col("prediction"))
    hour = pl.col("ts").dt.truncate("1h").alias("hour")

    def run():
        cells = frame.group_by(hour, "country", "label", "prediction").len("n")
        return (
            cells.collect(engine=engine)
            .lazy()
            .with_columns(hits=hits)
            .unpivot(["label", "prediction"], index=[*keys, "n", "hits"])
            .group_by(*keys, "value")
            .agg(pl.sum("n", "hits"))
            .group_by(keys)
            .agg(
                n=n.sum() // 2,
                accuracy=pl.sum("hits") / n.sum(),
                macro_f1=(pl.col("hits") / n).mean(),
            )
            .sort(keys)
            .collect()
        )

    return run


def same_table(ours, theirs):
    for name in ["n", *METRICS]:
        np.testing.assert_allclose(ours[name].to_numpy(), theirs[name].to_numpy(), rtol=1e-9)


def monitored(batch):
    monitor = Monitor(**SETTINGS)
    monitor.update_many(batch)
    return monitor.results(METRICS)


def polars_engines(frame):
    return {f"Polars {e}": with_polars(frame, e) for e in ("streaming", "in-memory")}


def peers(frame, source, table=None):
    return polars_engines(frame) | {"DuckDB": with_duckdb(source, table)}


@pytest.mark.parametrize("order", ["sorted", "shuffled"])
def test_arrow_table(compare, order):
    table = events(10_000_000, order == "sorted")
    # Polars gets its own frame, converted outside the timing.
    others = peers(pl.from_arrow(table).lazy(), "events", table)
    row = f"Arrow table, 10M rows, {order} in time"
    compare(row, 2, lambda: monitored(table), others, rounds=3, agree=same_table)


@pytest.mark.parametrize("order", ["sorted", "shuffled"])
def test_arrow_table_with_long_labels(compare, order):
    table = events(10_000_000, order == "sorted", LONG_CLASSES)
    frame = pl.from_arrow(table).lazy()
    row = f"Arrow table, 10M rows, labels of 8 to 30 bytes, {order} in time"
    compare(row, 2.5, lambda: monitored(table), polars_engines(frame), rounds=3, agree=same_table)


@pytest.mark.parametrize("library", ["Polars", "pandas"])
def test_frame(compare, library):
    table = events(10_000_000)
    polars = pl.from_arrow(table)
    frame = polars if library == "Polars" else table.to_pandas()
    others = {"Polars": with_polars(polars.lazy(), "streaming")}
    row = f"{library} frame, 10M rows"
    compare(row, None, lambda: monitored(frame), others, rounds=3, agree=same_table)


def compare_file(compare, row, target, path, others):
    def ours():
        return evaluate(path, **SETTINGS).results(METRICS)

    compare(row, target, ours, others, rounds=3, agree=same_table)


WRITERS = {
    "pyarrow": pq.write_table,
    "Polars": lambda table, path: pl.from_arrow(table).write_parquet(path),
    "DuckDB": lambda table, path: duckdb.from_arrow(table).write_parquet(str(path)),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_parquet(compare, tmp_path, writer):
    """Each has its own default compression, encodings and size of row group."""
    path = tmp_path / "events.parquet"
    WRITERS[writer](events(10_000_000), path)
    others = peers(pl.scan_parquet(path), f"'{path}'")
    compare_file(compare, f"Parquet, 10M rows, as {writer} writes it", 2, path, others)


def test_parquet_with_whole_seconds(compare, tmp_path):
    """Such times compress to almost nothing, so decoding them is not most of the work."""
    path, table = tmp_path / "events.parquet", events(10_000_000)
    seconds = pa.array(table["ts"].to_numpy().astype("M8[s]").astype("M8[us]"))
    pq.write_table(table.set_column(0, "ts", seconds), path)
    others = peers(pl.scan_parquet(path), f"'{path}'")
    compare_file(compare, "Parquet, 10M rows, times in whole seconds", 2.5, path, others)


def test_parquet_from_a_busy_service(compare, tmp_path):
    """Most row groups lie within one hour, which their statistics show."""
    path, table = tmp_path / "events.parquet", events(10_000_000)
    times = table["ts"].to_numpy()
    pq.write_table(table.set_column(0, "ts", pa.array(times[0] + (times - times[0]) // 84)), path)
    others = peers(pl.scan_parquet(path), f"'{path}'")
    compare_file(compare, "Parquet, 10M rows in two hours", None, path, others)


SCHEMA = {"ts": pl.Datetime("us"), "country": pl.String, "label": pl.String}
SCHEMA["prediction"] = pl.String
COLUMNS = "columns={ts: 'TIMESTAMP', country: 'VARCHAR', label: 'VARCHAR', prediction: 'VARCHAR'}"


def test_csv(compare, tmp_path):
    path = tmp_path / "events.csv"
    pl.from_arrow(events(4_000_000)).write_csv(path)
    source = f"read_csv('{path}', header=true, auto_detect=false, {COLUMNS})"
    others = peers(pl.scan_csv(path, schema=SCHEMA), source)
    compare_file(compare, "CSV, 4M rows", 2, path, others)


def compare_json_lines(compare, row, path):
    source = f"read_json('{path}', format='newline_delimited', {COLUMNS})"
    # Polars is much quicker reading the times as text and converting them afterwards.
    text = pl.scan_ndjson(path, schema=dict.fromkeys(SCHEMA, pl.String))
    others = peers(text.with_columns(pl.col("ts").str.to_datetime("%F %T%.f")), source)
    compare_file(compare, row, 2, path, others)


def test_json_lines(compare, tmp_path):
    path = tmp_path / "events.jsonl"
    pl.from_arrow(events(3_000_000)).write_ndjson(path)
    compare_json_lines(compare, "JSON Lines, 3M rows", path)


def test_json_lines_whose_keys_vary(compare, tmp_path):
    """As from many services: each line has its own key order, optional keys and nested fields."""
    path, chance = tmp_path / "events.jsonl", random.Random(0)
    with path.open("w") as file:
        for event in pl.from_arrow(events(1_000_000)).cast({"ts": pl.String}).iter_rows(named=True):
            extras = {
                "request_id": f"{chance.getrandbits(64):016x}",
                "latency_ms": round(chance.expovariate(0.1), 2),
                "model": {"name": "triage", "version": chance.randrange(9), "label": "canary"},
                "user": {"tags": ["new", "beta"][: chance.randrange(3)], "geo": {"city": "Köln"}},
                "note": chance.choice([None, 'said "thanks"\n', "retry"]),
            }
            pairs = [*event.items(), *(pair for pair in extras.items() if chance.random() < 0.5)]
            chance.shuffle(pairs)
            file.write(json.dumps(dict(pairs)) + "\n")
    compare_json_lines(compare, "JSON Lines, 1M rows whose keys vary", path)
