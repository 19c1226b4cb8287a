"""Every program in examples/ runs, and prints what it should."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))
HAS_SPARK = find_spec("pyspark") and (shutil.which("java") or os.environ.get("JAVA_HOME"))
# Every tenth id is predicted wrongly, and all of those are even, so in Germany.
EVERY_SHARE = r"\ADE 30000 0\.8\nFR 30000 1\.0\n\Z"
# The arguments of each example, and patterns for its output. A new example fails until it is here.
EXPECTED = {
    "drift_detection": (  # the change comes at event 4,000
        [],
        [
            rf"\A(?:(?!{name}).*\n)*{name} found drift at event 4,\d+"
            for name in ("ADWIN", "PageHinkley")
        ],
    ),
    "kafka_pipeline": (["1"], [r"Frauds caught: ([1-9]\d*) sent, \1 counted", "not JSON"]),
    "multiprocessing_workers": ([], [EVERY_SHARE]),
    "other_log": ([], [r"\{'received': 1000, 'counted': 1000\}"]),
    "spark_partitions": ([], [EVERY_SHARE]),
    "tune_river_model": (  # the threshold is under 0.5, since misses cost more
        [],
        [r"\Arate=0\.05 wins", r"\nrate=0\.001 is worse", r"\n\S+ 0\.[0-4]\d*:? .*\n\Z"],
    ),
}


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_the_example_prints_what_it_should(example, tmp_path):
    arguments, patterns = EXPECTED[example.stem]
    if example.stem == "spark_partitions" and not HAS_SPARK:
        pytest.skip("needs pyspark and Java")
    command = [sys.executable, example, *arguments]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stderr
    assert [each for each in patterns if not re.search(each, done.stdout)] == [], done.stdout
