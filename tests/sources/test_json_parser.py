"""Lines of any shape, whole or damaged, give what the standard library reads from each alone."""

import json
import math
import random

import pytest

from streamcm.runtime import jit
from streamcm.sources.json.parser import JsonParser
from streamcm.sources.json.scanning import BROKEN, READ, UNUSUAL, scan

PATHS = [("a",), ("b", "a"), ("b", "b", "a long key, no. 1")]
KEYS = ["a", "a", "b", "b", "b", "", "ab", "é", "a long key, no. 1", "a long key, no. 2"]
SCALARS = [
    *("cat", "", "é, and: {more} than a word", 'a "b"\\\n', "\N{CAT}", "null"),
    *(0, -12, 2**53 + 1, 2**63, 0.5, -1.5e20, 2e-9, True, False, None, math.nan),
]


def any_value(chance, depth):
    if depth == 4 or (depth and chance.random() < 0.55):
        return chance.choice(SCALARS)
    if depth and chance.random() < 0.25:
        return [any_value(chance, depth + 1) for _ in range(chance.randrange(3))]
    keys = chance.choices(KEYS, k=chance.randrange(5))
    return {
        key: any_value(chance, 4 if key != "b" and chance.random() < 0.8 else depth + 1)
        for key in keys
    }


def any_line(chance):
    separators = chance.choice([(",", ":"), (", ", ": "), (" ,\t", "\r: ")])
    text = json.dumps(
        any_value(chance, 0), separators=separators, ensure_ascii=chance.random() < 0.5
    )
    if chance.random() < 0.3:
        at = chance.randrange(len(text))
        text = (
            text[:at] + chance.choice(["", *'"\\{}[],: 0.-ea']) + text[at + chance.randrange(2) :]
        )
    return chance.choice(["", "", " "]) + text + chance.choice(["", "", "\r"])


def alone(line):
    """The wanted values, or None if the line must be refused."""
    try:
        record = json.loads(line, object_pairs_hook=tuple, parse_constant={}.get)
    except ValueError:
        return None
    values = []
    for path in PATHS:
        value = record
        for key in path:
            found = [v for k, v in value if k == key] if isinstance(value, tuple) else []
            if len(found) > 1:
                return None
            value = found[0] if found else None
        is_lone_surrogate = (
            isinstance(value, str) and value != value.encode(errors="ignore").decode()
        )
        is_too_long = isinstance(value, int) and not -(2**63) <= value < 2**64
        if isinstance(value, tuple | list) or is_lone_surrogate or is_too_long:
            return None
        values.append(value)
    return values if isinstance(record, tuple) else None


def parsed(lines, parser=None):
    parser = parser or JsonParser(use_threads=False, takes_lists=False)
    parts, refused = parser.parse("".join(f"{line}\n" for line in lines).encode(), PATHS)
    found = [(number, None) for number in refused]
    for numbers, columns in parts:
        rows = zip(*(columns[path].to_pylist() for path in PATHS), strict=True)
        found += zip(numbers.tolist(), map(list, rows), strict=True)
    assert sorted(number for number, _ in found) == list(range(len(lines)))
    return [values for _, values in sorted(found, key=lambda pair: pair[0])]


@pytest.mark.parametrize("seed", range(4))
def test_any_lines_are_read_or_refused_as_each_is_alone(kernels, seed):
    chance, parser = random.Random(seed), JsonParser(use_threads=False, takes_lists=False)
    for size in (1, 1, 5, 600):
        lines = [any_line(chance) for _ in range(size)]
        assert parsed(lines, parser) == list(map(alone, lines))


@pytest.mark.parametrize("key", ["é", 'a"', "\N{CAT}", "\\u00e9"])
def test_a_wanted_key_is_found_however_it_is_escaped(kernels, key):
    data = "".join(json.dumps({"é": 0, key: 1}, ensure_ascii=how) + "\n" for how in (True, False))
    parts, _ = JsonParser(use_threads=False, takes_lists=False).parse(data.encode(), [(key,)])
    assert [value for _, columns in parts for value in columns[(key,)].to_pylist()] == [1, 1]


@pytest.mark.parametrize("length", [0, 1, 7, 8, 9, 16])
def test_a_line_may_end_anywhere_in_a_word(kernels, length):
    line = json.dumps({"a": "x" * length, "b": {"b": {"a long key, no. 1": length}}})
    for end in range(len(line) + 1):
        assert parsed([line[:end]]) == [alone(line[:end])]
    assert parsed([json.dumps({"a": "x" * length})]) == [["x" * length, None, None]]


def test_a_fraction_does_not_round_the_long_integers_near_it(kernels):
    numbers = [0.5, *range(2**53, 2**53 + 600)]
    assert [row[0] for row in parsed([json.dumps({"a": n}) for n in numbers])] == numbers


@pytest.mark.parametrize(
    ("line", "verdict", "values"),
    [
        (
            '{"x": [{"a": 1}, [], {}], "b": {"b": [{"a": 2}], "a": 3}, "a": "\\u00e9"}',
            READ,
            ["é", 3],
        ),
        ('{"b": {"x": {"a": 1}}, "x": {"\\u0061": 2}}', READ, [None, None]),
        ('{"b": [{"a": 1}], "a": NaN}', READ, [None, None]),
        ('{"\\u00e9": 2, "a": 1}', READ, [1, None]),
        ('{"\\u0061": 1}', UNUSUAL, [1, None]),
        ('{"x": ' + "[" * 70 + "]" * 70 + ', "a": 1}', UNUSUAL, [1, None]),
        ('{"x": ' + "[" * 61 + "]" * 61 + ', "a": 1}', READ, [1, None]),
        ('{"x": [1}, "a": 1]', BROKEN, None),
        ('{"a": 1,}', BROKEN, None),
        ('{"b": {}, "b": {"a": 1}}', BROKEN, None),
    ],
)
def test_the_kernel_leaves_to_the_parsers_only_what_it_must(monkeypatch, line, verdict, values):
    monkeypatch.setattr(jit, "mode", "compile")
    assert scan(f"{line}\n".encode(), PATHS).verdicts.tolist() == [verdict]
    assert parsed([line]) == [values and [*values, None]]
