"""Files as people have them give the right number, or a message whose advice does."""

import base64
import csv
import gzip
import io
import json
import random
import string
import struct
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from multiprocessing import get_context

import deltalake
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from pyarrow import fs

from streamcm import InputError, evaluate
from streamcm.cli.main import main
from streamcm.sources import files, lines
from streamcm.sources.json import arrays as json_arrays

COLUMNS = {"true": "label", "pred": "pred"}
FLAGS = ["--true", "label", "--pred", "pred", "--metric", "accuracy", "--format", "csv"]


def right_of(monitor):
    """The right answers, and the rows received."""
    frozen = monitor.snapshot()
    return round(frozen.accuracy() * frozen.n), monitor.tally["received"]


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


@pytest.fixture(params=["file", "pieces", "gzip", "stdin", "folder"])
def read(request, save, monkeypatch):
    """Count some bytes by each route that they can take."""

    def read(name, data, **settings):
        data, route = data.encode() if isinstance(data, str) else data, request.param
        if route == "pieces":
            monkeypatch.setattr(files, "SMALLEST_PIECE", 23)
            monkeypatch.setattr(files, "LARGEST_PIECE", 23 + len(data) // 50)
            monkeypatch.setattr(lines, "BLOCK_BYTES", 11 + len(data) // 100)
        source = save(f"{name}.gz", gzip.compress(data)) if route == "gzip" else save(name, data)
        if route == "stdin":
            monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))
        source = {"stdin": "-", "folder": source.parent}.get(route, source)
        columns = {"true": "label"} if "score" in settings else COLUMNS
        return evaluate(source, **columns | settings)

    return read


TOKENS = [("We", "O", "O"), ('"', "O", "O"), ("Lima", "LOC", "PER"), ("Oslo", "LOC", "O")]
TOKENS += [('"', "O", "O"), ("ok", "O", "O"), (".", "O", "O")]
STRAYS = 'text,label,pred\n"ok, fine",a,a\n"it was,a,b\nbad,b,a\na 5",b,b\n'


class TestQuotes:
    @pytest.mark.parametrize("separator", ["\t", ",", " ", ";"])
    @pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (1, 2, 0)])
    @pytest.mark.parametrize("gap", ["\n", "\r\n\r\n"])
    @pytest.mark.parametrize(("rows", "right"), [(7, 5), (3, 2)])
    def test_a_quote_that_is_a_token_is_text(self, read, separator, order, gap, rows, right):
        table = [("token", "label", "pred"), *TOKENS[:rows]]
        text = "".join(separator.join(row[at] for at in order) + gap for row in table)
        assert right_of(read("a.txt", text)) == (right, rows)

    def test_tabs_need_no_quotes_to_close(self, read):
        text = 'word\tlemma\tlabel\tpred\n"\t"\ta\ta\n"Hi\thi\ta\tb\n"a" b\tc\tb\tb\n'
        assert right_of(read("a.tsv", text)) == (2, 3)

    @pytest.mark.parametrize("bad_rows", ["raise", "skip"])
    def test_lines_that_may_be_one_row_or_several_are_asked_about(self, read, bad_rows):
        with pytest.raises(InputError, match=r"row 3: .*3 lines.*--no-multiline.*--multiline"):
            read("a.csv", STRAYS, bad_rows=bad_rows)
        assert right_of(read("a.csv", STRAYS, multiline=False)) == (2, 4)
        assert right_of(read("a.csv", STRAYS, multiline=True)) == (2, 2)

    def test_the_advice_for_an_unclosed_quote_reads_its_row(self, read):
        text = 'text,label,pred\n"it was,a,b\nfine,a,a\n'
        with pytest.raises(InputError, match=r"row 2: .*never closed.*--no-multiline"):
            read("a.csv", text)
        assert right_of(read("a.csv", text, multiline=False)) == (1, 2)

    def test_a_bad_row_takes_no_others_with_it(self, read):
        text = 'text,label,pred\n"it\n\nx,a,a\ny,a,b\nz",a\nw,b,b\n'
        tally = read("a.csv", text, bad_rows="skip").tally
        assert tally == {"received": 5, "counted": 3, "bad_row": 2}

    @pytest.mark.parametrize("first", [True, False])
    def test_prose_with_line_breaks_is_one_field(self, read, first):
        rng, text = random.Random(0), io.StringIO()
        words = ["good", ", ", ",", "\n", '"', "\\", "1,000"]
        prose = [
            "well, so, so\nbye, bye, now",
            *("".join(rng.choices(words, k=9)) for _ in range(200)),
        ]
        rows = [("text", "label", "pred"), *((each, "a", "a") for each in prose)]
        csv.writer(text).writerows(row if first else row[::-1] for row in rows)
        assert right_of(read("a.csv", text.getvalue())) == (201, 201)

    def test_many_rows_between_strays_are_noticed_among_such_fields(self, read):
        text = "text,label,pred\n" + '"two\nlines",a,a\n' * 9 + '"x' + ",a,b\ny" * 20 + '",a,a\n'
        with pytest.raises(InputError, match=r"row 20: .*21 lines"):
            read("a.csv", text)

    def test_a_backslash_may_escape_a_quote_as_in_spark(self, read):
        text = 'text,label,pred\n"he said \\"no, sir\\" once",a,a\n"5\\", wide","5\\"","5\\""\n'
        text += '"one \\"\ntwo\\" x\nthree",a,b\nC:\\dir\\,b,a\n"C:\\a, b\\",b,b\n'
        monitor = read("a.csv", text)
        assert (right_of(monitor), list(monitor.snapshot().labels)) == ((3, 5), ['5"', "a", "b"])


