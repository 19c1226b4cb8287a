"""No message may change what its neighbours decode to. The reference reads each one alone."""

import json
import random
from datetime import UTC, datetime

import pyarrow as pa
import pytest

from streamcm.sources.kafka.arrow_messages import ArrowDecoder
from streamcm.sources.kafka.decoded import Fields
from streamcm.sources.kafka.json_messages import JsonDecoder
from streamcm.sources.kafka.records import Records

pytestmark = pytest.mark.usefixtures("kernels")

FIELDS = Fields(("id", "out.label"), frozenset({"id", "out.label"}), frozenset({"out.label"}))
GOOD = b'{"id": 1, "out": {"label": "a"}}'
POISON = {
    "tombstone": (None, "tombstone"),
    "empty": (b"", "empty"),
    "blank": (b" \n", "broken JSON"),
    "text": (b"hello", "broken JSON"),
    "null": (b"null", "one JSON object"),
    "array": (b"[" + GOOD + b"]", "one JSON object"),
    "two objects": (GOOD + GOOD, "Extra data"),
    "two lines": (GOOD + b"\n" + GOOD, "Extra data"),
    "opening": (b'{"id": 2, "x":', "broken JSON"),
    "opening with a brace": (b'{"id": 2, "x": [{}', "broken JSON"),
    "closing": (b'{"a": 1}}', "Extra data"),
    "open string": (b'{"id": "}', "broken JSON"),
    "newline in a string": (b'{"id": "a\nb"}', "broken JSON"),
    "not UTF-8": (b'{"id": "\xff"}', "UTF-8"),
    "lone surrogate": (b'{"id": "\\ud800"}', "string"),
    "deep": (b'{"id":' + b"[" * 200_000 + b"]" * 200_000 + b"}", "nested too deeply"),
    "list": (b'{"id": [1]}', "holds a list"),
    "object": (b'{"id": {"a": 1}}', "holds an object"),
    "fraction": (b'{"id": 0.5, "out": {"label": 0.7}}', "not a whole number"),
    "repeated key": (b'{"id": 1, "id": 2}', "more than once"),
    "long integer": (b'{"id": 1' + b"0" * 5000 + b"}", "digits"),
    "Avro": (b"\0\0\0\0\1\2a", "--input-format avro"),
}


def decoded(decoder, values):
    """The rows of each message, and the reason of each refused one."""
    rows, refused = [], {}
    records = Records("topic")
    records.values = values
    for part in decoder(records, lambda number, reason, _: refused.update({number: reason})):
        columns = [column.to_pylist() for column in part.columns.values()]
        rows += zip(part.messages.tolist(), *columns, strict=True)
    return rows, refused


def event(id, label):
    return json.dumps({"id": id, "out": {"label": label}}).encode()


@pytest.mark.parametrize("name", POISON)
@pytest.mark.parametrize("place", [0, 57, 100])
def test_a_poison_message_is_refused_alone_with_its_cause(name, place):
    value, cause = POISON[name]
    values = [event(2**60 + number, number % 2) for number in range(100)]
    values.insert(place, value)
    rows, refused = decoded(JsonDecoder(FIELDS), values)
    assert list(refused) == [place]
    assert cause in refused[place]
    assert [row[1:] for row in rows] == [(str(2**60 + n), str(n % 2)) for n in range(100)]


def test_messages_that_make_whole_objects_only_together_are_all_refused():
    decoder = JsonDecoder(FIELDS)
    decoded(decoder, [GOOD])
    values = [GOOD + GOOD, POISON["opening"][0], POISON["closing"][0], GOOD]
    rows, refused = decoded(decoder, values)
    assert (rows, sorted(refused)) == ([(3, "1", "a")], [0, 1, 2])


def test_a_float_among_the_ids_does_not_round_those_that_follow():
    decoder = JsonDecoder(FIELDS)
    decoded(decoder, [event(0.5, "a")])
    assert decoded(decoder, [event(2**53 + 1, "a")])[0] == [(0, str(2**53 + 1), "a")]


