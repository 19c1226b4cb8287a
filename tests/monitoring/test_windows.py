import json
import pickle
from dataclasses import FrozenInstanceError
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from streamcm.errors import InputError
from streamcm.inputs.times.windows import Sliding, Tumbling

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
HOUR = 3_600_000_000


def at(*texts):
    return np.array([(datetime.fromisoformat(t) - EPOCH) // timedelta.resolution for t in texts])


def local(micros, zone):
    return (EPOCH + timedelta(microseconds=int(micros))).astimezone(ZoneInfo(zone))


@pytest.mark.parametrize(
    ("length", "interval", "zone"),
    [(n, i, "UTC") for n, i in [("250ms", "250 ms"), ("5m", "5 minutes"), ("3d", "3 days")]]
    + [
        (length, interval, zone)
        for zone in ("UTC", "Europe/Berlin", "America/New_York", "Australia/Sydney")
        for length, interval in [
            *[("1d", "1 day"), ("1w", "1 week"), ("2w", "2 weeks")],
            *[("1mo", "1 month"), ("3mo", "3 months"), ("1y", "1 year")],
        ]
    ],
)
def test_panes_start_where_duckdb_buckets_do(length, interval, zone):
    micros = np.random.default_rng(0).integers(*at("1955-01-01T00Z", "2036-01-01T00Z"), 2000)
    with duckdb.connect() as sql:
        sql.register("events", pa.table({"t": pa.array(micros, pa.timestamp("us", "UTC"))}))
        sql.execute(f"set timezone = '{zone}'")
        bucket = f"time_bucket(interval '{interval}', t, '{zone}')"
        expected = sql.sql(f"select epoch_us({bucket}) as s from events").fetchnumpy()["s"]
    window = Tumbling(length, zone)
    starts, ends = window.panes(micros)
    assert starts.tolist() == expected.tolist()
    assert (window.panes(ends - 1)[0] == starts).all()
    assert (window.panes(ends)[0] == ends).all()


def test_the_repeated_hour_is_two_windows_of_one_long_day():
    hours = Tumbling("1h", "Europe/Berlin").panes(at("2024-10-27T02:30+02", "2024-10-27T02:30+01"))
    assert hours[0].tolist() == at("2024-10-27T00Z", "2024-10-27T01Z").tolist()
    day = at("2024-10-27T00:30+02", "2024-10-27T23:30+01")
    starts, ends = Tumbling("1d", "Europe/Berlin").panes(day)
    assert starts.tolist() == [at("2024-10-26T22Z")[0]] * 2
    assert (ends - starts == 25 * HOUR).all()
    starts, ends = Tumbling("24h", "Europe/Berlin").panes(day)
    assert (ends - starts == 24 * HOUR).all()


@pytest.mark.parametrize(
    ("zone", "around"),
    [
        ("America/Sao_Paulo", "2018-11-04"),  # Midnight was skipped.
        ("America/Sao_Paulo", "2018-02-18"),  # The last hour came twice.
        ("America/Havana", "2023-11-05"),  # Midnight came twice.
        ("America/St_Johns", "2006-10-29"),  # Clocks went back across midnight.
        ("Pacific/Apia", "2011-12-30"),  # A day was skipped.
        ("America/Juneau", "1867-10-19"),  # A day came twice.
        ("Australia/Lord_Howe", "1981-03-01"),  # Half an hour was skipped.
        ("Europe/Berlin", "1945-05-24"),
        ("Europe/Berlin", "2100-03-28"),
    ],
)
def test_a_day_starts_when_its_date_first_shows(zone, around):
    micros = at(around + "T00Z")[0] + np.arange(-400, 400) * HOUR // 4
    days = np.maximum.accumulate([local(m, zone).toordinal() for m in micros])
    starts, ends = Tumbling("1d", zone).panes(micros)
    assert ((starts <= micros) & (micros < ends)).all()
    assert ((np.diff(starts) > 0) == (np.diff(days) > 0)).all()
    for start in np.unique(starts):
        assert local(start - 1, zone).date() < local(start, zone).date()


@pytest.mark.parametrize(
    "window",
    [
        Sliding("1h", "5m"),
        Sliding("1w", "1d", "Pacific/Apia"),
        Sliding("4w", "2w", "Europe/Berlin"),
        Sliding("1y", "3mo", "America/Havana"),
        Tumbling("1mo", "Asia/Kathmandu"),
    ],
    ids=repr,
)
def test_covering_windows_are_the_runs_of_panes_around_an_instant(window):
    micros = at("2011-12-28T12Z", "2012-01-02T12Z", "1931-07-01T00:01Z", "9000-01-01T00Z")
    for instant, starts, ends in zip(micros, *window.covering(micros), strict=True):
        opening, closing = ([edge[0]] for edge in window.panes([instant]))
        for _ in range(window.span - 1):
            opening.insert(0, window.panes([opening[0] - 1])[0][0])
            closing.append(window.panes([closing[-1]])[1][0])
        assert (starts.tolist(), ends.tolist()) == (opening, closing)


@pytest.mark.parametrize("length", ["1s", "1d", "1w", "1mo", "10000y"])
def test_the_first_and_last_instants_and_no_instants_have_panes(length):
    window = Tumbling(length, "Pacific/Auckland")
    micros = at("0001-01-01T00Z", "9999-12-31T23:59:59.999999Z")
    starts, ends = window.panes(micros)
    assert ((starts <= micros) & (micros < ends)).all()
    assert window.covering([])[0].shape == (0, 1)


def test_windows_that_mean_the_same_are_equal():
    assert {Tumbling("60m"), Tumbling(timedelta(hours=1), "utc")} == {Tumbling("1h")}
    assert Tumbling("24h") == Tumbling("1d")
    assert Tumbling("1y") == Tumbling("12mo")
    assert Sliding("1w", "1d", ZoneInfo("Asia/Tokyo")) == Sliding("7d", "1d", "Asia/Tokyo")
    assert Tumbling("24h", "Europe/Berlin") != Tumbling("1d", "Europe/Berlin")
    assert Tumbling("7d") != Tumbling("1w")
    assert Sliding("1h", "5m") != Sliding("1h", "10m")
    with pytest.raises(FrozenInstanceError):
        Tumbling("1h").length = "2h"


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin", "+05:30"])
@pytest.mark.parametrize(
    ("length", "every"), [("90m", "30s"), ("336h", "168h"), ("2w", "7d"), ("14d", "1w")]
)
def test_windows_survive_json_pickling_and_repr(length, every, zone):
    window = Sliding(length, every, zone)
    saved = json.dumps([window.length, window.every, window.tz])
    for copy in Sliding(*json.loads(saved)), pickle.loads(pickle.dumps(window)), eval(repr(window)):
        assert copy == window
        assert np.array_equal(copy.covering([10**15]), window.covering([10**15]))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (("1h", "7m"), "whole multiple"),
        (("5m", "1h"), "whole multiple"),
        (("1mo", "1d"), "months vary"),
        (("1d", "1h", "Europe/Berlin"), "days vary"),
        (("1d12h", "1h", "Europe/Berlin"), "36h"),
        (("1d", "1s"), "10,000"),
        (("1mo1d", "1d"), "whole number of months"),
        (("1h", "0m"), "every"),
        (("1h", "5m", "Mars/Olympus"), "not a known time zone"),
        (("1h", "5m", "Europe"), "not a known time zone"),
    ],
)
def test_impossible_windows_are_refused_with_the_cause(settings, cause):
    with pytest.raises(InputError, match=cause):
        Sliding(*settings)
