"""One bad value harms nothing else, and files, messages and stores read values by one rule."""

import json
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry, generate_latest

from streamcm import (
    Drop,
    Floor,
    InputError,
    LateLabels,
    MixShift,
    Monitor,
    Store,
    consume,
    evaluate,
    explain,
    load,
)
from streamcm.display.html_report import html_report
from streamcm.integrations.prometheus import Collector
from tests.command import as_json, run

pytest_plugins = ["tests.brokers"]

DAY, START = 86_400, 1_767_225_600
CLASSES = {"true": "y", "pred": "p"}
GOOD = [{"y": n % 2, "p": int(n % 2 != (n % 10 == 3))} for n in range(1000)]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved_as(name, rows):
    if name.endswith("csv"):
        lines = [rows[0], *(["" if v is None else v for v in row.values()] for row in rows)]
        Path(name).write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    else:
        Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def through(route, rows, broker=None, location="s.db", **more):
    keywords = CLASSES | more
    if route in ("csv", "jsonl"):
        return evaluate(saved_as(f"e.{route}", rows), bad_rows="skip", **keywords)
    if route == "kafka":
        broker.send(topic := broker.topic(), rows)
        with consume(broker.address, topic, location, until_end=True, **keywords) as store:
            return store.monitor()
    with Store(location, durable=False, **keywords) as store:
        part = store.claim("0")
        for batch in rows[:1], rows[1:-1], rows[-1:]:
            part.add(batch)
            part.save({})
        return store.monitor()


ROUTES = ["csv", "jsonl", "store", "kafka"]
STRAYS = [{"y": 1, "p": "0.5"}, {"y": 1, "p": 0.5}, {"y": "?", "p": "?"}, {"y": "unknown", "p": 1}]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("position", [0, 1000])
@pytest.mark.parametrize("stray", STRAYS, ids=json.dumps)
def test_a_stray_among_numbers_is_one_bad_row_in_any_order(route, position, stray, broker):
    monitor = through(route, [*GOOD[:position], stray, *GOOD[position:]], broker)
    assert monitor.tally == {"received": 1001, "counted": 1000, "bad_row": 1}
    assert monitor.results(["accuracy", "recall"]).to_pylist() == [
        {"n": 1000, "accuracy": 0.9, "recall": 0.8}
    ]
    assert load(monitor.to_bytes()).snapshot().labels == [0, 1]


@pytest.mark.parametrize("name", ["e.csv", "e.jsonl"])
@pytest.mark.parametrize("stray", STRAYS, ids=json.dumps)
def test_a_file_names_the_row_of_a_stray_and_its_advice_works(name, stray):
    line = f"evaluate {saved_as(name, [*GOOD[:700], stray, *GOOD[700:]])} --true y --pred p"
    done = run(line)
    assert done.exit_code == 2
    assert f"row {701 + name.endswith('csv')}, column" in done.stderr
    assert as_json(f"{line} --skip-bad-rows")["tally"]["bad_row"] == 1
    if stray["y"] == "unknown":
        assert as_json(f"{line} --labels 0,1,unknown")["tally"]["counted"] == 1001


def test_the_page_and_the_report_name_a_stray():
    monitor = through("store", [*GOOD, {"y": "unknown", "p": 1}])
    assert "Rows with 'unknown' are bad rows" in html_report(monitor, metrics="recall")
    assert "Rows with 'unknown' are bad rows" in run("report s.db --metric recall").stderr


@pytest.mark.parametrize("route", ROUTES)
def test_text_that_a_model_gives_in_place_of_a_number_is_a_miss(route, broker):
    monitor = through(route, GOOD + [{"y": 1, "p": "I cannot say"}] * 500, broker)
    assert monitor.results(["accuracy", "recall"]).to_pylist() == [
        {"n": 1500, "accuracy": 0.6, "recall": 0.4, "unanswered": 500}
    ]


@pytest.mark.parametrize("route", ROUTES)
def test_a_rare_text_class_that_both_columns_know_is_no_stray(route, broker):
    rows = [{"y": n % 5, "p": n % 5} for n in range(1000)] + [{"y": "other", "p": "other"}] * 3
    assert through(route, rows, broker).tally == {"received": 1003, "counted": 1003}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("word", ["null", "NA", "N/A"])