class TestLayouts:
    @pytest.mark.parametrize(
        "text",
        [
            '"label"\t"pred"\n"1"\t"a"\t"a"\n"2"\t"b"\t"a"\n"3"\t"b"\t"b"\n',
            '"label" "pred"\n"Mazda RX4" "a" "a"\n"Fiat" "b" "a"\n"Volvo" "b" "b"\n',
            "label\tpred\n1\ta\ta\n4\tb\ta\n9\tb\tb\n",
            "word label pred\nHi a a\n, b a\n\nOslo b b\n",
            "  label  pred\n0     a     a\n1     b     a\n2     b     b\n",
            "label,pred\na,a,\nb,a,\nb,b,\n",
            "label;pred;\na;a\nb;a\nb;b\n",
            "label,pred,\na,a,\nb,a,\nb,b,\n",
            "The label and pred columns\nlabel,pred\na,a\nb,a\nb,b\n",
        ],
    )
    def test_three_rows_are_found(self, read, text):
        assert read("a.txt", text).snapshot().to_numpy().tolist() == [[1, 0], [1, 1]]

    def test_a_field_with_no_heading_is_asked_about(self, read):
        text = "label,pred\nFiat,a,a\nVolvo,b,a\n"
        with pytest.raises(InputError, match=r"one more.*--row-names"):
            read("a.csv", text)
        assert right_of(read("a.csv", text, row_names=True)) == (1, 2)

    @pytest.mark.parametrize(("end", "bad"), [("", "x,a,a"), ("", "x,a,"), (",", "x,a,a")])
    @pytest.mark.parametrize("at", [0, 3])
    def test_one_odd_row_does_not_change_the_layout(self, read, end, bad, at):
        rows = [f"a,a{end}", f"b,a{end}", f"b,b{end}"]
        text = "\n".join(["label,pred", *rows[:at], bad, *rows[at:]])
        with pytest.raises(InputError, match=f"row {at + 2}: the header has 2 fields, this row 3"):
            read("a.csv", text)
        assert right_of(read("a.csv", text, bad_rows="skip")) == (2, 4)

    def test_a_row_that_equals_a_header_of_numbers_is_counted(self, read):
        assert right_of(read("a.csv", "0,1\n0,1\n1,1\n0,1\n", true="0", pred="1")) == (1, 3)

    def test_empty_label_sets_are_an_event(self, read):
        monitor = read("a.csv", "label,pred\na|b,a\n,\n\nb,b\n,\n", multilabel="|")
        assert monitor.tally == {"received": 4, "counted": 4}
        assert monitor.results("subset_accuracy")["subset_accuracy"].to_pylist() == [0.75]

    def test_a_spreadsheet_s_filler_is_no_empty_set(self, read):
        monitor = read("a.csv", "id,label,pred\n1,a|b,a\n2,,\n,,\n,,\n", multilabel="|")
        assert monitor.tally == {"received": 2, "counted": 2}

    def test_a_row_after_blank_lines_is_named_by_its_line(self, read):
        with pytest.raises(InputError, match="row 5, column 's'"):
            read("a.csv", "label,s\n1,0.5\n\n\n1,high\n", score="s")


