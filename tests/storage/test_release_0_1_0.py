"""What release 0.1.0 wrote opens whole, and goes on counting with its own settings."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from streamcm import InputError, LateLabels, Monitor, Store, load

FIXTURES = Path(__file__).parents[1] / "fixtures"
START = 1_767_225_600


@pytest.fixture
def pickled():
    return pickle.loads((FIXTURES / "format1" / "states.pickle").read_bytes())


@pytest.fixture
def old_store(tmp_path):
    return lambda name: shutil.copy(FIXTURES / "store1" / name, tmp_path)


def test_a_monitor_goes_on_skipping_unanswered_events(pickled):
    monitor = load(pickled["monitor"].to_bytes())
    monitor.update({"t": "a", "p": None, "shop": "s"})
    left_out = {"missing_prediction": 2, "undeclared_label": 1}
    assert monitor.tally == {"received": 5, "counted": 2, **left_out}
    keywords = {"true": "t", "pred": "p", "labels": ["a", "b"], "by": "shop"}
    assert (monitor + Monitor(**keywords, unanswered="skip")).tally == monitor.tally
    with pytest.raises(InputError, match="unanswered='skip' with unanswered='wrong'"):
        monitor + Monitor(**keywords)


def test_a_monitor_that_skipped_nothing_adds_to_a_new_one(pickled):
    (new := Monitor(true="t", pred="p")).update({"t": 1, "p": None})
    old = pickled["whole"]
    for total in old + new, new + old, old.merge(new):
        total.update({"t": 0, "p": None})
        assert total.results("accuracy").to_pylist() == [
            {"n": 4, "accuracy": 0.25, "unanswered": 2}
        ]


def test_a_decaying_matrix_keeps_its_clock(pickled):
    cm = pickled["decaying"]
    assert cm.to_numpy().tolist() == [[0, 0], [0.5, 1]]
    cm.update(1, 1, t=START + 7200)
    assert load(cm.to_bytes()).to_numpy().tolist() == [[0, 0], [0.25, 1.5]]


def test_a_store_that_one_fraction_spoiled_opens_again(old_store):
    with Store(old_store("stray.db"), true="t", pred="p") as store:
        assert store.monitor().snapshot().recall() == 1
        part = store.claim("0")
        part.add({"t": [1, 1], "p": [0, None]})
        part.save({"log": 103})
        left_out = {"bad_row": 1, "missing_prediction": 1}
        assert store.monitor().tally == {"received": 103, "counted": 101, **left_out}


def test_a_join_whose_clock_was_in_2099_counts_again(old_store):
    keywords = {"true": "t", "pred": "p", "time": "ts", "horizon": "30d", "model": "version"}
    with LateLabels(old_store("clock.db"), id="id", **keywords) as joined:
        joined.add_predictions([{"id": "d", "p": "cat", "ts": START, "version": 1}])
        joined.caught_up()
        joined.add_labels({"id": ["1.0", "d"], "t": ["null", "cat"]})
        assert joined.tally == {"received": 4, "counted": 2, "missing_label": 2}
        assert joined.snapshot().to_numpy().tolist() == [[1, 0], [0, 1]]


def test_a_join_still_refuses_the_ids_that_it_had_forgotten(old_store):
    with LateLabels(old_store("expired.db")) as joined:
        expired = joined.monitor().join_tally["expired"]
        ids = np.arange(400)
        joined.add_predictions({"id": ids, "p": ids * 0 + 1, "ts": START + ids * 8640})
        joined.caught_up()
        assert joined.tally == {
            "received": 700,
            "counted": 0,
            "missing_label": 400,
            "past_horizon": expired,
            "duplicate": 300 - expired,
        }
        assert joined.monitor().join_tally["expired"] == 299
