import math
import pickle

import numpy as np
import pytest
from river import (
    bandit,
    datasets,
    dummy,
    evaluate,
    linear_model,
    metrics,
    model_selection,
    naive_bayes,
    optim,
    preprocessing,
    utils,
)
from sklearn import metrics as reference

from streamcm import ConfusionMatrix, InputError, Last
from streamcm.integrations.river import Metric


def events(classes=("a", "b", "c"), size=200):
    random = np.random.default_rng(0)
    true, noise = random.choice(classes, (2, size))
    return true.tolist(), np.where(random.random(size) < 0.6, true, noise).tolist()


def validated(metric, **options):
    stream = datasets.Phishing().take(250)
    return evaluate.progressive_val_score(stream, naive_bayes.GaussianNB(), metric, **options)


@pytest.mark.parametrize("delay", [None, 20])
def test_progressive_validation_agrees_with_rivers_own_metrics(delay):
    ours = Metric("macro_f1") + Metric("recall") + metrics.LogLoss()
    theirs = metrics.MacroF1() + metrics.Recall() + metrics.LogLoss()
    assert validated(ours, delay=delay).get() == pytest.approx(validated(theirs, delay=delay).get())
    assert validated(Metric("recall"), delay=delay).get() == pytest.approx(theirs[1].get())


def test_rolling_and_last_give_the_value_of_the_latest_events():
    true, predicted = events()
    weights = np.random.default_rng(1).random(len(true)).tolist()
    rolling, last = utils.Rolling(Metric, 30, name="mcc"), Metric("mcc", window=Last(30))
    for event in zip(true, predicted, weights, strict=True):
        rolling.update(*event)
        last.update(*event)
        assert rolling.get() == pytest.approx(last.get(), nan_ok=True)
    expected = reference.matthews_corrcoef(true[-30:], predicted[-30:], sample_weight=weights[-30:])
    assert last.get() == pytest.approx(expected)


def test_a_clone_has_the_settings_and_a_pickle_has_the_counts_too():
    metric = Metric("fnr", positive="b", labels=iter("ba"), window=Last(5), zero_division=1)
    metric.update("b", "b")
    clone = metric.clone()
    assert (clone.cm.n, clone.get(), clone.cm.labels) == (0, 1, ["b", "a"])
    assert (clone.bigger_is_better, clone.cm.window) == (False, Last(5))
    for twin in pickle.loads(pickle.dumps(metric)), metric.clone(include_attributes=True):
        twin.update("b", "a")
        assert (repr(twin), repr(metric)) == ("fnr: 0.5000", "fnr: 0.0000")


@pytest.mark.parametrize("name", ["precision", "fpr"])
def test_an_undefined_value_is_nan_and_loses_to_any_other(name):
    undefined, poor = Metric(name), Metric(name)
    poor.update(0, 1)
    assert math.isnan(undefined.get())
    assert poor.is_better_than(undefined)
    assert not undefined.is_better_than(poor)
    for pair in [undefined, poor], [poor, undefined]:
        assert sorted(pair, key=Metric.get, reverse=poor.bigger_is_better)[0] is poor


@pytest.mark.parametrize(
    "select",
    [
        lambda m: model_selection.SuccessiveHalvingClassifier(m, Metric("mcc"), budget=400),
        lambda m: model_selection.SuccessiveHalvingClassifier(m, Metric("error_rate"), budget=400),
        lambda m: model_selection.BanditClassifier(
            m, Metric("macro_f1"), bandit.EpsilonGreedy(epsilon=0.2, burn_in=50, seed=1)
        ),
    ],
)
def test_model_selection_finds_the_better_model(select):
    selector = select([dummy.NoChangeClassifier(), naive_bayes.GaussianNB()])
    for x, y in datasets.Phishing().take(300):
        selector.learn_one(x, y)
    assert isinstance(selector.best_model, naive_bayes.GaussianNB)


@pytest.mark.parametrize(
    ("name", "settings"), [("f_one", {}), ("quadratic_kappa", {}), ("f1", {"labels": ["a", "b"]})]
)
def test_a_metric_that_cannot_be_given_is_refused_at_once(name, settings):
    with pytest.raises(InputError):
        Metric(name, **settings)


@pytest.mark.parametrize(
    "name",
    """Accuracy BalancedAccuracy CohenKappa GeometricMean F1 Precision Recall Jaccard MCC MacroF1
    MicroF1 WeightedF1 MacroPrecision MicroPrecision WeightedPrecision MacroRecall WeightedRecall
    MacroJaccard MicroJaccard WeightedJaccard Rand AdjustedRand FowlkesMallows VBeta MutualInfo
    NormalizedMutualInfo AdjustedMutualInfo""".split(),  # noqa: SIM905
)
def test_a_matrix_serves_as_the_cm_of_rivers_metrics(name):
    kind = getattr(metrics, name)
    ours, theirs = utils.Rolling(kind, 20, cm=ConfusionMatrix()), utils.Rolling(kind, 20)
    assert ours.get() == pytest.approx(theirs.get())
    for event in zip(*events((0, 1, 2), 40), strict=True):
        ours.update(*event)
        theirs.update(*event)
        assert ours.get() == pytest.approx(theirs.get(), abs=1e-9)


def test_rivers_metrics_read_a_matrix_that_was_filled_in_batches():
    cm, theirs = ConfusionMatrix(), metrics.ClassificationReport()
    cm.update_many(*events())
    for event in zip(*events(), strict=True):
        theirs.update(*event)
    assert repr(metrics.ClassificationReport(cm=cm)).split()[:7] == repr(theirs).split()[:7]
    expected = reference.multilabel_confusion_matrix(*events())[:, 0, 0]
    assert [cm.true_negatives(label) for label in "abc"] == expected.tolist()
    assert cm.total_true_negatives == expected.sum()


def test_rivers_f1_is_right_for_a_positive_class_in_text():
    f1 = metrics.F1(cm=ConfusionMatrix(), pos_val="yes")
    for label in "yes", "no":
        f1.update(label, label)
    assert f1.get() == 1


def test_score_metrics_take_rivers_probabilities():
    auc, model, true, scores = Metric("roc_auc").clone(), linear_model.LogisticRegression(), [], []
    both = evaluate.progressive_val_score(datasets.Phishing(), model.clone(), auc + Metric("f1"))
    for x, y in datasets.Phishing():
        true.append(y)
        scores.append(model.predict_proba_one(x)[True])
        model.learn_one(x, y)
    assert both.get()[0] == pytest.approx(reference.roc_auc_score(true, scores), abs=1e-4)
    assert both.get()[1] == pytest.approx(reference.f1_score(true, np.array(scores) > 0.5))
    assert not Metric("log_loss").bigger_is_better


def test_an_untrained_models_none_is_skipped_and_shown():
    metric = Metric()
    metric.update("a", None)
    metric.update("a", "a")
    assert repr(metric) == "accuracy: 1.0000 (1 missing)"


def test_a_bandit_can_choose_while_a_metric_is_undefined():
    rates = (1e-4, 0.1, 0.01, 3)
    models = [
        preprocessing.StandardScaler() | linear_model.LogisticRegression(optim.SGD(rate))
        for rate in rates
    ]
    chooser = model_selection.BanditClassifier(models, Metric("precision"), bandit.UCB(1, seed=1))
    assert evaluate.progressive_val_score(datasets.Phishing(), chooser, Metric()).get() > 0.7