def test_one_prediction_does_not_turn_missing_truths_into_a_class(route, word, broker):
    rows = (
        [{"y": "cat", "p": "cat"}] * 9 + [{"y": word, "p": "cat"}] * 50 + [{"y": "cat", "p": word}]
    )
    monitor = through(route, rows, broker)
    assert monitor.tally == {"received": 60, "counted": 10, "missing_label": 50}
    assert (monitor.snapshot().labels, monitor.snapshot().accuracy()) == (["cat"], 0.9)
    assert through(route, rows, broker, "t.db", labels=["cat", word]).snapshot().n == 60


def test_a_class_that_is_read_as_missing_is_named_with_the_way_to_keep_it():
    line, text = "evaluate --true y --pred p", "y,p\nNA,ZA\nNA,BW\nZA,ZA\nBW,BW\n"
    assert "'NA' was read as missing. If it is a class, name all the classes with --labels" in (
        run(line, text).stderr
    )
    assert as_json(f"{line} --labels NA,ZA,BW", text)["rows"][0]["accuracy"] == 0.5


@pytest.mark.parametrize("route", ROUTES)
def test_numbers_and_booleans_mean_the_same_as_text(route, broker):
    rows = [{"y": y, "p": p} for y, p in [("0", 0), (1, "1"), (True, "True"), ("1.0", False)]]
    assert through(route, rows, broker).snapshot().to_numpy().tolist() == [[1, 0], [1, 2]]
    rows = [{"y": "0", "s": 0.1}, {"y": "1", "s": "0.8"}]
    assert through(route, rows, broker, "t.db", pred=None, score="s").snapshot().roc_auc() == 1


@pytest.mark.parametrize("route", ROUTES)
def test_slices_and_classes_that_print_alike_are_one(route, broker):
    apart = unicodedata.normalize("NFD", "Zürich")
    rows = [{"y": name, "p": "Zürich", "city": name} for name in ("Zürich", apart, " Zürich ")]
    monitor = through(route, rows, broker, by="city")
    for where in None, {"city": apart}:
        found = monitor.results("accuracy", where=where).to_pylist()
        assert found == [{"city": "Zürich", "n": 3, "accuracy": 1}]


def test_slices_that_look_alike_are_named():
    done = run("evaluate --true y --pred p --by city", "y,p,city\n1,1,Bern\n1,1,BERN\n")
    assert "'BERN', 'Bern' look alike, but are counted as different slices" in done.stderr


def test_ids_that_were_saved_as_floats_meet_their_like():
    Path("p.csv").write_text("id,p\n1,a\n2,b\n100000,b\n1.5,a\n007,a\n")
    Path("labels").mkdir()
    Path("labels/monday.csv").write_text("id,y\n1,a\n")
    Path("labels/tuesday.csv").write_text("id,y\n2.0,a\n1e+05,b\n,b\n1.50,a\n7.0,a\n")
    frozen = evaluate("p.csv", truth="labels", id="id", **CLASSES).snapshot()
    assert (frozen.n, frozen.accuracy()) == (3, 2 / 3)
    with LateLabels("j.db", id="id", **CLASSES) as joined:
        joined.add_predictions([{"id": 2, "p": 1}])
        joined.add_labels([{"id": "2.0", "y": 1}])
        assert joined.snapshot().n == 1


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        ("--separator ,", 'y,p\n"1,0,1","0,1,1"\n"0,1,0","1,0,0"\n'),
        ("--multilabel", '{"y":[1,0,1],"p":[0,1,1]}\n{"y":[0,1,0],"p":[1,0,0]}\n'),
        ("--multilabel", '{"y":[true,false,true],"p":[0,1,1]}\n{"y":[0,1,0],"p":[1.0,0,0]}\n'),
    ],
)
def test_indicator_rows_are_not_read_as_the_labels_0_and_1(flags, text):
    line = f"evaluate --true y --pred p --metric micro_f1 {flags}"
    done = run(line, text)
    assert (done.exit_code, "--indicators" in done.stderr) == (2, True)
    assert as_json(f"{line} --indicators", text)["rows"][0]["micro_f1"] == 1 / 3
    assert as_json(f"{line} --no-indicators", text)["rows"][0]["micro_f1"] == 1
    named = as_json(f"{line} --indicators --labels a,b,c --per-class".replace("micro_", ""), text)
    assert [(row["label"], row["f1"]) for row in named["rows"]] == [("a", 0), ("b", 0), ("c", 1)]


