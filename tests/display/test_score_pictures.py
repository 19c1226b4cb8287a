import numpy as np
import pytest
from matplotlib.figure import Figure

from streamcm import InputError, ScoreHistogram

KINDS = {
    "roc": "roc_auc",
    "precision_recall": "average_precision",
    "calibration": "ece",
    "ks": "ks",
}


def example(positive="fraud"):
    scores = ScoreHistogram(positive=positive, missing="skip")
    scores.update_many([positive, "ok", "ok", positive, None], [0.9, 0.6, 0.1, 0.4, 0.5])
    return scores


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("scores", [example(r"$\bad$"), ScoreHistogram()], ids=["text", "empty"])
def test_each_plot_names_its_axes_and_keeps_text_as_text(kind, scores):
    ax = scores.plot(kind, Figure().subplots(), label=r"_$\worse$")
    ax.figure.draw_without_rendering()
    assert all([ax.get_xlabel(), ax.get_ylabel()])
    assert rf"_$\worse$: {KINDS[kind]}" in ax.get_legend().get_texts()[0].get_text()


def test_the_roc_plot_draws_the_curve():
    line = example().plot(ax=Figure().subplots()).lines[0]
    np.testing.assert_array_equal(line.get_data(), [[0, 0, 0.5, 0.5, 1], [0, 0.5, 0.5, 1, 1]])


def test_an_unknown_plot_lists_the_kinds():
    with pytest.raises(InputError, match="'precision_recall'"):
        example().plot("pr")


def test_text_shows_the_metrics_and_what_was_left_out():
    assert repr(example()).splitlines() == [
        "ScoreHistogram: 4 events, positive class fraud, probability scale",
        "roc_auc 0.7500, average_precision 0.8333, log_loss 0.5108",
        "Counted 4 of 5 events; left out: 1 missing.",
    ]
    assert "0.4 (best f1)" in example().report()
    assert "\x1b" not in example("\x1b[31m").report()
