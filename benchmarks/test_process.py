"""What a whole process costs: its peak memory, and the wait for a first result."""

import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

MANY_CLASSES = """
import numpy as np
from streamcm import ConfusionMatrix

random, cm, rows = np.random.default_rng(0), ConfusionMatrix(), {rows}
for _ in range(5_000_000 // rows):  # guessing fills the most cells
    cm.update_many(*random.integers(100_000, size=(2, rows)))
assert (cm.n, len(cm.labels)) == (5_000_000, 100_000) and cm.f1(average="macro") < 0.001
print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""

FIRST_RESULT = """
from streamcm import ConfusionMatrix

cm = ConfusionMatrix()
cm.update_many([0, 1, 0, 1, 1, 0, 0, 1, 1, 1], [0, 1, 0, 1, 0, 1, 0, 0, 1, 1])
assert cm.accuracy() == 0.7 and cm.report()
"""


def python(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize("rows", [100_000, 5_000_000])
def test_peak_memory(figure, rows):
    megabytes = int(python(MANY_CLASSES.format(rows=rows))) * 1024 / 1e6
    row = f"peak memory, 100,000 classes, 5M events, batches of {rows:,}"
    figure(row, megabytes, "MB", at_most=600)


def test_first_result(figure):
    def seconds(code):
        start = time.perf_counter()
        python(code)
        return time.perf_counter() - start

    turns = [(seconds(FIRST_RESULT), seconds("import numpy, pyarrow")) for _ in range(7)]
    ours, imports = map(min, zip(*turns, strict=True))
    figure("first result, against importing numpy and pyarrow", ours / imports, "x", at_most=2)


SLIDING_AUC = """
from streamcm.cli.main import main

flags = "--true y --score s --time ts --window 1d --every 5m --metric roc_auc --format csv"
try:
    main(["evaluate", {path!r}, *flags.split(), "--output", {path!r} + ".csv"])
except SystemExit as stop:
    assert not stop.code
print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_sliding_auc(figure, tmp_path):
    random, rows, path = np.random.default_rng(0), 1_000_000, str(tmp_path / "scores.parquet")
    true, times = random.integers(2, size=rows), random.integers(30 * 86_400, size=rows)
    scores = 1 / (1 + np.exp(-random.normal(3 * true - 1.5, 2)))
    pq.write_table(pa.table({"y": true, "s": scores, "ts": 1_700_000_000 + times}), path)
    start = time.perf_counter()
    megabytes = int(python(SLIDING_AUC.format(path=path))) * 1024 / 1e6
    row = "AUC of 1M rows over 30 days, in windows of 1d every 5m"
    figure(f"{row}, time", time.perf_counter() - start, "s")
    figure(f"{row}, peak", megabytes, "MB", at_most=1000)
