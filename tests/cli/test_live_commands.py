import json
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner

from streamcm import ConfusionMatrix, Monitor, Store
from streamcm.cli.main import main
from streamcm.storage.sql import announcements
from tests.brokers import wait_until
from tests.prometheus import Scrape, fetch

pytest_plugins = ["tests.brokers"]

SETTINGS = {"true": "label", "pred": "guess", "time": "ts", "window": "1h", "by": "shop"}
FLOOR = '[[alerts]]\nrule = "floor"\nmetric = "accuracy"\nlimit = 0.7\nname = "low"\n'


class Command:
    def __init__(self, folder, number, arguments):
        self._out, self._err = folder / f"{number}.out", folder / f"{number}.err"
        command = [sys.executable, "-m", "streamcm", *arguments, "--listen", "127.0.0.1:0"]
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(command, cwd=folder, stdout=out, stderr=err)

    def get(self, path):
        first = wait_until(lambda: self._err.read_text().partition("\n")[0], 60)
        assert first.startswith("Serving on http://127.0.0.1:"), self._err.read_text()
        return fetch(first.split()[-1] + path)

    def sum(self, name, **labels):
        status, text = self.get("/metrics")
        return Scrape(text).sum(name, labels) if status == 200 else 0

    def lines(self):
        return [json.loads(line) for line in self._out.read_text().splitlines()]

    def stop(self):
        self.process.terminate()
        assert self.process.wait(30) == 0
        assert "Traceback" not in self._err.read_text()


@pytest.fixture
def start(tmp_path):
    started = []

    def command(*arguments):
        started.append(Command(tmp_path, len(started), arguments))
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


def test_a_saved_file_is_served_and_read_again_when_it_changes(start, tmp_path):
    matrix = ConfusionMatrix()
    matrix.update("<b>cat", "<b>cat")
    matrix.save(tmp_path / "m.scm")
    served = start("serve", "m.scm")
    assert served.sum("current_events", result="correct") == 1
    status, page = served.get("/")
    assert (status, "<html" in page, "<b>cat" in page) == (200, True, False)
    (tmp_path / "m.scm").write_text("damaged")
    wait_until(lambda: served.get("/health")[0] == 503)
    (matrix + matrix).save(tmp_path / "m.scm")
    wait_until(lambda: served.sum("current_events", result="correct") == 2)
    served.stop()


def test_a_store_is_served_with_its_alerts_and_left_unchanged(start, tmp_path):
    (tmp_path / "c.toml").write_text(FLOOR)
    with Store(tmp_path / "s.db", **SETTINGS) as store:
        (part := store.claim("0")).add(hours([5, 4, 3], 80))
        part.save()
    before = (tmp_path / "s.db").read_bytes()
    served = start("serve", "s.db", "--config", "c.toml")
    assert served.sum("events_total") == 600
    assert served.sum("alert_firing", alert="low", shop="b") == served.sum("alert_firing") == 1
    assert served.get("/")[0] == served.get("/health")[0] == 200
    served.stop()
    assert (tmp_path / "s.db").read_bytes() == before


def test_health_fails_on_a_stray_class_until_a_positive_is_given(start, broker, tmp_path):
    topic = broker.topic()
    broker.send(topic, hours([2], 0))
    (tmp_path / "c.toml").write_text(FLOOR.replace("accuracy", "recall"))
    counting = [f"--{name}={value}" for name, value in SETTINGS.items()]
    source = ["--brokers", broker.address, "--topic", topic, "--state", "s.db"]
    consuming = start("consume", *source, *counting, "--save-every=0.1", "--config=c.toml")
    wait_until(lambda: consuming.get("/health")[0] == 200)
    serving = start("serve", "s.db", "--metric=recall")
    assert serving.get("/health")[0] == 200
    broker.send(topic, [hours([2], 0)[0] | {"label": "unknown"}])
    wait_until(lambda: consuming.get("/health")[0] == serving.get("/health")[0] == 503)
    assert "unknown" in consuming.get("/health")[1]
    mended = start("serve", "s.db", "--metric=recall", "--config=c.toml", "--positive=1")
    assert mended.get("/health")[0] == mended.get("/")[0] == 200


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gone.scm"], "gone.scm"),
        (["m.scm", "--metric", "acuracy"], "acuracy"),
        (["m.scm", "--max-series", "5"], "at least 100"),
        (["m.scm", "--listen", "nowhere"], "HOST:PORT"),
        (["m.scm", "--config", "c.toml"], "windows"),
    ],
)
def test_a_mistake_is_told_before_anything_is_served(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Monitor(true="t", pred="p").save("m.scm")
    (tmp_path / "c.toml").write_text(FLOOR)
    done = CliRunner().invoke(main, ["serve", *arguments], catch_exceptions=False)
    assert (done.exit_code, message in done.stderr) == (2, True)


def consumer(broker, topic, folder, rules):
    settings = SETTINGS | {"brokers": broker.address, "topic": topic, "state": "s.db"}
    lines = [f"{name} = {json.dumps(value)}" for name, value in settings.items()]
    lines += ["save_every = 0.05", "[kafka]", *(f"{k} = {v}" for k, v in broker.quick.items())]
    (folder / "c.toml").write_text("\n".join([*lines, rules]))
    return "consume", "--config", "c.toml"


def test_workers_export_a_store_once_and_announce_an_incident_once(broker, start, tmp_path):
    topic = broker.topic(2)
    broker.send(topic, hours([30, 29], 0) + hours([28, 27], 80), key="id")
    arguments = consumer(broker, topic, tmp_path, FLOOR)
    workers = [start(*arguments), start(*arguments)]

    def total(name, **labels):
        return sum(w.sum(name, **labels) for w in workers if w.process.poll() is None)

    def said():
        return sorted((line["status"], line["incident"]) for w in workers for line in w.lines())

    wait_until(lambda: [w.sum("consumer_partitions") for w in workers] == [1, 1], 60)
    wait_until(lambda: said() and total("alert_firing", shop="b") == 1)
    wait_until(lambda: total("events_total") == 800)
    assert total("consumer_lag_messages") == 0
    assert [worker.get(path)[0] for worker in workers for path in ("/", "/health")] == [200] * 4
    [(status, incident)] = said()
    assert status == "firing"

    speaker = next(worker for worker in workers if worker.sum("events_total"))
    speaker.process.kill()
    speaker.process.wait()
    wait_until(lambda: total("events_total") == 800 and total("alert_firing") == 1, 60)
    for worker in workers:
        if worker is not speaker:
            worker.stop()
    workers.append(start(*arguments))
    wait_until(lambda: total("alert_firing") == 1, 60)
    broker.send(topic, hours(range(26, 14, -1), 0), key="id")
    wait_until(lambda: len(said()) > 1 and total("alert_firing") == 0)
    time.sleep(0.5)
    workers[-1].stop()
    assert said() == [("firing", incident), ("resolved", incident)]


def test_a_stream_that_stopped_is_silent_and_unsent_lines_are_not_lost(broker, start, tmp_path):
    topic = broker.topic()
    broker.send(topic, hours(range(20, 4, -1), 0))
    with Store(tmp_path / "s.db", **SETTINGS) as store:  # as a crash before printing leaves it
        announcements.replace_announced(store, announcements.announced(store), {}, ['{"old": 1}'])
    worker = start(*consumer(broker, topic, tmp_path, '[[alerts]]\nrule = "silence"'))
    old, *lines = wait_until(worker.lines, 60)
    assert old == {"old": 1}
    assert [(line["status"], line["slice"]["shop"]) for line in lines] == [
        ("firing", "a"),
        ("firing", "b"),
    ]
    worker.stop()
