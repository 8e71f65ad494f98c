import io
import json
from datetime import UTC, datetime
from decimal import Decimal

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from streamdetect import InputError
from streamdetect.records import Decoder, Schema
from streamdetect.records.batch import Stray
from streamdetect.records.writing.export import to_arrow, to_dicts
from streamdetect.settings import StreamSettings

RECORDS = [{"ts": f"2024-01-01T00:{n:02}:00Z", "host": n % 3, "cpu": n / 4, "up": n % 2 == 0} for n in range(60)]
EXPECTED = [record | {"host": str(record["host"])} for record in RECORDS]


def decoder(**settings):
    return Decoder(StreamSettings(**settings))


def ipc(table, **options):
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table)
    return sink.getvalue()


BODIES = {
    "application/json; charset=utf-8": json.dumps,
    "application/x-ndjson": lambda records: "\n".join(map(json.dumps, records)),
    "text/csv": lambda records: pd.DataFrame(records).to_csv(index=False),
    "application/vnd.apache.arrow.stream": lambda records: ipc(pa.Table.from_pylist(records), compression="zstd"),
}


@pytest.mark.parametrize("size", [1, 7, 60])
@pytest.mark.parametrize("content_type", BODIES)
def test_format_order_and_split_change_nothing(post, content_type, size):
    shuffled = [dict(reversed(record.items())) if n % 2 else record for n, record in enumerate(RECORDS)]
    bodies = [BODIES[content_type](shuffled[at : at + size]) for at in range(0, 60, size)]
    for told in (content_type, None, "application/x-www-form-urlencoded"):
        assert post(*bodies, content_type=told) == EXPECTED
        assert post.schema.evident_key == ("host",)


def timed_frame():
    return pd.DataFrame(RECORDS).assign(ts=lambda frame: pd.to_datetime(frame.ts))


@pytest.mark.parametrize(
    "table",
    [
        RECORDS,
        [record | {"ts": datetime.fromisoformat(record["ts"]), "cpu": np.float32(record["cpu"])} for record in RECORDS],
        [record | {"cpu": Decimal(record["cpu"]), "host": np.int64(record["host"])} for record in RECORDS],
        {name: [record[name] for record in RECORDS] for name in RECORDS[0]},
        pd.DataFrame(RECORDS).astype({"host": float, "cpu": object}),
        pd.DataFrame(RECORDS).convert_dtypes().astype({"host": "category", "ts": "category"}),
        timed_frame().set_index("ts").tz_convert("Asia/Tokyo"),
        timed_frame().set_index("ts").tz_localize(None).to_records(),
        pl.DataFrame(RECORDS),
        pl.DataFrame(EXPECTED).with_columns(pl.col("host").cast(pl.Categorical)),
        pa.concat_tables([pa.table(timed_frame())[:9], pa.table(timed_frame())[9:]]),
    ],
    ids=lambda table: type(table).__name__,
)
def test_tables_in_memory(table):
    batch, learnt = decoder().table(table)
    again, same = learnt.table(table)
    assert same is learnt
    for one in (batch, again):
        assert to_dicts(one, learnt.schema) == EXPECTED
        for array in (one.values, one.times, one.texts["host"].codes):
            assert array.flags.c_contiguous
            assert array.flags.writeable


@pytest.mark.parametrize("width", [1, 12])
def test_arrays_take_the_names_of_the_fields_setting(width):
    array = np.asfortranarray(np.arange(3 * width, dtype=np.float32).reshape(3, width))
    names = tuple(f"f{n}" for n in range(width, 0, -1))
    first, learnt = decoder(fields=names).table(array)
    for batch in (first, learnt.table(array)[0]):
        assert (batch.columns(names) == array).all()
        assert batch.values.flags.c_contiguous


def test_nested_json_and_numbers_in_strings(post):
    body = '{"cpu": {"user": "1.5", "idle": 2}, "load": [3, 4], "tags": {"host": "a"}, "x": NaN}'
    assert post(body, body) == [{"cpu.user": 1.5, "cpu.idle": 2, "load.0": 3, "load.1": 4, "tags.host": "a"}] * 2
    assert post('{"site": "x", "records": [{"v": 1}, {"v": 2}]}') == [{"site": "x", "v": 1}, {"site": "x", "v": 2}]
    assert post(ipc(pa.Table.from_pylist([{"cpu": {"user": 1}, "load": [3]}]))) == [{"cpu.user": 1, "load.0": 3}]


