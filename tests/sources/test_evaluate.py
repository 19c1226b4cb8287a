import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamcm import InputError, Monitor, Tumbling, evaluate, load
from streamcm.sources import files, lines

COLUMNS = {"true": "t", "pred": "p"}


@pytest.fixture(params=["one file", "a file a row", "saved shards"])
def from_csv(request, tmp_path):
    """Shards of one row would each resolve spellings in a way of their own."""

    def run(t, p, **settings):
        rows = [f"{a},{b}\n" for a, b in zip(t.split(), p.split(), strict=True)]
        paths = []
        for number, text in enumerate(["".join(rows)] if request.param == "one file" else rows):
            paths.append(tmp_path / f"{number}.csv")
            paths[-1].write_text("t,p\n" + text)
        if request.param != "saved shards":
            return evaluate(paths, **COLUMNS, **settings)
        return sum(load(evaluate(path, **COLUMNS, **settings).to_bytes()) for path in paths)

    return run


@pytest.mark.parametrize(
    ("t", "p", "labels", "accuracy"),
    [
        ("NA EU None EU", "NA NA None EU", ["EU", "NA", "None"], 0.75),
        ("1 NA 0 1", "1 1 0 NA", [0, 1], 2 / 3),
        ("007 07", "7 07", ["007", "07", "7"], 0.5),
        ("1.1 1.10", "1.10 1.10", ["1.1", "1.10"], 0.5),
        ("1.0 0.0", "1 0", [0, 1], 1),
        ("TRUE FALSE", "true false", [0, 1], 1),
        ("404 ok 500", "404 ok 404", ["404", "500", "ok"], 2 / 3),
    ],
)
def test_spellings_are_resolved_over_all_shards(from_csv, t, p, labels, accuracy):
    monitor = from_csv(t, p)
    assert list(monitor.snapshot().labels) == labels
    assert monitor.results("accuracy")["accuracy"].to_pylist() == [accuracy]
    tally = monitor.tally
    assert tally.pop("received") == len(t.split()) == sum(tally.values())


def test_settings_find_their_classes_however_they_are_spelled(from_csv):
    monitor = from_csv("2.0 1 9", "2 2 7", positive=2, ignore=9)
    assert monitor.results("precision").to_pylist() == [{"n": 2, "precision": 0.5}]
    assert from_csv("1 2 3", "1.0 2 2", labels=[2, 1]).tally["undeclared_label"] == 1


@pytest.mark.parametrize(
    ("t", "p", "cause"), [("a b", "0 1", "in common"), ("0 1", ".2 .9", "score")]
)
def test_columns_about_different_things_are_refused(from_csv, t, p, cause):
    with pytest.raises(InputError, match=cause):
        from_csv(t, p).results()


def test_a_skipped_row_does_not_turn_numbers_into_text(tmp_path):
    (path := tmp_path / "a.csv").write_text("t,p,ts\n1,1,2024-01-01\nTotal,2,all\n0,1,2024-01-01\n")
    settings = COLUMNS | {"time": "ts", "window": "1d"}
    with pytest.raises(InputError, match=r"a\.csv, row 3, column 'ts'"):
        evaluate(path, **settings)
    assert evaluate(path, **settings, bad_rows="skip").snapshot().precision() == 0.5


def test_an_ambiguous_date_asks_for_the_format(tmp_path):
    (path := tmp_path / "a.csv").write_text("t,p,ts\n1,1,06/01/2021\n")
    settings = COLUMNS | {"time": "ts", "window": "1d", "bad_rows": "skip"}
    with pytest.raises(InputError, match=r"a\.csv.*time_format"):
        evaluate(path, **settings)
    assert evaluate(path, **settings, time_format="%d/%m/%Y").snapshot(end="2021-01-07").n == 1


