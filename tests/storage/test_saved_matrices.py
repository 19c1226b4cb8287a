import hashlib
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pyarrow as pa
import pytest

from streamcm import ConfusionMatrix, Decay, InputError, Last, load
from streamcm.codec import container

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format1"
WINDOWS = {
    "all": None,
    "last": Last(3),
    "decay_events": Decay(2),
    "decay_time": Decay("1s", "10000s"),
}


def example(name):
    """What each file in FIXTURES was saved from."""
    cm = ConfusionMatrix(positive="a", ignore="x", missing="skip", window=WINDOWS.get(name))
    times = range(6) if name == "decay_time" else None
    cm.update_many([*"abxbc", None], list("aaabbc"), [1, 2, 1, 0.5, 4, 1], times)
    return cm.snapshot() if name == "snapshot" else cm


def facts(cm):
    cells = cm.to_numpy().round(12).tolist()
    return type(cm), cm.window, cm.labels, cm.positive, cm.tally, cells


@pytest.mark.parametrize("name", [*WINDOWS, "snapshot"])
def test_format_1_files_load_and_go_on_counting(name):
    loaded, original = load(FIXTURES / f"matrix_{name}.scm"), example(name)
    assert facts(loaded) == facts(original) == facts(load(original.to_bytes()))
    if name != "snapshot":
        for cm in (loaded, original):
            cm.update("d", "a", t=7 if name == "decay_time" else None)
        assert facts(loaded) == facts(original)


@pytest.mark.parametrize("labels", [[], [True], [-(2**63), 2**64 - 1], ["", "猫", "1", "\0"]])
def test_any_label_survives(labels):
    cm = ConfusionMatrix()
    cm.update_many(labels, labels[::-1])
    assert facts(load(cm.to_bytes())) == facts(cm)


def test_every_truncation_and_changed_byte_is_refused():
    data = example("all").to_bytes()
    for place, byte in enumerate(data):
        changed = data[:place] + bytes([byte ^ 1 << place % 8]) + data[place + 1 :]
        for damaged in (data[:place], changed):
            with pytest.raises(InputError):
                load(damaged)


def test_a_newer_format_asks_for_an_upgrade(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(container, "FORMAT_VERSION", 3)
        data = example("all").to_bytes()
    with pytest.raises(InputError, match=r"version 3.*upgrade"):
        load(data)


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "day.scm"
    example("all").save(path)

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        example("last").save(path)
    assert facts(load(path)) == facts(example("all"))
    assert list(tmp_path.iterdir()) == [path]


def test_a_plain_arrow_reader_gets_the_cells_and_can_check_them():
    data = example("all").to_bytes()
    table = pa.ipc.open_file(data).read_all()
    row = {"true": "b", "predicted": "a", "count": 1, "weight": 2, "squared_weight": 4}
    assert row in table.to_pylist()
    checksum = table.schema.metadata[b"streamcm.sha256"]
    assert hashlib.sha256(data.replace(checksum, b"0" * 64)).hexdigest().encode() == checksum


def test_states_travel_to_and_from_a_worker_process():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        total = pool.submit(sum, [example("all"), example("all")]).result()
    assert (total.n, total["c", "b"]) == (8, 8)
