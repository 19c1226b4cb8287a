import re
from xml.etree import ElementTree

import numpy as np
import pytest
from sklearn.metrics import classification_report

from streamcm import ConfusionMatrix, Decay, InputError, Last
from streamcm.display.heatmap import shaded


def counted(true, predicted, w=None, **settings):
    matrix = ConfusionMatrix(**settings)
    matrix.update_many(true, predicted, w)
    return matrix


def words(text):
    return [line.split() for line in text.splitlines()]


def test_the_report_has_the_rows_of_scikit_learns():
    true, predicted = np.random.default_rng(0).choice(["ant", "bee", "cat"], (2, 200))
    ours = words(counted(true, predicted).report(digits=3).replace(" average", " avg"))
    rows = words(classification_report(true, predicted, digits=3))
    expected = [row for row in rows if len(row) >= 5]
    assert len(expected) == 5
    assert [row for row in expected if row not in ours] == []


def test_repr_names_both_axes_the_window_and_what_was_left_out():
    matrix = counted([1, 0, 0, 1, None], [1, 0, 1, 1, 1], window=Last(3), missing="skip")
    assert repr(matrix).splitlines() == [
        "ConfusionMatrix: 3 events, 2 classes, window Last(3)",
        "true \\ predicted  0  1",
        "0                 1  1",
        "1                 0  1",
        "accuracy 0.6667, precision 0.5000, recall 1.0000, f1 0.6667 (positive: 1)",
        "Counted 3 of 5 events; left out: 1 expired, 1 missing.",
    ]
    assert repr(matrix.snapshot()).startswith("Snapshot: 3 events, 2 classes\n")


def test_undefined_values_never_read_as_zero():
    matrix = counted([1, 0], [0, 0])
    assert ["precision", "undefined"] in words(matrix.report())
    assert ["recall", "0.0000"] in words(matrix.report())
    assert "precision undefined" in matrix._repr_html_()


def test_a_tiny_weight_is_not_shown_as_zero():
    assert ["0", "2.5", "1e-09"] in words(repr(counted([0, 0], [0, 1], [2.5, 1e-9])))


@pytest.mark.parametrize("settings", [{}, {"positive": "a"}, {"window": Decay(5)}, {"ignore": 9}])
def test_an_empty_matrix_can_be_shown(settings):
    matrix = ConfusionMatrix(**settings)
    assert all("0 events" in text for text in (repr(matrix), matrix.report(), matrix._repr_html_()))


def test_many_classes_give_the_worst_classes_and_pairs_in_a_few_lines():
    true = np.r_[np.arange(100_000), [77_777] * 9]
    matrix = counted(true, np.r_[np.arange(100_000), [123] * 9])
    rows = words(matrix.report())
    assert len(rows) < 50
    assert ["77777", "1.0000", "0.1000", "0.1818", "10"] in rows
    assert ["77777", "123", "9"] in rows
    assert len(repr(matrix)) < 300
    assert len(matrix._repr_html_()) < 3000


def test_long_labels_stay_apart_and_within_the_page():
    labels = [f"{'x' * 500}{n}{'y' * 500}" for n in range(8)]
    lines = repr(counted(labels, labels)).splitlines()
    assert max(map(len, lines)) <= 100
    assert len({line.split("  ")[0][4:] for line in lines[2:10]}) == 8


def test_terminal_escapes_in_labels_are_spelled_out():
    matrix = counted(["\x1b[2J", "a\nb"], ["\u202e", "a\nb"], positive="\x1b[2J")
    for text in (repr(matrix), matrix.report(), shaded(matrix)):
        assert not re.search("[\x1b\u202e]", text)
        assert "\\x1b[2J" in text
        assert "a\\nb" in text


@pytest.mark.parametrize("others", [0, 40])
def test_html_keeps_labels_as_text(others):
    label, rest = "<script>&$x$</script>", [str(n) for n in range(others)]
    html = counted([label, *rest], ["b", *rest], positive=label)._repr_html_()
    page = ElementTree.fromstring(html)
    assert page.find(".//script") is None
    assert label in ["".join(cell.itertext()) for row in page.iter("tr") for cell in row]
    assert "color:" not in html


def test_the_terminal_heatmap_shades_by_share_of_the_true_class():
    rows = words(
        shaded(ConfusionMatrix.from_matrix([[99, 1, 0], [2, 1, 2], [0, 0, 0]], list("abc")))
    )
    assert rows[1] == ["a", "99", "██", "1", "░░", "0"]
    assert rows[2] == ["b", "2", "▓▓", "1", "▒▒", "2", "▓▓"]


@pytest.mark.parametrize("digits", [-1, 2.5, "3", 10**9])
def test_bad_digits_are_refused(digits):
    with pytest.raises(InputError, match="digits"):
        counted([1], [1]).report(digits)
