import time

import pytest
from click.testing import CliRunner

from streamcm import ConfusionMatrix, Monitor, Store
from streamcm.cli.main import main
from streamcm.storage.sql import announcements
from tests.brokers import wait_until
from tests.serving import FLOOR, SETTINGS, consumer, hours

pytest_plugins = ["tests.brokers", "tests.serving"]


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
