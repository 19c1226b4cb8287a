import io

import matplotlib.pyplot as plt
import numpy as np
import pyarrow as pa
import pytest
import seaborn
from matplotlib.figure import Figure
from sklearn.metrics import confusion_matrix

from streamcm import ConfusionMatrix, InputError
from streamcm.display.figures import check_plot_path, save_figure
from streamcm.display.timeline import timeline

HOUR, NOW = 3600 * 10**6, 473_352
PETS = ConfusionMatrix.from_matrix([[5, 1], [2, 7]], ["cat", "dog"])


def texts(artists):
    return [artist.get_text() for artist in artists]


def render(ax):
    ax.figure.savefig(io.BytesIO(), format="png", dpi=40)


def results(hours, values, slices="a", n=100, length=1, metric="accuracy"):
    def times(shift):
        micros = [None if hour is None else (NOW + hour + shift) * HOUR for hour in hours]
        return pa.array(micros, pa.timestamp("us", "Europe/Berlin"))

    columns = {"slice": slices, "n": n, metric: values}
    columns = {name: np.broadcast_to(value, len(hours)).tolist() for name, value in columns.items()}
    return pa.table({"window_start": times(0), "window_end": times(length), **columns})


def drawn(table, metric="accuracy"):
    (panel,) = timeline(table, [metric], ["slice"], figure=Figure())
    render(panel)
    return panel


def test_the_heatmap_is_annotated_with_true_classes_as_rows():
    given = Figure().add_subplot()
    ax = PETS.plot(ax=given, cmap="magma")
    assert ax is given
    assert (ax.get_ylabel(), ax.get_xlabel()) == ("True class", "Predicted class")
    assert texts(ax.get_xticklabels()) == texts(ax.get_yticklabels()) == ["cat", "dog"]
    cells = {text.get_position(): text.get_text() for text in ax.texts}
    assert cells == {(0, 0): "5", (1, 0): "1", (0, 1): "2", (1, 1): "7"}
    assert ax.images[0].get_cmap().name == "magma"


@pytest.mark.parametrize("normalize", [None, "true", "pred", "all"])
@pytest.mark.parametrize("classes", [3, 80])
def test_the_colours_stand_for_scikit_learns_values(normalize, classes):
    true, predicted = np.random.default_rng(1).integers(0, classes, (2, 3000))
    matrix = ConfusionMatrix()
    matrix.update_many(true, predicted)
    expected = confusion_matrix(true, predicted, normalize=normalize)
    if classes == 80:
        np.fill_diagonal(expected, 0)
    image = matrix.plot(normalize=normalize, figure=Figure()).images[0]
    np.testing.assert_allclose(image.get_array().filled(0), expected)


@pytest.mark.parametrize("classes", [1000, 100_000])
def test_one_error_among_many_classes_is_visible_and_named(classes):
    matrix = ConfusionMatrix()
    matrix.update_many(np.arange(classes), np.arange(classes))
    assert "No errors" in texts(matrix.plot(figure=Figure()).texts)
    matrix.update(900, 901)
    ax = matrix.plot(figure=Figure())
    render(ax)
    blocks = ax.images[0].get_array()
    assert (blocks.count(), len(blocks) <= 200) == (1, True)
    assert ax.images[0].to_rgba(1.0)[0] < 0.75
    assert "900 → 901: 1" in ax.texts[-1].get_text()


@pytest.mark.parametrize("others", [0, 100])
def test_labels_stay_text_in_a_heatmap(others):
    rest = [f"z{n}" for n in range(others)]
    matrix = ConfusionMatrix()
    matrix.update_many(["$x^$", "_a", *rest], ["_a", "_a", *rest])
    ax = matrix.plot(figure=Figure())
    render(ax)
    assert texts(ax.get_yticklabels())[0] == "$x^$"


def test_the_shares_of_a_class_with_no_events_are_undefined():
    matrix = ConfusionMatrix.from_matrix([[1, 999], [0, 0]])
    ax = matrix.plot(normalize="true", figure=Figure())
    assert texts(ax.texts) == ["<.01", ">.99", "undefined", "undefined"]


