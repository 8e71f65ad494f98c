"""A long body is read in slices, and gives what it would give if it were read whole."""

import io
import json
import re

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamdetect import InputError
from streamdetect.records import Decoder, body, decoder
from streamdetect.records.formats import json_parts, json_records
from streamdetect.records.formats.text import in_pieces
from streamdetect.records.writing.export import to_dicts
from streamdetect.settings import StreamSettings

RECORDS = [
    {"ts": f"2024-01-01T{n // 60:02}:{n % 60:02}:00Z", "host": f"h{n % 3}", "x": "n.c." if n % 97 == 5 else n}
    for n in range(1200)
]


def as_arrow(records):
    table, sink = pa.table(pd.DataFrame(records).astype({"x": str, "host": "category"})), io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


FORMS = {
    "array": lambda records: json.dumps(records).encode(),
    "indented": lambda records: json.dumps(records, indent=1).encode("utf-16"),
    "ndjson": lambda records: "\n".join(["// it's {\"open", *map(json.dumps, records)]).encode(),
    "envelope": lambda records: json.dumps({"data": records}).encode(),
    "csv": lambda records: pd.DataFrame(records).to_csv(index=False).encode(),
    "ragged csv": lambda records: pd.DataFrame(records).to_csv(index=False).replace(",", " ").encode(),
    "arrow": as_arrow,
}


@pytest.fixture
def short_slices(monkeypatch):
    monkeypatch.setattr(body, "MAX_RECORD_BYTES", 3_000)
    monkeypatch.setattr(json_parts, "MAX_RECORD_BYTES", 3_000)
    monkeypatch.setattr(decoder, "_SLICE_CELLS", 200)


def slices(data):
    return list(Decoder(StreamSettings()).slices(data))


@pytest.mark.usefixtures("short_slices")
@pytest.mark.parametrize("form", FORMS)
def test_slices_hold_the_same_records(form):
    found = slices(FORMS[form](RECORDS))
    assert [record for batch, read in found for record in to_dicts(batch, read.schema)] == RECORDS
    assert max(len(batch) for batch, _ in found) < 100
    assert {batch.evident_key for batch, _ in found} == {("host",)}


@pytest.mark.usefixtures("short_slices")
@pytest.mark.parametrize("form", FORMS)
def test_a_fault_is_counted_from_the_start_of_the_request(form):
    with pytest.raises(InputError, match="record 1100, field 'ts'") as refusal:
        slices(FORMS[form]([*RECORDS[:1100], RECORDS[0] | {"ts": "never"}, *RECORDS[:50]]))
    assert refusal.value.record == 1100


@pytest.mark.parametrize("form", ["array", "ndjson", "envelope"])
@pytest.mark.parametrize("damage", ['"x": 1100', '"x": 1100}', '"x"'])
def test_bad_json_is_named_at_its_place_in_the_whole_text(request, form, damage):
    text = FORMS[form](RECORDS).replace(b'"x": 1100}', damage.encode() + b" oops" * (damage[-1] == "}"))
    with pytest.raises(InputError) as whole:
        slices(text)
    request.getfixturevalue("short_slices")
    with pytest.raises(InputError) as sliced:
        slices(text)
    assert sliced.value.code == "invalid_json"
    places = [list(map(int, re.findall(r"\d+", error.value.message))) for error in (sliced, whole)]
    assert places[0] == pytest.approx(places[1], abs=3 if form == "envelope" else 0)


@pytest.mark.usefixtures("short_slices")
@pytest.mark.parametrize("form", ["array", "envelope"])
def test_a_text_that_is_cut_short_is_refused(form):
    with pytest.raises(InputError, match=r"not valid JSON|unfinished"):
        slices(FORMS[form](RECORDS)[:-1])


@pytest.mark.usefixtures("short_slices")
def test_members_on_both_sides_of_a_long_envelope_reach_every_record():
    found = slices(json.dumps({"site": "a", "records": RECORDS, "line": {"name": "b"}}).encode())
    stored = [record for batch, read in found for record in to_dicts(batch, read.schema)]
    assert stored == [record | {"site": "a", "line.name": "b"} for record in RECORDS]


@pytest.mark.usefixtures("short_slices")
def test_a_later_slice_settles_the_date_order_and_the_decimal_mark():
    text = b"date;x\n" + b"01/02/2024 10:00;1,234\n" * 500 + b"01/13/2024 10:00;1,5\n"
    batch, read = slices(text)[0]
    assert to_dicts(batch, read.schema)[0] == {"date": "2024-01-02T10:00:00Z", "x": 1.234}


def test_sparse_records_never_become_one_wide_table():
    text = json.dumps([{f"f{n}": 1 for n in range(990)}, *[{"f0": 1}] * 20_000]).encode()
    sizes = [batch.values.size for batch, _ in Decoder(StreamSettings()).slices(text)]
    assert sum(sizes) == 990 * 20_001
    assert max(sizes) <= 2_000_000


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b'{"a": [' + b"[1]," * 10**6 + b"1]}", "over the limit of 2,097,152 bytes"),
        (b'[{"a": 1},' + b"[" * 10**7, "nested more than 16"),
        (b"a,b\n1,2\n" + b"," * 10**7, "over 2,097,152 bytes"),
    ],
)
def test_one_huge_record_is_refused_unparsed(text, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        slices(text)
    assert refusal.value.status == 413


def test_a_long_arrow_list_is_refused_before_it_becomes_objects():
    table, sink = pa.table({"a": pa.ListArray.from_arrays([0, 10**8], pa.nulls(10**8))}), io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    with pytest.raises(InputError, match="more than 1,000 fields"):
        slices(sink.getvalue())


def cut(text, size):
    return [record for part in json_parts.parts(in_pieces(text, size), None) for record in part.records()]


def test_a_cut_does_not_hide_a_trailing_comma():
    with pytest.raises(InputError, match="line 2, column 1: not valid JSON"):
        cut(b'[{"x": 1},\n]', 1)


@pytest.mark.usefixtures("short_slices")
def test_a_remark_ends_at_a_carriage_return():
    assert cut(b"# remark\r" + json.dumps(RECORDS, indent=1).encode(), 100) == RECORDS


@pytest.mark.usefixtures("short_slices")
def test_no_name_makes_a_long_record_an_envelope():
    record = {"\0": 0, "list": RECORDS}
    assert cut(json.dumps(record).encode(), 100) == [record]


texts = st.text('{}[],:"\\/#` \na', max_size=6)
values = st.recursive(
    texts | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=5
)


@given(st.lists(st.dictionaries(texts, values), max_size=8), st.sampled_from([None, 1]), st.integers(1, 40))
def test_cuts_fall_only_between_records(records, indent, size):
    for text in (json.dumps(records, indent=indent), "\n".join(json.dumps(each, indent=indent) for each in records)):
        assert cut(text.encode(), size) == json_records.parse(text.encode())
