import csv
import pickle
import random
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import numba  # noqa: F401  (Once it is loaded, even short text columns use the compiled parser.)
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from streamcm.errors import InputError
from streamcm.inputs.times.reader import LATEST, TimeReader, TimeSettingError

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
SENATE = Path(__file__).parents[3] / "shared" / "data" / "senate_election_night.csv"


def micros_of(moment):
    moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // timedelta.resolution


def rows_of(times):
    rows = times.micros.astype(object)
    if times.missing is not None:
        rows[times.missing] = None
    if times.bad is not None:
        rows[times.bad] = "bad"
    return rows.tolist()


def read(reader, values, kind=None):
    """The values read singly, having checked that a list and a column give the same."""
    singly, causes = [], []
    for value in values:
        try:
            singly.append(reader.one(value))
        except InputError as error:
            singly.append("bad")
            causes.append(str(error))
    for column in values, pa.array(values[:1] * 3 + values, kind)[3:]:
        times = reader.many(column)
        assert rows_of(times) == singly
        assert times.cause == (causes[0] if causes else None)
    return singly


def random_moments(count, first=1000, last=9000):
    rng = random.Random(count)
    span = (last - first) * 365 * 86_400 * 10**6
    return [
        datetime(first, 1, 1) + timedelta(microseconds=rng.randrange(span)) for _ in range(count)
    ]


def mutations(texts, count):
    rng = random.Random(0)
    for _ in range(count):
        text = rng.choice(texts)
        place = rng.randrange(len(text))
        letter = rng.choice(["", *"0123456789 :-+.,/TZé\0"])
        yield text[:place] + letter + text[place + rng.choice([0, 1, 1, 3, 99]) :]


def needs_no_setting(reader, text):
    try:
        reader.one(text)
    except InputError as error:
        return not isinstance(error, TimeSettingError)
    return True


SPELLINGS = {
    "2021-06-01T15:04:05Z": "2021-06-01T15:04:05",
    "  2021-06-01 15:04 ": "2021-06-01T15:04",
    "2021-06-01t15:04:05z": "2021-06-01T15:04:05",
    "2021-06-01T15:04:05.5+02:00": "2021-06-01T13:04:05.5",
    "2021-06-01T15:04:05,123+0530": "2021-06-01T09:34:05.123",
    "1969-12-31T23:59:59.9999999999 +02": "1969-12-31T21:59:59.999999",
    "2018-11-06 16:34:29 -0500": "2018-11-06T21:34:29",
    "2021-06-01 15:04:05.123456 UTC": "2021-06-01T15:04:05.123456",
    "2021-06-01 15:04:05 +0200 UTC": "2021-06-01T13:04:05",
    "2021-06-01 03:04:05.1234567 PM +02:00": "2021-06-01T13:04:05.123456",
    "2021-06-01 03:04:05.123456 PM+02:00": "2021-06-01T13:04:05.123456",
    "2021-06-01 15:04 -0130": "2021-06-01T16:34",
    "2021-06-01 15:04:05.123456789 +0200": "2021-06-01T13:04:05.123456",
    "2020-02-29": "2020-02-29",
    "2021/06/01": "2021-06-01",
    "2021/6/1 9:05": "2021-06-01T09:05",
    "20210601T150405Z": "2021-06-01T15:04:05",
    "1 Jun 2021": "2021-06-01",
    "Jun 1, 2021 3:04 PM": "2021-06-01T15:04",
    "June 1st, 2021 at 12:04 am": "2021-06-01T00:04",
    "Tue, 01 Jun 2021 15:04:05 GMT": "2021-06-01T15:04:05",
    "01/Jun/2021:15:04:05 +0000": "2021-06-01T15:04:05",
    "1622559845": "2021-06-01T15:04:05",
    "1622559845.25": "2021-06-01T15:04:05.25",
    "1622559845,25": "2021-06-01T15:04:05.25",
    "1.622559845E+09": "2021-06-01T15:04:05",
    "1622559845250": "2021-06-01T15:04:05.25",
    "1622559845250.5": "2021-06-01T15:04:05.2505",
    "1622559845000007": "2021-06-01T15:04:05.000007",
    "1622559845000007999": "2021-06-01T15:04:05.000007",
    "-0.0000001": "1969-12-31T23:59:59.999999",
    "0001-01-01T00:00:00Z": "0001-01-01",
}


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view()], ids=str)
def test_every_unambiguous_spelling_is_read_in_one_mixed_column(kind):
    blanks = [None, "", " ", "NA", "null", "NaT"]
    expected = [micros_of(text) for text in SPELLINGS.values()] + [None] * len(blanks)
    assert read(TimeReader(), [*SPELLINGS, *blanks], kind) == expected


