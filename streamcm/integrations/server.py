"""A small read-only web server: the report, the Prometheus series and a health check."""

from __future__ import annotations

import ipaddress
import math
import re
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterable
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, Generic, Self, TypeVar

from streamcm.errors import InputError, shown

T = TypeVar("T")

DEFAULT_ADDRESS = "127.0.0.1:9723"
_REST_FOR_WORK = 30  # so that each cached thing takes about 3% of the time at most
_LONGEST_FAILURE = 5.0  # seconds for which one is repeated, however long it took to come
_MOST_CONNECTIONS = 64
_ADDRESS = re.compile(r"(?:\[(?P<six>[^\]]+)\]|(?P<host>[^:\[\]]*))(?::(?P<port>[0-9]{1,5}))?")
_TEXT = "text/plain; charset=utf-8"


class Cached(Generic[T]):
    """An answer, or a failure, that is made anew only after a rest that grows with its cost.

    `version` is quick, and is asked first. If it has changed, the rest is over.
    """

    def __init__(
        self, make: Callable[[], T], shortest_rest: float, version: Callable[[], object] = tuple
    ) -> None:
        self._make, self._shortest_rest, self._version = make, shortest_rest, version
        self._due = self._last_cost = 0.0
        self._lock = threading.Lock()
        self._made_of: object = None
        self._answer: T | Exception

    def __call__(self) -> T:
        version = self._version()
        with self._lock:
            if (started := time.monotonic()) >= self._due or version != self._made_of:
                longest_rest = math.inf
                try:
                    self._answer = self._make()
                except (InputError, OSError) as error:
                    self._answer, longest_rest = error, _LONGEST_FAILURE
                cost = time.monotonic() - started
                # One slow turn, as when something is first imported, says little of the next.
                rest = min(_REST_FOR_WORK * min(cost, self._last_cost), longest_rest)
                self._due = started + cost + max(self._shortest_rest, rest)
                self._last_cost, self._made_of = cost, version
            if isinstance(self._answer, Exception):
                raise self._answer.with_traceback(None)
            return self._answer


class Server(ThreadingTCPServer):
    """Serves in the background, inside `with`. What a function raises becomes a 503.

    `check` is called at each request, and gives the causes of what is amiss in a healthy server.
    """

    daemon_threads, block_on_close = True, False
    allow_reuse_address = sys.platform != "win32"
    request_queue_size = _MOST_CONNECTIONS

    def __init__(
        self,
        address: str,
        *,
        page: Callable[[], str],
        metrics: Callable[[], bytes],
        check: Callable[[], Iterable[str]],
    ) -> None:
        def health() -> bytes:
            return _encoded("".join(f"{line}\n" for line in ("ok", *check())))

        self.routes: dict[str, tuple[str, Callable[[], bytes]]] = {
            "/": ("text/html; charset=utf-8", Cached(lambda: _encoded(page()), 2.0)),
            "/metrics": ("text/plain; version=0.0.4; charset=utf-8", Cached(metrics, 0.5)),
            "/health": (_TEXT, health),
        }
        self.host, port = _host_and_port(address)
        self.address_family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        self._room = threading.Semaphore(_MOST_CONNECTIONS)
        try:
            super().__init__((self.host, port), _Handler)
        except (OSError, TypeError) as error:
            cause = getattr(error, "strerror", None) or error
            raise InputError(f"cannot listen on {shown(address)}: {cause}") from None

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"http://{host}:{self.server_address[1]}"

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def answers_to(self, header: str) -> bool:
        """A site can point its own name at loopback, and so read this through a browser."""
        if not _is_loopback(str(self.server_address[0])):
            return True
        match = _ADDRESS.fullmatch(header.strip().lower())
        host = match and (match["six"] or match["host"])
        return bool(host and (host in ("localhost", self.host.lower()) or _is_loopback(host)))

    def verify_request(self, request: object, client_address: object) -> bool:
        return self._room.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        except OSError:  # the viewer has gone
            pass
        finally:
            self._room.release()


class _Handler(BaseHTTPRequestHandler):
    server: Server
    server_version, sys_version, timeout = "streamcm", "", 10

    def do_GET(self) -> None:
        status, kind, body = self._answer()
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        if status == 503:
            self.send_header("Refresh", "5")  # a screen that was left on must come back by itself
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: object) -> None:
        """Standard error belongs to the command."""

    def _answer(self) -> tuple[int, str, bytes]:
        if not self.server.answers_to(self.headers.get("Host", "localhost")):
            return 403, _TEXT, b"On loopback, this answers only to localhost and its address.\n"
        if (route := self.server.routes.get(self.path.partition("?")[0])) is None:
            return 404, _TEXT, b"There are /, /metrics and /health.\n"
        try:
            return 200, route[0], route[1]()
        except (InputError, OSError) as error:
            return 503, _TEXT, _encoded(f"{error}\n")
        except Exception as error:  # damage shows as almost any error
            return 503, _TEXT, _encoded(f"the state cannot be read: {shown(error, 400)}\n")


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _host_and_port(address: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(f":{address}" if address.isdecimal() else address)
    if match is None or match["port"] is None or int(match["port"]) > 65_535:
        raise InputError(f"--listen takes HOST:PORT, as in {DEFAULT_ADDRESS}, not {shown(address)}")
    return match["six"] or match["host"] or "127.0.0.1", int(match["port"])


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
