"""The package as a user has it: a copy outside the repository, under the user's own settings."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import streamcm

ROOT = Path(__file__).resolve().parents[1]

COUNTING = """
import json, os, sys
import streamcm
from streamcm.runtime.jit import Kernel

monitor = streamcm.evaluate("in.jsonl", true="t", pred="p", time="ts", window="1h")
modules = [module for name, module in sys.modules.items() if name.startswith("streamcm.")]
kernels = [k for module in modules for k in vars(module).values() if isinstance(k, Kernel)]
print(json.dumps({
    "package": streamcm.__file__,
    "is_writable": any(os.access(folder, os.W_OK) for folder in [".", *streamcm.__path__]),
    "caches": [kernel.compiled.stats.cache_path for kernel in kernels if kernel.compiled],
    "accuracy": monitor.results(["accuracy"])["accuracy"].to_pylist(),
}))
"""


@pytest.fixture
def site(tmp_path):
    folder = tmp_path / "site"
    shutil.copytree(
        ROOT / "streamcm", folder / "streamcm", ignore=shutil.ignore_patterns("__pycache__")
    )
    return folder


@pytest.mark.skipif(os.name != "posix", reason="this needs POSIX permissions")
def test_kernels_compile_in_a_read_only_install_with_no_folder_for_a_cache(site):
    # Permissions bind root only once it has given up its capabilities.
    as_a_user = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    if as_a_user and not shutil.which("setpriv"):
        pytest.skip("as root, this needs setpriv")
    rows = [("09", "cat"), ("09", "dog"), ("10", "cat")]
    events = [{"ts": f"2026-01-01T{hour}:30:00Z", "t": "cat", "p": guess} for hour, guess in rows]
    (site / "in.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    environment = dict.fromkeys(["HOME", "TMPDIR", "PYTHONPATH"], str(site))
    environment |= {"PATH": os.environ["PATH"], "STREAMCM_KERNELS": "compile"}
    subprocess.run(["chmod", "-R", "a-w", site], check=True)
    try:
        command = [*as_a_user, sys.executable, "-c", COUNTING]
        done = subprocess.run(command, cwd=site, env=environment, capture_output=True, text=True)
    finally:
        subprocess.run(["chmod", "-R", "u+w", site], check=True)
    assert (done.returncode, done.stderr) == (0, "")
    found = json.loads(done.stdout)
    assert (Path(found["package"]).parents[1], found["is_writable"]) == (site, False)
    assert set(found["caches"]) == {None}
    assert found["accuracy"] == [0.5, 1]


def documented_imports():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.py")]
    for page in pages:
        for line in re.findall(r"^from streamcm.*", page.read_text(encoding="utf-8"), re.M):
            (statement,) = ast.parse(line).body
            yield from ((statement.module, each.name) for each in statement.names)


def test_every_public_name_has_its_type_under_strict_mypy(site, tmp_path):
    pytest.importorskip("mypy")
    names = {*documented_imports(), *(("streamcm", name) for name in streamcm._HOMES)}
    names |= {("streamcm.storage.sql.errors", name) for name in ("Fenced", "StoreError")}
    lines = [f"from {module} import {name}; reveal_type({name})" for module, name in sorted(names)]
    (tmp_path / "program.py").write_text("\n".join([*lines, "from streamcm import Stor", ""]))
    # On the interpreter's path, mypy takes it for an installed package, which needs py.typed.
    environment = os.environ | {"PYTHONPATH": str(site)}
    command = [sys.executable, "-m", "mypy", "--strict", "--config-file=", "program.py"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    (error,) = re.findall("error: (.*)", done.stdout)
    assert 'has no attribute "Stor"' in error
    types = re.findall('Revealed type is "(.*)"', done.stdout)
    assert len(types) == len(names)
    assert "Any" not in types