BODY = "1,1,1,0.9\n2,0,1,0.6\n3,1,1,0.8\n"


class TestMargins:
    @pytest.mark.parametrize("guess", [{}, {"score": "s", "threshold": 0.5}])
    @pytest.mark.parametrize(
        ("text", "message"),
        [
            (BODY + "Total,2,3,2.3\n", "row 5: .*totals"),
            (BODY + ",Sum:,,2.3\n,,,\n", "row 5: .*totals"),
            (",class,class,%\n" + BODY, "row 2: .*units"),
            (",(0/1),(0/1),\n" + BODY, "row 2: .*units"),
        ],
    )
    def test_totals_and_units_are_named_or_skipped(self, read, guess, text, message):
        text = "id,label,pred,s\n" + text
        with pytest.raises(InputError, match=message + ".*--skip-bad-rows"):
            read("a.csv", text, **guess)
        monitor = read("a.csv", text, **guess, bad_rows="skip")
        assert monitor.tally == {"received": 4, "counted": 3, "bad_row": 1}
        assert monitor.results("accuracy")["accuracy"].to_pylist() == [2 / 3]

    @pytest.mark.parametrize(
        "rows", ["a,1,1\nb,0,1\ntotal,1,1", "a,ok,ok\nb,404,404\nc,500,404", "NA,x,x\n1,y,y\n2,z,y"]
    )
    def test_ordinary_rows_at_the_ends_are_counted(self, read, rows):
        assert right_of(read("a.csv", f"text,label,pred\n{rows}\n")) == (2, 3)


def as_text(kind, pairs):
    rows = [{"label": label, "pred": pred} for label, pred in pairs]
    if kind == "csv":
        return "label,pred\r\n" + "".join(f"{label},{pred}\r\n" for label, pred in pairs)
    if kind == "json":
        return json.dumps(rows, indent=1, ensure_ascii=False)
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


@pytest.mark.parametrize("kind", ["csv", "jsonl", "json"])
class TestEncodings:
    @pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-32", "utf-8-sig"])
    @pytest.mark.parametrize("plain_rows", [0, 3000])
    def test_classes_keep_their_names(self, read, kind, encoding, plain_rows):
        words = ["é", "è", "São", "Größe", "5 €", "créée"]
        pairs = [("a", "a")] * plain_rows + [("a", word) for word in words] + [("é", "é")]
        monitor = read(f"a.{kind}", as_text(kind, pairs).encode(encoding))
        assert set(monitor.snapshot().labels) == {"a", *words}
        assert right_of(monitor) == (plain_rows + 1, plain_rows + 7)

    @pytest.mark.parametrize(
        ("encoding", "yes", "no"),
        [("cp1251", "да", "нет"), ("shift_jis", "はい。", "表示"), ("utf-16-be", "sí", "no")],
    )
    def test_other_scripts_ask_for_their_encoding(self, read, kind, encoding, yes, no):
        data = as_text(kind, [(yes, yes)]).encode(encoding)
        with pytest.raises(InputError, match="--encoding"):
            read(f"a.{kind}", data)
        data = as_text(kind, [(yes, yes), (yes, no)]).encode(encoding)
        assert set(read(f"a.{kind}", data, encoding=encoding).snapshot().labels) == {yes, no}

    @pytest.mark.parametrize(("encoding", "bad"), [(None, b"\x81"), ("utf-8", b"\xff")])
    def test_a_bad_byte_spoils_only_its_row(self, read, kernels, kind, encoding, bad):
        text = as_text(kind, [("thé", "thé"), ("thé?", "thé"), ("thé", "a")])
        data = text.encode().replace(b"?", bad)
        monitor = read(f"a.{kind}", data, bad_rows="skip", encoding=encoding)
        assert monitor.tally == {"received": 3, "counted": 2, "bad_row": 1}
        assert list(monitor.snapshot().labels) == ["a", "thé"]

    @pytest.mark.parametrize("shift", range(4))
    def test_a_character_may_straddle_the_first_megabyte(self, save, kind, shift):
        pairs = [("a" * 1000, "a" * shift), *[("é" * 20, "Ärger und Überraschung")] * 15_000]
        frozen = evaluate(save(f"a.{kind}", as_text(kind, pairs)), **COLUMNS).snapshot()
        assert "Ärger und Überraschung" in frozen.labels

    def test_a_first_accent_past_the_first_megabyte_asks_for_the_encoding(self, save, kind):
        text = as_text(kind, [("a" * 100, "b")] * 11_000 + [("thé", "thé")])
        path = save(f"a.{kind}", text.encode("cp1252"))
        with pytest.raises(InputError, match=r"1100[12]: .*--encoding\), such as cp1252"):
            evaluate(path, **COLUMNS)
        assert evaluate(path, **COLUMNS, encoding="cp1252").snapshot()["thé", "thé"] == 1

    def test_a_named_encoding_spares_files_in_unicode(self, save, kind):
        text = as_text(kind, [("да", "да")])
        paths = [save(f"{e}.{kind}", text.encode(e)) for e in ("cp1251", "utf-8", "utf-16")]
        frozen = evaluate(paths, **COLUMNS, encoding="cp1251").snapshot()
        assert (list(frozen.labels), frozen.n) == (["да"], 3)


