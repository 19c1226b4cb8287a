from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import pytest

from streamcm import InputError
from streamcm.integrations import server as module
from streamcm.integrations.server import DEFAULT_ADDRESS, Cached, Server
from tests.prometheus import fetch


def serving(address="127.0.0.1:0", **parts):
    return Server(address, **{"page": lambda: "<p>ü", "metrics": bytes, "check": str} | parts)


def test_three_paths_can_be_read_and_nothing_else_can_be_done():
    with serving(metrics=lambda: b"a 1\n") as server:
        answers = [fetch(server.url + path) for path in ("/", "/metrics", "/health")]
        assert answers == [(200, "<p>ü"), (200, "a 1\n"), (200, "ok\n")]
        assert fetch(server.url, "HEAD") == (200, "")
        assert fetch(server.url + "/pyproject.toml")[0] == 404
        assert fetch(server.url, "POST")[0] == 501


def test_on_loopback_another_sites_name_is_refused():
    with serving() as server:
        for host in ("localhost", "LOCALHOST:80", "127.0.0.1:1", "[::1]:9723"):
            assert fetch(server.url, Host=host)[0] == 200
        for host in ("example.com", "localhost.example.com:80", "127.0.0.1.example.com", ""):
            assert fetch(server.url, Host=host)[0] == 403


@pytest.mark.parametrize("address", ["0", ":0"])
def test_without_a_host_it_listens_on_loopback(address):
    with serving(address) as server:
        assert server.server_address[0] == DEFAULT_ADDRESS.partition(":")[0] == "127.0.0.1"


@pytest.mark.parametrize(
    "address", ["localhost", "", ":99999", "http://localhost:1", "::1:80", "²"]
)
def test_a_bad_address_is_named(address):
    with pytest.raises(InputError, match="HOST:PORT"):
        serving(address)


def test_a_port_in_use_is_named():
    with serving() as server, pytest.raises(InputError, match="cannot listen on"):
        serving(server.url.removeprefix("http://"))


def test_a_failure_is_a_503_that_passes():
    failures = [IndexError("past the end"), InputError("damaged")]

    def check():
        if failures:
            raise failures.pop()
        return ["one thing is amiss"]

    with serving(check=check) as server:
        assert fetch(server.url + "/health") == (503, "damaged\n")
        assert fetch(server.url + "/health") == (
            503,
            "the state cannot be read: IndexError('past the end')\n",
        )
        assert fetch(server.url + "/health") == (200, "ok\none thing is amiss\n")


def test_many_viewers_share_one_page():
    made = []
    with serving(page=lambda: made.append(1) or "page") as server, ThreadPoolExecutor(8) as pool:
        assert set(pool.map(fetch, [server.url] * 24)) == {(200, "page")}
    assert len(made) == 1


def test_however_often_it_is_asked_for_a_slow_answer_takes_little_of_the_time(monkeypatch):
    clock = SimpleNamespace(now=1.0, working=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(module, "time", clock)

    def work():
        clock.now, clock.working = clock.now + 2, clock.working + 2

    cached = Cached(work, 0.5)
    while clock.now < 3000:
        cached()
        clock.now += 0.1
    assert 0.02 < clock.working / clock.now < 0.04


def test_a_failure_that_was_slow_to_come_is_soon_tried_again(monkeypatch):
    clock = SimpleNamespace(now=1.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(module, "time", clock)

    def connect():
        if clock.now < 60:
            clock.now += 10
            raise OSError("timed out")

    cached = Cached(connect, 0.5)
    while clock.now < 75:
        with suppress(OSError):
            cached()
        clock.now += 1
    assert cached() is None
