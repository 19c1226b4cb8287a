"""Each stated limit refuses clearly, under a cap on memory and time; disks fill, pipes close."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from streamcm import ConfusionMatrix, Decay, InputError, Last, ScoreHistogram, load
from streamcm.codec import container

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits and devices")

CAPPED = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (1536 << 20,) * 2)
import numpy as np, pyarrow as pa, streamcm
from streamcm import *
ids = np.arange(10_000_000, dtype=np.int32)
zeros = np.zeros(len(ids), np.int8)

def endless(name, start):
    with pa.output_stream(name) as file:
        file.write(start)
        for _ in range(128):
            file.write(b"x" * 2**24)
    return name

try:
    {}
except InputError as error:
    print(error)
"""
# Threads and Arrow's own allocator reserve memory that they never use, which the cap would count.
FRUGAL = {
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "2",
    "STREAMCM_THREADS": "2",
    "STREAMCM_KERNELS": "auto",
}
EVALUATE = [sys.executable, "-m", "streamcm", "evaluate", "--true", "a", "--pred", "b"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("events.csv").write_text("a,b,s\n" + "".join(f"1,{i % 2},{i}\n" for i in range(9000)))


def refusal(code):
    command = [sys.executable, "-c", CAPPED.format(code)]
    done = subprocess.run(command, env=os.environ | FRUGAL, capture_output=True, timeout=60)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


PAST_A_LIMIT = {
    "ids as classes": (
        "ConfusionMatrix().update_many(pa.array(ids).cast('string'), zeros)",
        "more classes than the limit of 1,000,000",
    ),
    "scores as classes": (
        "ConfusionMatrix().update_many(ids / 3, zeros)",
        "not a whole number",
    ),
    "ids as slices": (
        "Monitor(true='a', pred='a', by='id').update_many({'a': zeros, 'id': ids})",
        "more than 50,000 slices, and the column 'id'",
    ),
    "declared": ("ConfusionMatrix(labels=range(10**9))", "limit of 1,000,000"),
    "label": ("ConfusionMatrix().update('x' * 10**8, 'x')", "limit of 10,000 characters"),
    "number": ("ConfusionMatrix().update(10**5000, 1)", "must fit in 64 bits"),
    "dense matrix": ("ConfusionMatrix(labels=range(100_000)).to_numpy()", "limit of 20,000"),
    "sliding span": ("Sliding('1000d', every='1us')", "the limit is 10,000"),
    "CSV line": (
        r"evaluate(endless('e.csv.zst', b'a,b\n1,1\n'), true='a', pred='b')",
        "row 3: the line is longer than 64 MB",
    ),
    "JSON line": (
        "evaluate(endless('e.jsonl.zst', b'{'), true='a', pred='b')",
        "row 1: the line is longer than 64 MB",
    ),
}


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_input_past_a_limit_is_refused_in_bounded_memory(name):
    code, message = PAST_A_LIMIT[name]
    assert message in refusal(code)


def test_deeply_nested_json_is_refused():
    Path("e.jsonl").write_text('{"a":1}\n{"a":1,"b":' + "[" * 10**6 + "]" * 10**6 + "}\n")
    assert "row 2: the JSON is nested" in refusal("evaluate('e.jsonl', true='a', pred='a')")


def test_a_message_past_the_limit_is_refused():
    pytest.importorskip("confluent_kafka")
    code = "from streamcm.sources.kafka.decoded import unreadable; print(unreadable(bytes(2**29)))"
    assert "larger than 256 MB" in refusal(code)


@pytest.mark.parametrize("kind", [ConfusionMatrix, ScoreHistogram])
def test_a_huge_last_n_takes_memory_only_for_its_events(kind):
    state = kind(window=Last(10**30))
    state.update_many([0, 1, 1], [0, 1, 0])
    state.save("last.scm")
    assert refusal("print(load('last.scm').n)") == "3\n"


def saved_parts():
    matrix = ConfusionMatrix()
    matrix.update("a", "b", w=2.0)
    return container.unpack(matrix.to_bytes())


def test_a_saved_state_with_compressed_columns_is_refused_unread(monkeypatch):
    kind, details, columns = saved_parts()
    columns = {name: column.take(np.zeros(10**6, int)) for name, column in columns.items()}
    options, new_file = pa.ipc.IpcWriteOptions(compression="zstd"), pa.ipc.new_file
    monkeypatch.setattr(pa.ipc, "new_file", lambda *given: new_file(*given, options=options))
    data = container.pack(container.Contents(kind, details, columns))
    assert len(data) < 10**6
    with pytest.raises(InputError, match="compressed"):
        load(data)


def test_a_saved_state_that_declares_classes_without_holding_them_is_refused():
    contents, classes = saved_parts(), pa.Array.from_buffers(pa.null(), 2**31 - 1, [None])
    contents.columns["true"] = pa.DictionaryArray.from_arrays([0], classes)
    Path("s.scm").write_bytes(container.pack(contents))
    assert "true holds null" in refusal("load('s.scm')")


def test_a_saved_weight_that_would_overflow_is_refused_but_the_heaviest_is_not():
    contents = saved_parts()
    contents.columns["weight"] = pa.array([1e200])
    with pytest.raises(InputError, match="impossibly large"):
        load(container.pack(contents))
    scores = ScoreHistogram(window=Decay(1))
    for _ in range(65):  # just short of rescaling, where stored weights are largest
        scores.update(1, 0.0, w=1e100)
    assert load(scores.to_bytes()).log_loss() == scores.log_loss()


def evaluated(*flags, shell='exec "$@"', **environment):
    command = ["bash", "-c", shell, "bash", *EVALUATE, "events.csv", *flags]
    env = os.environ | environment
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)