@pytest.mark.parametrize(
    "data",
    [b"label,pred,note\n1,1,\x81\xe4\xe0\n", b'{"label": 1, "pred": 1, "note": "\x81\xe4\xe0"}'],
)
def test_columns_that_are_not_needed_may_hold_any_bytes(read, kernels, data):
    assert right_of(read("a", data)) == (1, 1)


def test_joined_files_with_their_columns_swapped_are_refused(save):
    path = save("a.csv", "label,pred\ncat,dog\npred,label\ncat,dog\n")
    with pytest.raises(InputError, match="row 3, a second header"):
        evaluate(path, **COLUMNS, bad_rows="skip")


def test_an_unknown_encoding_is_refused(save):
    with pytest.raises(InputError, match="no encoding 'ansi-ish'"):
        evaluate(save("a.csv", "label,pred\n"), **COLUMNS, encoding="ansi-ish")


class TestJson:
    @pytest.mark.parametrize("indent", [None, 0, 2])
    def test_an_array_is_read(self, read, indent):
        rows = [{"label": "A", "pred": "A", "more": [{}]}, {"label": "B", "pred": "A"}]
        assert right_of(read("a.json", json.dumps(rows, indent=indent))) == (1, 2)

    @pytest.mark.parametrize("bad", ["7", '{"label": 1, "label": 0}', '{"label": "\\ud800"}'])
    def test_a_bad_item_is_named_or_skipped(self, read, bad):
        text = f'[{{"label": 1, "pred": 1}},\n{bad}]'
        with pytest.raises(InputError, match="item 2: "):
            read("a.json", text)
        assert right_of(read("a.json", text, bad_rows="skip")) == (1, 2)

    def test_a_broken_or_huge_array_is_refused(self, read, monkeypatch):
        text = '[\n{"label": 1, "pred": 1},\n]'
        with pytest.raises(InputError, match=r"row [23]: broken JSON"):
            read("a.json", text)
        monkeypatch.setattr(json_arrays, "LARGEST", 10)
        with pytest.raises(InputError, match=r"limit.*JSON Lines"):
            read("a.json", text)

    def test_an_empty_array_is_called_so(self, save):
        with pytest.raises(InputError, match="empty array"):
            evaluate(save("a.json", "[ ]"), **COLUMNS)

    def test_text_is_read_as_in_csv(self, read):
        text = '{"label": "0", "s": 0.1}\n{"label": "1", "s": 0.8}\n{"label": 1, "s": 0.7}\n'
        assert read("a.jsonl", text, score="s").snapshot().roc_auc() == 1
        assert right_of(read("a.jsonl", as_text("jsonl", [(True, "True"), (0, "1")]))) == (1, 2)

    @pytest.mark.parametrize("end", ["\n", "\r"])
    def test_a_key_may_change_its_letter_case(self, read, kernels, end):
        rows = [{"Label": 1, "pred": 1}] * 150 + [{"label": 1, "PRED": 1}, {"pred": 1}]
        monitor = read("a.jsonl", end.join(map(json.dumps, rows)))
        assert monitor.tally == {"received": 152, "counted": 151, "missing_label": 1}


