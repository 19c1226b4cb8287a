from pathlib import Path

import pytest

from streamcm import InputError, Monitor, Sliding, evaluate, load
from streamcm.codec.container import pack, unpack

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format1" / "monitor.scm"


def example():
    monitor = Monitor(
        true="t",
        pred="p",
        weight="w",
        time="ts",
        window=Sliding("2d", every="1d", tz="Europe/Berlin"),
        by=["country", "model"],
        positive="spam",
        keep="4d",
        unanswered="skip",
    )
    for step in range(60):
        event = {
            "t": ["spam", "ham", None][step % 3],
            "p": ["spam", "ham"][step % 2],
            "w": step / 4,
        }
        event |= {"country": ["DE", None][step % 4 // 2], "model": step % 5 // 3}
        monitor.update(event | {"ts": 1_729_500_000 + 14_400 * step if step else None})
    monitor.results()  # expires the first windows, so that a late event has none
    monitor.update({"t": "ham", "p": "ham", "w": 2, "ts": 1_729_500_000, "model": 0})
    return monitor


def hourly_tags(**settings):
    return Monitor(true="t", time="ts", window="1h", by="shop", **settings)


def scores():
    monitor = hourly_tags(score="s", threshold=0.4321, weight="w")
    for step in range(24):
        event = {"t": step % 3 // 2, "s": step * 7 % 24 / 24, "w": 1 + step % 4}
        monitor.update(event | {"ts": 600 * step, "shop": step % 2})
    return monitor


def label_sets():
    monitor = hourly_tags(pred="p", multilabel="|")
    for step in range(24):
        event = {"t": ["a|b", "b", ""][step % 3], "p": ["a", "b|c", "a|b", ""][step % 4]}
        monitor.update(event | {"ts": 600 * step, "shop": step % 2})
    return monitor


def joined(folder):
    rows = "".join(f"{step},{step % 2},{900 * step}\n" for step in range(12))
    (folder / "p.csv").write_text("id,p,ts\n" + rows)
    (folder / "t.csv").write_text("id,t\n0,0\n1,0\n2,1\n3,1\n4,0\n99,1\n")
    columns = {"id": "id", "true": "t", "pred": "p", "time": "ts"}
    return evaluate(folder / "p.csv", truth=folder / "t.csv", window="1h", **columns)


@pytest.mark.parametrize("name", ["scores", "label_sets", "joined"])
def test_each_kind_of_monitor_saved_in_format_1_loads_and_merges(name, tmp_path):
    fresh = joined(tmp_path) if name == "joined" else globals()[name]()
    saved = load(FIXTURE.with_name(f"monitor_{name}.scm"))
    assert (saved.tally, saved.label_tally) == (fresh.tally, fresh.label_tally)
    assert str(saved.results().to_pylist()) == str(fresh.results().to_pylist())
    assert (saved + fresh).snapshot().n == 2 * fresh.tally["counted"] > 0


def contents(monitor):
    table = monitor.results(["tp", "fp", "fn", "tn"])
    return monitor.settings, monitor.tally, table.to_pylist()


def test_a_monitor_saved_in_format_1_loads_and_goes_on():
    saved, fresh = load(FIXTURE), example()
    assert contents(saved) == contents(fresh)
    assert (saved.tally["counted"], saved.tally["missing_label"]) == (40, 20)
    assert saved.results()["window_start"].null_count
    for monitor in saved, fresh:
        monitor.update({"t": "ham", "p": "spam", "w": 1, "ts": 1_729_500_000, "country": "FR"})
    assert contents(saved) == contents(load(fresh.to_bytes()))


@pytest.mark.parametrize(
    "damage",
    [
        lambda c: c.details["settings"].update(keep=None),
        lambda c: c.details.update(horizon="soon"),
        lambda c: c.details.update(left_out={"counted": 1}),
        lambda c: c.details.update(spelled=["by.model"]),
        lambda c: c.details["settings"].update(window={"length": "1d", "tz": "UTC"}),
        lambda c: c.columns.pop("by.country"),
    ],
)
def test_contents_that_contradict_themselves_are_refused(damage):
    saved = unpack(example().to_bytes())
    damage(saved)
    with pytest.raises(InputError, match="damaged"):
        load(pack(saved))
