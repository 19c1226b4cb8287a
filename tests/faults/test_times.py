"""Epoch numbers of every unit, times from Spark, and dates that do not exist."""

import json
import re
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamcm import InputError, Monitor, Tumbling, evaluate

HOURLY = {"true": "t", "pred": "p", "time": "ts", "window": "1h"}
TEN = int(datetime(2026, 3, 1, 10, tzinfo=UTC).timestamp())
PER_SECOND = [1, 10**3, 10**6, 10**9]


def windows(monitor, **query):
    rows = monitor.results("accuracy", **query).to_pylist()
    return {row["window_start"].isoformat()[:13]: row["n"] for row in rows}


@pytest.fixture(params=["events", "list", "numpy", "csv", "jsonl", "parquet"])
def count(request, tmp_path):
    def count(times, **settings):
        settings, path = HOURLY | settings, tmp_path / f"a.{request.param}"
        events, ones = [{"t": 1, "p": 1, "ts": time} for time in times], [1] * len(times)
        if request.param == "csv":
            path.write_text("t,p,ts\n" + "".join(f"1,1,{time}\n" for time in times))
        elif request.param == "jsonl":
            path.write_text("\n".join(map(json.dumps, events)))
        elif request.param == "parquet":
            pq.write_table(pa.Table.from_pylist(events), path)
        if path.exists():
            return evaluate(path, **settings)
        monitor = Monitor(**settings)
        if request.param == "events":
            for event in events:
                monitor.update(event)
        else:
            column = times if request.param == "list" else np.array(times)
            monitor.update_many({"t": ones, "p": ones, "ts": column})
        return monitor

    return count


@pytest.mark.parametrize("kind", [int, float, str])
@pytest.mark.parametrize("scales", [*([scale] for scale in PER_SECOND), PER_SECOND], ids=str)
def test_epoch_numbers_are_read_by_their_size(count, kernels, kind, scales):
    times = [kind((TEN + second) * scale) for scale in scales for second in (-1, 0, 3599)]
    assert windows(count(times)) == {"2026-03-01T09": len(scales), "2026-03-01T10": 2 * len(scales)}


@pytest.mark.parametrize("kind", [int, float, str])
@pytest.mark.parametrize("scale", PER_SECOND)
def test_a_range_takes_epoch_numbers_too(kind, scale):
    monitor = Monitor(**HOURLY)
    monitor.update_many([{"t": 1, "p": 1, "ts": TEN + 3600 * hour} for hour in (-1, 0, 1)])
    start, end = kind(TEN * scale), kind((TEN + 3600) * scale)
    assert windows(monitor, start=start, end=end) == {"2026-03-01T10": 1}


@pytest.mark.parametrize(
    "stray", [10**11, 202603011030, 253402300799000, 639_079_560_000_000_000, -(10**12)]
)
def test_a_number_of_no_clear_unit_is_one_bad_row(count, kernels, stray):
    times = [stray, TEN * 1000, TEN]
    with pytest.raises(InputError, match=f"{stray}.*--time-format"):
        count(times)
    monitor = count(times, bad_rows="skip")
    assert (windows(monitor), monitor.tally["bad_row"]) == ({"2026-03-01T10": 2}, 1)


@pytest.mark.parametrize("time", [202603011030, 20260301103059, 20260301103059123])
def test_the_pattern_advised_for_a_date_in_digits_reads_it(count, time):
    with pytest.raises(InputError) as error:
        count([time])
    (pattern,) = re.findall('time_format="(.*)"', str(error.value))
    assert windows(count([time], time_format=pattern)) == {"2026-03-01T10": 1}


def test_a_given_unit_overrules_the_size(count):
    assert windows(count([TEN * 1000], time_format="us")) == {"1970-01-21T12": 1}


@pytest.mark.parametrize(
    "bad", ["2026-02-30 10:00", "2026-02-30", "2026-03-01 25:00", "2026-03-01T10:00:00+25:00"]
)
def test_a_time_that_does_not_exist_is_tallied(count, kernels, bad):
    monitor = count(["2026-03-01 10:00", bad], bad_rows="skip")
    assert (windows(monitor), monitor.tally["bad_row"]) == ({"2026-03-01T10": 1}, 1)


def as_spark_writes(path, times):
    times = pa.array(times, pa.timestamp("us"))
    ones = [1] * len(times)
    table = pa.table(
        {"t": ones, "p": ones, "ts": times, "in": pa.table({"ts": times}).to_struct_array()}
    )
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    return path


@pytest.mark.parametrize("column", ["ts", "in.ts"])
@pytest.mark.parametrize("input_tz", [None, "Europe/Berlin"])
def test_int96_times_are_in_utc(tmp_path, column, input_tz):
    path = as_spark_writes(tmp_path / "a.parquet", [datetime(2024, 7, 1, 22, 30)])
    days = {"time": column, "window": Tumbling("1d", tz="Europe/Berlin"), "input_tz": input_tz}
    assert windows(evaluate(path, **HOURLY | days)) == {"2024-07-02T00": 1}


def test_int96_times_keep_far_years(tmp_path):
    times = [datetime(1, 1, 1, 12), datetime(2600, 1, 1), datetime(9999, 12, 31)]
    monitor = evaluate(as_spark_writes(tmp_path / "a.parquet", times), **HOURLY)
    assert windows(monitor) == {time.isoformat()[:13]: 1 for time in times}


def test_a_start_inside_a_pane_is_explained_in_a_zone_that_is_an_offset():
    monitor = Monitor(**HOURLY | {"window": Tumbling("1d", tz="+05:30")})
    monitor.update({"t": 1, "p": 1, "ts": TEN})
    with pytest.raises(InputError, match=re.escape("2026-03-01T00:00:00+05:30 and 2026-03-02")):
        monitor.results("accuracy", start=TEN)
