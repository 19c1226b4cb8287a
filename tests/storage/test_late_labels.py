import csv
import random
from concurrent.futures import ThreadPoolExecutor
from uuid import UUID

import numpy as np
import pyarrow as pa
import pytest

from streamcm import InputError, LateLabels, Store
from streamcm.counting.label_status import LabelStatus
from tests.postgres import new_location, postgres  # noqa: F401

START, DAY = 1_767_225_600, 86_400
PLAIN = {"id": "id", "true": "label", "pred": "guess"}
DAILY = PLAIN | {"time": "ts", "window": "1d"}


def days(*numbers):
    """Five predictions a day, with ids such as "3.0"."""
    return [
        {"id": f"{day}.{n}", "guess": 1, "ts": START + day * DAY}
        for day in numbers
        for n in range(5)
    ]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "join.db"


@pytest.mark.parametrize("order", ["predictions first", "labels first", "shuffled"])
def test_california_joins_in_any_order(new_location, data_dir, order):  # noqa: F811
    rows = []
    for name in "predictions", "labels":
        with open(data_dir / f"california_{name}.csv") as file:
            rows += csv.DictReader(file)
    if order == "labels first":
        rows.reverse()
    elif order == "shuffled":
        random.Random(0).shuffle(rows)
    with LateLabels(new_location(), id="id", true="clf_target", pred="y_pred") as joined:
        for first in range(0, len(rows), 4000):
            joined.add_predictions([row for row in rows[first : first + 4000] if "y_pred" in row])
            joined.add_labels([row for row in rows[first : first + 4000] if "clf_target" in row])
        assert joined.snapshot().to_numpy().ravel().tolist() == [3901, 16, 3370, 945]
        assert joined.tally == joined.label_tally == {"received": 8232, "counted": 8232}


def test_a_refused_batch_changes_nothing(path):
    with LateLabels(path, **PLAIN) as joined:
        with pytest.raises(InputError, match=r"position 1, column 'id': 1\.5 cannot be an id"):
            joined.add_predictions([{"id": 1, "guess": "cat"}, {"id": 1.5, "guess": "cat"}])
        joined.add_predictions([{"id": 1, "guess": 1}])
        assert joined.tally == {"received": 1, "counted": 0, "missing_label": 1}


def test_a_misnamed_key_is_refused(path):
    with LateLabels(path, **PLAIN) as joined, pytest.raises(InputError, match="no column 'label'"):
        joined.add_labels([{"id": 1, "Label": 1}])


def test_two_programs_can_add_at_once(new_location):  # noqa: F811
    location = new_location()

    def feed(add):
        with LateLabels(location, **PLAIN) as joined:
            for number in range(15):
                add(joined, [{"id": number, "guess": 1, "label": 1}])

    with ThreadPoolExecutor() as pool:
        list(pool.map(feed, [LateLabels.add_predictions, LateLabels.add_labels]))
    with LateLabels(location) as joined:
        assert joined.tally == joined.label_tally == {"received": 15, "counted": 15}


def test_a_lone_na_does_not_replace_a_numeric_label(path):
    with Store(path, **PLAIN) as store:
        part = store.claim("0")
        for label in "1", "NA":
            part.add_labels({"id": [1], "label": [label]}, ["label"])
            part.save({})
        assert store.label_status().labels == {"waiting": 1, "missing_label": 1}


def test_every_row_that_cannot_join_is_tallied(path):
    with LateLabels(
        path, **DAILY, truth_time="at", labels=[0, 1], bad_rows="skip", unanswered="skip"
    ) as joined:
        good = {"id": 1, "guess": 1, "ts": START}
        faults = [{"id": None}, {"id": [2]}, {"ts": None}, {"ts": "soon"}, {"ts": 1e30}]
        faults += [{"guess": None}, {"guess": 7}, {"guess": 0.5}, {}, {}]
        joined.add_predictions([good | fault for fault in faults])
        good = {"id": 1, "label": 1, "at": START}
        faults = [{"id": ""}, {"label": None}, {"label": 7}, {"label": [1]}, {"label": 0.5}]
        faults += [{"at": "soon"}, {}, {}, {"label": 0, "at": None}, {"id": 2}]
        joined.add_labels([good | fault for fault in faults])
        once = ["counted", "duplicate", "missing_id", "undeclared_label"]
        assert joined.tally == {"received": 10, "bad_row": 4} | dict.fromkeys(
            [*once, "missing_time", "missing_prediction"], 1
        )
        assert joined.label_tally == {"received": 10, "bad_row": 3} | dict.fromkeys(
            [*once, "missing_label", "superseded", "waiting"], 1
        )
        assert joined.snapshot().accuracy() == 1


@pytest.mark.parametrize(
    ("ours", "theirs", "meet"),
    [
        (np.array([7]), ["7"], True),
        ([7.0], pa.array(["7"]).dictionary_encode(), True),
        (pa.array([7], pa.uint8()), pa.array(["7"], pa.string_view()), True),
        ([UUID(int=5)], pa.chunked_array([[str(UUID(int=5))]]), True),
        (np.array(["a\0b"]), [b"a\0b"], True),
        ([7], ["007"], False),
        ([2**63], [2**63 + 1], False),
    ],
)
def test_ids_meet_by_their_text(path, ours, theirs, meet):
    with LateLabels(path, **PLAIN) as joined:
        joined.add_predictions({"id": ours, "guess": [1]})
        joined.add_labels({"id": theirs, "label": [1]})
        assert joined.tally["counted"] == meet


