"""Whatever comes in, the result is a sound batch or an InputError."""

import contextlib
import json
import os

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from streamdetect import InputError
from streamdetect.records import Decoder, Schema
from streamdetect.records.columns import Room
from streamdetect.records.files.reader import open_records
from streamdetect.records.files.tables import read_table
from streamdetect.records.formats import json_records
from streamdetect.records.writing.export import to_arrow, to_dicts
from streamdetect.settings import StreamSettings

thorough = settings(max_examples=int(os.environ.get("STREAMDETECT_EXAMPLES", "150")))

WORDS = ["", "?", "NA", "x", " a ", "1,234", "1.5", "7", "true", "1e999", "9" * 30, "\ud800", '"', "\0", "é", "Total"]
WORDS += ["2024-01-31", "2024-10-27T02:30:00", "2024-01-31T10:00:00Z", "0001-01-01T00:00:00+05:00", "01/02/2024"]
WORDS += ["31/1/2024 10:00", "9999-12-31 23:59:59", "10:00", "1706713445", "45322.5", "²", "٣", "#", "-0"]
names = st.sampled_from(["ts", "date", "time", "host", "id", "x", "y", "x.y", "data", "", " x", '"'])
scalars = st.sampled_from([*WORDS, None, True, 0, 1, 2.5, 1706713445, 10**400]) | st.floats() | st.integers()
values = scalars | st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(names, inner), max_leaves=4)
records = st.builds(
    list.__mul__, st.lists(st.dictionaries(names, values, max_size=4), max_size=4), st.sampled_from([1, 45])
)
lines = st.lists(st.sampled_from(WORDS) | names, max_size=4)
tables = st.builds(
    lambda header, rows, times, separator, end: end.join(map(separator.join, [header, *rows * times])),
    *(st.lists(names, max_size=4), st.lists(lines, max_size=4), st.sampled_from([1, 45])),
    *(st.sampled_from(",;\t "), st.sampled_from(["\n", "\r\n", "\r"])),
)
USUAL = [{"ts": "2024-01-01T00:00:00Z", "host": "a", "x": 1.5, "y": 2, "id": 1, "data": "word"}] * 3
_batch, _decoder = Decoder(StreamSettings()).table(USUAL)
texts = (records.map(json.dumps) | tables).map(lambda text: text.encode(errors="surrogatepass"))
stream_settings = st.sampled_from(
    [{}, {"timezone": "Europe/Paris"}, {"key_field": "x"}, {"time_field": ("date", "time")}, {"decimal_mark": ","}]
).map(StreamSettings.read)


@st.composite
def damaged(draw):
    data = bytearray(draw(texts | st.just(to_arrow(_batch, _decoder.schema))) or b" ")
    for _ in range(draw(st.integers(1, 3))):
        data[draw(st.integers(0, len(data) - 1))] = draw(st.integers(0, 255))
    return bytes(data)


bodies = texts | damaged() | st.binary(max_size=40)


def check(batch, schema):
    assert batch.values.shape == (len(batch), len(batch.fields))
    assert all(len(text.codes) == len(batch) for text in batch.texts.values())
    assert msgspec.json.decode(msgspec.json.encode(schema), type=Schema) == schema
    json.dumps(to_dicts(batch, schema), allow_nan=False, ensure_ascii=False).encode()


@thorough
@given(stream_settings, st.lists(bodies, max_size=3), st.sampled_from([None, "application/json", "text/csv"]))
def test_any_body(stream, sent, content_type):
    decoder = Decoder(stream)
    for body in sent:
        with contextlib.suppress(InputError):
            batch, decoder = decoder.body(body, content_type)
            check(batch, decoder.schema)


@thorough
@given(
    stream_settings,
    st.sampled_from([b"", b"", b"", b"\x1f\x8b", b"PK\3\4", b"PAR1", b"BZh91AY"]),
    bodies,
    st.booleans(),
)
def test_any_file(stream, start, contents, transpose):
    with contextlib.suppress(InputError), open_records(start + contents, stream, 2**20, chunk_bytes=256) as file:
        for batch, _ in file:
            check(batch, file.schema)
    with contextlib.suppress(InputError):
        table = read_table(start + contents, stream, transpose, log2=True, max_bytes=2**20)
        check(table.batch, table.schema)


def outcome(decode):
    try:
        batch, decoder = decode()
    except InputError as error:
        return error.code, error.record, error.field
    return to_dicts(batch, decoder.schema), batch.strays, decoder.schema


familiar = st.fixed_dictionaries({}, optional={name: st.just(value) | scalars for name, value in USUAL[0].items()})


@thorough
@given(st.sampled_from(["UTC", "Europe/Paris"]), st.lists(familiar, max_size=3), st.sampled_from([1, 45]))
def test_the_shortcuts_agree_with_the_general_way(zone, some, times):
    decoder = Decoder(StreamSettings(timezone=zone), _decoder.schema)
    body = json.dumps(some * times).encode()
    expected = outcome(lambda: decoder._decode(json_records.to_columns(json.loads(body), Room(1000))))
    assert outcome(lambda: decoder.body(body)) == expected
    assert outcome(lambda: decoder.table(json.loads(body))) == expected
