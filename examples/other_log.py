"""Exactly-once counting from any log that can be read again from an offset.

A list stands in for a Kinesis shard, a Pulsar partition or a NATS stream. The first worker dies
with records read but not saved; the second goes on from the offset that was saved with the counts.
"""

import random
import tempfile
from pathlib import Path

from streamcm import Store

random.seed(1)
truths = random.choices(["cat", "dog"], k=1000)
LOG = [{"label": truth, "guess": truth if random.random() < 0.9 else "cat"} for truth in truths]


def work(store, dies_at=None):
    part = store.claim("shard-0")
    offset = part.offsets.get("animals", 0)
    while records := LOG[offset : offset + 100]:
        for row, reason in part.add(records).items():
            part.reject("animals", offset + row, reason, str(records[row]), tallied=True)
        offset += len(records)
        if offset == dies_at:
            return
        part.save({"animals": offset})


with tempfile.TemporaryDirectory() as folder:
    with Store(Path(folder, "animals.db"), true="label", pred="guess") as store:
        work(store, dies_at=400)
        print("after the crash:", store.monitor().tally)
    with Store(Path(folder, "animals.db")) as store:
        work(store)
        print("after the restart:", store.monitor().tally)
        print(store.monitor().snapshot().report())
