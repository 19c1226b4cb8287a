"""`pytest benchmarks` ends with a table of every figure against its target. A miss fails.

With --update-docs, the table also replaces its rows in docs/performance.md.
"""

import gc
import math
import os
import platform
import time
from importlib.metadata import distributions
from pathlib import Path

import cpuinfo
import numpy as np
import pytest

_ROWS = pytest.StashKey[list]()
_HEADER = ("benchmark", "streamcm", "fastest peer", "ratio", "target", "")
_PAGE = Path(__file__).resolve().parents[1] / "docs" / "performance.md"
_FIGURES = "## Figures\n"
_LIBRARIES = (
    *("numpy", "pyarrow", "numba", "river", "scikit-learn", "scipy", "polars", "duckdb"),
    *("torchmetrics", "rapidstats", "confluent-kafka"),
)


def pytest_addoption(parser):
    parser.addoption("--update-docs", action="store_true", help="write docs/performance.md")


def _update_docs(rows):
    """Rows that were not run keep their figures."""
    method, _, old = _PAGE.read_text().partition(_FIGURES)
    lines = [line for line in old.splitlines() if line.startswith("| ")][2:]
    table = {line[2:].partition(" | ")[0]: line for line in lines}
    table |= {row[0]: f"| {' | '.join(row)} |" for row in rows}
    installed = {each.name.lower().replace("_", "-"): each.version for each in distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in _LIBRARIES if name in installed)
    machine = f"{cpuinfo.get_cpu_info()['brand_raw']}, {os.cpu_count()} cores, {platform.system()}"
    head = f"{machine}. Python {platform.python_version()}, {versions}."
    header = [f"| {' | '.join(_HEADER)} |", "| --- " * len(_HEADER) + "|"]
    _PAGE.write_text("\n".join([method + _FIGURES, head, "", *header, *table.values(), ""]))


def pytest_configure(config):
    config.stash[_ROWS] = []


def pytest_unconfigure(config):
    rows, terminal = (
        config.stash.get(_ROWS, None),
        config.pluginmanager.get_plugin("terminalreporter"),
    )
    if rows and config.getoption("--update-docs", False):
        _update_docs(rows)
    if rows and terminal:
        widths = [max(map(len, column)) for column in zip(_HEADER, *rows, strict=True)]
        terminal.write_line("")
        for row in (_HEADER, *rows):
            terminal.write_line("  ".join(map(str.ljust, row, widths)).rstrip())


def _duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


def _same_numbers(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-9)


def _report(config, cells, met):
    config.stash[_ROWS].append((*cells, {True: "met", False: "MISSED", None: ""}[met]))
    if met is False:
        pytest.fail("missed: " + ", ".join(filter(None, cells)), pytrace=False)


@pytest.fixture
def compare(benchmark, request):
    """compare(row, target, ours, {"peer": callable, ...}) times the same job done each way.

    Each callable does the whole job and returns its answer; `agree(ours, theirs)` asserts that
    two answers are the same. Times are shown for one of `per` units of work. `target` is the
    least ratio to the fastest peer, or None to only show it.

    The contenders take turns and each keeps its best time, so that noise meets all alike.
    """

    def run(row, target, ours, peers, *, per=1, rounds=9, agree=_same_numbers):
        best = dict.fromkeys([ours, *peers.values()], math.inf)

        def timed(job):
            start = time.perf_counter()
            job()
            best[job] = min(best[job], time.perf_counter() - start)

        def peers_turn():
            for peer in peers.values():
                timed(peer)

        answer = ours()
        for peer in peers.values():
            agree(answer, peer())
        gc.collect()
        benchmark.pedantic(lambda: timed(ours), setup=peers_turn, rounds=rounds)
        fastest = min(peers, key=lambda name: best[peers[name]])
        our_time, their_time = best[ours] / per, best[peers[fastest]] / per
        ratio = their_time / our_time
        benchmark.extra_info.update(row=row, peer=fastest, ratio=ratio, target=target)
        times = _duration(our_time), f"{_duration(their_time)} {fastest}"
        cells = row, *times, f"{ratio:.2f}x", "" if target is None else f"{target:g}x"
        _report(request.config, cells, None if target is None else ratio >= target)
        return ratio

    return run


@pytest.fixture
def figure(request):
    """figure(row, value, "MB", at_most=600) reports a measurement against its limit, if any."""

    def report(row, value, unit, *, at_most=None, at_least=None):
        limit, met = "", None
        if at_most is not None:
            limit, met = f"<= {at_most:g} {unit}", bool(value <= at_most)
        elif at_least is not None:
            limit, met = f">= {at_least:g} {unit}", bool(value >= at_least)
        _report(request.config, (row, f"{value:,.4g} {unit}", "", "", limit), met)

    return report
