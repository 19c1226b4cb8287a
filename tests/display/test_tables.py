import csv
import io
import json
import subprocess
import sys
from datetime import UTC, date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamcm.display.tables import as_csv, as_json, as_text, write_parquet
from streamcm.display.text import tally_line

TALLY = {"received": 1205, "counted": 1203, "missing_label": 2}
HOURS = [datetime(2024, 10, 27, hour, tzinfo=UTC) for hour in (0, 1)]
TABLE = pa.table(
    {
        "window_start": pa.array([None, *HOURS], pa.timestamp("us", "Europe/Berlin")),
        "city%s": [None, "", "東京"],
        "day": [date(2024, 1, 2), None, None],
        "paid": [True, False, None],
        "rate": [1e-05, 2e-05, None],
        "n": [1200, 2, 1],
        "mcc": [-1 / 3, float("nan"), 1.0],
    }
)


def test_text_is_aligned_and_tells_null_from_empty():
    assert as_text(TABLE).splitlines() == [
        "window_start               city%s  day         paid    rate        n        mcc",
        "(expired)                  (null)  2024-01-02  True    1e-05   1,200    -0.3333",
        '2024-10-27 02:00:00+02:00  ""      (null)      False   2e-05       2  undefined',
        "2024-10-27 02:00:00+01:00  東京    (null)      (null)  (null)      1     1.0000",
    ]


def test_text_shows_every_slice_differently_and_harmlessly():
    values = [None, "(null)", "", '""', " ", "a", "a ", "\x1b]0;x\x07", "b\nc", "\x9b"]
    lines = as_text(pa.table({"\x1b[1m": values, "n": [1] * len(values)})).split("\n")
    assert len(set(lines)) == len(values) + 1
    assert all(line.isprintable() for line in lines)


def test_json_has_offsets_nulls_and_every_digit():
    text = as_json(TABLE, TALLY, extra={"values": [float("nan"), 1]})
    found = json.loads(text, parse_constant=pytest.fail)
    starts = [None, "2024-10-27T02:00:00+02:00", "2024-10-27T02:00:00+01:00"]
    assert [row["window_start"] for row in found["rows"]] == starts
    assert [row["mcc"] for row in found["rows"]] == [-1 / 3, None, 1]
    first = [None, None, "2024-01-02", True, 1e-05, 1200, -1 / 3]
    assert found["rows"][0] == dict(zip(TABLE.column_names, first, strict=True))
    assert (found["tally"], found["extra"]) == (TALLY, {"values": [None, 1]})


def test_csv_leaves_undefined_empty_and_negative_numbers_alone():
    assert as_csv(TABLE).splitlines()[1:3] == [
        ",,2024-01-02,true,1e-05,1200,-0.3333333333333333",
        '2024-10-27T02:00:00+02:00,"",,false,2e-05,2,',
    ]


@pytest.mark.parametrize("text", ["=1+1", "+x", "-1+2", "@SUM(A1)", "\tx", "\rx", " =1", '="a,b"'])
def test_csv_neutralises_formulas_in_values_and_headers(text):
    written = as_csv(pa.table({text: [text, "-12", 'a,"b"\nc'], "n": [1, 2, 3]}))
    rows = csv.reader(io.StringIO(written, newline=""))
    assert [row[0] for row in rows] == ["'" + text, "'" + text, "-12", 'a,"b"\nc']


def test_a_window_that_ends_after_the_year_9999_is_written():
    table = pa.table({"end": pa.array([253_402_300_800 * 10**6], pa.timestamp("us", "+05:30"))})
    assert json.loads(as_json(table, TALLY))["rows"] == [{"end": "+10000-01-01T00:00:00+00:00"}]


def test_a_table_without_rows_keeps_its_header():
    empty = TABLE.slice(0, 0)
    assert as_text(empty).split() == as_csv(empty).split(",") == TABLE.column_names
    assert json.loads(as_json(empty, TALLY))["rows"] == []


def test_parquet_keeps_types_and_values():
    file = io.BytesIO()
    write_parquet(TABLE.drop_columns("mcc"), file)
    assert pq.read_table(file).equals(TABLE.drop_columns("mcc"))


def test_the_tally_is_one_sentence():
    assert tally_line(TALLY) == "Counted 1,203 of 1,205 events; left out: 2 missing label."
    assert tally_line({"received": 1, "counted": 1}) == "Counted 1 event, with none left out."


def test_writing_imports_neither_pandas_nor_matplotlib():
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, TABLE.schema) as writer:
        writer.write_table(TABLE)
    program = """
import io, sys, pyarrow as pa
from streamcm.display.tables import *
table = pa.ipc.open_stream(sys.stdin.buffer.read()).read_all()
as_text(table), as_csv(table), as_json(table, {}), write_parquet(table, io.BytesIO())
print(sorted({"pandas", "matplotlib"} & set(sys.modules)))
"""
    output = subprocess.check_output([sys.executable, "-c", program], input=sink.getvalue())
    assert output.strip() == b"[]"