def test_a_field_joins_at_its_first_value(post):
    assert post('{"a": 1, "b": null}', '{"a": 2, "b": 3}', '{"b": 4}') == [
        {"a": 1},
        {"a": 2, "b": 3},
        {"a": None, "b": 4},
    ]


@pytest.mark.parametrize(
    ("record", "numbers", "time", "key"),
    [
        ({"id": 1, "userId": 2, "uv_index": 3}, ("uv_index",), (), ()),
        (
            {"time": 1706713445, "response_time": 0.2, "cpu_time": 1706713445},
            ("cpu_time", "response_time"),
            ("time",),
            (),
        ),
        ({"created_at": 1706713445000, "x": 1}, ("x",), ("created_at",), ()),
        ({"born": "1990-01-01", "timestamp": "2024-01-01", "x": 1}, ("x",), ("timestamp",), ()),
        ({"version": "1.2.10", "x": 1}, ("x",), (), ()),
        ({"time": 0.5}, ("time",), (), ()),
        ({"ts": 0, "sensor": 20.5}, ("sensor",), ("ts",), ()),
        ({"ts": 0, "sensor": 7, "value": 1}, ("value",), ("ts",), ("sensor",)),
        ({"ts": 0, "metric": "cpu", "host": "a", "note": "hi", "value": 1}, ("value",), ("ts",), ("host", "metric")),
    ],
)
def test_roles(record, numbers, time, key):
    schema = decoder().table(record)[1].schema
    assert (schema.fields("number"), schema.time_field, schema.evident_key) == (numbers, time, key)