def workbook(**sheets):
    book, data = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(data)
    return data.getvalue()


class TestWorkbooks:
    def test_cells_are_read_as_in_csv(self, read):
        noon = datetime(2026, 3, 1, 12)
        rows = [
            ["Report"],
            [],
            [None, "Label", "s", "ts", "note"],
            [None, True, 2e-12, noon, "a\nb"],
        ]
        rows += [[None, "0", 1e-12, noon], [], [None, 1, "0,75", "2026-03-01 12:30"]]
        data = workbook(notes=[["read me"]], data=rows)
        monitor = read("a.xlsx", data, score="s", threshold=1.5e-12, time="ts", window="1h")
        (row,) = monitor.results("accuracy").to_pylist()
        assert (row["window_start"], row["n"], row["accuracy"]) == (noon.replace(tzinfo=UTC), 3, 1)

    def test_a_bad_row_is_named_by_its_sheet_and_number(self, read):
        rows = [[], ["label", "s", "note"], [1, 0.5, "a\nb"], [0, 0.7], ["Total", 1.2]]
        with pytest.raises(InputError, match=r"#May, row 5: .*totals"):
            read("a.xlsx", workbook(May=rows), score="s")

    def test_several_sheets_with_the_columns_are_asked_about(self, save):
        head = ["label", "pred"]
        path = save("a.xlsx", workbook(May=[head, [1, 1]], June=[head, [1, 0], [0, 0]]))
        with pytest.raises(InputError, match=r"'May', 'June'.*a\.xlsx#May"):
            evaluate(path, **COLUMNS)
        assert right_of(evaluate(f"{path}#June", **COLUMNS)) == (1, 2)
        assert right_of(evaluate([f"{path}#May", f"{path}#June"], **COLUMNS)) == (2, 3)
        with pytest.raises(InputError, match="no sheet 'July'"):
            evaluate(f"{path}#July", **COLUMNS)

    def test_a_damaged_workbook_is_refused(self, save):
        with pytest.raises(InputError, match=r"a\.xlsx cannot be read"):
            evaluate(save("a.xlsx", workbook(May=[[1]])[:-99]), **COLUMNS)


def saved(write, *arrays, **named):
    data = io.BytesIO()
    write(data, *arrays, **named)
    return data.getvalue()


class TestNumpy:
    def test_fields_arrays_and_numbered_columns_are_read(self, read):
        fields = np.array([("a", "a"), ("é", "a")], [("label", "U1"), ("pred", ">U3")])
        assert right_of(read("a.npy", saved(np.save, fields))) == (1, 2)
        grid = np.array([[1, 1], [0, 1], [0, 0]], ">i4")
        assert right_of(read("a.npy", saved(np.save, grid), true="0", pred="1")) == (2, 3)

    def test_an_archive_s_arrays_are_columns(self, read):
        data = saved(np.savez_compressed, label=[1, 0], p=[[0.1, 0.9], [0.8, 0.2]], other=[1])
        assert read("a.npz", data, score="p.1").snapshot().roc_auc() == 1
        with pytest.raises(InputError, match="differ in length"):
            read("a.npz", data, pred="other")

    @pytest.mark.parametrize(
        ("data", "message"),
        [
            (saved(np.save, np.array([["a", None]])), r"Python objects.*astype\(str\)"),
            (saved(np.save, np.eye(9))[:-8], "truncated"),
            (saved(np.save, np.eye(2)), "the columns are '0', '1'"),
        ],
        ids=["objects", "cut", "unnamed"],
    )
    def test_the_cause_of_a_refusal_is_named(self, read, data, message):
        with pytest.raises(InputError, match=message):
            read("a.npy", data)


WRONG = pa.table({"label": [1, 0, 1], "pred": [0, 1, 0], "day": ["a b", "a b", "c"]})
RIGHT = WRONG.set_column(1, "pred", WRONG["label"])


@pytest.fixture
def overwritten(tmp_path):
    folder = tmp_path / "lake" / "our table"
    for table in WRONG, RIGHT:
        deltalake.write_deltalake(folder, table, mode="overwrite", partition_by="day")
    return folder


