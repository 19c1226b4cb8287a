"""Count each partition of a Spark DataFrame where it lives, and add up the saved states.

Run it with `python examples/spark_partitions.py`. It needs pyspark and Java.
"""

import os
import sys

import pyarrow as pa
from pyspark.sql import SparkSession

from streamcm import Monitor, load


def count_partition(batches):
    monitor = Monitor(true="label", pred="prediction", time="ts", window="1h", by="country")
    for batch in batches:
        monitor.update_many(batch)
    yield pa.record_batch({"state": [monitor.to_bytes()]})


def monitor_of(frame) -> Monitor:
    states = frame.mapInArrow(count_partition, "state binary")
    # One state at a time, so that the driver never holds them all.
    return sum(load(row.state) for row in states.toLocalIterator(prefetchPartitions=True))


if __name__ == "__main__":
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    local = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
    }
    with SparkSession.builder.master("local[2]").config(map=local).getOrCreate() as spark:
        predictions = spark.range(60_000, numPartitions=4).selectExpr(
            "timestamp_seconds(1700000000 + id) AS ts",
            "if(id % 2 = 0, 'DE', 'FR') AS country",
            "id % 3 AS label",
            "if(id % 10 = 0, (id + 1) % 3, id % 3) AS prediction",
        )
        total = monitor_of(predictions)
    for row in total.results("accuracy", window=None).to_pylist():
        print(row["country"], row["n"], row["accuracy"])