@pytest.mark.parametrize("seed", range(5))
def test_any_mixture_decodes_in_order_as_each_message_does_alone(seed):
    chance = random.Random(seed)
    shapes = [
        lambda n: (event(n, 1), str(n), "1"),
        lambda n: (event(str(n), "cat"), str(n), "cat"),
        lambda n: (event(float(n * 10**9), 1.0), str(n * 10**9), "1"),
        lambda n: (event(n, True), str(n), "true"),
        lambda n: (event(n, float("nan")), str(n), None),
        lambda n: (event(n, "a\nb"), str(n), "a\nb"),
        lambda n: (b"\xef\xbb\xbf" + event(n, "é") + b"\r\n", str(n), "é"),
        lambda n: (json.dumps({"id": n, "out.label": 0}, indent=2).encode(), str(n), "0"),
        lambda n: (b'{"out": 5}', None, None),
        lambda n: (chance.choice([v for v, _ in POISON.values() if len(v or b"") < 100]),),
    ]
    decoder = JsonDecoder(FIELDS)
    for _ in range(4):
        runs = [(chance.choice(shapes), chance.choice([1, 1, 3, 90])) for _ in range(20)]
        cases = [shape(number) for shape, length in runs for number in range(length)]
        rows, refused = decoded(decoder, [case[0] for case in cases])
        assert rows == [(number, *case[1:]) for number, case in enumerate(cases) if case[1:]]
        assert sorted(refused) == [number for number, case in enumerate(cases) if not case[1:]]


def test_a_large_message_counts_beside_small_ones():
    large = json.dumps({"x": "y" * 5_000_000, "id": 2, "out": {"label": "b"}}).encode()
    rows, refused = decoded(JsonDecoder(FIELDS), [GOOD, large, GOOD])
    assert (rows, refused) == ([(0, "1", "a"), (1, "2", "b"), (2, "1", "a")], {})


def ipc(columns, writer=pa.ipc.new_stream, compression=None):
    table, sink = pa.table(columns), pa.BufferOutputStream()
    with writer(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as out:
        out.write_table(table)
    return sink.getvalue().to_pybytes()


def test_arrow_messages_of_unlike_types_make_one_batch():
    coded = pa.array(["dog", "emu"]).dictionary_encode()
    values = [
        ipc({"id": [1, 2], "out": [{"label": "cat"}, None]}),
        ipc({"id": [b"3", b"4"], "out.label": coded}, pa.ipc.new_file, "zstd"),
        ipc({"id": pa.array([], pa.int8())}),
        ipc({"id": [5, 6], "out.label": pa.array([1, 0.5], pa.float32())}, compression="lz4"),
        ipc({"id": pa.array(["7"], pa.string_view()), "out.label": [True]}),
    ]
    rows, refused = decoded(ArrowDecoder(FIELDS), values)
    assert rows == [
        *[(0, "1", "cat"), (0, "2", None), (1, "3", "dog"), (1, "4", "emu")],
        *[(3, "5", "1"), (4, "7", "true")],
    ]
    assert list(refused) == [3]


def test_arrow_times_of_unlike_types_stay_the_same_instants():
    from streamcm.inputs.times.reader import TimeReader

    moment = datetime(2026, 3, 1, 12, 30, tzinfo=UTC)
    kinds = [pa.timestamp("ms", "Asia/Tokyo"), pa.timestamp("ns")]
    values = [ipc({"t": pa.array([moment], kind)}) for kind in kinds]
    values += [ipc({"t": [moment.timestamp()]}), ipc({"t": [moment.isoformat()]})]
    rows, _ = decoded(ArrowDecoder(Fields(("t",), frozenset(), frozenset())), values)
    assert [TimeReader().one(time) for _, time in rows] == [moment.timestamp() * 1e6] * 4


def test_damaged_and_swollen_arrow_messages_are_refused_alone():
    good = ipc({"id": [1], "out.label": ["a"]})
    long_text = pa.array(["x" * 100_000])
    swollen = [
        ipc({"id": pa.nulls(1 << 25)}),
        ipc({"id": pa.DictionaryArray.from_arrays(pa.array([0] * 10_000, pa.int8()), long_text)}),
        ipc({"id": [0] * 1234}, compression="zstd").replace(
            (1234 * 8).to_bytes(8, "little"), (1 << 36).to_bytes(8, "little")
        ),
    ]
    bad = [*swollen, None, b"", GOOD, good[:-30], ipc({"id": [[1]]}), ipc({"id": [b"\xff"]})]
    rows, refused = decoded(ArrowDecoder(FIELDS), [good, *bad, good])
    assert rows == [(0, "1", "a"), (len(bad) + 1, "1", "a")]
    assert sorted(refused) == list(range(1, len(bad) + 1))
    assert all("unpacks to more than" in refused[number] for number in (1, 2, 3))
    assert "--input-format json" in refused[6]


def test_arrow_messages_with_a_changed_byte_never_cost_the_next():
    chance = random.Random(0)
    coded = pa.array(["a", "b"]).dictionary_encode()
    good = ipc({"id": [1, 2], "out.label": coded}, compression="zstd")
    for place in range(len(good)):
        damaged = good[:place] + bytes([chance.randrange(256)]) + good[place + 1 :]
        rows, _ = decoded(ArrowDecoder(FIELDS), [damaged, good])
        assert rows[-2:] == [(1, "1", "a"), (1, "2", "b")]