def test_an_empty_matrix_is_drawn_on_a_new_pyplot_figure():
    ax = ConfusionMatrix().plot()
    render(ax)
    assert ax.figure is plt.gcf()
    plt.close(ax.figure)


def test_seaborn_draws_the_matrix():
    ax = seaborn.heatmap(PETS.to_numpy(), annot=True, fmt="d", ax=Figure().add_subplot())
    assert texts(ax.texts) == ["5", "1", "2", "7"]


@pytest.mark.parametrize(("name", "start"), [("a.PNG", b"\x89PNG"), ("a.svg", b"<?xml")])
def test_saving_leaves_pyplot_alone(tmp_path, name, start):
    before = plt.get_fignums()
    save_figure(lambda figure: PETS.plot(figure=figure), tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)
    assert plt.get_fignums() == before


def test_a_failed_save_leaves_the_old_picture(tmp_path):
    (tmp_path / "a.png").write_bytes(b"old")
    with pytest.raises(ValueError, match="x"):
        save_figure(lambda figure: figure.text(0, 0, "$x^$"), tmp_path / "a.png")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    ("name", "cause"), [("a.txt", ".png"), ("a", ".png"), ("b/a.png", "folder")]
)
def test_a_bad_plot_path_is_refused(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        check_plot_path(tmp_path / name)


@pytest.mark.parametrize("length", [1, 24])
def test_lines_lift_at_absent_and_undefined_windows(length):
    panel = drawn(results([0, 1, 3, 4, 5], [0.1, 0.2, 0.3, np.nan, 0.5], length=length))
    np.testing.assert_equal(panel.lines[0].get_ydata(), [0.1, 0.2, np.nan, 0.3, np.nan, 0.5])


@pytest.mark.parametrize(("metric", "bad"), [("accuracy", 0.2), ("fpr", 0.8)])
def test_among_many_slices_a_late_collapse_is_named_first(metric, bad):
    hours, slices = np.divmod(np.arange(4000), 200)
    values = 0.5 + (bad - 0.5) * np.select([(slices == 77) & (hours > 17), slices < 9], [1, 0.3])
    panel = drawn(results(hours.tolist(), values, slices, metric=metric), metric)
    entries = texts(panel.get_legend().get_texts())
    assert (entries[0], entries[-1], len(entries)) == ("77", "195 others", 6)


@pytest.mark.parametrize("strays", [[69_916_823], [-NOW], [-17_733_240, 17_733_240]])
def test_stray_times_are_left_off_the_axis_and_reported(strays):
    panel = drawn(results([0, 1, 2, 3, *strays], 0.5, n=1))
    assert np.ptp(panel.get_xlim()) < 1
    assert f"Not shown: {len(strays)} event" in panel.get_title("left")


def test_real_bursts_far_apart_all_stay_on_the_axis():
    panel = drawn(results([0, 1, 17_520, 17_521, 35_040], 0.5))
    assert np.ptp(panel.get_xlim()) > 1460
    assert not panel.get_title("left")


def test_expired_totals_are_reported_and_slices_stay_text():
    panel = drawn(results([None, 0, 0], 0.5, ["gone", "_a", "$x^$"]))
    assert texts(panel.get_legend().get_texts()) == ["_a", "$x^$"]
    assert "100 events in expired windows" in panel.get_title("left")


def test_without_time_slices_are_bars_with_the_worst_first():
    panel = drawn(
        pa.table({"slice": ["a", None, "$x^$"], "n": [3, 2, 1], "f1": [1, np.nan, 0.5]}), "f1"
    )
    assert texts(panel.get_yticklabels()) == ["$x^$  (n = 1)", "a  (n = 3)", "(null)  (n = 2)"]
    assert texts(panel.texts) == ["0.500", "1.000", "undefined"]


def test_a_table_without_rows_says_so():
    assert drawn(results([], 0.5)).get_title("left") == "No events to plot"


def test_bad_arguments_are_refused():
    with pytest.raises(InputError, match="normalize"):
        PETS.plot(normalize="rows")
    with pytest.raises(InputError, match="no column 'f1'"):
        timeline(results([0], 0.5), ["f1"], [])
    with pytest.raises(InputError, match="one axes for each metric"):
        timeline(results([0], 0.5), ["accuracy"], [], Figure().subplots(2))
