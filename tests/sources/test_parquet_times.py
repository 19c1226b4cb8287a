"""Row groups counted from their statistics give what their decoded times would."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamcm import InputError, Tumbling, evaluate

BERLIN = ZoneInfo("Europe/Berlin")
# Every ten minutes, through the night in which Berlin's clocks go back.
TIMES = [datetime(2026, 10, 24, 20, tzinfo=UTC) + timedelta(minutes=10 * n) for n in range(60)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.parquet"


def write(path, times, rows=4, **options):
    table = pa.table({"t": [1] * len(times), "ts": times, "p": [1] * len(times)})
    pq.write_table(table, path, row_group_size=rows, **options)


def counted(path, window="1h", time="ts", **settings):
    return evaluate(path, true="t", pred="p", time=time, window=window, **settings)


def sizes(monitor):
    return {row["window_start"]: row["n"] for row in monitor.results().to_pylist()}


def by_hour(times):
    return Counter(time.replace(minute=0) for time in times if time)


def test_times_within_one_pane_are_not_decoded(path):
    write(path, TIMES[:6], 6, write_page_checksum=True)
    chunk = pq.read_metadata(path).row_group(0).column(1)
    data = bytearray(path.read_bytes())
    data[chunk.dictionary_page_offset + chunk.total_compressed_size - 1] ^= 0xFF
    path.write_bytes(data)
    assert sizes(counted(path)) == {TIMES[0]: 6}
    with pytest.raises(InputError, match="damaged"):
        counted(path, "30m")


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
@pytest.mark.parametrize("zone", [None, "Asia/Kolkata"])
@pytest.mark.parametrize(
    "options", [{}, {"write_statistics": False}, {"use_deprecated_int96_timestamps": True}]
)
def test_groups_within_and_across_panes_mix(path, unit, zone, options):
    times = [*TIMES[:9], None, *TIMES[10:]]
    write(path, pa.array(times, pa.timestamp(unit, zone)), **options)
    monitor = counted(path, time="TS")
    assert sizes(monitor) == by_hour(times)
    assert monitor.tally["missing_time"] == 1


def test_calendar_days_follow_their_zone(path):
    write(path, TIMES, 5)
    found = sizes(counted(path, Tumbling("1d", tz=BERLIN)))
    days = Counter(time.astimezone(BERLIN).day for time in TIMES)
    assert {start.astimezone(BERLIN).day: n for start, n in found.items()} == days


def test_ambiguous_local_times_between_good_ones_are_still_bad(path):
    write(path, [datetime(2026, 10, 25, hour, 30) for hour in (1, 2, 3)])
    tally = counted(path, Tumbling("1d", tz=BERLIN), input_tz=BERLIN, bad_rows="skip").tally
    assert tally == {"received": 3, "counted": 2, "bad_row": 1}


def test_a_time_out_of_range_is_named_by_its_row(path):
    year_10000 = 253_402_300_800_000
    write(path, pa.array([year_10000 - 1, year_10000], pa.timestamp("ms")))
    with pytest.raises(InputError, match="row 2, column 'ts'"):
        counted(path, "1w")


def test_times_that_are_also_slices_keep_their_values(path):
    write(path, TIMES[:4])
    assert counted(path, by="TS").results()["n"].to_pylist() == [1] * 4


def test_a_nested_time_is_missing_where_its_parent_is(path):
    write(path, [{"at": TIMES[0]}, None])
    assert counted(path, time="ts.at").tally == {"received": 2, "counted": 1, "missing_time": 1}
