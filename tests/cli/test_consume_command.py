import json
import signal
import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from streamcm import Store
from streamcm.cli.config import config_option, section
from streamcm.cli.main import main

pytest_plugins = ["tests.brokers"]

EVENTS = [
    {"label": true, "guess": guess, "ts": "2026-03-01T09:30:00Z", "shop": "a"}
    for true, guess in zip("0101100111", "0101010011", strict=True)
]


@pytest.fixture
def flags(broker, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in broker.quick.items():
        monkeypatch.setenv("STREAMCM_KAFKA_" + name.upper().replace(".", "_"), str(value))
    return ["--brokers", broker.address, "--state", "s.db", "--true", "label", "--pred", "guess"]


def run(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def test_a_backfill_prints_results_and_its_poison_can_be_listed(broker, flags):
    topic = broker.topic()
    broker.send(topic, [*EVENTS, b"\x1b[2J\xff", None])
    done = run("consume", *flags, "--topic", topic, "--until-end", "--format", "json")
    assert done.exit_code == 0
    results = json.loads(done.stdout)
    assert results["matrix"] == [[3, 1], [2, 4]]
    assert results["tally"] == {"received": 12, "counted": 10, "bad_row": 2}
    rows = json.loads(run("rejected", "s.db", "--format", "json").stdout)["rows"]
    assert [(row["partition"], row["offset"], row["payload_base64"]) for row in rows] == [
        (0, 10, "G1sySv8="),
        (0, 11, None),
    ]
    table = run("rejected", "s.db", "--limit", "2").stdout
    assert "tombstone" in table
    assert "\x1b" not in table
    assert "newest 1" in run("rejected", "s.db", "--limit", "1").stderr


def test_one_file_holds_every_flag_and_the_command_line_comes_first(broker, flags, tmp_path):
    topic = broker.topic()
    broker.send(topic, EVENTS)
    (tmp_path / "c.toml").write_text(
        f"""
        brokers = ["{broker.address}"]
        topic = "{topic}"
        state = "s.db"
        true = "label"
        pred = "overruled"
        labels = [0, 1]
        by = "shop"
        time = "ts"
        window = "1h"
        no-slices = true  # a flag of report
        [consume]
        until_end = true
        metric = ["recall", "tp"]
        format = "csv"
        [kafka]
        client.id = "from-a-file"
        """
    )
    done = run("consume", "--config", "c.toml", "--pred", "guess")
    header, row = done.stdout.splitlines()
    assert header.endswith("shop,n,recall,tp")
    assert row.endswith(f"a,10,{2 / 3},4")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("topik = 'a'", "no flag or section 'topik'"),
        ("[consume]\nlimit = 3", "no flag or section 'limit'"),
        ("topic = ['a', 'b']", "topic takes one value"),
        ("kafka = 'x'", "written as [kafka]"),
        ("[kafka]\nsasl.password = s3cr3t", "not valid TOML"),
        ("topic = 't'\n[kafka]\nenable.auto.commit = true\nlinger.ms = 'x'", "Invalid value"),
    ],
)
def test_a_wrong_file_gets_one_message(flags, tmp_path, text, message):
    (tmp_path / "c.toml").write_text(text)
    done = run("consume", *flags, "--config", "c.toml")
    assert done.exit_code == 2
    assert message in done.stderr
    assert "s3cr3t" not in done.stderr


def test_any_command_can_take_the_file_and_its_sections(tmp_path):
    @click.command()
    @click.option("--size", type=int)
    @config_option
    def command(size):
        click.echo(json.dumps([size, section("alerts"), section("kafka")]))

    (tmp_path / "c.toml").write_text("size = 3\n[[alerts]]\nbelow = 0.5", encoding="utf-8-sig")
    done = CliRunner().invoke(command, ["--config", str(tmp_path / "c.toml")])
    assert json.loads(done.stdout) == [3, [{"below": 0.5}], {}]


def test_there_is_no_default_broker(flags):
    done = run("consume", *flags[2:], "--topic", "t")
    assert done.exit_code == 2
    assert "--brokers" in done.stderr


def test_the_status_shows_the_current_window_and_sigterm_saves(broker, flags, tmp_path):
    topic = broker.topic()
    broker.send(topic, EVENTS)
    command = [sys.executable, "-m", "streamcm", "consume", *flags, "--topic", topic]
    command += ["--time", "ts", "--window", "1h", "--metric", "accuracy"]
    with subprocess.Popen([*command, "--save-every", "600"], stderr=subprocess.PIPE) as worker:
        try:
            broker.send(topic, [b"poison"])
            assert b"cannot be counted" in worker.stderr.readline()
            assert Store("s.db").monitor().tally["received"] == 0
            worker.send_signal(signal.SIGTERM)
            status = worker.communicate(timeout=30)[1].decode()
        finally:
            worker.kill()
    assert worker.returncode == 0
    assert Store("s.db").monitor().tally["counted"] == 10
    assert "messages/s | lag 0 |" in status
    assert "2026-03-01 09:00:00: n 10, accuracy 0.7000" in status
