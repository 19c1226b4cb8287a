import pytest
from sklearn.metrics import accuracy_score, f1_score

from streamcm import InputError
from streamcm.cli.demo import command, predictions


def test_the_demo_shows_true_metrics_an_exact_merge_and_both_heatmaps(tmp_path, capsys):
    command.callback(str(tmp_path / "demo.png"))
    output = capsys.readouterr().out
    true, predicted = zip(*predictions(), strict=True)
    values = (
        accuracy_score(true, predicted),
        f1_score(true, predicted, average="macro"),
        accuracy_score(true[-300:], predicted[-300:]),
    )
    last_row = [f"{len(true):,}", *(f"{value:.4f}" for value in values)]
    assert last_row in [line.split() for line in output.splitlines()]
    assert "in every cell: yes" in output
    assert "██" in output
    assert "UCI" in output
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")


def test_the_demo_writes_no_file_unasked(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command.callback(None)
    assert "██" in capsys.readouterr().out
    assert not list(tmp_path.iterdir())


def test_a_bad_picture_name_is_refused_before_the_demo_starts(capsys):
    with pytest.raises(InputError, match="must end in"):
        command.callback("demo.doc")
    assert not capsys.readouterr().out
