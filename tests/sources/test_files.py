"""Files give the rows that the standard library, or the table that was written, says they hold."""

import bz2
import csv
import gzip
import io
import json
import os
import pickle
import random
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

from streamcm.errors import InputError
from streamcm.sources import files, lines
from streamcm.sources.files import plan
from streamcm.sources.json import parser as json_parser
from streamcm.sources.json import reader as json_files

TABLE = pa.table({"t": ["cat", "dog", "007"], "other": [1, 2, 3], "p": ["cat", "cat", "NA"]})
ROWS = [("cat", "cat"), ("dog", "cat"), ("007", "NA")]
FORMATS = ["csv", "jsonl", "parquet", "arrow", "arrows"]


def batches(sources, columns=("t", "p"), **options):
    pieces = plan(sources, columns, **options)
    return [batch for piece in pieces for batch in pickle.loads(pickle.dumps(piece)).batches()]


def rows_of(found, columns=("t", "p")):
    return [
        row
        for batch in found
        for row in zip(*(batch.columns[name].to_pylist() for name in columns), strict=True)
    ]


def read(sources, columns=("t", "p"), **options):
    return rows_of(batches(sources, columns, **options), columns)


def places(found):
    return [int(batch.place(row).split()[-1]) for batch in found for row in range(batch.rows)]


def encoded(table, format, chunk=None):
    sink = io.BytesIO()
    if format == "csv":
        pyarrow.csv.write_csv(table, sink)
    elif format == "jsonl":
        sink.write("".join(json.dumps(row) + "\n" for row in table.to_pylist()).encode())
    elif format == "parquet":
        pq.write_table(table, sink, row_group_size=chunk)
    else:
        new = pa.ipc.new_file if format == "arrow" else pa.ipc.new_stream
        with new(sink, table.schema) as writer:
            writer.write_table(table, chunk)
    return sink.getvalue()


@pytest.fixture
def tiny_pieces(monkeypatch):
    monkeypatch.setattr(files, "SMALLEST_PIECE", 97)
    monkeypatch.setattr(files, "LARGEST_PIECE", 97)
    monkeypatch.setattr(lines, "BLOCK_BYTES", 41)
    monkeypatch.setattr(json_files, "_FEW_BYTES", 30)
    monkeypatch.setattr(json_parser, "_FEW_LINES", 1)


