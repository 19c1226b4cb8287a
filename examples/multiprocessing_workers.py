"""Each worker process scores its own share of the data; their monitors add up.

Run it with `python examples/multiprocessing_workers.py`.
"""

import multiprocessing

import numpy as np

from streamcm import Monitor


def score_shard(shard: int) -> Monitor:
    monitor = Monitor(true="label", pred="prediction", by="country")
    ids = np.arange(shard * 10_000, (shard + 1) * 10_000)
    labels = ids % 3
    predictions = np.where(ids % 10 == 0, (labels + 1) % 3, labels)  # your model goes here
    countries = np.where(ids % 2 == 0, "DE", "FR")
    monitor.update_many({"label": labels, "prediction": predictions, "country": countries})
    return monitor


if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        total = sum(pool.imap_unordered(score_shard, range(6)))
    for row in total.results("accuracy").to_pylist():
        print(row["country"], row["n"], row["accuracy"])