@pytest.mark.parametrize(
    "text",
    [
        *("soon", "2021-02-29", "2021-13-01", "2021-06-01T25:00:00", "2021-06-01+02:00"),
        *("2021-06-01T10:00:00+24:00", "2021-06-01T10:00:00+02:75", "2021-06-01 10:00:00 CST"),
        *("2021-06-01 13:00 PM", "0001-01-01T00:00:00+01:00", "1,000", "1e999", "31 Feb 2021"),
        "2021-06-01T10:00:001Z",
    ],
)
def test_a_bad_row_is_marked_and_spares_its_neighbours(text, kernels):
    assert read(TimeReader(), ["10", text, None, "20"]) == [10**7, "bad", None, 2 * 10**7]


@pytest.mark.parametrize("settings", [(None, None), ("Europe/Berlin", "ms"), (None, "ns")], ids=str)
def test_columns_agree_with_single_values_on_damaged_text(settings, kernels):
    reader = TimeReader(*settings)
    texts = [*SPELLINGS, "1622559845123456789", "2024-10-27 02:30:00"]
    results = read(reader, [t for t in mutations(texts, 20_000) if needs_no_setting(reader, t)])
    assert 2000 < results.count("bad") < 18_000


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_a_time_means_the_same_whatever_was_read_before_it(zone):
    hours = ["2021-06-01T15", "2024-10-27 02", "1969-12-31T23", "0001-01-01T00", "9999-12-31T23"]
    texts = [
        hour + clock + fraction + ending
        for hour in hours
        for clock in (":00:00", ":59:07")
        for fraction in ("", ".5", ".120", ".000456", ".987654321")
        for ending in ("", "Z", "+02", "-0130", "+05:45", " +0200")
    ]
    reader = TimeReader(zone)

    def reading(reader, text):
        try:
            return reader.one(text)
        except InputError as error:
            return str(error)

    for text in [*texts, *texts, *mutations(texts, 5000)]:
        reader.one("2021-06-01T15:00:00Z")
        assert reading(reader, text) == reading(TimeReader(zone), text)


@pytest.mark.parametrize("places", ["seconds", "milliseconds", "microseconds"])
def test_a_long_run_of_iso_times_matches_datetime(places):
    reader, zone = TimeReader(), timezone(timedelta(hours=-3.5))
    moments = [*random_moments(20_000, 2021, 2022), *random_moments(20_000)]
    texts = [moment.replace(tzinfo=zone).isoformat(timespec=places) for moment in moments]
    assert list(map(reader.one, texts)) == list(map(micros_of, texts))


@pytest.mark.parametrize(
    "day",
    [
        *("%Y-%m-%d", "%Y.%m.%d", "%Y/%b/%d", "%d %b %Y", "%d/%b/%Y", "%d%b%Y", "%dth %b. %Y"),
        *("%b %d, %Y", "%a, %d %b %Y", "%A %B %d %Y"),
    ],
)
def test_long_columns_in_one_spelling_match_strptime(day):
    moments = [moment.replace(tzinfo=timezone(-timedelta(hours=3))) for moment in random_moments(9)]
    for clock in "", " %H%z", ":%H:%M:%S %z", ", %H:%M:%S.%f", " at %I:%M %p", "T%I:%M:%S%p%z":
        texts = [moment.strftime(day + clock) for moment in moments]
        expected = [micros_of(datetime.strptime(text, day + clock)) for text in texts]
        damaged = [t for t in mutations(texts, 200) if needs_no_setting(TimeReader(), t)]
        assert read(TimeReader(), texts * 25 + damaged)[:9] == expected


