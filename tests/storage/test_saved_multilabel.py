from pathlib import Path

import pyarrow as pa
import pytest

from streamcm import InputError, MultilabelMatrix, MultilabelSnapshot, load
from streamcm.codec.container import pack, unpack

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format1"


def example():
    tags = MultilabelMatrix(missing="skip")
    tags.update_many([{"a", "c"}, {"b"}, None], [{"a": True, "d": False}, {"b"}, {"a"}], [3, 1, 1])
    return tags


@pytest.mark.parametrize(
    "state", [example(), example().snapshot(), MultilabelMatrix(), MultilabelMatrix(labels=[3, 1])]
)
def test_a_loaded_state_reads_the_same(state):
    loaded = load(state.to_bytes())
    assert (loaded.report(), loaded.labels) == (state.report(), state.labels)
    assert (loaded + state).n == 2 * state.n


@pytest.mark.parametrize(
    ("name", "kind"), [("matrix", MultilabelMatrix), ("snapshot", MultilabelSnapshot)]
)
def test_files_of_format_1_load(name, kind):
    tags = load(FIXTURES / f"multilabel_{name}.scm")
    assert (type(tags), tags.labels) == (kind, ["a", "b", "c", "d"])
    assert tags.tally == {"received": 3, "counted": 2, "missing": 1}
    assert (tags.metric("subset_accuracy"), tags.metric("hamming_loss")) == (0.25, 3 / 16)


@pytest.mark.parametrize(
    ("column", "values"),
    [("tp", [-1] * 5), ("fp", [2**40] * 5), ("fn", [0.0] * 5), ("count", [1, 1, 1, 1, 9])],
)
def test_impossible_counts_are_refused(column, values):
    contents = unpack(example().to_bytes())
    contents.columns[column] = pa.array(values)
    with pytest.raises(InputError, match="is damaged"):
        load(pack(contents))