def test_text_that_tells_apart_the_records_of_one_time_is_the_key():
    records = [{"ts": n // 3, "room": "abc"[n % 3], "mood": "xy"[n % 2], "id": n, "v": n} for n in range(30)]
    assert decoder().table(records)[0].evident_key == ("room",)
    assert decoder(key_field=()).table(records)[0].evident_key == ()
    assert decoder().table([record | {"ts": record["id"]} for record in records])[0].evident_key == ()


def test_settings_overrule_a_stored_schema():
    record = {"ts": "2024-01-01", "other": "2020-01-01", "host": "a", "id": 5, "rack": 7}
    stored = msgspec.json.encode(decoder().table(record)[1].schema)
    settings = StreamSettings(time_field="other", key_field="rack", fields=("id",))
    batch, _ = Decoder(settings, msgspec.json.decode(stored, type=Schema)).table(record)
    assert (batch.fields, batch.evident_key, batch.texts["rack"].labels) == (("id",), (), ["7"])
    assert batch.times[0] == datetime(2020, 1, 1, tzinfo=UTC).timestamp() * 1e6


def test_a_schema_stored_by_the_first_release_still_reads(post):
    stored = b'{"roles":{"d":"time","t":"time","k":"text","x":"number"},"time_field":["d","t"],"date_order":"mdy",'
    stored += b'"decimal_mark":",","evident_key":["k"],"lone_words":{},"time_numbers":"epoch","repeated_hour":null}'
    old = Decoder(StreamSettings(), msgspec.json.decode(stored, type=Schema))
    batch, same = old.body(b"d;t;k;x\n1/2/2024;10:00;7;1,234\n")
    assert same is old
    assert to_dicts(batch, old.schema) == [{"d": "2024-01-02T10:00:00Z", "k": "7", "x": 1.234}]


def test_our_arrow_stream_carries_everything():
    text = b"Date,Time,code,room,x\n" + b"31/1/2024,10:00,a,p,1\n31/1/2024,10:00,b,q,oops\n,,7,NA,inf\n"
    batch, sender = decoder(time_field=("Date", "Time")).body(text)
    for receiver in (decoder(), decoder(time_field=("Date", "Time"), timezone="Asia/Tokyo")):
        copy, learnt = receiver.body(to_arrow(batch, sender.schema))
        assert to_dicts(copy, learnt.schema) == to_dicts(batch, sender.schema)
        assert copy.strays == batch.strays == [Stray(1, "x", "oops")]


@pytest.mark.parametrize(
    ("body", "content_type", "status", "words"),
    [
        (b"", None, 400, "empty"),
        (b"cpu=5&mem=6", "application/x-www-form-urlencoded", 400, "--data-binary"),
        (b"<a/>", "text/xml", 415, "text/csv"),
        (b"\x1f\x8b\x08", None, 400, "Content-Encoding"),
        (b'{"a": 1}\n{"a": }', None, 400, "line 2, column 7"),
        (b'[{"a": 1}, 5]', None, 422, "record 1"),
        (b"[" * 100_000, "application/json", 413, "nested"),
        (b'{"a":' * 20 + b"1" + b"}" * 20, None, 413, "nested"),
        (json.dumps({f"f{n}": 1 for n in range(1001)}), None, 413, "1,000 fields"),
        ("[" + "{}," * 200_000 + json.dumps({f"f{n}": 1 for n in range(900)}) + "]", None, 413, "values"),
        (json.dumps({"x" * 300: 1}), None, 422, "256 characters"),
        (json.dumps({"ts": 0, "host": "h" * 3000, "x": 1}), None, 422, "field 'host'"),
        (rb'{"a\ud800": 1}', None, 422, "Unicode"),
        (rb'[{"a": 1}, {"a": "\ud800"}]', None, 422, "record 1, field 'a'"),
        (b'{"a": {"b": 1}, "a.b": 2}', None, 422, "twice"),
        (b"a,b\n1,2\n1,2\n1,2,3\n", "text/csv", 400, "record 2"),
        (b"a,b\n1,2\n1,2\n1\n", "text/csv", 400, "record 2"),
        (b'a,b\n1,2\n1,"2\n3,4\n', "text/csv", 400, "quote"),
        (b"\xff\xff\xff\xffnonsense", None, 400, "Arrow"),
        (ipc(pa.table({"a": pa.nulls(2**28)})), None, 413, "values"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_refusals(post, body, content_type, status, words):
    with pytest.raises(InputError, match=words) as refusal:
        post(body, content_type=content_type)
    assert refusal.value.status == status


def test_arrow_that_claims_to_unpack_past_the_limit_is_refused_unopened(post):
    body = ipc(pa.table({"a": np.zeros(12345)}), compression="zstd")
    claim = (12345 * 8).to_bytes(8, "little")
    with pytest.raises(InputError, match="unpacks"):
        post(body.replace(claim, (2**40).to_bytes(8, "little")))


def test_a_misspelt_field_in_the_settings_lists_the_real_ones(post):
    with pytest.raises(InputError, match=r"key_field.*only host, x"):
        post('{"host": "a", "x": 1}', key_field="hots")


def test_csv_without_a_header_cannot_join_named_fields(post):
    with pytest.raises(InputError, match="header"):
        post("a,b\n1,2\n", "3,4\n5,6\n")


@pytest.mark.parametrize(
    ("body", "stored"),
    [
        ('{"cpu": 5, "events": []}', [{"cpu": 5}]),
        ('{"state": "down", "data": []}', [{"state": "down"}]),
        ('{"cpu": 5, "events": [{"is": "a"}, {"is": "b"}]}', [{"cpu": 5, "events.0.is": "a", "events.1.is": "b"}]),
        ('{"cpu": 5, "items": []}\n{"cpu": 6, "items": []}', [{"cpu": 5}, {"cpu": 6}]),
        ('{"records": []}', []),
        ('{"rows": [], "data": [{"v": 1}, {"v": 2}]}', [{"v": 1}, {"v": 2}]),
        ('{"page": 1, "results": [{"v": 1}, {"v": 2}]}', [{"page": 1, "v": 1}, {"page": 1, "v": 2}]),
    ],
)
def test_a_record_with_a_list_is_not_taken_for_an_envelope(post, body, stored):
    assert post(body) == stored


@pytest.mark.parametrize("more", [{}, {"ts": "2024-01-01T00:00:00Z", "mem": 1}])
def test_the_key_is_inferred_again_after_a_probe(post, more):
    post('{"test": 1}', json.dumps({"host": "a", "cpu": 1} | more))
    assert post.schema.evident_key == ("host",)


def test_a_label_that_joins_known_fields_does_not_become_the_key(post):
    post('{"cpu": 1}', '{"host": "a", "cpu": 1}')
    assert post.schema.evident_key == ()
