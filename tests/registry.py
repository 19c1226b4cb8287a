"""A small Schema Registry on loopback.

Tests import this module before pytest loads its fixtures, hence PYTEST_DONT_REWRITE.
"""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

LOGIN = "reader:s3cr3t-word"


class Registry(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.schemas.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.answer(200, {"id": len(self.server.schemas)})

    def do_GET(self):
        url = urlsplit(self.path)
        number = int(url.path.removeprefix("/schemas/ids/"))
        # As Confluent's does, it looks for the subject in other contexts before the default one.
        subject = dict(parse_qsl(url.query)).get("subject")
        schemas = self.server.in_other_contexts.get(subject, self.server.schemas)
        if self.headers["Authorization"] != f"Basic {base64.b64encode(LOGIN.encode()).decode()}":
            self.answer(401, {"error_code": 401, "message": "Unauthorized"})
        elif 0 < number <= len(schemas):
            self.answer(200, schemas[number - 1])
        else:
            self.answer(404, {"error_code": 40403, "message": "Schema not found"})

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def registry():
    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        server.schemas, server.in_other_contexts = [], {}
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        server.address = f"127.0.0.1:{server.server_port}"
        yield server
        server.shutdown()
