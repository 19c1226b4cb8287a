"""The kernel for usual lines gives what pyarrow would, or nothing."""

import random

import pyarrow as pa
import pytest
from pyarrow import csv

from streamcm.runtime import jit
from streamcm.sources.csv.splitting import split

USUAL = ["", "a", " ", "é", "12345678", "a long value of many words", '""', '"a,b;c"', "\\"]
UNUSUAL = ['"', '"a""b"', 'a"b', '"a"b', '"a\nb"', "\r", "\n", "\t", "\0", ",", "\ufeff"]


@pytest.mark.parametrize("mode", ["compile", "interpret"])
@pytest.mark.parametrize("separator", ",;\t")
def test_it_agrees_with_pyarrow(monkeypatch, mode, separator):
    monkeypatch.setattr(jit, "mode", mode)
    chance = random.Random(0)
    for _ in range(400):
        width, values = chance.randint(2, 4), chance.choice([USUAL, USUAL * 4 + UNUSUAL])
        data = "".join(
            separator.join(chance.choices(values, k=width)) + chance.choice(["\n", "\r\n"])
            for _ in range(chance.randint(1, 4))
        ).encode()
        wanted = sorted(chance.sample(range(width), chance.randint(1, width)))
        if (columns := split(data, separator.encode(), width, wanted)) is None:
            assert values is not USUAL
            continue
        names = list(map(str, range(width)))
        table = csv.read_csv(
            pa.py_buffer(data),
            csv.ReadOptions(column_names=names, use_threads=False),
            csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        assert [c.to_pylist() for c in columns] == [table[at].to_pylist() for at in wanted], data