@pytest.mark.parametrize(
    "pattern",
    [
        *("%d/%m/%Y %H:%M:%S.%f%z", "%m/%d/%y %I:%M %p", "%Y%m%d%H%M%S", "%a %b %d %Y"),
        *("%d %B %Y", "%Y-%m", "%Y-%j", "%Y年%m月%d日"),
    ],
)
def test_a_pattern_reads_what_strptime_reads(pattern, kernels):
    zone = timezone(timedelta(hours=5, minutes=45))
    texts = [moment.replace(tzinfo=zone).strftime(pattern) for moment in random_moments(500)]
    results = read(TimeReader(None, pattern), [*texts, *mutations(texts, 2000)])
    assert results[:500] == [micros_of(datetime.strptime(text, pattern)) for text in texts]


def test_a_pattern_refuses_impossible_dates_and_reads_numbers():
    assert read(TimeReader(None, "%d/%m/%Y"), ["31/02/2021", "2/1/1970"]) == ["bad", 864 * 10**8]
    for numbers in [19700102, None], [19700102.0, float("nan")]:
        assert read(TimeReader(None, "%Y%m%d"), numbers) == [864 * 10**8, None]


@pytest.mark.parametrize(
    "values",
    [["06/01/2021"], ["2021-06-01", "25/12/2021 10:00"], ["1.6.21"], ["20210601"], [20210601]],
    ids=str,
)
def test_ambiguous_dates_ask_for_a_format(values):
    for column in values, pa.array([None, *values]), pa.array(values * 2000).dictionary_encode():
        with pytest.raises(TimeSettingError, match=r"time_format.*--time-format"):
            TimeReader().many(column)
    with pytest.raises(TimeSettingError):
        TimeReader().one(values[-1])


def test_numbers_are_seconds_until_their_unit_is_in_doubt():
    assert read(TimeReader(), [10, 9e9, 0.3, -1.14, 1e11, float("nan"), float("inf")]) == [
        *(10**7, 9 * 10**15, 300_000, -1_140_000, "bad", None, "bad")
    ]
    assert "time_format" in TimeReader().many(pa.array([10**11])).cause
    for column in [20210601, 5], pa.array([20210601, 5]):
        assert rows_of(TimeReader().many(column)) == [20210601 * 10**6, 5 * 10**6]
    assert read(TimeReader(), [Decimal("1.25"), None]) == [1_250_000, None]


