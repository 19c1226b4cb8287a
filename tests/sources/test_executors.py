import multiprocessing
import os
import signal
import weakref
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamcm import InputError, evaluate
from streamcm.counting.table import Table

SETTINGS = {"true": "t", "pred": "p", "time": "ts", "window": "1h", "by": "c", "keep": "10h"}
FILES, ROWS = 64, 200


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path, random = tmp_path_factory.mktemp("logs"), np.random.default_rng(0)
    for number in range(FILES):
        t, p, c = random.integers(number % 5 + 1, size=(3, ROWS))
        ts = 1_700_000_000 + random.integers(30 * 3600, size=ROWS)
        pq.write_table(pa.table({"t": t, "p": p, "c": c, "ts": ts}), path / f"{number}.parquet")
    return path


def assert_as_on_threads(monitor, folder):
    assert monitor.tally == {"received": FILES * ROWS, "counted": FILES * ROWS}
    assert monitor.results() == evaluate(folder, **SETTINGS).results()


def test_processes_give_the_same_table_and_messages(folder, tmp_path):
    (bad := tmp_path / "bad.csv").write_text("t,p,c,ts\n1,1,1,soon\n")
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert_as_on_threads(evaluate(folder, executor=pool, **SETTINGS), folder)
        with pytest.raises(InputError, match=r"bad\.csv, row 2, column 'ts'"):
            evaluate([folder, bad], executor=pool, **SETTINGS)


def test_a_killed_dask_worker_changes_nothing(folder):
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )
    with cluster, distributed.Client(cluster) as client:
        survivors = list(client.run(os.getpid).values())

        def kill_one(size, total):
            if len(survivors) == 2:
                os.kill(survivors.pop(), getattr(signal, "SIGKILL", signal.SIGTERM))

        monitor = evaluate(folder, executor=client, progress=kill_one, **SETTINGS)
    assert len(survivors) == 1
    assert_as_on_threads(monitor, folder)


def test_the_driver_holds_few_partials_at_once(folder, monkeypatch):
    alive, held, start = weakref.WeakSet(), [], Table.__init__

    def noted(self, settings):
        start(self, settings)
        alive.add(self)

    with monkeypatch.context() as patch, ThreadPoolExecutor(2) as pool:
        patch.setattr("streamcm.sources.evaluate._LARGEST_TASK", 50_000)
        patch.setattr(Table, "__init__", noted)
        monitor = evaluate(
            folder, executor=pool, progress=lambda *_: held.append(len(alive)), **SETTINGS
        )
    assert len(held) == FILES
    assert max(held) <= 16
    assert_as_on_threads(monitor, folder)
