"""A real PostgreSQL server for the tests, on a socket in a temporary folder.

A test module imports the fixtures that it uses, and `postgres` with them.
"""

import glob
import itertools
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest


class Postgres:
    def __init__(self, programs):
        self._programs, self._names = programs, itertools.count()
        # A socket's path must be short, and the server's user must be able to reach it.
        self.folder = Path(tempfile.mkdtemp(prefix="pg", dir="/tmp"))
        self._user = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
        if self._user:
            shutil.chown(self.folder, self._user)

    def create(self):
        self._run("initdb", "--username=test", "--auth=trust", "--no-sync", "-EUTF8", "--no-locale")

    def standby(self):
        """Another server, stopped, that will follow this one from its present state."""
        other = Postgres(self._programs)
        source = f"--host={self.folder}", "--username=test", "--checkpoint=fast", "--no-sync"
        other._run("pg_basebackup", *source, "--write-recovery-conf")
        return other

    def promote(self):
        self._run("pg_ctl", "promote", "--wait")

    def start(self):
        options = f"-c listen_addresses='' -k {self.folder} -c fsync=off"
        self._run("pg_ctl", "start", "--wait", "--log", self.folder / "log", "-o", options)

    def stop(self):
        """As a crash would: sessions are cut off, and the next start must recover."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def restart(self):
        self.stop()
        self.start()

    def new_database(self):
        """The URL of an empty database."""
        import psycopg

        name = f"test{next(self._names)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def remove(self):
        if (self.folder / "data" / "postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self.folder)

    def _url(self, database):
        return f"postgresql://test@/{database}?host={self.folder}"

    def _run(self, program, *arguments):
        command = [self._programs / program, *arguments, "-D", self.folder / "data"]
        done = subprocess.run(
            command, user=self._user, cwd=self.folder, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stdout + done.stderr


@contextmanager
def new_server():
    pytest.importorskip("psycopg")
    found = [shutil.which("initdb"), *sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"))]
    if not any(found):
        pytest.skip("no PostgreSQL server is installed: initdb was not found")
    server = Postgres(Path(next(filter(None, found))).resolve().parent)
    try:
        server.create()
        server.start()
        yield server
    finally:
        server.remove()


@pytest.fixture(scope="session")
def postgres():
    with new_server() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_database()


@pytest.fixture(params=["sqlite", "postgresql"])
def new_location(request, tmp_path):
    """Gives a place for one more store, in each kind of database."""
    if request.param == "postgresql":
        return request.getfixturevalue("postgres").new_database
    numbers = itertools.count()
    return lambda: str(tmp_path / f"store{next(numbers)}.db")