def test_a_float_too_large_to_be_exact_is_no_id(path):
    with LateLabels(path, **PLAIN) as joined, pytest.raises(InputError, match="lost digits"):
        joined.add_labels({"id": np.array([2.0**60]), "label": [1]})


def test_model_names_what_tells_predictions_apart(path):
    with LateLabels(path, **PLAIN, model="version", by="shop") as joined:
        versions = {"version": [1, 2, 2], "shop": ["a", "a", "b"]}
        joined.add_predictions({"id": [7] * 3, "guess": [1, 0, 0], **versions})
        joined.add_labels([{"id": 7, "label": 1}])
        assert joined.tally == {"received": 3, "counted": 2, "duplicate": 1}


def test_typed_and_spelled_messages_are_the_same_messages(path):
    with Store(path, **PLAIN, by="shop") as store:
        part = store.claim("0")
        part.add({"id": [1, 2], "guess": [1, 0], "shop": [5, 5]})
        part.add({"id": ["1", "3"], "guess": ["1", "1"], "shop": ["5", "5"]}, ["guess", "shop"])
        part.add_labels({"id": [1, 2], "label": [1, 1]})
        part.save({})
        part.add_labels({"id": [1, 2, 3], "label": ["1.0", "0", "1"]}, ["label"])
        part.save({})
        assert store.monitor().snapshot().to_numpy().tolist() == [[1, 0], [0, 2]]
        assert store.label_status().labels == {"counted": 3, "duplicate": 1, "superseded": 1}


def test_the_default_waits_for_the_labels_and_yields_to_a_real_one(path):
    with LateLabels(path, **DAILY, default_label=0, default_after="2d") as joined:
        joined.add_predictions(days(0, 1, 2, 3))
        assert joined.tally["counted"] == 0
        joined.caught_up()
        assert joined.snapshot().to_numpy().tolist() == [[0, 10], [0, 0]]
        joined.add_labels([{"id": "0.0", "label": 1}])
        assert joined.snapshot().to_numpy().tolist() == [[0, 9], [0, 1]]
        results = joined.results(["accuracy"]).to_pydict()
        assert results["unlabelled"] == [0, 0, 5, 5]
        assert results["final"] == [True, True, False, False]
        status = LabelStatus({"counted": 1}, {"defaulted": 9}, (START + DAY) * 10**6, default="0")
        assert joined.store.label_status() == status == LabelStatus.from_json(status.as_json())


def test_stray_times_expire_nothing(path):
    with LateLabels(path, **DAILY, horizon="5d") as joined:
        joined.add_predictions([*days(0, 1, 2), *days(9000)[:2]])
        joined.caught_up()
        joined.add_labels([{"id": "0.0", "label": 1}])
        assert joined.tally["counted"] == 1
        assert not joined.store.label_status().predictions


def test_ids_past_the_horizon_leave_the_disk_and_are_never_counted_twice(path):
    with LateLabels(path, **DAILY, horizon="2d") as joined:
        joined.add_labels([{"id": "0.0", "label": 1}, {"id": "stranger", "label": 1}])
        for day in range(6):
            joined.add_predictions(days(day))
            joined.caught_up()
        joined.add_predictions(days(0))
        assert joined.tally == {
            "received": 35,
            "counted": 1,
            "missing_label": 29,
            "past_horizon": 5,
        }
        assert joined.label_tally == {"received": 2, "counted": 1, "expired": 1}
        assert joined.store.label_status().predictions == {"expired": 20, "expired_unlabelled": 19}
        count = "SELECT count(*) FROM streamcm_ids"
        assert joined.store.database.read(lambda db: db.exec_driver_sql(count).scalar()) == 10


def test_an_early_label_outlasts_a_backlog_of_predictions(path):
    with Store(path, **DAILY, horizon="2d") as store:
        part = store.claim("0")
        part.add_labels([{"id": "9.0", "label": 1}])
        for day in range(10):
            part.add(days(day))
            part.save({}, predictions_caught_up=False)
        assert store.label_status().tally == {"received": 1, "counted": 1}


def test_labels_in_the_wrong_partition_are_found(new_location):  # noqa: F811
    with Store(new_location(), **PLAIN) as store:
        first, second = store.claim("0"), store.claim("1")
        first.add({"id": range(50), "guess": [1] * 50})
        first.add_labels({"id": range(10), "label": [1] * 10})
        second.add_labels({"id": range(30, 70), "label": [1] * 40})
        first.save({})
        second.save({})
        assert store.misplaced() == (30, 20)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        (PLAIN | {"horizon": "1d"}, "give time="),
        (DAILY | {"default_label": 0}, "give both"),
        (DAILY | {"default_label": 0, "default_after": "2d", "horizon": "1d"}, "would forget"),
        (DAILY | {"default_label": 5, "default_after": "2d", "labels": [0, 1]}, "not among"),
        (DAILY | {"id": None, "horizon": "1d"}, "give id="),
    ],
)
def test_settings_that_cannot_work_make_no_file(path, keywords, message):
    with pytest.raises(InputError, match=message):
        Store(path, **keywords)
    assert not path.exists()
