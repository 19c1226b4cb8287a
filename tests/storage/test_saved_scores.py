import pickle
from pathlib import Path

import pyarrow as pa
import pytest

from streamcm import ClassProbabilities, Decay, InputError, Last, ScoreHistogram, load
from streamcm.codec import container

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format1"
SETTINGS = {
    "scores_all": {"thresholds": [0.12345]},
    "scores_logit": {"scale": "logit"},
    "scores_last": {"window": Last(3)},
    "scores_decay_time": {"window": Decay("1s", "10000s")},
    "scores_snapshot": {"window": Decay(2)},
}
NAMES = [*SETTINGS, "probabilities_all", "probabilities_snapshot"]


def example(name):
    """What each file in FIXTURES was saved from."""
    true, scores, w = [*"abxbab", None], [0.9, 0.12346, 0.5, 1.0, 1e-9, 0.0, 0.3], range(1, 8)
    if name in SETTINGS:
        state = ScoreHistogram(positive="a", ignore="x", missing="skip", **SETTINGS[name])
        state.update_many(true, scores, w, range(7) if name.endswith("time") else None)
    else:
        state = ClassProbabilities(["a", "b"], ignore="x", missing="skip")
        state.update_many(true, [[score, 1 - score] for score in scores], w)
    return state.snapshot() if name.endswith("snapshot") else state


def facts(state):
    return type(state), repr(state), state.report(9), state.tally


@pytest.mark.parametrize("name", NAMES)
def test_saved_states_of_format_1_load(name):
    assert facts(load(FIXTURES / f"{name}.scm")) == facts(example(name))


@pytest.mark.parametrize("name", NAMES)
def test_a_loaded_state_goes_on_as_the_original_does(name):
    states = [example(name), pickle.loads(pickle.dumps(example(name)))]
    for state in [] if name.endswith("snapshot") else states:
        time = {"t": 9} if name.endswith("time") else {}
        state.update("b", 0.25 if name in SETTINGS else [0.25, 0.75], **time)
    assert facts(states[0]) == facts(states[1])


@pytest.mark.parametrize("state", [ScoreHistogram(), ClassProbabilities([0, 1])], ids=type)
def test_an_empty_state_loads(state):
    assert facts(load(state.to_bytes())) == facts(state)


@pytest.mark.parametrize(
    ("name", "column", "value"),
    [
        ("scores_all", "edge", 0.4567891),
        ("scores_all", "doubt", -1.0),
        ("probabilities_all", "row", 99),
        ("probabilities_all", "count", 5),
    ],
)
def test_impossible_cells_are_refused(name, column, value):
    contents = container.unpack(example(name).to_bytes())
    old = contents.columns[column]
    contents.columns[column] = pa.array([value, *old.to_pylist()[1:]], old.type)
    with pytest.raises(InputError, match="is damaged"):
        load(container.pack(contents))
