import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
NEEDS_SPARK = pytest.mark.skipif(
    not (find_spec("pyspark") and (shutil.which("java") or os.environ.get("JAVA_HOME"))),
    reason="needs pyspark and Java",
)


@pytest.mark.parametrize(
    "name", ["multiprocessing_workers", pytest.param("spark_partitions", marks=NEEDS_SPARK)]
)
def test_the_example_adds_up_every_share(name, tmp_path):
    command = [sys.executable, EXAMPLES / f"{name}.py"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=180)
    assert run.returncode == 0, run.stderr
    # Every tenth id is predicted wrongly, and all of those are even, so in Germany.
    assert run.stdout.splitlines() == ["DE 30000 0.8", "FR 30000 1.0"]
