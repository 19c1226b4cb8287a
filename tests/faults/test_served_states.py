"""A served store that is damaged, and a question that its classes no longer suit."""

import os
import sqlite3
import time
from contextlib import closing

import pytest

from streamcm import Store
from tests.brokers import wait_until
from tests.serving import FLOOR, SETTINGS, consumer, hours

pytest_plugins = ["tests.brokers", "tests.serving"]

ON_RECALL = FLOOR.replace("accuracy", "recall").replace("low", "missed")


def saved(path, rows):
    with Store(path, **SETTINGS) as store:
        (part := store.claim("0")).add(rows)
        part.save()
    return path


def of_a_third_class(ago):
    return [row | {"label": 2, "guess": 2} for row in hours(ago, 0)]


def overwritten(path):
    with closing(sqlite3.connect(path)) as database:
        question = "SELECT rootpage FROM sqlite_master WHERE name = 'streamcm_blocks'"
        (page,) = database.execute(question).fetchone()
    with path.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(bytes(4096))


def another(path):
    return saved(path.with_name("other.db"), hours([1], 0)[::-1])


DAMAGE = {
    "cut short": lambda path: os.truncate(path, 4096),
    "overwritten": overwritten,
    "deleted": os.unlink,
    "replaced": lambda path: another(path).replace(path),
    "copied over": lambda path: path.write_bytes(another(path).read_bytes()),
}
# Each read takes as long as that of a large store, and so the server rests long between them.
SLOW_TO_READ = """
import time
from streamcm import Store
from streamcm.cli.main import main
read = Store.monitor
Store.monitor = lambda store: time.sleep(0.7) or read(store)
main()
"""


@pytest.mark.parametrize("damage", DAMAGE)
def test_health_soon_tells_of_a_damaged_store(start, tmp_path, damage):
    path = saved(tmp_path / "s.db", hours([3, 2], 0))
    served = start("serve", "s.db", program=["-c", SLOW_TO_READ])
    for _ in range(2):
        assert served.get("/health") == (200, "ok\n")
        time.sleep(0.6)
    DAMAGE[damage](path)
    wait_until(lambda: served.get("/health")[0] == 503, 10)
    assert "s.db" in served.get("/health")[1]
    served.stop()


@pytest.mark.parametrize("damage", ["cut short", "deleted"])
def test_a_consumers_health_tells_of_its_damaged_store(broker, start, tmp_path, damage):
    path = saved(tmp_path / "s.db", hours([3, 2], 0))
    worker = start(*consumer(broker, broker.topic(), tmp_path, ""))
    wait_until(lambda: worker.get("/health")[0] == 200 and worker.sum("events_total"), 60)
    DAMAGE[damage](path)
    wait_until(lambda: worker.get("/health")[0] == 503, 10)
    assert "s.db" in worker.get("/health")[1]


def test_a_metric_and_a_rule_that_lose_their_class_spare_the_rest(start, tmp_path):
    (tmp_path / "c.toml").write_text(FLOOR + ON_RECALL)
    path = saved(tmp_path / "s.db", hours([6, 5, 4, 3], 80))
    arguments = "serve", "s.db", "--metric=recall", "--metric=mcc", "--config=c.toml"
    served = start(*arguments)
    assert served.get("/health") == (200, "ok\n")
    assert served.sum("alert_firing") == 2
    saved(path, of_a_third_class([3]))
    wait_until(lambda: served.sum("alert_firing") < 2)
    for server in (served, start(*arguments)):
        assert server.sum("alert_firing", alert="low") == server.sum("readable") == 1
        assert server.sum("alert_unjudged", alert="missed") == server.sum("alert_unjudged") == 1
        for status, text in map(server.get, ["/health", "/"]):
            assert status == 200
            assert "the alert 'missed' cannot be judged: recall is about one class" in text
        assert '"metrics":["mcc"]' in text
    mended = start(*arguments, "--positive=1")
    assert mended.get("/health") == (200, "ok\n")


def test_a_consumer_announces_its_other_rules_and_withdraws_nothing(broker, start, tmp_path):
    topic = broker.topic()
    broker.send(topic, hours([9, 8, 7], 80))
    worker = start(*consumer(broker, topic, tmp_path, FLOOR + ON_RECALL), "--metric=recall")

    def said():
        return sorted((line["status"], line.get("alert")) for line in worker.lines())

    wait_until(lambda: len(said()) == 2, 60)
    broker.send(topic, of_a_third_class([6]))
    wait_until(lambda: "the alert 'missed' cannot be judged" in worker.said())
    broker.send(topic, hours([5, 4, 3, 2], 0))
    wait_until(lambda: len(said()) > 2)
    assert worker.get("/health")[0] == worker.get("/")[0] == 200
    worker.stop()
    assert said() == [("firing", "low"), ("firing", "missed"), ("resolved", "low")]