class TestTables:
    @pytest.mark.parametrize("source", ["our table/", "", "*", "**/*.parquet", "our table/*"])
    def test_a_delta_table_is_read_by_its_log(self, overwritten, source):
        monitor = evaluate(f"{overwritten.parent}/{source}", **COLUMNS, by="day")
        assert monitor.results("accuracy").to_pylist() == [
            {"day": "a b", "n": 2, "accuracy": 1},
            {"day": "c", "n": 1, "accuracy": 1},
        ]

    def test_a_shell_s_list_of_its_files_is_the_table(self, overwritten):
        parts = list(overwritten.glob("*/*.parquet"))
        for sources in parts, list(overwritten.iterdir()), [overwritten.as_uri(), overwritten]:
            assert right_of(evaluate(sources, **COLUMNS)) == (3, 3)
        assert evaluate(parts[0], **COLUMNS).tally["received"] == len(pq.read_table(parts[0]))

    def test_part_of_a_delta_table_is_refused(self, overwritten):
        with pytest.raises(InputError, match=r"part of the Delta table .*our table,.*--by"):
            evaluate(overwritten / "day=c", **COLUMNS)
        inside = fs.SubTreeFileSystem(str(overwritten.parent), fs.LocalFileSystem())
        with pytest.raises(InputError, match=r"Delta table.*filesystem="):
            evaluate("our table", **COLUMNS, filesystem=inside)

    def test_mapped_columns_are_found_by_their_names(self, tmp_path):
        mapped = {"delta.columnMapping.mode": "name"}
        deltalake.write_deltalake(tmp_path, RIGHT, configuration=mapped)
        assert "label" not in pq.read_schema(next(tmp_path.rglob("*.parquet"))).names
        assert right_of(evaluate(tmp_path, **COLUMNS)) == (3, 3)

    def test_rows_in_a_deletion_vector_are_not_counted(self, tmp_path):
        enabled = {"delta.enableDeletionVectors": "true"}
        rows = pa.concat_tables([WRONG, RIGHT]).combine_chunks()  # one batch keeps its order
        deltalake.write_deltalake(tmp_path, rows, configuration=enabled)
        (log,) = tmp_path.glob("_delta_log/*.json")
        actions = list(map(json.loads, log.read_text().splitlines()))
        # Delta's magic number, then a Roaring bitmap of the rows 0, 1 and 2, in Z85.
        bitmap = struct.pack("<IQIIIHHI3H", 1681511377, 1, 0, 12346, 1, 0, 2, 16, 0, 1, 2)
        z85 = string.digits + string.ascii_letters + ".-:+=^!/*?&<>()[]{}@%$#"
        inline = "".join(
            z85[digit - 33] for digit in base64.a85encode(bitmap, pad=True).replace(b"z", b"!!!!!")
        )
        vector = {"storageType": "i", "pathOrInlineDv": inline, "sizeInBytes": len(bitmap)}
        (added,) = [action["add"] for action in actions if "add" in action]
        added["deletionVector"] = vector | {"cardinality": 3}
        log.write_text("\n".join(map(json.dumps, actions)))
        assert right_of(evaluate(tmp_path, **COLUMNS)) == (3, 3)

    def test_a_damaged_log_or_a_lost_file_is_refused(self, overwritten):
        for part in overwritten.glob("day=c/*"):
            part.unlink()
        with pytest.raises(InputError, match="as a Delta table"):
            evaluate(overwritten, **COLUMNS)
        max(overwritten.glob("_delta_log/*.json")).write_text("{oops")
        with pytest.raises(InputError, match="as a Delta table"):
            evaluate(overwritten, **COLUMNS)

    @pytest.mark.parametrize("source", ["", "t/data", "**/*.parquet"])
    @pytest.mark.parametrize(
        ("log", "kind"), [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/a.commit", "Hudi")]
    )
    def test_other_tables_are_refused_by_name(self, save, tmp_path, source, log, kind):
        save(f"t/{log}", "{}")
        pq.write_table(WRONG, save("t/data/a.parquet", b""))
        with pytest.raises(InputError, match=f"t is an Apache {kind} table"):
            evaluate(tmp_path / source, **COLUMNS)

    @pytest.mark.parametrize("source", ["", "day=1", "*/*.csv"])
    def test_only_the_files_that_a_spark_stream_committed_count(self, save, tmp_path, source):
        for name, row in ("a", "1,1"), ("b", "1,0"), ("c", "0,0"):
            save(f"day=1/part-{name}.csv", f"label,pred\n{row}\n")
        for log, name in ("9.compact", "a"), ("10", "c"), (".11.tmp", "b"):
            entry = {"path": f"file:///elsewhere/day=1/part-{name}.csv", "action": "add"}
            save(f"_spark_metadata/{log}", f"v1\n{json.dumps(entry)}")
        assert right_of(evaluate(tmp_path / source, **COLUMNS)) == (2, 2)

    def test_files_beside_a_table_s_own_are_ordinary(self, save, overwritten):
        pq.write_table(WRONG, overwritten.parent / "a.parquet")
        save("lake/our table/note.csv", "label,pred\n1,1\n")
        sources = [overwritten / "../*.parquet", overwritten / "*.csv"]
        assert right_of(evaluate(sources, **COLUMNS)) == (1, 4)

    def test_an_ordinary_folder_may_be_called_metadata(self, save, tmp_path):
        save("metadata/a.csv", "label,pred\n1,1\n")
        assert right_of(evaluate(tmp_path, **COLUMNS)) == (1, 1)


class TestRoutes:
    def test_every_format_goes_through_an_executor(self, save, overwritten):
        sources = [
            overwritten,
            save("a.xlsx", workbook(May=[["label", "pred"], [1, 0]])),
            save("a.npz", saved(np.savez, label=[1], pred=[0])),
            save("a.json", as_text("json", [(1, 0)])),
            save("a.csv", "label,pred\n1,0,\n".encode("utf-16")),
        ]
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            assert right_of(evaluate(sources, **COLUMNS, executor=pool)) == (3, 7)

    def test_labels_may_come_in_any_format(self, save, tmp_path):
        predictions = save("p.csv", "id,pred\n1,да\n2,да\n3,да\n4,да\n")
        deltalake.write_deltalake(tmp_path / "t", pa.table({"id": [4], "label": ["да"]}))
        truth = [
            save("t.csv", 'id,label,note\n1,да,"a\n'.encode("cp1251")),
            save("t.xlsx", workbook(May=[["id", "label"], [2, "нет"]])),
            save("t.json", '[{"id": 3, "label": "да"}]'),
            tmp_path / "t",
        ]
        reading = {"encoding": "cp1251", "multiline": False}
        assert right_of(evaluate(predictions, truth=truth, id="id", **COLUMNS, **reading)) == (3, 4)

    def test_each_command_takes_the_flags_that_messages_advise(self, save):
        text = 'text,label,pred,old,s\nx,"a,да,да,нет,0.9\ny,b,нет,да,да,0.6\nz,c",нет,нет,да,0.1\n'
        path = save("a.csv", text.encode("cp1251"))
        reading = ["--encoding", "cp1251", "--no-multiline", "--row-names"]
        assert "3,0.666" in run("evaluate", path, *FLAGS, *reading).output
        assert "0.666" in run("compare", path, *FLAGS, "--pred", "old", *reading).output
        scores = ["--true", "label", "--score", "s", "--positive", "да"]
        assert "flags 1 of 3" in run("tune", path, *scores, *reading).output

    @pytest.mark.parametrize(("module", "extra"), [("deltalake", "delta"), ("fastexcel", "excel")])
    def test_a_missing_extra_is_named(self, save, overwritten, monkeypatch, module, extra):
        monkeypatch.setitem(sys.modules, module, None)
        done = run("evaluate", overwritten, save("a.xlsx", workbook(a=[["label", "pred"]])), *FLAGS)
        assert (done.exit_code, f".[{extra}]" in done.output) == (2, True)

    def test_plain_files_import_no_extra(self, save):
        program = (
            "import sys, streamcm; streamcm.evaluate(sys.argv[1:], true='label', pred='pred');"
            "assert not {'deltalake', 'fastexcel', 'pandas'} & sys.modules.keys()"
        )
        paths = [save(f"a.{kind}", as_text(kind, [("é", "é")])) for kind in ("csv", "jsonl")]
        subprocess.run([sys.executable, "-c", program, *paths], check=True)
