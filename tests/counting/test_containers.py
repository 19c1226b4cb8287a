"""Every container and type gives the counts that its plain values give."""

import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from streamcm import ConfusionMatrix, InputError
from streamcm.counting.codes import encoder, interning
from streamcm.counting.direct import integer_pairs


def cells(cm):
    return {(row["true"], row["predicted"]): row["count"] for row in cm.to_arrow().to_pylist()}


def check(true, predicted, wrap, **settings):
    cm = ConfusionMatrix(**settings)
    for _ in range(2):  # the second batch meets known values
        cm.update_many(wrap(true), wrap(predicted))
    pairs = [pair for pair in zip(true, predicted, strict=True) if None not in pair]
    assert cells(cm) == Counter(pairs * 2)


def drawn(values, rows=70):
    picks = np.random.default_rng(0).integers(len(values), size=(2, rows))
    return [[values[pick] for pick in column] for column in picks]


WITH_NULLS = {
    "tuple": tuple,
    "iterator": iter,
    "object": lambda v: np.array(v, object),
    "masked": lambda v: np.ma.array(
        [max(filter(None, v)) if x is None else x for x in v], mask=[x is None for x in v]
    ),
    "arrow": pa.array,
    "sliced": lambda v: pa.array(v[:11] + v)[11:],
    "chunked": lambda v: pa.chunked_array([pa.array(v)[a:b] for a, b in [(0, 3), (3, 3), (3, 99)]]),
    "dictionary": lambda v: pa.array(v[:3] + v).dictionary_encode()[3:],
    "null in dictionary": lambda v: pa.array(v).dictionary_encode("encode"),
    "pandas": lambda v: pd.Series(v, index=range(len(v), 0, -1)),
    "pandas nullable": lambda v: pd.Series(v).convert_dtypes(),
    "pandas categories": lambda v: pd.Series(v, dtype="category"),
    "pandas index": pd.Index,
    "pandas frame": lambda v: pd.DataFrame({"y": v}),
    "polars": pl.Series,
    "polars frame": lambda v: pl.DataFrame({"y": v}),
}
TEXT = {
    "unicode": np.array,
    "strided": lambda v: np.repeat(v, 2)[::2],
    "bytes": lambda v: np.array([x.encode() for x in v]),
    "variable width": lambda v: np.array(v, np.dtypes.StringDType()),
    "large": lambda v: pa.array(v, pa.large_string()),
    "view": lambda v: pa.array(v[:1] + v, pa.string_view())[1:],
    "polars categories": lambda v: pl.Series(v, dtype=pl.Categorical),
    "polars enum": lambda v: pl.Series(v, dtype=pl.Enum(["unused", *sorted(set(v))])),
    "arrow": pa.array,
}


@pytest.mark.parametrize("container", WITH_NULLS)
def test_containers(kernels, container):
    for values in ([3, 0, 7], ["cat", "dog", "émeu"]):
        check(*drawn(values), WITH_NULLS[container])
        check(*drawn([*values, None]), WITH_NULLS[container], missing="skip")
        with pytest.raises(InputError, match="y_true at position 60"):
            check([values[0]] * 60 + [None], [values[0]] * 61, WITH_NULLS[container])


@pytest.mark.parametrize(
    "dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", ">i4"]
)
def test_number_types_to_their_limits(kernels, dtype):
    ranges = [[0, 1]]
    if np.dtype(dtype).kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        ranges += [[low, low + 2], [high - 1, high], [low, high]]
    for values in ranges:
        check(*drawn(values), lambda v: np.array(v, dtype))


def test_strided_and_read_only_numbers(kernels):
    check(*drawn([1, 2, 3]), lambda v: np.repeat(v[::-1], 2)[::-2])
    check(*drawn([1, 2, 3]), lambda v: np.frombuffer(np.array(v).tobytes(), int))


