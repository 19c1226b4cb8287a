"""The command as a daemon or a scheduler may start it: with a standard stream closed."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from streamcm import Store, evaluate, load

pytestmark = pytest.mark.skipif(not shutil.which("bash"), reason="there is no bash here")

COLUMNS = "--true t --pred p"
PRINTING = [
    "--help",
    "--version",
    "demo",
    f"evaluate in.csv {COLUMNS}",
    f"evaluate in.csv {COLUMNS} --format parquet",
    "report in.scm",
    "tune in.csv --true t --score p",
    "rejected state.db --format json",
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text("t,p\n1,1\n1,0\n0,0\n,1\n")
    evaluate("in.csv", true="t", pred="p").save("in.scm")
    Store("state.db", true="t", pred="p").close()


def run(line, program=("-m", "streamcm")):
    command = ["bash", "-c", f'exec "$@" {line}', "bash", sys.executable, *program]
    environment = os.environ | {"PYTHONUNBUFFERED": ""}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize("line", PRINTING)
def test_results_with_nowhere_to_go_are_an_error(line):
    assert run(f"{line} >&-") == (2, "", "Error: standard output: it is closed\n")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full here")
@pytest.mark.parametrize("line", ["--help", "rejected state.db --format json"])
def test_a_full_disk_gives_one_message(line):
    assert run(f"{line} >/dev/full") == (2, "", "Error: [Errno 28] No space left on device\n")


def test_a_closed_output_is_not_reached_by_its_path():
    code, _, message = run("merge in.scm -o /dev/stdout >&-")
    assert (code, message) == (2, "Error: /dev/stdout: Bad file descriptor\n")


@pytest.mark.parametrize(
    "line", [f"evaluate {COLUMNS}", f"evaluate - {COLUMNS}", "tune --true t --score p"]
)
def test_a_closed_input_is_empty(line):
    assert run(f"{line} <&-") == (2, "", "Error: standard input is empty\n")


def test_a_closed_input_is_empty_for_a_program_too():
    program = "-c", "import streamcm; streamcm.evaluate('-', true='t', pred='p')"
    assert run("<&-", program)[2].endswith("InputError: standard input is empty\n")


def test_messages_with_nowhere_to_go_stay_out_of_the_results():
    code, results, _ = run(f"evaluate in.csv {COLUMNS} --format json 2>&-")
    assert (code, json.loads(results)["matrix"]) == (0, [[1, 0], [1, 1]])
    assert run(f"evaluate absent.csv {COLUMNS} 2>&-") == (2, "", "")
    assert run("evaluate --no-such-flag 2>&-") == (2, "", "")


def test_a_run_between_files_needs_no_stream():
    assert run(f"evaluate in.csv {COLUMNS} -o out.json --save s.scm <&- >&- 2>&-")[0] == 0
    assert json.loads(Path("out.json").read_text())["matrix"] == [[1, 0], [1, 1]]
    assert load("s.scm").tally["counted"] == 3