def test_an_indicator_row_of_another_length_is_a_bad_row():
    monitor = Monitor(**CLASSES, multilabel=True, indicators=True, bad_rows="skip")
    monitor.update_many({"y": [[1, 0], [1, 0, 0], [0, 2], [0, 1]], "p": [[1, 0]] * 3 + [None]})
    assert monitor.tally == {"received": 4, "counted": 2, "bad_row": 2}
    assert monitor.snapshot().metric("micro_recall") == 0.5


@pytest.mark.parametrize("route", ["jsonl", "store"])
def test_one_text_label_among_sets_of_numbers_stops_nothing(route):
    rows = [{"y": ["?"], "p": ["3"]}] + [{"y": [3, 4], "p": [3]}] * 20
    frozen = through(route, rows, multilabel=True).snapshot()
    assert (frozen.n, frozen.metric("micro_precision")) == (21, 20 / 21)


ODD = [None, "", " ", "?", "unknown", "0.5", "NA", "null", "None", "True", "1.0", "007", "é"]
ODD += [0, 1, 2, -1, 0.5, 1e308, 2**70, True, [], [1], {"a": 1}, "x" * 20_000, "\ud800", "1e400"]
TIMES = [START, 0, -1e12, 4e9, 253_402_300_799, "soon", "2026-02-30 10:00", None, [], 1e300]
KINDS = {
    "numbers": ({"pred": "p"}, [0, 1], [0, 1], ["accuracy", "recall", "macro_f1"]),
    "text": ({"pred": "p"}, ["cat", "dog", "null"], ["cat", "dog"], ["accuracy", "macro_f1"]),
    "scores": (
        {"pred": None, "score": "p", "threshold": 0.5},
        [0, 1],
        [0.2, 0.7],
        ["roc_auc", "f1"],
    ),
}


@settings(max_examples=150, phases=[Phase.generate])
@given(
    kind=st.sampled_from(list(KINDS)),
    odd=st.dictionaries(st.sampled_from(["y", "p", "w"]), st.sampled_from(ODD), min_size=1),
    time=st.sampled_from([START] * 10 + TIMES),
    position=st.sampled_from([0, 30, 60]),
)
def test_no_added_message_changes_the_others_or_makes_a_read_fail(
    tmp_path_factory, kind, odd, time, position
):
    roles, truths, guesses, metrics = KINDS[kind]
    rng, keywords = np.random.default_rng(0), {"time": "ts", "window": "1d", "keep": "2d"}
    keywords |= roles | {"by": "shop", "weight": "w"}
    rows = [
        {"y": y, "p": p, "ts": START + n // 12 * DAY, "shop": "ab"[n % 2], "w": 1}
        for n, (y, p) in enumerate(
            zip(*(rng.choice(c, 60).tolist() for c in (truths, guesses)), strict=True)
        )
    ]
    message = rows[0] | odd | {"ts": time, "shop": "its own"}
    others, folder = {"shop": ["a", "b"]}, tmp_path_factory.mktemp("stores")
    clean = through("store", rows, location=folder / "clean.db", **keywords)
    rows.insert(position, message)
    monitor = through("store", rows, location=folder / "s.db", **keywords)

    assert monitor.tally["received"] == 61
    assert monitor.results(metrics, where=others) == clean.results(metrics)
    assert monitor.results(where=others) == clean.results()
    assert monitor.latest(others).n == clean.latest().n
    assert load(monitor.to_bytes()).results(interval=0.9, per_class=False).num_rows
    assert monitor.snapshot().report()
    assert explain(clean, monitor, metric=metrics[-1]).summary
    incidents = monitor.alerts([Drop(metrics[1], baseline=1), Floor(metrics[0], 0.1), MixShift()])
    assert html_report(monitor, metrics=metrics, incidents=incidents)
    with Store(folder / "s.db") as store:
        (registry := CollectorRegistry()).register(Collector(store))
        assert b"streamcm_readable 1" in generate_latest(registry)


def test_text_against_numbers_throughout_is_still_an_error():
    with pytest.raises(InputError, match="text against numbers"):
        through("csv", [{"y": "cat", "p": 1}] * 50).results()
    with pytest.raises(InputError, match="give them as score="):
        through("csv", [{"y": 1, "p": p} for p in (0.2, 0.7, 1)]).results()