def test_typed_files_count_by_value(tmp_path, kernels):
    (tmp_path / "a.jsonl").write_text('{"t": "2020-01-01", "p": "dog"}\n')
    for name, values in ("b", ["cat", "dog"]), ("c", ["dog", "emu"]):
        coded = pa.array(values).dictionary_encode()
        pq.write_table(pa.table({"t": coded, "p": coded}), tmp_path / f"{name}.parquet")
    frozen = evaluate(tmp_path, **COLUMNS).snapshot()
    assert list(frozen.labels) == ["2020-01-01", "cat", "dog", "emu"]
    assert (frozen["dog", "dog"], frozen.n) == (2, 5)


@pytest.mark.parametrize("threads", [1, 3])
def test_pieces_of_every_format_give_what_the_events_give(tmp_path, monkeypatch, threads, kernels):
    monkeypatch.setenv("STREAMCM_THREADS", str(threads))
    monkeypatch.setattr(files, "SMALLEST_PIECE", 500)
    monkeypatch.setattr(lines, "BLOCK_BYTES", 200)
    rng = random.Random(0)
    events = [
        {
            "t": rng.randrange(3),
            "p": rng.randrange(3),
            "ts": f"1969-12-31T{rng.randrange(24):02}:00",
        }
        for _ in range(90)
    ]
    folder = tmp_path / "country=DE"
    folder.mkdir()
    (folder / "a.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    (folder / "b.csv").write_text(
        "t,p,ts\n" + "".join("{t},{p},{ts}\n".format(**e) for e in events)
    )
    pq.write_table(pa.Table.from_pylist(events), folder / "c.parquet", row_group_size=20)
    settings = COLUMNS | {"time": "ts", "window": "1h", "by": "country", "keep": "5h"}
    (expected := Monitor(**settings)).update_many([e | {"country": "DE"} for e in events] * 3)
    assert evaluate(tmp_path, **settings).results() == expected.results()


def test_election_forecasts_by_year_from_hourly_windows(data_dir):
    columns = {"true": "probwin_outcome", "score": "probwin", "time": "forecast_date"}
    monitor = evaluate(
        data_dir / "senate_election_night.csv", **columns, threshold=0.5, window="1h"
    )
    table = monitor.results(["tn", "fp", "fn", "tp"], window=Tumbling("1y"))
    assert {
        row["window_start"].year: [row[name] for name in ("tn", "fp", "fn", "tp")]
        for row in table.to_pylist()
    } == {2014: [250, 15, 27, 254], 2016: [1303, 125, 125, 1302], 2018: [6694, 720, 718, 6696]}


HPC = {
    "accuracy": (0.70868186, 0.70028224),
    "macro_precision": (0.63142200, 0.62897659),
    "macro_recall": (0.56033964, 0.56091141),
    "macro_f1": (0.57045121, 0.57091559),
    "weighted_f1": (0.68579868, 0.67806442),
    "mcc": (0.51530814, 0.50519195),
    "kappa": (0.50824843, 0.49873256),
    "linear_kappa": (0.59330287, 0.59266861),
    "quadratic_kappa": (0.69189244, 0.69770060),
}
HPC_SETTINGS = {"true": "obs", "pred": "pred", "labels": ["VF", "F", "M", "L"], "by": "Resample"}
PLAIN = {"true": "y_true", "pred": "y_pred"}


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("hpc_cv.csv", HPC_SETTINGS, {name: pair[0] for name, pair in HPC.items()}),
        ("hpc_cv.csv", HPC_SETTINGS | {"weight": "weight"}, {n: p[1] for n, p in HPC.items()}),
        (
            "imagenet_val.csv",
            PLAIN,
            {"accuracy": 0.72732, "macro_f1": 0.72048248, "mcc": 0.72707279, "kappa": 0.72704705},
        ),
        (
            "newsgroups20.parquet",
            PLAIN,
            {"accuracy": 0.92339352, "macro_f1": 0.92220133, "mcc": 0.91932892},
        ),
    ],
)
def test_reference_values_of_real_predictions(data_dir, name, settings, expected):
    (row,) = evaluate(data_dir / name, **settings).results(list(expected), by=[]).to_pylist()
    assert {metric: row[metric] for metric in expected} == pytest.approx(expected, abs=1e-8)
