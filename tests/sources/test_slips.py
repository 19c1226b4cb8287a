import numpy as np
import pandas as pd
import pytest

from streamcm import InputError, Monitor, evaluate


def test_a_folder_may_hold_empty_spark_parts_and_saved_states(tmp_path):
    (tmp_path / "part-00000.csv").write_text("")
    (tmp_path / "part-00001.csv").write_text("t,p\n1,1\n#DIV/0!,0\n")
    evaluate(tmp_path, true="t", pred="p").save(tmp_path / "day.scm")
    tally = evaluate(tmp_path, true="t", pred="p").tally
    assert tally == {"received": 2, "counted": 1, "missing_label": 1}


def test_scores_given_as_predictions_are_refused_long_before_the_class_limit(tmp_path):
    scores = np.random.default_rng(0).random(20_000)
    (tmp_path / "a.csv").write_text("t,p\n" + "".join(f"1,{score}\n" for score in scores))
    with pytest.raises(InputError, match=r"row 10002.*--score"):
        evaluate(tmp_path / "a.csv", true="t", pred="p")


def test_a_table_is_pointed_to_a_monitor():
    with pytest.raises(InputError, match="update_many"):
        evaluate(pd.DataFrame({"t": [1], "p": [1]}), true="t", pred="p")


def test_the_buckets_of_pandas_cut_are_slices():
    monitor = Monitor(true="t", pred="p", by="age")
    monitor.update_many(pd.DataFrame({"t": 1, "p": 1, "age": pd.cut([1, 7, 99], [0, 5, 10])}))
    assert monitor.results("accuracy")["age"].to_pylist() == ["(0, 5]", "(5, 10]", None]
