"""Predictions and their late labels, from Kafka to live metrics, with no broker installed.

    python examples/kafka_pipeline.py [SECONDS]

The broker is librdkafka's mock cluster, inside this process. The transactions are made up, and
each second stands for ten minutes. Halfway, the consumer is killed and started again.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections import deque
from pathlib import Path

from confluent_kafka import Producer

import streamcm

STREAMCM = [sys.executable, "-m", "streamcm"]
TICK, EVENTS_A_TICK, TICKS_LATE = 0.1, 100, 15


def traffic(producer, ticks):
    """Send a minute of predictions a tick, and their labels later. Yields the frauds caught."""
    chance, waiting, caught = random.Random(0), deque(), 0
    start = int(time.time()) // 3600 * 3600
    for tick in range(ticks + TICKS_LATE):
        for number in range(EVENTS_A_TICK if tick < ticks else 0):
            id, is_fraud = f"{tick}-{number}", chance.random() < 0.1
            recall = 0.9 if tick < ticks * 2 / 3 else 0.6  # the model gets worse
            is_flagged = chance.random() < (recall if is_fraud else 0.02)
            caught += is_fraud and is_flagged
            prediction = {"id": id, "ts": start + 60 * tick, "model": {"flagged": is_flagged}}
            producer.produce("predictions", json.dumps(prediction), key=id)
            waiting.append((tick + TICKS_LATE, {"id": id, "fraud": is_fraud}))
        while waiting and waiting[0][0] <= tick:
            label = waiting.popleft()[1]
            producer.produce("labels", json.dumps(label), key=label["id"])
        producer.flush()
        yield caught


def main(seconds, state):
    producer = Producer({"test.mock.num.brokers": 1, "log_level": 3})
    for topic in ("predictions", "labels"):  # asking creates it
        (broker,) = producer.list_topics(topic, timeout=10).brokers.values()
    config = state.with_suffix(".toml")
    config.write_text(f"""
        brokers = "{broker.host}:{broker.port}"
        topic = "predictions"
        truth-topic = "labels"
        id = "id"
        true = "fraud"
        pred = "model.flagged"
        time = "ts"
        window = "30m"
        metric = ["precision", "recall"]
        [kafka]
        session.timeout.ms = 4000
        heartbeat.interval.ms = 500
    """)
    consume = [*STREAMCM, "consume", "--config", config, "--state", state]
    producer.produce("predictions", b"not JSON")
    ticks, consumer = int(seconds / TICK), subprocess.Popen(consume)
    try:
        for tick, so_far in enumerate(traffic(producer, ticks)):
            caught = so_far
            time.sleep(TICK)
            if tick == ticks // 2:
                print("\nkill -9, and a new consumer", flush=True)
                consumer.kill()
                consumer.wait()
                consumer = subprocess.Popen(consume)
    finally:
        consumer.terminate()
        consumer.wait()
    print("\nThe rest of the topics, then the results:", flush=True)
    subprocess.run([*consume, "--until-end"], check=True)
    subprocess.run([*STREAMCM, "rejected", state], check=True)
    counted = streamcm.load(state).snapshot().metric("tp")
    print(f"\nFrauds caught: {caught:,} sent, {counted:,.0f} counted")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(float(sys.argv[1]) if sys.argv[1:] else 24, Path(folder, "state.db"))