def test_a_closed_pipe_ends_the_command_quietly():
    done = evaluated("--by", "s", shell='"$@" | head -1')
    assert (done.stdout.split()[:2], done.stderr) == (["s", "n"], "")


@pytest.mark.parametrize("flag", ["--save", "-o"])
def test_a_full_disk_is_named_and_the_old_file_stays(flag):
    done = evaluated(flag, "/dev/full")
    assert (done.returncode, done.stderr) == (2, "Error: /dev/full: No space left on device\n")
    Path("old").write_text("as it was")
    done = evaluated("--by", "s", flag, "old", shell='ulimit -f 64; exec "$@"')
    assert (done.returncode, done.stderr) == (2, "Error: old: File too large\n")
    assert Path("old").read_text() == "as it was"
    assert sorted(os.listdir()) == ["events.csv", "old"]


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_standard_output_on_a_full_disk_is_an_error(unbuffered):
    for flags, shell in [([], '"$@" > /dev/full'), (["--by", "s"], 'ulimit -f 64; "$@" > out')]:
        done = evaluated(*flags, shell=shell, PYTHONUNBUFFERED=unbuffered)
        assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)


def test_output_to_a_descriptor_keeps_the_log_that_it_is_appended_to():
    Path("log").write_text("yesterday\n")
    evaluated("--metric", "accuracy", "-o", "/dev/stdout", shell='"$@" >> log')
    assert Path("log").read_text().split() == ["yesterday", "n", "accuracy", "9,000", "0.5000"]


def test_kernels_run_where_their_cache_is_on_a_full_disk():
    cache = {"NUMBA_CACHE_DIR": "cache", "STREAMCM_KERNELS": "compile"}
    done = evaluated("--metric", "accuracy", shell='ulimit -f 1; exec "$@"', **cache)
    assert done.stdout.split()[-1:] == ["0.5000"], done.stderr


def test_ctrl_c_during_a_run_leaves_no_traceback_and_no_file():
    def listen():  # a job in the background inherits deafness to it
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "preexec_fn": listen}
    with subprocess.Popen([*EVALUATE, "--save", "s.scm"], **pipes) as run:
        run.stdin.write(b"a,b\n" + b"1,0\n" * 3_000_000)  # returns once most has been read
        run.stdin.flush()
        run.send_signal(signal.SIGINT)
        assert run.communicate(timeout=60)[1].strip() == b"Aborted!"
    assert (run.returncode, os.listdir()) == (130, ["events.csv"])