class TestEveryFormat:
    @pytest.mark.parametrize("format", FORMATS)
    @pytest.mark.parametrize("codec", [None, "gzip", "bz2", "zstd", "lz4"])
    def test_is_known_by_extension_or_first_bytes(self, save, format, codec):
        data, suffix = encoded(TABLE, format), ""
        if codec:
            suffix = {"gzip": ".gz", "zstd": ".zst"}.get(codec, "." + codec)
            data = bz2.compress(data) if codec == "bz2" else pa.compress(data, codec, asbytes=True)
        assert read(save(f"a.{format}{suffix}", data)) == ROWS
        assert read(save("unnamed", data)) == ROWS

    @pytest.mark.parametrize("format", FORMATS)
    @pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes")
    def test_is_read_from_a_pipe(self, tmp_path, format):
        pipe = tmp_path / "pipe"
        os.mkfifo(pipe)
        (piece,) = plan(pipe, ["t", "p"])
        writer = threading.Thread(target=pipe.write_bytes, args=[encoded(TABLE, format)])
        writer.start()
        assert piece.local
        assert rows_of(piece.batches()) == ROWS
        writer.join()

    @pytest.mark.parametrize("format", FORMATS)
    def test_names_ignore_case_and_a_wrong_one_lists_the_columns(self, save, format):
        path = save(f"a.{format}", encoded(TABLE.rename_columns([" T", "\x1b[0m", "P"]), format))
        assert read(path) == ROWS
        with pytest.raises(InputError, match=r"no column 'q'.*' T', '\\x1b\[0m', 'P'"):
            read(path, ["t", "q"])

    @pytest.mark.parametrize("format", FORMATS)
    def test_an_exact_name_wins_and_an_unclear_one_is_refused(self, save, format):
        path = save(f"a.{format}", encoded(TABLE.rename_columns(["ab", "AB", "p"]), format))
        assert read(path, ["ab", "p"]) == ROWS
        with pytest.raises(InputError, match="more than once"):
            read(path, ["Ab"])

    @pytest.mark.parametrize("format", FORMATS[1:])
    def test_nested_fields_are_null_where_their_parent_is(self, save, format):
        table = pa.table({"a": [{"t": "x", "b": {"p": 1}}, None, {"t": "y", "b": None}]})
        path = save(f"a.{format}", encoded(table, format, 1))
        assert read(path, ["a.t", "A.b.p"]) == [("x", 1), (None, None), ("y", None)]

    @pytest.mark.parametrize("format", FORMATS)
    def test_folders_give_columns(self, save, tmp_path, format):
        for folder in ["country=S%C3%A3o%2FP", "country=__HIVE_DEFAULT_PARTITION__"]:
            save(f"logs/t=ignored/{folder}/day=01/a.{format}", encoded(TABLE, format))
        expected = [(t, country, "01") for country in ["São/P", None] for t, _ in ROWS]
        columns = ["t", "Country", "day"]
        for source in [tmp_path / "logs", tmp_path / f"**/*.{format}"]:
            assert read(source, columns) == expected
        assert read(tmp_path, ["day"]) == [("01",)] * 6
        assert batches(tmp_path, columns)[0].untyped >= {"Country", "day"}

    @pytest.mark.parametrize("format", FORMATS)
    def test_pieces_hold_each_row_once_and_know_its_place(self, save, tiny_pieces, format):
        table = pa.table({"t": [f"t{row}" for row in range(200)], "p": ["p"] * 200})
        path = save(f"a.{format}", encoded(table, format, 7))
        found, first = batches(path), 2 if format == "csv" else 1
        assert rows_of(found) == [(f"t{row}", "p") for row in range(200)]
        assert places(found) == list(range(first, first + 200))
        assert 0.8 < sum(batch.progress for batch in found) / path.stat().st_size <= 1

    @pytest.mark.parametrize("format", FORMATS)
    @pytest.mark.parametrize("pack", [bytes, gzip.compress])
    def test_a_truncated_file_is_refused(self, save, format, pack):
        path = save(f"a.{format}", pack(encoded(TABLE, format))[:-12])
        with pytest.raises(InputError, match=f"a.{format}"):
            read(path)

    @pytest.mark.parametrize("format", FORMATS)
    def test_an_empty_file_is_refused_but_an_empty_table_is_not(self, save, format):
        with pytest.raises(InputError, match="is empty"):
            read(save(f"a.{format}", b""))
        if format != "jsonl":
            assert read(save(f"a.{format}", encoded(TABLE.slice(0, 0), format))) == []


class TestLocations:
    def test_directories_skip_bookkeeping_and_no_file_is_read_twice(self, save, tmp_path):
        path = save("d/_a.csv", "t,p\na,b\n")
        for name in ["_SUCCESS", "a.csv.crc", ".hidden.csv", "_temporary/a.csv"]:
            save(f"d/{name}", "t,p\nx,x\n")
        again = [path, tmp_path / "d/../d/*", path.as_uri()]
        assert read([tmp_path / "d", *again]) == [("a", "b")]

    def test_globs_match_by_level_and_messages_keep_the_spelling(self, save, tmp_path, monkeypatch):
        for name in ["a", "x/b", "x/y/c"]:
            save(f"run[1]/{name}.csv", f"t,p\n{name},1\n")
        monkeypatch.chdir(tmp_path / "run[1]")
        assert read("*.csv", ["t"]) == [("a",)]
        assert read("*/?.csv", ["t"]) == [("x/b",)]
        assert read("**/[ac].csv", ["t"]) == [("a",), ("x/y/c",)]
        assert len(read("**", ["t"])) == 3
        for source in ["x/b.csv", "x/*.csv", "*/b.csv", "x", "x/"]:
            assert batches(source)[0].place(0) == "x/b.csv, row 2"

    @pytest.mark.parametrize("name", ["nothing.csv", "*.csv", "a/**/*.csv", ""])
    def test_nothing_matching_is_an_error(self, tmp_path, name):
        with pytest.raises(InputError, match="no file matches"):
            plan(tmp_path / name, ["t"])

    def test_another_filesystem_is_used(self, save, tmp_path):
        save("d/k=v/a.parquet", encoded(TABLE, "parquet"))
        inside = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
        for source in ["d", "**/*.parquet", "d/k=v/a.parquet"]:
            assert read(source, ["k"], filesystem=inside) == [("v",)] * 3

    def test_credentials_stay_out_of_messages(self):
        with pytest.raises(InputError, match=r"unknown://host/a\.csv") as error:
            plan("unknown://me:hun/ter2@host/a.csv?key=hunter2", ["t"])
        assert "ter2" not in str(error.value)
        assert error.value.__suppress_context__

    def test_standard_input_is_read_without_importing_pandas(self):
        script = (
            "import sys; from streamcm.sources.files import plan;"
            "(piece,) = plan('-', ['t'], numbers=['w']);"
            "print([b.columns['w'].to_pylist() for b in piece.batches()], 'pandas' in sys.modules)"
        )
        data = gzip.compress(b"t;w\na;0,5\n")
        done = subprocess.run([sys.executable, "-c", script], input=data, capture_output=True)
        assert done.stdout.strip() == b"[['0.5']] False", done.stderr


