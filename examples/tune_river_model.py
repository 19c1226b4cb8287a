"""Try a river model's settings in parallel, pick a winner, and then pick its threshold.

    python examples/tune_river_model.py

The data is Phishing, which comes with river: 1,250 web pages, each a scam or not.
"""

from concurrent.futures import ProcessPoolExecutor

from river import datasets, linear_model, optim, preprocessing

from streamcm import ScoreHistogram, compare

LEARNING_RATES = 0.001, 0.01, 0.05, 1.0
COSTS = {(True, False): 5, (False, True): 1}  # a missed scam is five times as bad as a false alarm


def scores_with(rate):
    """Each page is scored before the model learns from it."""
    model = preprocessing.StandardScaler() | linear_model.LogisticRegression(optim.SGD(rate))
    scores = []
    for page, is_scam in datasets.Phishing():
        scores.append(model.predict_proba_one(page)[True])
        model.learn_one(page, is_scam)
    return scores


def main():
    truth = [is_scam for _, is_scam in datasets.Phishing()]
    with ProcessPoolExecutor() as workers:
        names = [f"rate={rate}" for rate in LEARNING_RATES]
        scores = dict(zip(names, workers.map(scores_with, LEARNING_RATES), strict=True))

    winner, *others = compare(scores, "log_loss", y_true=truth).to_pylist()
    print(f"{winner['name']} wins, with a log loss of {winner['log_loss']:.3f}")
    for row in others:
        low, high = row["difference_low"], row["difference_high"]
        verdict = "worse" if low > 0 else "too close to call"
        print(f"{row['name']} is {verdict}: {row['difference']:+.3f} ({low:+.3f} to {high:+.3f})")

    histogram = ScoreHistogram()
    histogram.update_many(truth, scores[winner["name"]])
    matrix = histogram.at(histogram.best_threshold(costs=COSTS))
    print(f"Threshold {matrix.threshold}: {matrix.fn()} scams missed, {matrix.fp()} false alarms")


if __name__ == "__main__":
    main()