@pytest.mark.parametrize("container", TEXT)
def test_texts_that_are_nearly_alike_stay_apart(kernels, container):
    stems = ["x" * length for length in (0, 1, 7, 8, 9, 15, 16, 17, 24, 31, 32, 40, 300)]
    values = [stem + end for stem in stems for end in ("", "y", "猫", "\0z")]
    check(values, values[::-1], TEXT[container])


@pytest.mark.parametrize("longest", [8, 16, 32, 41])
def test_texts_that_differ_in_any_one_byte_stay_apart(kernels, longest):
    values = ["x" * at + "y" + "x" * (longest - at - 1) for at in range(longest)]
    values += ["x" + "\0" * zeros for zeros in range(longest)]
    check(*drawn(values, 400), pa.array)


def test_the_hash_tables_grow(kernels, monkeypatch):
    monkeypatch.setattr(interning.HashTable.__init__, "__defaults__", (4, 2))
    check(*drawn([f"a label with a long shared prefix {i}" for i in range(90)], 300), pa.array)
    check(*drawn([i << 40 for i in range(90)], 300), np.array)
    check([""] * 50, ["\0"] * 50, pa.array)


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("stray", [-1, 6, 2**40])
def test_a_value_outside_the_known_range_is_counted_once(kernels, monkeypatch, classes, stray):
    monkeypatch.setattr(integer_pairs, "_ROWS_PER_THREAD", 16)
    monkeypatch.setattr(integer_pairs, "SAMPLE", 4)
    monkeypatch.setattr(integer_pairs, "_MOST_EVENTS", 150)
    monkeypatch.setenv("STREAMCM_THREADS", "3")
    cm, expected = ConfusionMatrix(), Counter()
    for rows, strays in [(70, 0), (70, 0), (70, 0), (20, 1), (70, 1), (70, 0)]:
        true, predicted = drawn(range(classes), rows)
        predicted[-2] += stray * strays
        cm.update_many(np.array(true), np.array(predicted))
        expected.update(zip(true, predicted, strict=True))
    assert cells(cm) == expected


@pytest.mark.parametrize("wrap", [np.array, pa.array])
@pytest.mark.parametrize("place", [3, 300])
def test_a_long_column_names_its_first_bad_row(kernels, monkeypatch, wrap, place):
    monkeypatch.setattr(encoder, "_HEAD", 40)
    values = [float(i // 100) for i in range(400)]
    check(values, values[::-1], wrap)
    values[place] = values[-1] = 0.5
    with pytest.raises(InputError, match=f"y_true at position {place}:"):
        check(values, values, wrap)


def test_a_caller_may_reuse_its_arrays():
    cm, true, w = ConfusionMatrix(), np.arange(300), np.full(300, 2.0)
    cm.update_many(true, true, w)
    true[:], w[:] = 0, 0
    assert (cm[299, 299], cm.total_weight) == (2, 600)


def python(code, **environment):
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | environment)


def test_a_small_job_imports_nothing_heavy():
    code = """
import sys, numpy as np, streamcm
cm = streamcm.ConfusionMatrix()
cm.update_many(np.arange(100) % 3, np.arange(100) % 2)
for i in range(10_000):
    cm.update(1, i % 2)
assert streamcm.load(cm.to_bytes()).f1(average="macro") > 0
assert not {"numba", "pandas", "river", "duckdb"} & sys.modules.keys()
"""
    python(code, STREAMCM_KERNELS="auto")


def test_kernels_compile_where_no_cache_can_be_written():
    code = """
import numpy as np, streamcm
from numba.core.caching import CacheImpl
from streamcm.counting.direct.pair_kernels import count_pairs
CacheImpl._locator_classes = []  # as when every place that Numba tries is read-only
cm = streamcm.ConfusionMatrix()
cm.update_many(np.arange(9), np.arange(9))
assert cm.accuracy() == 1 and count_pairs.compiled.stats.cache_path is None
"""
    python(code, STREAMCM_KERNELS="compile")