class TestCsv:
    @pytest.mark.parametrize(
        "text",
        [
            "t,x,p\n007,,NA\n1.10,,TRUE",
            "\ufefft;x;p\r\n007;1,5;NA\r\n;;\r\n\r\n1.10;;TRUE\r\n;;;;\r\n",
            "t\tx\tp\r007\t\tNA\r\t\t\r1.10\t\tTRUE\r",
            "t|p\n007|NA\n   \n | \n1.10|TRUE\n",
            'A "title, with; marks\n\nT, P \n"007","NA"\n"",""\n1.10,TRUE\n',
            '"t", "x", "p"\n"007", "a, b", "NA"\n1.10, , "TRUE"\n',
            't,p\n "007", "NA"\n1.10,TRUE\n',
            "sep=:\nt:p\n007:NA\n1.10:TRUE\n",
            't,"a\nnote",p\n007,"one\n""two"",",NA\n1.10,5" wide,TRUE\n',
            "t,p\n007,NA\nt,p\n1.10,TRUE\n",
        ],
    )
    def test_reads_alike_however_it_was_saved(self, save, text):
        found = batches(save("a.csv", text))
        assert rows_of(found) == [("007", "NA"), ("1.10", "TRUE")]
        assert found[0].untyped == {"t", "p"}

    def test_a_row_with_only_other_columns_filled_is_kept(self, save):
        assert read(save("a.csv", "t,x,p\n,1,\n,,\n")) == [("", "")]

    @pytest.mark.parametrize("seed", range(25))
    @pytest.mark.parametrize("pack", [bytes, gzip.compress])
    def test_any_cut_agrees_with_the_csv_module(self, save, tiny_pieces, seed, pack):
        rng = random.Random(seed)
        bits = rng.sample(["a", "é", ",", '"', "\n", "\r\n", '","', "b,c\n", ', "'], 4)
        rows = [
            ("".join(rng.choices(bits, k=rng.randrange(9))), f"{rng.choice(bits)}{row}")
            for row in range(60)
        ]
        text = io.StringIO()
        quoting = rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
        csv.writer(text, quoting=quoting).writerows([("t", "p"), *rows])
        assert read(save("a.csv", pack(text.getvalue().encode()))) == rows

    @pytest.mark.parametrize("bad", ["a", "a,b,c", '"a,b', 'a,"b', 'a,"b""'])
    @pytest.mark.parametrize("good", ["t{},p", '"t{}","p"', 't{},"p"'])
    @pytest.mark.parametrize("at", [0, 17, 40])
    @pytest.mark.parametrize("is_cut", [False, True])
    def test_a_malformed_row_is_named_or_skipped_alone(self, save, request, bad, good, at, is_cut):
        if is_cut:
            request.getfixturevalue("tiny_pieces")
        text = [good.format(row) for row in range(40)]
        text.insert(at, bad)
        path = save("a.csv", "\n".join(["t,p", *text]))
        with pytest.raises(InputError, match=f"a.csv, row {at + 2}: "):
            read(path)
        found = batches(path, skip_malformed=True)
        assert rows_of(found) == [(f"t{row}", "p") for row in range(40)]
        assert sum(batch.malformed for batch in found) == 1

    @pytest.mark.parametrize("pack", [bytes, gzip.compress])
    def test_places_are_the_lines_of_an_editor(self, save, pack):
        path = save("a.csv", pack(b'Title\n\nt,p\na,b\n\n"c\nd",e\nbad\n,\nf,g\n'))
        assert places(batches(path, skip_malformed=True)) == [4, 6, 10]

    def test_a_needed_column_may_not_appear_twice(self, save):
        assert read(save("a.csv", "t,p,x,x\n1,2,3,4\n")) == [("1", "2")]
        with pytest.raises(InputError, match="'t' appears more than once"):
            read(save("a.csv", "t,p,t\n1,2,3\n"))

    @pytest.mark.parametrize(
        ("text", "expected"),
        [
            ("t;w\n1,5;0,5\n1,5;1,234\n1,5;2\n1,5;a,b\n", ["0.5", "1.234", "2", "a,b"]),
            ("t;w\n1,5;1,234\n", ["1.234"]),
            ("t;w\n1,5;1.234\n", ["1.234"]),
            ('t,w\n"1,5","-1,5e-3"\n"1,5",\n', ["-1.5e-3", ""]),
        ],
    )
    def test_decimal_commas_are_undone_in_numbers_only(self, save, text, expected):
        found = read(save("a.csv", text), ["t", "w"], numbers=["w"])
        assert found == [("1,5", number) for number in expected]

    @pytest.mark.parametrize(
        "text",
        [
            "t;w\na;1,234\na;1.234,5\n",
            "t;w\na;0,5\na;1.234\n",
            "t;w\na;0,5\na;1\xa0234,5\n",
            "t;w\na;0.5\na;1,234\n",
            "t\tw\na\t2\na\t1,234\n",
            't,w\na,2\na,"1,234.5"\n',
        ],
    )
    def test_possible_thousands_get_a_message(self, save, text):
        with pytest.raises(InputError, match=r"row 3, column 'w'.*thousands"):
            read(save("a.csv", text), ["t", "w"], numbers=["w"])


