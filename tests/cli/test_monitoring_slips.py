"""Slips in setting up a monitor must not look like good health."""

import json

import pytest

from streamcm import Drop, InputError, LateLabels, MixShift, Store, explain, load
from tests.command import run

pytest_plugins = ["tests.brokers"]

COUNT = "--true t --pred p --time ts --window 1d"
DROP = '[[alerts]]\nrule = "drop"\nmetric = "recall"\n'
DEFAULT = "--default-label 0 --default-after 1d"


@pytest.fixture(autouse=True)
def events(tmp_path, monkeypatch):
    """All are right but on 17 to 19 January, when every 1 is missed."""
    monkeypatch.chdir(tmp_path)
    rows = [(n, n // 100 + 1, n % 2) for n in range(3000)]
    lines = [f"{n},2026-01-{day:02},{t},{0 if 17 <= day <= 19 else t},a" for n, day, t in rows]
    write("e.csv", "\n".join(["id,ts,t,p,shop", *lines, ""]))
    assert run(f"evaluate e.csv {COUNT} --by shop --save s.scm").exit_code == 0


def write(name, text, mode="w"):
    with open(name, mode) as file:
        file.write(text)


def test_a_reader_chooses_the_positive_class_after_a_third_one_has_come():
    write("e.csv", "x,2026-01-30,2,0,a\n" * 5, "a")
    run(f"evaluate e.csv {COUNT} --save s.scm")
    line = "report s.scm --no-windows --metric recall --format json"
    assert run(line).exit_code == 2
    assert json.loads(run(f"{line} --positive 1").stdout)["rows"][0]["recall"] == 0.9
    assert "never occurs" in run(f"{line} --positive 7").stderr
    found = run("explain s.scm --at 2026-01-16 --metric recall --positive 1 --format json")
    assert json.loads(found.stdout)["after"] == 0.8


def test_only_a_store_of_classes_without_a_positive_takes_one():
    Store("a.db", true="t", pred="p").close()
    with Store("a.db", true="t", pred="p", positive=1) as store:
        assert store.monitor().settings.rules.positive == 1
    for name, made in {"b.db": {"pred": "p", "positive": 0}, "c.db": {"score": "p"}}.items():
        Store(name, true="t", **made).close()
        with pytest.raises(InputError, match="positive"):
            Store(name, true="t", **made | {"positive": 1})


@pytest.mark.parametrize("default", ["", DEFAULT])
def test_files_whose_ids_never_meet_are_refused(default):
    write("l.csv", "id,t\nx1,1\n")
    done = run(f"evaluate e.csv --truth l.csv --id id {COUNT} {default}")
    assert (done.exit_code, "no label meets" in done.stderr) == (2, True)


def test_a_default_is_told_in_a_sentence_and_blamed_if_of_another_kind():
    write("l.csv", "id,t\n1,1\n")
    line = f"evaluate e.csv --truth l.csv --id id {COUNT} --default-after 1d --default-label"
    assert "The default label stands in for the truth of 2," in run(f"{line} 0").stderr
    assert "default_label='no' (--default-label)" in run(f"{line} no").stderr


def test_a_join_refuses_times_that_read_as_dates_too():
    write("d.csv", "id,ts,t,p\n1,45306,1,1\n2,45307,0,0\n")
    line = f"evaluate d.csv --truth d.csv --id id {COUNT}"
    assert "read as dates too" in run(line).stderr
    assert run(f"{line} --time-format s").exit_code == 0


def test_rules_that_cannot_fire_say_so():
    for more, code, message in [
        ("baseline = 60", 0, "no window has been judged yet"),
        ("min_change = 5", 2, "5 points are 0.05"),
        ('baseline = "14d"', 2, "a number of windows"),
    ]:
        write("c.toml", DROP + more)
        done = run("report s.scm --config c.toml")
        assert (done.exit_code, message in done.stderr) == (code, True)
    with pytest.raises(InputError, match="no slice matches"):
        load("s.scm").alerts(Drop("recall"), where={"shop": "b"})
    with pytest.raises(InputError, match="could never fire"):
        load("s.scm").alerts(MixShift(min_change=5))


@pytest.mark.parametrize(
    ("span", "code", "told"),
    [
        ("--end 2026-01-10", 0, "judged yet"),
        ("--end 2026-01-17", 0, "No alerts."),
        ("--end 2026-01-19", 1, "FIRING since 2026-01-17"),
        ("--start 2026-01-18", 0, "resolved, 2026-01-17"),
        ("--start 2026-01-29", 0, "No alerts."),
    ],
)
def test_incidents_are_shown_as_they_stood_over_the_range(span, code, told):
    write("c.toml", DROP)
    done = run(f"report s.scm --config c.toml {span}")
    assert (done.exit_code, told in done.stderr) == (code, True)


def test_typed_flags_overrule_the_files_opposites():
    write("c.toml", 'window = "1d"\nby = ["shop"]\nmetric = ["recall", "precision"]')
    done = run("report s.scm --config c.toml --no-windows --no-slices --format csv")
    assert done.stdout.splitlines()[0] == "n,recall,precision"
    assert "contradicts" in run("report s.scm --no-slices --by shop").stderr
    line = "explain s.scm --config c.toml --at 2026-01-16 --no-slices --format json"
    assert json.loads(run(line).stdout)["metric"] == "recall"
    assert json.loads(run(f"{line} --cost 1,0=5").stdout)["metric"] == "cost"


def test_late_labels_have_alerts_and_explanations():
    with LateLabels("j.db", id="id", true="t", pred="p", time="ts", window="1d") as joined:
        days = [f"2026-01-0{n // 100 + 1}" for n in range(400)]
        joined.add_predictions({"id": range(400), "ts": days, "p": [1] * 300 + [0] * 100})
        joined.add_labels({"id": range(400), "t": [1] * 400})
        assert len(joined.alerts(Drop("recall", baseline=3))) == 1
        periods = {"before": (None, "2026-01-04"), "after": ("2026-01-04", None)}
        assert explain(joined, **periods).change == -1


@pytest.mark.parametrize(
    ("slip", "code", "last_line", "labels"),
    [
        ("--true tt", 2, "no message in", {"missing_label": 30}),
        ("--true t --truth-time att", 2, "has 'att'", {"received": 0}),
        ("--true t --by contry", 0, "has had 'contry'", {"counted": 30}),
    ],
)
def test_a_misspelt_column_of_a_topic_is_the_last_word(broker, slip, code, last_line, labels):
    topics = broker.topic(), broker.topic()
    rows = [{"id": n, "p": 1, "t": 1, "ts": f"2026-01-{n + 1:02}"} for n in range(30)]
    for topic in topics:
        broker.send(topic, rows)
    done = run(
        f"consume --brokers {broker.address} --topic {topics[0]} --truth-topic {topics[1]} "
        f"--state k.db --id id --pred p --time ts --window 1d {DEFAULT} --until-end {slip}"
    )
    assert done.exit_code == code
    assert last_line in "".join(done.stderr.splitlines()[-2:])
    with Store("k.db") as store:
        assert store.label_status().tally.items() >= labels.items()
        assert len(store.rejected()) == labels.get("missing_label", 0)


def test_a_consumer_goes_on_past_a_stray_class_with_a_positive(broker):
    topic = broker.topic()
    broker.send(topic, [{"t": t, "p": p} for t, p in [(1, 1), (1, 0), (0, 0), ("unknown", 0)]])
    line = f"consume --brokers {broker.address} --topic {topic} --state k.db --true t --pred p"
    line += " --until-end --metric recall --format json"
    assert run(line).exit_code == 2
    done = run(f"{line} --positive 1 --group {topic}")
    assert json.loads(done.stdout)["rows"] == [{"n": 4, "recall": 0.5}]


@pytest.mark.parametrize(
    ("stray", "is_told"), [("DOG", True), ("dog.", True), ("\uff44og", True), ("A", False)]
)
def test_classes_that_look_alike_are_named(tmp_path, stray, is_told):
    (tmp_path / "pets.csv").write_text(f"t,p\na,a\ndog,dog\n{stray},dog\n", encoding="utf-8")
    result = run("evaluate pets.csv --true t --pred p")
    assert result.exit_code == 0
    assert ("look alike" in result.stderr) == is_told
