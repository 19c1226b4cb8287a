"""Our own parsers, given damaged input: each gives the right answer or a clear refusal.

FUZZ_EXAMPLES=100000 NUMBA_BOUNDSCHECK=1 makes a long run of it.
"""

import hashlib
import io
import json
import math
import os
import random
import re
from collections import Counter
from datetime import timedelta
from decimal import Decimal
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import click
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamcm import Decay, InputError, Monitor, Sliding, Tumbling, load
from streamcm.cli.main import main
from streamcm.codec import container
from streamcm.inputs.times.reader import TimeReader
from streamcm.runtime import jit
from streamcm.sources.json.parser import JsonParser

SAVED = sorted((Path(__file__).parent / "fixtures").glob("format*/*.scm"))
NUMBERS = [0, 1, -1, 2, 7, 2**20, 2**31 - 1, 2**53, 2**61, 2**62, 2**63 - 1, -(2**63)]
FRACTIONS = [0.0, -0.0, 0.5, 1.0, -1.0, 2.5, 5e-324, 1e-200, 1e100, 1e200, 1.7e308]
TEXTS = ["", "a", "1", "1h", "1us", "1mo", "9999y", "UTC", "skip", "n", "true", "\0", "\ud800"]
VALUES = [None, True, False, [], {}, [None], [[]], ["a", 1], [0, 1], {"n": 3}, {"spelled": "1"}]
VALUES += [*NUMBERS, *FRACTIONS, *TEXTS, 2**64, 10**400, math.inf, math.nan, "x" * 20_000]
BINARY = [bytes([byte]) for byte in (0, 1, 2, 3, 8, 16, 64, 127, 128, 255)]
BINARY += [b"\xff" * 4, b"\xff\xff\xff\x7f", b"\xfe" + b"\xff" * 8 + b"\x01", bytes(8)]
TYPES = [pa.int8(), pa.int32(), pa.int64(), pa.uint64(), pa.float32(), pa.float64(), pa.bool_()]
TYPES += [pa.string(), pa.large_string(), pa.binary(), pa.date32(), pa.timestamp("us", "UTC")]


def fuzzer(examples):
    def decorate(test):
        run = given(rng=st.randoms(use_true_random=True))(test)
        return settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", examples)))(run)

    return decorate


