from pathlib import Path

import pytest

from streamcm import InputError, Monitor, Sliding, load
from streamcm.storage.container import pack, unpack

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
    )
    for step in range(60):
        event = {
            "t": ["spam", "ham", None][step % 3],
            "p": ["spam", "ham"][step % 2],
            "w": step / 4,
        }
        event |= {"country": ["DE", None][step % 4 // 2], "model": step % 5 // 3}
        monitor.update(event | {"ts": 1_729_500_000 + 14_400 * step if step else None})
    return monitor


def contents(monitor):
    table = monitor.results(["tp", "fp", "fn", "tn"])
    return monitor.settings, monitor.tally, table.to_pylist()


def test_a_monitor_saved_in_format_1_loads_and_goes_on():
    saved, fresh = load(FIXTURE), example()
    assert contents(saved) == contents(fresh)
    assert (saved.tally["counted"], saved.tally["missing_label"]) == (39, 20)
    assert saved.results()["window_start"].null_count
    for monitor in saved, fresh:
        monitor.update({"t": "ham", "p": "spam", "w": 1, "ts": 1_729_500_000, "country": "FR"})
    assert contents(saved) == contents(load(fresh.to_bytes()))


@pytest.mark.parametrize(
    "damage",
    [
        lambda c: c.details.update(horizon=None),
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