@pytest.mark.usefixtures("kernels")
class TestJsonLines:
    @pytest.mark.parametrize("seed", range(25))
    @pytest.mark.parametrize("is_cut", [False, True])
    def test_values_keep_their_types_and_places(self, save, request, seed, is_cut):
        if is_cut:
            request.getfixturevalue("tiny_pieces")
        rng = random.Random(seed)
        kinds = [1, 1.5, True, None, "1", "2020-01-01", "é\n", [], ["a"], [1, 2.5], [None, 1]]
        values = rng.sample(kinds, 3)
        rows = [(rng.choice(values), row) for row in range(60)]
        text = "".join(json.dumps({"p": p, "t": t}) + "\r\n\n" for t, p in rows)
        found = batches(save("a.jsonl", "\ufeff" + text))
        assert sorted(rows_of(found), key=lambda row: row[1]) == rows
        assert places(found) == [2 * p + 1 for _, p in rows_of(found)]
        assert all(batch.untyped == {"t", "p"} for batch in found if batch.rows)

    @pytest.mark.parametrize("pack", [bytes, gzip.compress])
    def test_a_key_may_start_late_or_in_another_file(self, save, tmp_path, tiny_pieces, pack):
        early = b'{"p": "a"}\n' * 150
        save("1.jsonl", pack(early))
        save("2.jsonl", pack(early + b'{"p": "b", "x": {"T": 7}}\n'))
        assert Counter(read(tmp_path, ["x.t", "p"])) == {(None, "a"): 300, (7, "b"): 1}
        with pytest.raises(InputError, match="no column 't'; the columns are 'p'"):
            plan(tmp_path, ["t", "p"])

    @pytest.mark.parametrize(
        "bad",
        [
            '{"t": "a", "p": ',
            '{"t": "a',
            "null",
            "[1]",
            "7",
            '{"t": "a"} {"t": "b"}',
            '{"t": "a"} null',
            '{"t": "a", "t": "b"}',
            '{"t": {"a": 1}}',
            '{"t": [1, "a"]}',
            pytest.param("[" * 100_000, id="deep"),
        ],
    )
    @pytest.mark.parametrize("at", [0, 800, 1600])
    def test_a_malformed_row_is_named_or_skipped_alone(self, save, bad, at):
        text = [json.dumps({"t": "a", "p": row}) for row in range(1600)]
        text.insert(at, bad)
        path = save("a.jsonl", "\n".join(text))
        with pytest.raises(InputError, match=f"a.jsonl, row {at + 1}: "):
            read(path)
        found = batches(path, skip_malformed=True)
        assert sorted(rows_of(found)) == [("a", row) for row in range(1600)]
        assert sum(batch.malformed for batch in found) == 1

    def test_the_first_of_several_malformed_rows_is_named(self, save):
        text = '{"t": 1, "p": 1}\n{"t": {}}\n{"t": 1,}\n{"t":\n'
        with pytest.raises(InputError, match="row 2: column 't' holds an object"):
            read(save("a.jsonl", text))

    @pytest.mark.parametrize("repeats", [1, 2000])
    def test_python_s_nan_is_null_but_text_is_left_alone(self, save, repeats):
        texts = ['{"a": NaN}', ": NaN,", "NaN"] * repeats
        nan = float("nan")
        text = "".join(json.dumps({"t": t, "p": nan, "x": nan}) + "\n" for t in texts)
        assert read(save("a.jsonl", text)) == [(t, None) for t in texts]

    def test_a_long_line_is_read_from_a_stream(self, save):
        row = json.dumps({"t": "a", "x": "x" * 3_000_000, "p": 2**63}) + "\n"
        assert read(save("a.jsonl.gz", gzip.compress(row.encode() * 2))) == [("a", 2**63)] * 2

    @pytest.mark.parametrize(
        ("data", "message"),
        [(b'{"t": "\x81", "p": 1}', "row 1: .*not UTF-8"), (b'{\n"t": 1\n}', "not JSON Lines")],
    )
    def test_other_text_is_refused(self, save, data, message):
        with pytest.raises(InputError, match=message):
            read(save("a.json", data))