def damaged(rng, data, pieces):
    """Text or bytes with a few pieces put in, swapped or cut out."""
    for _ in range(rng.choice([0, 1, 1, 1, 2, 3])):
        at = rng.randrange(len(data) + 1)
        piece = rng.choice([*pieces, data[:0], data[at // 2 : at]])
        data = data[:at] + piece + data[at + rng.choice([0, len(piece), len(piece), 1]) :]
    return data


def changed_json(rng, value):
    if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
        return rng.choice(VALUES)
    value, key = value.copy(), rng.choice([*value] if type(value) is dict else range(len(value)))
    if rng.random() < 0.1:
        del value[key]
    else:
        value[key] = changed_json(rng, value[key])
    return value


def changed_column(rng, column):
    if pa.types.is_dictionary(column.type) and rng.random() < 0.9:
        parts = [column.indices, column.dictionary]
        which = rng.randrange(2)
        parts[which] = changed_column(rng, parts[which])
        return pa.DictionaryArray.from_arrays(*parts)
    if rng.random() < 0.15:
        return column.cast(rng.choice(TYPES), safe=False)
    values = column.to_pylist()
    others = {pa.float64(): [*FRACTIONS, math.inf, math.nan], pa.string(): TEXTS}
    new = rng.choice([None, rng.choice(values), *others.get(column.type, NUMBERS)])
    values[rng.randrange(len(values))] = new
    return pa.array([new] * len(values) if rng.random() < 0.1 else values, column.type)


def changed_state(rng):
    """A file that is wrong in its contents, yet has the right checksum."""
    kind, details, columns = container.unpack(rng.choice(SAVED).read_bytes())
    for _ in range(rng.choice([1, 1, 2])):
        name, how = rng.choice([*columns]), rng.random()
        if how < 0.45:
            details = changed_json(rng, details)
        elif how < 0.87:
            columns[name] = changed_column(rng, columns[name])
        elif how < 0.95:
            rows = rng.choices(range(len(columns[name])), k=rng.choice([0, 1, 2, 20]))
            columns = {name: c.take(pa.array(rows, pa.int64())) for name, c in columns.items()}
        elif how < 0.98:
            del columns[name]
        else:
            kind = container.unpack(rng.choice(SAVED).read_bytes()).kind
    with mock.patch("json.dumps", return_value=json.dumps(details)):  # NaN too
        return container.pack(container.Contents(kind, details, columns))


def changed_bytes(rng):
    data = rng.choice(SAVED).read_bytes()
    old = pa.ipc.open_file(data).schema.metadata[b"streamcm.sha256"]
    at, piece = rng.randrange(len(data)), rng.choice(BINARY)
    data = (data[:at] + piece + data[at + len(piece) :]).replace(old, b"0" * 64)
    return data.replace(b"0" * 64, hashlib.sha256(data).hexdigest().encode())


def refusal_of(monitor):
    try:
        monitor.results()
    except InputError as error:
        return error
    return None


def shown_in_full(state):
    if not isinstance(state, Monitor):
        return repr(state), state.report(), state.tally
    return repr(state), str(state.results().to_pylist()), state.snapshot().report(), state.tally


def test_a_changed_state_is_refused_or_can_be_read_merged_and_saved():
    fates = Counter()
    for seed in range(int(os.environ.get("FUZZ_EXAMPLES", 600))):
        rng = random.Random(seed)
        try:
            data = rng.choice([changed_state, changed_state, changed_bytes])(rng)
        except (pa.ArrowException, ValueError, TypeError, LookupError, OverflowError):
            continue  # Arrow cannot hold that change
        try:
            state = load(data)
        except InputError:
            fates["refused"] += 1
            continue
        fates["loaded"] += 1
        again = load(state.to_bytes())
        assert again.tally == state.tally
        if isinstance(state, Monitor) and "no value in common" in str(refusal_of(state)):
            continue  # as for a file with these classes
        shown_in_full(state)
        window = getattr(state, "window", None)
        merges = window is None or getattr(window, "by_time", False)
        if merges and state.tally["received"] < 2**60:  # or the sum would pass the limit
            total = state + again
            assert load(total.to_bytes()).tally == {k: 2 * n for k, n in state.tally.items()}
            shown_in_full(total)
    assert min(fates["loaded"], fates["refused"]) > fates.total() / 20


def test_decayed_cells_without_their_clock_are_refused_since_a_merge_would_drop_them():
    contents = container.unpack(SAVED[0].with_name("matrix_decay_time.scm").read_bytes())
    contents.details["clock"]["now"] = None
    with pytest.raises(InputError, match="clock is invalid"):
        load(container.pack(contents))


SECONDS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1, "ms": "0.001", "us": "0.000001"}


@fuzzer(300)
def test_a_length_of_time_is_its_sum_or_is_refused(rng):
    amounts = ["1", "0", "30", "1.5", "0.0000001", "007", "9" * 19, "520000"]
    units = rng.choices([*SECONDS, "mo", "y"], k=rng.randint(1, 3))
    text = "".join(rng.choice(amounts) + unit for unit in units)
    text = damaged(rng, text, [*"-+., \n\0e19\u0663\u017f", "1h", "9" * 30])
    for window in (lambda: Tumbling(text), lambda: Sliding(text, every=rng.choice([text, "1h"]))):
        try:
            monitor = Monitor(true="y", pred="y", time="t", window=window())
            monitor.update_many({"y": [1], "t": [1.7e9]})
            rows = monitor.results()
        except InputError:
            continue
        assert set(rows["n"].to_pylist()) == {1}
        assert load(monitor.to_bytes()).results()["window_end"] == rows["window_end"]
    try:
        decay = Decay(text)
    except InputError:
        return
    assert re.fullmatch(r"\s*(\d+(\.\d+)? *[a-z]+ *)+\s*", text, re.ASCII)
    terms = re.findall(r"([\d.]+) *([a-z]+)", text)
    seconds = sum(Decimal(number) * Decimal(SECONDS[unit]) for number, unit in terms)
    assert decay == Decay(timedelta(microseconds=int(seconds * 10**6)))


TIMES = ["2024-02-29T23:59:59.999999Z", "0001-01-01 00:00:00+00:00", "9999-12-31T23:59:59-0130"]
TIMES += ["2024-11-03 01:30", "2024-03-10", "1709251199.25", "20240229T120000Z", "1 Mar 2024 10:00"]
TIMES += ["2024/02/29 1:02:03 PM", "2024-02-29 12:00:00.123456789 +05", "1709251199250"]
READERS = [{}, {"input_tz": "America/New_York"}, {"time_format": "ms"}]
READERS += [{"time_format": "%Y-%m-%d %H:%M"}, {"time_format": "%Y-%m-%dT%H:%M:%S.%f%z"}]


@fuzzer(100)
def test_a_column_of_times_is_read_as_each_is_alone(rng):
    reader, model, expected = TimeReader(**rng.choice(READERS)), rng.choice(TIMES), {}
    for _ in range(60):
        text = damaged(rng, model, [*"0123456789-+:.,TZtz e/\0\n\u0663", "24", "60", "00", "31"])
        try:
            expected[text] = reader.one(text)
        except InputError as error:
            if type(error) is InputError:  # the others ask for a setting, and refuse the column
                expected[text] = "bad"
    with mock.patch.object(jit, "mode", "compile"):
        times = reader.many(pa.array(expected, pa.string()))
    for row, (text, instant) in enumerate(expected.items()):
        is_bad, is_missing = (mask is not None and mask[row] for mask in (times.bad, times.missing))
        assert ("bad" if is_bad else None if is_missing else times.micros[row]) == instant, text


JSON_VALUES = [
    ['"cat"', '""', '"caf\u00e9"', '"longer than eight bytes"', "null"],
    ["0", "-0", "12", "9223372036854775807", "9223372036854775808", "null"],
    ["1.5", "-0.0", "1e3", "2E-400", "1e400", "3", "0.1234567890123456789", "9007199254740993"],
    ["true", "false", "null"],
    ['"a\\"b"', '"\\u00e9"', "NaN", "[]", "{}", '"x"', "1"],
]


@fuzzer(400)
def test_parsed_json_lines_are_what_the_standard_library_reads(rng):
    layout = rng.choice(
        ['{"a":%s,"b":{"c":%s},"d":%s}\n', '{"d": [%s], "a": %s, "b": {"c":%s}}\r\n']
    )
    kinds = rng.choices(JSON_VALUES, k=3)
    data = "".join(layout % tuple(map(rng.choice, kinds)) for _ in range(3)).encode()
    pieces = [bytes([byte]) for byte in b'"\\{}[],: \n\t\0-+.e01u\xff\xc3']
    data = damaged(rng, data[:-1], pieces) + b"\n"
    parser, lines = JsonParser(use_threads=False, takes_lists=True), data.split(b"\n")
    with mock.patch.object(jit, "mode", "compile"):
        parts, _ = parser.parse(data, [("a",), ("b", "c")])
    for numbers, columns in parts:
        for number, *values in zip(
            numbers, *(c.to_pylist() for c in columns.values()), strict=True
        ):
            record = json.loads(lines[number].decode(errors="replace"), parse_constant={}.get)
            inner = record["b"] if isinstance(record.get("b"), dict) else {}
            for ours, theirs in zip(values, [record.get("a"), inner.get("c")], strict=True):
                assert ours == theirs or float(ours) == theirs in (math.inf, -math.inf)


@cache
def config_keys():
    commands = [main.get_command(None, name) for name in main.list_commands(None)]
    flags = {name.lstrip("-") for c in commands for flag in c.params for name in flag.opts}
    return sorted({*flags, *main.list_commands(None), "kafka", "alerts", "registry"})


TOML_VALUES = ["1", "-1", "0.5", "nan", "inf", "1e400", "true", '""', '"a"', '"a\\u0000"', '"1h"']
TOML_VALUES += ["[]", "[[]]", '["a", 1]', "{}", "{a = 1}", "[{}]", "[1]", "2024-01-01", "10:00:00"]
TOML_VALUES += ["9" * 5000, "0x" + "f" * 5000, "[" * 2000, '"a,\\"b"', '"a\\nb"', '"a=1"']


@fuzzer(150)
def test_a_configuration_is_parsed_or_refused(rng):
    name = rng.choice(main.list_commands(None))
    command = main.get_command(None, name)
    own = [flag.opts[0].lstrip("-") for flag in command.params]
    keys = [rng.choice(rng.choice([own, own, config_keys()])) for _ in range(2)]
    lines = [f"{key} = {rng.choice(TOML_VALUES)}" for key in keys]
    lines.insert(rng.randrange(3), rng.choice(["", f"[{name}]", "[kafka]", "[[alerts]]"]))
    data = "\n".join(lines).encode()
    with TemporaryDirectory() as folder:
        path = Path(folder, "settings.toml")
        path.write_bytes(damaged(rng, data, [b"\xff", b"[", b'"']) if rng.random() < 0.2 else data)
        try:  # the command is never run
            context = command.make_context(name, ["--config", str(path)], click.Context(main))
        except (InputError, click.UsageError):
            return
    assert "\\x00" not in repr(context.params)  # no file name or address can hold that


def decoded(decoder, values):
    """The labels of each message that was read. Every other must have been refused."""
    from streamcm.sources.kafka.records import HEADERS, Records

    records, refused, labels = Records("events", [HEADERS]), set(), {}
    records.values, records.parts[HEADERS] = values, [None] * len(values)
    for rows in decoder(records, lambda number, reason, rows: refused.add(number)):
        for number, label in zip(rows.messages, rows.columns["y"].to_pylist(), strict=True):
            labels.setdefault(number, []).append(label)
    return labels, refused


def message_fields():
    decoding = pytest.importorskip("streamcm.sources.kafka.decoded")
    return decoding.Fields(("y", "t"), frozenset("y"), frozenset("y"))


def arrow_message(rng, labels):
    kind = rng.choice([pa.string(), pa.string_view(), pa.large_string(), None])
    labels = pa.array(labels, kind) if kind else pa.array(labels).dictionary_encode()
    kind = rng.choice(
        [pa.int64(), pa.uint64(), pa.float64(), pa.timestamp("s", "UTC"), pa.date64()]
    )
    table = pa.table({"y": labels, "t": pa.array([0, 86_400_000], kind)})
    sink, options = io.BytesIO(), pa.ipc.IpcWriteOptions(compression=rng.choice([None, "zstd"]))
    with rng.choice([pa.ipc.new_stream, pa.ipc.new_file])(sink, table.schema, options=options) as w:
        w.write_table(table)
    return sink.getvalue()


@fuzzer(300)
def test_a_damaged_arrow_message_never_costs_its_neighbours(rng):
    fields = message_fields()
    from streamcm.sources.kafka.arrow_messages import ArrowDecoder

    values = [arrow_message(rng, ["cat", "a label of some length"]) for _ in range(3)]
    values[1] = damaged(rng, values[1], BINARY)
    labels, _ = decoded(ArrowDecoder(fields), values)
    assert labels[0] == labels[2] == ["cat", "a label of some length"]


@cache
def avro_decoder():
    """With the client's own registry in memory, which opens no connection."""
    fields, fastavro = message_fields(), pytest.importorskip("fastavro")
    from confluent_kafka.schema_registry import Schema

    from streamcm.sources.kafka.avro_messages import AvroDecoder

    time = ["null", "long", "double", {"type": "long", "logicalType": "timestamp-millis"}]
    kinds = {"y": ["string", "long", "double", "bytes"], "t": [time[0], *time[2:]]}
    kinds["more"] = {"type": "array", "items": "int"}
    schema = {"type": "record", "name": "Event"}
    schema["fields"] = [{"name": name, "type": kind} for name, kind in kinds.items()]
    decoder = AvroDecoder(fields, {"url": "mock://"})
    number = decoder._registry.register_schema("events", Schema(json.dumps(schema), "AVRO"))
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, {"y": "cat", "t": 1.7e9, "more": [1, 2]})
    return decoder, b"\0" + number.to_bytes(4) + body.getvalue()


@fuzzer(300)
def test_a_damaged_avro_message_is_read_or_refused_and_never_costs_its_neighbours(rng):
    decoder, good = avro_decoder()
    labels, refused = decoded(decoder, [good, damaged(rng, good, BINARY), good])
    assert labels[0] == labels[2] == ["cat"]
    assert (1 in labels) != (1 in refused)


@pytest.mark.parametrize("stray", [b"\x01" + bytes(20), b"\x00\xff" + bytes(20)])
def test_a_stray_header_that_the_registry_has_no_page_for_does_not_block_the_topic(stray):
    decoder, _ = avro_decoder()
    from confluent_kafka.schema_registry.error import SchemaRegistryError

    from streamcm.sources.kafka.client import Unavailable

    def get_schema(number, *_, **__):
        raise SchemaRegistryError(404, 40403 if is_right_address and number < 2**31 else 404, "")

    no_page = mock.Mock(side_effect=SchemaRegistryError(404, 404, ""))
    client = decoder._registry._client
    with mock.patch.multiple(client, get_schema=get_schema, get_schema_by_guid=no_page):
        is_right_address = True
        assert decoded(decoder, [stray]) == ({}, {0})
        is_right_address = False
        with pytest.raises(Unavailable):
            decoded(decoder, [stray])