@pytest.mark.parametrize("unit", [None, "s", "ms", "us", "ns"])
def test_numbers_of_every_type_and_size_agree_with_single_values(unit):
    rng, reader = np.random.default_rng(0), TimeReader(None, unit)
    floats = rng.uniform(-1, 1, 5000) * 10.0 ** rng.integers(0, 22, 5000)
    read(reader, [*floats.tolist(), *floats.round(6).tolist(), None])
    read(reader, floats.astype("f4").tolist(), pa.float32())
    whole = [int(number) for number in floats if abs(number) < 2**63]
    read(reader, [*map(abs, whole), 2**64 - 1], pa.uint64())
    read(reader, [-128, 127], pa.int8())
    assert read(reader, whole) == read(reader, list(map(str, whole)))
    per_second = {"ms": 10**3, "us": 10**6, "ns": 10**9}.get(unit, 1)
    assert read(reader, [-per_second, -1]) == [-(10**6), -(10**6) // per_second]


def test_float_seconds_keep_the_microseconds_that_they_were_made_from():
    micros = np.random.default_rng(0).integers(-4 * 10**15, 4 * 10**15, 5000)
    assert read(TimeReader(), (micros / 1e6).tolist()) == micros.tolist()


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_typed_timestamps_are_floored_to_microseconds(unit, zone):
    ticks = [-1, 1_622_559_845, -1_622_559_845]
    expected = np.array(ticks, f"M8[{unit}]").astype("M8[us]").view("i8").tolist()
    column = pa.array([0, *ticks, None], pa.timestamp(unit, zone))[1:]
    assert rows_of(TimeReader().many(column)) == [*expected, None]
    for values in column.to_pandas(), column.to_numpy(zero_copy_only=False):
        assert rows_of(TimeReader().many(list(values))) == [*expected, None]


def test_microsecond_columns_are_not_copied_and_wild_values_are_bad():
    ticks = np.array([0, LATEST + 1])
    column = pa.array(ticks, pa.timestamp("us"))
    assert np.shares_memory(TimeReader().many(column).micros, ticks)
    assert rows_of(TimeReader().many(column, check_range=True)) == [0, "bad"]
    for reader in TimeReader(), TimeReader("Europe/London"):
        times = reader.many(pa.array([2**62, 10**9], pa.timestamp("s")))
        assert rows_of(times)[0] == "bad"
        assert "years 1 to 9999" in times.cause


def test_dates_and_mixed_lists_are_read():
    for kind in pa.date32(), pa.date64():
        assert read(TimeReader("+01:00"), [date(1970, 1, 1), None], kind) == [-36 * 10**8, None]
    values = [EPOCH, np.int32(0), np.str_("0"), np.datetime64("1970"), pd.NA, True, b"0", [0]]
    assert rows_of(TimeReader().many(values)) == [0, 0, 0, 0, None, "bad", "bad", "bad"]
    assert rows_of(TimeReader().many(pa.nulls(2))) == [None, None]
    assert rows_of(TimeReader().many(pa.array([], pa.string()))) == []
    with pytest.raises(InputError, match="bool"):
        TimeReader().many(pa.array([True]))


@pytest.mark.parametrize("unused", ["5", "soon", "06/01/2021"])
def test_dictionaries_are_read_by_the_entries_that_rows_use(unused):
    column = pa.DictionaryArray.from_arrays([1, None, 2, 1], [unused, "10", "NA"])
    assert rows_of(TimeReader().many(column)) == [10**7, None, None, 10**7]


@pytest.mark.parametrize(
    ("zone", "day"),
    [
        *[("Europe/Berlin", day) for day in ("2024-10-27", "2024-03-31", "1945-05-24")],
        *[("Europe/Berlin", "2100-03-28"), ("Australia/Lord_Howe", "2024-04-07")],
        *[("Pacific/Apia", "2011-12-30"), ("America/St_Johns", "2006-10-29")],
    ],
)
def test_local_times_follow_zoneinfo_and_unclear_ones_are_bad(zone, day):
    start = datetime.fromisoformat(day)
    moments = [start + timedelta(minutes=10 * step) for step in range(-300, 300)]
    moments += random_moments(100)
    expected = []
    for moment in moments:
        first, second = (micros_of(moment.replace(tzinfo=ZoneInfo(zone), fold=f)) for f in (0, 1))
        expected.append(first if first == second else "bad")
    assert "bad" in expected
    assert read(TimeReader(zone), moments) == expected
    assert read(TimeReader(zone), [str(moment) for moment in moments]) == expected


@pytest.mark.parametrize("value", [datetime(2021, 6, 1), date(2021, 6, 1), "2021-06-01 00:00:00"])
def test_a_zoneless_time_asks_for_input_tz_when_a_zone_is_required(value):
    reader = pickle.loads(pickle.dumps(TimeReader(require_zone=True)))
    for column in [value], pa.array([value]):
        with pytest.raises(TimeSettingError, match="input_tz"):
            reader.many(column)
    assert read(reader, ["1970-01-01T00:00:00Z", "0"]) == [0, 0]
    assert read(TimeReader("UTC", require_zone=True), [value]) == [micros_of("2021-06-01")]


@pytest.mark.parametrize(
    "settings",
    [("Berlin", None)]
    + [(None, f) for f in ("", "sec", "dd/MM/yyyy", "%H:%M", "%Y %Q", "%Y %Z", "%Y-%M-%d", 5)],
    ids=str,
)
def test_unusable_settings_are_refused_by_name(settings):
    with pytest.raises(InputError, match="input_tz" if settings[0] else "time_format"):
        TimeReader(*settings)


def test_short_text_columns_need_no_compiler():
    program = (
        "import sys; from streamcm.inputs.times.reader import TimeReader\n"
        "assert TimeReader().one('1970-01-01T00:00:01Z') == 10**6\n"
        "assert 'pyarrow.compute' not in sys.modules\n"
        "import pyarrow as pa\n"
        "times = TimeReader().many(pa.array(['1', None, 'soon'] * 500))\n"
        "assert times.micros[3] == 10**6 and times.bad.sum() == times.missing.sum() == 500\n"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.skipif(not SENATE.exists(), reason="the shared data is absent")
def test_real_forecast_times_match_strptime():
    with SENATE.open() as file:
        texts = [row["forecast_date"] for row in csv.DictReader(file)]
    expected = [micros_of(datetime.strptime(text, "%Y-%m-%d %H:%M:%S %z")) for text in texts]
    assert read(TimeReader(), texts) == expected