class TestParquetAndArrow:
    @pytest.mark.parametrize("type", [pa.string(), pa.large_string(), pa.string_view()])
    @pytest.mark.parametrize(
        "encoding", [None, "PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"]
    )
    def test_parquet_text_comes_as_a_dictionary_where_pyarrow_can(self, tmp_path, type, encoding):
        table = pa.table({"t": pa.array(["a", None, "a"], type), "p": pa.array([1, 2, 3], "int8")})
        options = {"use_dictionary": False, "column_encoding": {"t": encoding}} if encoding else {}
        pq.write_table(table, tmp_path / "a.parquet", **options)
        (batch,) = batches(tmp_path / "a.parquet")
        assert rows_of([batch]) == [("a", 1), (None, 2), ("a", 3)]
        assert pa.types.is_dictionary(batch.columns["t"].type) == ("DELTA" not in str(encoding))
        assert batch.columns["p"].type == pa.int8()

    def test_a_large_parquet_file_is_several_pieces(self, save):
        table = pa.table({"t": pa.repeat("a", 1_200_000)})
        path = save("a.parquet", encoded(table, "parquet", 300_000))
        assert len(plan(path, ["t"])) > 1
        last = batches(path, ["t"])[-1]
        assert last.place(last.rows - 1).endswith("row 1200000")

    def test_damaged_arrow_offsets_are_refused(self, save):
        data = encoded(pa.table({"t": ["a" * 77, "b"]}), "arrow")
        damaged = data.replace(b"M\0\0\0N\0\0\0", b"M\0\0\x7fN\0\0\0")
        with pytest.raises(InputError, match="damaged"):
            read(save("a.arrow", damaged), ["t"])


@pytest.mark.parametrize(
    "name", ["hpc_cv.csv", "senate_election_night.csv", "audioset_multilabel.jsonl"]
)
def test_real_files_agree_with_the_standard_library(monkeypatch, name):
    path = Path(__file__).parents[3] / "shared" / "data" / name
    if not path.exists():
        pytest.skip("the real predictions are not beside this repository")
    monkeypatch.setattr(files, "SMALLEST_PIECE", 50_000)
    with path.open(newline="", encoding="utf-8") as text:
        rows = list(csv.DictReader(text) if name.endswith("csv") else map(json.loads, text))
    found = batches(path, list(rows[0]))
    values = sorted(rows_of(found, list(rows[0])), key=repr)
    assert values == sorted((tuple(row.values()) for row in rows), key=repr)
