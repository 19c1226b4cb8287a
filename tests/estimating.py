"""Streams whose labels are missing in known ways, and what their metrics really are."""

import numpy as np
import pyarrow.parquet as pq
from sklearn.metrics import accuracy_score, f1_score, roc_auc_score

from streamcm import LateLabels, Monitor

DAY, START = 86_400, 1_704_067_200  # 2024-01-01
METRICS = ["accuracy", "f1", "roc_auc"]
DAILY = {"true": "y", "score": "score", "threshold": 0.5, "time": "ts", "window": "1d"}


def real(data_dir, name, size, by):
    """Columns with a day for each `size` rows, and the number of the first day under analysis."""
    table = pq.read_table(data_dir / name, columns=["y", "score", "part", by])
    known = table["part"].to_pylist().count("reference")
    first = -(-known // size)
    days = (np.arange(len(table)) - known) // size + first
    whole = days < first + (len(table) - known) // size
    columns = {name: table[name].to_numpy()[whole] for name in ("y", "score", by)}
    return columns | {"ts": START + DAY * days[whole]}, first


def census(data_dir):
    return real(data_dir, "census_employment.parquet", 5000, "RELP")


def elec2(data_dir):
    return real(data_dir, "elec2_scores.parquet", 672, "daypart")


def day_of(columns):
    return (columns["ts"] - START) // DAY


def rows(columns, chosen):
    return {name: values[chosen] for name, values in columns.items()}


def hidden(columns, is_labelled):
    return columns | {"y": np.where(is_labelled, columns["y"], np.nan)}


def monitor_of(columns, **settings):
    monitor = Monitor(**DAILY | settings)
    monitor.update_many(columns)
    return monitor


def truth_of(columns):
    y, flagged = columns["y"], columns["score"] >= 0.5
    return np.array(
        [accuracy_score(y, flagged), f1_score(y, flagged), roc_auc_score(y, columns["score"])]
    )


def estimated(row, metrics=METRICS):
    """The estimates, their lows and their highs."""
    return np.array([[row[f"{m}_estimate{end}"] for m in metrics] for end in ("", "_low", "_high")])


def scored(rng, days, each, share=0.3, sharpness=2.0):
    """A model whose scores rank well, but are too sure of themselves."""
    log_odds = rng.normal(np.log(share / (1 - share)) * 1.6, sharpness, days * each)
    return {
        "y": (rng.random(days * each) < 1 / (1 + np.exp(-log_odds))) * 1,
        "score": 1 / (1 + np.exp(-1.4 * log_odds - 0.3)),
        "ts": START + np.arange(days * each) * DAY // each,
    }


def with_chargebacks(path, columns, rng, today, slowness=1, every=1, **settings):
    """Only positives are ever labelled: caught ones after 10 days on average, missed after 25."""
    flagged, ids = columns["score"] >= 0.5, np.arange(len(columns["y"]))
    delays = rng.exponential(np.where(flagged, 10, 25) * slowness).clip(max=89)
    labelled_at = columns["ts"] + (delays * DAY).astype(int)
    labelled_at += (START - labelled_at) % every  # until the next batch of them
    waits = {"default_label": 0, "default_after": "90d", "truth_time": "at", "durable": False}
    with LateLabels(path, id="id", **DAILY | waits | settings) as joined:
        joined.add_predictions(rows(columns | {"id": ids}, day_of(columns) < today))
        has_come = (columns["y"] == 1) & (labelled_at < START + today * DAY)
        joined.add_labels(rows({"id": ids, "y": columns["y"], "at": labelled_at}, has_come))
        joined.caught_up()
        return joined.monitor()
