import itertools
import tempfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamcm import InputError, evaluate
from streamcm.sources import truth_files
from streamcm.sources.truth_files import evaluate_joined

COLUMNS = {"id": "id", "true": "label", "pred": "guess"}


@pytest.fixture
def join(tmp_path):
    def run(predictions, labels, header="id,label", **keywords):
        (tmp_path / "p.csv").write_text("\n".join(["id,guess", *predictions]))
        (tmp_path / "l.csv").write_text("\n".join([header, *labels]))
        return evaluate_joined(tmp_path / "p.csv", tmp_path / "l.csv", **COLUMNS, **keywords)

    return run


@pytest.mark.parametrize("side", [{"pred": "y_pred"}, {"score": "y_pred_proba", "threshold": 0.8}])
def test_california(data_dir, side):
    files = [data_dir / f"california_{name}.csv" for name in ("predictions", "labels")]
    monitor = evaluate(files[0], truth=files[1], id="id", true="clf_target", **side)
    snapshot = monitor.snapshot()
    matrix = snapshot.at(0.8) if hasattr(snapshot, "at") else snapshot
    assert matrix.to_numpy().ravel().tolist() == [3901, 16, 3370, 945]


@pytest.mark.parametrize("labels", sorted(set(itertools.permutations(["a,1", "a,1", "a,0"]))))
def test_labels_that_disagree_are_conflicts_in_any_order(join, labels):
    monitor = join(["a,1", "b,1"], [*labels, "b,1", "b,1.0", "b,NA"])
    assert monitor.tally == {"received": 2, "counted": 1, "missing_label": 1}
    rest = {"conflict": 3, "duplicate": 1, "missing_label": 1}
    assert monitor.label_tally == {"received": 6, "counted": 1, **rest}


def test_conflicts_are_the_same_across_saves_and_a_later_label_settles_them(tmp_path, monkeypatch):
    monkeypatch.setattr(truth_files, "_ROWS_A_SAVE", 1)
    (tmp_path / "p.csv").write_text("id,guess\na,1\nb,1")
    rows = ["a,1,2026-01-01\nb,1,2026-01-01", "a,0,2026-01-01\nb,0,2026-01-01"]
    rows.append("a,1,2026-01-02\nb,0,2026-01-01")
    for order in itertools.permutations(rows):
        files = [tmp_path / f"l{number}.csv" for number in range(3)]
        for file, text in zip(files, order, strict=True):
            file.write_text("id,label,at\n" + text)
        monitor = evaluate_joined(tmp_path / "p.csv", files, **COLUMNS, truth_time="at")
        assert monitor.label_tally == {"received": 6, "counted": 1, "conflict": 3, "superseded": 2}
        assert monitor.snapshot().accuracy() == 1


def test_csv_ids_keep_their_spelling_and_meet_typed_ones(tmp_path):
    pq.write_table(pa.table({"id": [7, 8], "guess": [1, 1]}), tmp_path / "p.parquet")
    (tmp_path / "l.csv").write_text("id;label\n7;1\n007;0\n08;0\n")
    monitor = evaluate_joined(tmp_path / "p.parquet", tmp_path / "l.csv", **COLUMNS)
    assert monitor.label_tally == {"received": 3, "counted": 1, "waiting": 2}
    assert monitor.snapshot().accuracy() == 1


def test_a_stray_label_is_placed_in_its_file(join):
    arguments = [f"{n},1" for n in range(20)], [f"{n},{'?' if n == 7 else 1}" for n in range(20)]
    with pytest.raises(InputError, match=r"l\.csv, row 9, column 'label': '\?' is a stray"):
        join(*arguments)
    assert join(*arguments, bad_rows="skip").snapshot().n == 19


def test_a_bad_row_is_placed_in_its_file_and_no_ids_stay_on_disk(join, tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    arguments = ["a,1"], ["a,1,2026-01-01", "a,0,soon"], "id,label,at"
    with pytest.raises(InputError, match=r"l\.csv.*column 'at': 'soon' is not a time"):
        join(*arguments, truth_time="at")
    monitor = join(*arguments, truth_time="at", bad_rows="skip")
    assert monitor.label_tally == {"received": 2, "counted": 1, "bad_row": 1}
    assert not list((tmp_path / "scratch").iterdir())
