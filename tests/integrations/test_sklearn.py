import numpy as np
import pytest
import sklearn
from sklearn.datasets import make_classification, make_multilabel_classification
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, cross_val_score, cross_validate
from sklearn.tree import DecisionTreeClassifier

from streamcm import InputError
from streamcm.integrations.sklearn import scorer

X, Y = make_classification(200, n_informative=5, n_classes=3, random_state=0)
Y = np.array(["cat", "dog", "emu"])[Y]
WEIGHTS = np.random.default_rng(0).random(len(Y))
TREE = DecisionTreeClassifier(max_depth=3, random_state=0)
THEIRS = {"accuracy": "accuracy", "macro_f1": "f1_macro", "mcc": "matthews_corrcoef"}


def assert_same(ours, theirs, names, prefix="test_"):
    for name in names:
        np.testing.assert_allclose(ours[prefix + name], theirs[prefix + name])


def test_cross_validate_gives_scikit_learns_values_from_one_prediction_a_fold(monkeypatch):
    theirs, calls, predict = cross_validate(TREE, X, Y, scoring=THEIRS), [], type(TREE).predict
    monkeypatch.setattr(type(TREE), "predict", lambda *given: calls.append(1) or predict(*given))
    ours = cross_validate(TREE, X, Y, scoring=scorer([*THEIRS, "neg_error_rate"]))
    assert_same(ours, theirs, THEIRS)
    np.testing.assert_allclose(ours["test_neg_error_rate"], theirs["test_accuracy"] - 1)
    assert len(calls) == 5


def test_a_parallel_weighted_search_refits_the_same_model():
    grid, scoring = {"max_depth": [1, 3, 5]}, scorer([*THEIRS, "neg_error_rate"])
    ours = GridSearchCV(TREE, grid, scoring=scoring, refit="neg_error_rate", n_jobs=2)
    theirs = GridSearchCV(TREE, grid, scoring=THEIRS, refit="accuracy")
    for search in ours, theirs:
        search.fit(X, Y, sample_weight=WEIGHTS)
    assert_same(ours.cv_results_, theirs.cv_results_, THEIRS, "mean_test_")
    assert ours.best_params_ == theirs.best_params_
    assert ours.score(X, Y) == pytest.approx(theirs.score(X, Y) - 1)


def test_weights_arrive_through_metadata_routing():
    with sklearn.config_context(enable_metadata_routing=True):
        tree = sklearn.clone(TREE).set_fit_request(sample_weight=False)
        ours, theirs = (
            cross_val_score(
                tree,
                X,
                Y,
                scoring=scoring.set_score_request(sample_weight=True),
                params={"sample_weight": WEIGHTS},
            )
            for scoring in (scorer("macro_f1"), get_scorer("f1_macro"))
        )
    np.testing.assert_allclose(ours, theirs)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
def test_multilabel_predictions_are_scored_as_sets():
    x, y = make_multilabel_classification(150, random_state=0)
    names = {"subset_accuracy": "accuracy", "samples_f1": "f1_samples", "micro_f1": "f1_micro"}
    ours = cross_validate(TREE, x, y, scoring=scorer(names))
    assert_same(ours, cross_validate(TREE, x, y, scoring=names), names)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["f1", "macro_fpr"], "ask for 'neg_macro_fpr'"),
        ("hamming_loss", "ask for 'neg_hamming_loss'"),
        (["neg_f1"], "leave out neg_"),
        (["f1_macro"], "no metric is called"),
        ([], "at least one"),
    ],
)
def test_names_that_would_mislead_a_search_are_refused(names, message):
    with pytest.raises(InputError, match=message):
        scorer(names)


@pytest.mark.parametrize("positive", ["cat", "other"])
def test_score_metrics_come_from_probabilities_or_margins(positive):
    # Folds large enough that a few pairs of scores in one bin weigh little.
    x, y = make_classification(10_000, random_state=0)
    y = np.where(y, "cat", "other")
    ranks = {"roc_auc": "roc_auc", "accuracy": "accuracy"}
    losses = {"neg_log_loss": "neg_log_loss"}
    for model, names in (RidgeClassifier(), ranks), (LogisticRegression(), ranks | losses):
        ours = cross_validate(model, x, y, scoring=scorer(names, positive=positive))
        theirs = cross_validate(model, x, y, scoring=names)
        for name in names:
            assert ours[f"test_{name}"] == pytest.approx(theirs[f"test_{name}"], abs=1e-4)
    with pytest.raises(InputError, match="need positive="):
        scorer("roc_auc")(model.fit(x, y), x, y)
    with pytest.raises(InputError, match="predict_proba"):
        scorer("neg_brier", positive=positive)(RidgeClassifier().fit(x, y), x, y)


def test_auc_is_exact_for_scores_that_crowd_together():
    x, y = make_classification(400, random_state=0)
    model, names = LogisticRegression(C=1e-6), ["roc_auc", "average_precision"]
    ours, theirs = (cross_validate(model, x, y, scoring=each) for each in (scorer(names), names))
    for name in names:
        assert ours[f"test_{name}"] == pytest.approx(theirs[f"test_{name}"], abs=1e-12)


def test_log_loss_of_many_classes_is_scikit_learns():
    x, y = make_classification(300, n_informative=4, n_classes=3, random_state=0)
    ours, theirs = (
        cross_validate(LogisticRegression(), x, y, scoring=each)["test_score"]
        for each in (scorer("neg_log_loss"), "neg_log_loss")
    )
    assert ours == pytest.approx(theirs)
    with pytest.raises(InputError, match="positive=7 is not among"):
        scorer("f1", positive=7)(LogisticRegression().fit(x, y), x, y)
