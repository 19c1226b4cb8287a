"""Files of format 2 and a store of schema 2 open whole, and go on counting."""

import shutil
from pathlib import Path

import pytest

from streamcm import (
    ConfusionMatrix,
    Decay,
    Last,
    LateLabels,
    Monitor,
    load,
)

FIXTURES = Path(__file__).parents[1] / "fixtures"
START, HOUR, DAY = 1_767_225_600, 3600, 86_400
TRUTHS, TIMES = [1, 1, 0, 1], [START, START, START + HOUR, START + HOUR]
ROLES = {"true": "t", "time": "ts", "window": "1h", "by": "shop"}


def matrix(**keywords):
    return ConfusionMatrix(missing="wrong", **keywords)


# What each file was saved from: an empty state, and its answers to TRUTHS.
EXAMPLES = {
    "matrix_all": (matrix, [1, None, 0, 0]),
    "matrix_last": (lambda: matrix(window=Last(8)), [1, None, 0, 0]),
    "matrix_decay_time": (lambda: matrix(window=Decay("1h")), [1, None, 0, 0]),
    "monitor": (lambda: Monitor(**ROLES, pred="p"), [1, None, 0, 0]),
    "monitor_scores": (lambda: Monitor(**ROLES, score="p", threshold=0.5), [0.9, None, 0.2, 0.4]),
    "monitor_confidence": (lambda: Monitor(**ROLES, pred="p", confidence="c"), [1, None, 0, 0]),
    "monitor_probabilities": (
        lambda: Monitor(**ROLES, probabilities="p", labels=[0, 1]),
        [[0.1, 0.9], None, [0.8, 0.2], [0.6, 0.4]],
    ),
    "monitor_label_sets": (
        lambda: Monitor(**ROLES, pred="p", multilabel=True),
        [[1], None, [0], [0]],
    ),
}


def fed(name, state):
    answers, truths = EXAMPLES[name][1], [[t] for t in TRUTHS] if "sets" in name else TRUTHS
    if isinstance(state, Monitor):
        others = {"ts": TIMES, "shop": list("abab"), "c": [0.9, None, 0.8, None]}
        state.update_many({"t": truths, "p": answers, **others})
    else:
        state.update_many(truths, answers, **({"t": TIMES} if "decay" in name else {}))
    return state


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_saved_state_keeps_its_unanswered_events(name):
    state = load(FIXTURES / "format2" / f"{name}.scm")
    assert str(state.snapshot().report()) == str(fed(name, EXAMPLES[name][0]()).snapshot().report())
    for rounds in 1, 2:
        frozen = state.snapshot()
        assert frozen.metric("micro_recall") == 0.5
        assert frozen.n == 4 * rounds
        assert frozen.unanswered == rounds
        fed(name, state)


@pytest.mark.parametrize("name", ["scores", "label_sets"])
def test_so_does_a_snapshot(name):
    frozen = load(FIXTURES / "format2" / f"snapshot_{name}.scm")
    assert (frozen.metric("micro_recall"), frozen.n, frozen.unanswered) == (0.5, 4, 1)


def test_a_store_keeps_what_waits_and_what_was_unanswered(tmp_path):
    """Ids a and c were right, b unanswered; d and 2.0 (dated 2100) await labels, e a prediction."""
    with LateLabels(shutil.copy(FIXTURES / "store2" / "join.db", tmp_path)) as joined:
        assert joined.tally == {"received": 5, "counted": 3, "missing_label": 2}
        joined.add_labels({"id": ["d", 2], "t": [0, 1]})
        joined.add_predictions({"id": ["e"], "p": [0], "ts": [START + DAY]})
        frozen = joined.snapshot()
        assert (frozen.to_numpy().tolist(), frozen.unanswered) == ([[2, 1], [0, 2]], 1)


def test_a_store_keeps_its_marks_and_delays(tmp_path):
    """Of the first day, a is a fraud confirmed on the third, b holds the default, c was blocked."""
    with LateLabels(shutil.copy(FIXTURES / "store2" / "marks.db", tmp_path)) as joined:
        saved = load(FIXTURES / "format2" / "monitor_marks.scm")
        for monitor in joined.monitor(), saved:
            first = monitor.results("npv").to_pylist()[0]
            assert (first["n"], first["defaulted"], first["unobserved"], first["npv"]) == (
                2,
                1,
                1,
                1,
            )
        assert saved.results("npv").column_names == joined.results("npv").column_names
        assert list(joined.store.label_status().delays.values()) == [1]
        joined.add_labels(
            {"id": ["b", "c"], "t": [1, 1], "at": [START + 9 * DAY] * 2, "w": [2, None]}
        )
        first = joined.results("recall").to_pylist()[0]
        assert (first["defaulted"], first["unobserved"], first["recall"]) == (0, 0, 2 / 3)
