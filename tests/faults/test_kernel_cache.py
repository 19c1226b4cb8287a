"""Compiled kernels are kept on disk, and must not outlive the source that they came from."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import streamcm

KERNEL = """
from streamcm.runtime.jit import kernel
from streamcm.helper import step

@kernel(step)
def stepped(number):
    return step(number)
"""
RUN = """
from streamcm.stepping import stepped
print(stepped.choose(1)(1), stepped.compiled.stats.cache_hits.total())
"""


def test_an_upgrade_that_changes_only_a_helper_compiles_its_kernel_again(tmp_path):
    package, cache = tmp_path / "streamcm", tmp_path / "cache"
    source = Path(streamcm.__file__).parent
    shutil.copytree(source, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "stepping.py").write_text(KERNEL)

    def result_and_cache_hits():
        own = {"STREAMCM_KERNELS": "compile", "NUMBA_CACHE_DIR": str(cache)}
        command = [sys.executable, "-B", "-c", RUN]
        printed = subprocess.check_output(command, cwd=tmp_path, env=os.environ | own)
        return tuple(map(int, printed.split()))

    (package / "helper.py").write_text("def step(number): return number + 1")
    assert [result_and_cache_hits(), result_and_cache_hits()] == [(2, 0), (2, 1)]
    (package / "helper.py").write_text("def step(number): return number + 2")
    assert result_and_cache_hits() == (3, 0)
    assert len(list(cache.rglob("*.nbc"))) == 1
