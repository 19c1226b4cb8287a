import re
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[3] / "examples" / "kafka_pipeline.py"


def test_the_pipeline_counts_every_fraud_that_it_sent():
    done = subprocess.run(
        [sys.executable, EXAMPLE, "1"], capture_output=True, text=True, timeout=90
    )
    assert done.returncode == 0, done.stderr
    assert re.search(r"Frauds caught: ([1-9]\d*) sent, \1 counted", done.stdout)
    assert "not JSON" in done.stdout
