"""The join with ten million ids waiting, in an SQLite file with its default durability.

Making the file takes a minute or two. Set STREAMCM_JOIN_FILE to a path to keep it between runs,
and `python benchmarks/test_join.py fill PATH` to make it beforehand.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from streamcm import Store

WAITING, BATCH, SAVE_EVERY, MESSAGES = 10_000_000, 10_000, 500_000, 2_000_000
SETTINGS = {
    "id": "id",
    "true": "label",
    "pred": "guess",
    "time": "ts",
    "window": "1h",
    "by": "shop",
}
_SHOPS = pa.array([f"shop {number}" for number in range(50)])
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)


def ids(numbers):
    """Text in the shape of random UUIDs, the same for the same number."""
    odd = np.array([0x9E3779B97F4A7C15, 0xD1B54A32D192ED03], np.uint64)
    data = (numbers.astype(np.uint64)[:, None] * odd).view(np.uint8)
    digits = _HEX[np.stack([data >> 4, data & 15], axis=2).reshape(-1, 32)]
    text = np.ascontiguousarray(np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1))
    offsets = np.arange(len(numbers) + 1, dtype=np.int32) * 36
    return pa.StringArray.from_buffers(len(numbers), pa.py_buffer(offsets), pa.py_buffer(text))


def predictions(first):
    numbers = np.arange(first, first + BATCH)
    return {
        "id": ids(numbers),
        "guess": numbers % 2,
        "ts": 1_767_225_600 + numbers // 16,  # a week in all
        "shop": _SHOPS.take(numbers // 2 % 50),
    }


def fill(path):
    with Store(path, durable=False, **SETTINGS) as store:
        part = store.claim("0")
        for first in range(0, WAITING, BATCH):
            part.add(predictions(first))
            if part.unsaved >= 2_000_000:
                part.save({})
        part.save({})


def sustain(path, save_every=SAVE_EVERY, messages=MESSAGES):
    """Half are new predictions and half labels, for ids scattered over all that wait."""
    making = 0.0
    with Store(path) as store:
        part, started = store.claim("0"), time.perf_counter()
        for done in range(0, int(messages) // 2, BATCH):
            before = time.perf_counter()
            labelled = np.arange(done, done + BATCH) * 7_368_787 % WAITING
            new, labels = predictions(WAITING + done), {"id": ids(labelled), "label": labelled % 2}
            making += time.perf_counter() - before
            part.add(new)
            part.add_labels(labels)
            if part.unsaved >= int(save_every):
                part.save({"predictions": done, "labels": done})
        part.save({})
        seconds = time.perf_counter() - started - making
        status = Path("/proc/self/status").read_text()  # getrusage inherits the parent's peak
        monitor = store.monitor()
    megabytes = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    found = {"tally": monitor.tally, "accuracy": monitor.snapshot().accuracy()}
    print(json.dumps({"rate": int(messages) / seconds, "megabytes": megabytes, **found}))


def _apart(*arguments):
    command = [sys.executable, __file__, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_join_with_ten_million_ids_waiting(figure, tmp_path):
    filled = os.environ.get("STREAMCM_JOIN_FILE", tmp_path / "filled.db")
    if not os.path.exists(filled):
        _apart("fill", filled)
    path = shutil.copy(filled, tmp_path / "join.db")
    os.sync()
    found, half = json.loads(_apart("sustain", path)), MESSAGES // 2
    os.remove(path)
    assert found["tally"] == {"received": WAITING + half, "counted": half, "missing_label": WAITING}
    assert found["accuracy"] == 1
    figure("join: disk for each waiting id", os.path.getsize(filled) / WAITING, "bytes")
    figure("join: peak memory, 10M ids waiting", found["megabytes"], "MB", at_most=600)
    figure("join: messages, 10M ids waiting", found["rate"] / 1000, "k/s", at_least=100)


if __name__ == "__main__":
    {"fill": fill, "sustain": sustain}[sys.argv[1]](*sys.argv[2:])
