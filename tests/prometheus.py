"""A real Prometheus on loopback, and ways to read what is served.

`prometheus` and `promtool` come from the folder that STREAMCM_PROMETHEUS_BIN names, or from PATH.
"""

import http.client
import json
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

EXAMPLES = Path(__file__).resolve().parents[1] / "examples" / "prometheus"


def program(name):
    found = shutil.which(name, path=os.environ.get("STREAMCM_PROMETHEUS_BIN"))
    if found is None:
        pytest.skip(f"{name} is neither on PATH nor in STREAMCM_PROMETHEUS_BIN")
    return found


def promtool(*arguments, given=None):
    command = [program("promtool"), *map(str, arguments)]
    done = subprocess.run(command, input=given, capture_output=True, check=False)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def fetch(url, method="GET", **headers):
    """The status and the text, straight from the server and through no proxy."""
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.hostname, parts.port, timeout=30)
    try:
        connection.request(method, f"{parts.path or '/'}?{parts.query}", headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def exposed(collector):
    registry = CollectorRegistry()
    registry.register(collector)
    return generate_latest(registry)


class Scrape:
    """What a text in Prometheus' format holds."""

    def __init__(self, source):
        text = source if isinstance(source, str) else exposed(source).decode()
        families = list(text_string_to_metric_families(text))
        self.types = {family.name: family.type for family in families}
        self.samples = [sample for family in families for sample in family.samples]
        self.values = {(s.name, frozenset(s.labels.items())): s.value for s in self.samples}
        assert len(self.values) == len(self.samples), "a series occurs twice"

    def sum(self, name, labels=None, **more):
        wanted = ((labels or {}) | more).items()
        name = f"streamcm_{name}"
        return sum(s.value for s in self.samples if s.name == name and wanted <= s.labels.items())


@contextmanager
def running(folder, jobs):
    """Prometheus with the example rules, scraping {job: URLs} often. Gives a function of PromQL."""
    config = {
        "global": {"scrape_interval": "250ms", "evaluation_interval": "250ms"},
        "rule_files": [str(EXAMPLES / "*_rules.yml")],
        "scrape_configs": [
            {"job_name": job, "static_configs": [{"targets": [urlsplit(u).netloc for u in urls]}]}
            for job, urls in jobs.items()
        ],
    }
    (folder / "prometheus.yml").write_text(json.dumps(config))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [
        program("prometheus"),
        f"--config.file={folder / 'prometheus.yml'}",
        f"--storage.tsdb.path={folder / 'data'}",
        f"--web.listen-address={address}",
        "--log.level=error",
    ]

    def query(expression):
        """Pairs of labels and a value; none while the server starts."""
        assert process.poll() is None, "Prometheus has stopped"
        try:
            status, text = fetch(
                f"http://{address}/api/v1/query?{urlencode({'query': expression})}"
            )
        except ConnectionError:
            return []
        assert status in (200, 503), text
        found = json.loads(text)["data"]["result"] if status == 200 else []
        return [(each["metric"], float(each["value"][1])) for each in found]

    with subprocess.Popen(command) as process:
        try:
            yield query
        finally:
            process.kill()
