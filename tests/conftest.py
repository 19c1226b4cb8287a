import math
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from streamcm.runtime import jit

settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("repeatable")


@pytest.fixture(params=["interpret", "compile", "cold"])
def kernels(request, monkeypatch):
    """Each way to run: the kernels' source, compiled, or as in a process that has done little."""
    monkeypatch.setattr(jit, "mode", "auto" if request.param == "cold" else request.param)
    if request.param == "cold":
        # Hide what other tests have compiled.
        hidden = property(lambda kernel: None)
        monkeypatch.setattr(jit.Kernel, "compiled", hidden)
        monkeypatch.setattr(jit, "_PATIENCE_WITH_NUMBA", math.inf)
    return request.param


@pytest.fixture
def save(tmp_path):
    def save(name, data):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return path

    return save


@pytest.fixture(scope="session")
def data_dir():
    """Real predictions, which are not part of the repository."""
    path = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not path.is_dir():
        pytest.skip("the real predictions are not in ../shared/data")
    return path
