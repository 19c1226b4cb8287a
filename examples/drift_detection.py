"""Feed river's drift detectors from a model that is being scored.

    python examples/drift_detection.py

The stream is synthetic, and the rule behind its labels changes halfway.
"""

import itertools

from river import drift, naive_bayes
from river.datasets import synth

from streamcm import ConfusionMatrix

CHANGE, BLOCK = 4000, 200


def main():
    before, after = (synth.SEA(variant, seed=variant).take(CHANGE) for variant in (2, 3))
    model, block = naive_bayes.GaussianNB(), ConfusionMatrix()
    adwin = drift.ADWIN()
    page_hinkley = drift.PageHinkley(min_instances=5, threshold=0.15, mode="down")
    alarms = {}

    def watch(detector, value, step):
        detector.update(value)
        if detector.drift_detected:
            alarms.setdefault(type(detector).__name__, []).append(step)
            print(f"{type(detector).__name__} found drift at event {step:,}")

    for step, (x, y) in enumerate(itertools.chain(before, after)):
        prediction = model.predict_one(x)
        model.learn_one(x, y)
        if prediction is None:
            continue
        watch(adwin, prediction != y, step)
        # Detectors assume independent values, so a metric comes from blocks that do not overlap.
        block.update(y, prediction)
        if block.n == BLOCK:
            watch(page_hinkley, block.metric("macro_f1"), step)
            block = ConfusionMatrix()
    return alarms


if __name__ == "__main__":
    main()
