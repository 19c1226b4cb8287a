"""`serve` and `consume --listen` as processes, on loopback.

Tests import this module before pytest loads its fixtures, hence PYTEST_DONT_REWRITE.
"""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from tests.brokers import wait_until
from tests.prometheus import Scrape, fetch

SETTINGS = {"true": "label", "pred": "guess", "time": "ts", "window": "1h", "by": "shop"}
FLOOR = '[[alerts]]\nrule = "floor"\nmetric = "accuracy"\nlimit = 0.7\nname = "low"\n'


class Command:
    def __init__(self, folder, number, arguments, program):
        self._out, self._err = folder / f"{number}.out", folder / f"{number}.err"
        command = [sys.executable, *program, *arguments, "--listen", "127.0.0.1:0"]
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(command, cwd=folder, stdout=out, stderr=err)

    def get(self, path):
        first = wait_until(lambda: self._err.read_text().partition("\n")[0], 60)
        assert first.startswith("Serving on http://127.0.0.1:"), self._err.read_text()
        return fetch(first.split()[-1] + path)

    def sum(self, name, **labels):
        status, text = self.get("/metrics")
        return Scrape(text).sum(name, labels) if status == 200 else 0

    def said(self):
        return self._err.read_text()

    def lines(self):
        return [json.loads(line) for line in self._out.read_text().splitlines()]

    def stop(self):
        self.process.terminate()
        assert self.process.wait(30) == 0
        assert "Traceback" not in self._err.read_text()


@pytest.fixture
def start(tmp_path):
    started = []

    def command(*arguments, program=("-m", "streamcm")):
        started.append(Command(tmp_path, len(started), arguments, program))
        return started[-1]

    yield command
    for each in started:
        each.process.kill()
        each.process.wait()


def hours(ago, errors):
    """100 events an hour in each of two shops, of which `errors` are wrong in shop b."""
    return [
        {
            "id": number,
            "label": number % 2,
            "guess": number % 2 ^ (shop == "b" and number < errors),
            "shop": shop,
            "ts": (datetime.now(UTC) - timedelta(hours=hour)).isoformat(),
        }
        for hour in ago
        for shop in "ab"
        for number in range(100)
    ]


def consumer(broker, topic, folder, rules):
    settings = SETTINGS | {"brokers": broker.address, "topic": topic, "state": "s.db"}
    lines = [f"{name} = {json.dumps(value)}" for name, value in settings.items()]
    lines += ["save_every = 0.05", "[kafka]", *(f"{k} = {v}" for k, v in broker.quick.items())]
    (folder / "c.toml").write_text("\n".join([*lines, rules]))
    return "consume", "--config", "c.toml"
