"""Input that once crashed a reader, was misread, or took memory or time out of all proportion."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamdetect import InputError
from streamdetect.records import Decoder, Schema
from streamdetect.records.columns import as_list, to_arrow_text
from streamdetect.records.formats import arrow
from streamdetect.records.formats.json_records import starts_like_json
from streamdetect.records.values.times import find_date_order, read_times, with_plain_type
from streamdetect.settings import StreamSettings
from tests.records.test_decoder import ipc

LONG = pa.array(["x" * 10**6])
MAP = pa.map_(pa.string(), pa.int64())


def zeros(count, kind="int32"):
    return pa.array(np.zeros(count, kind))


def repeated(value, count):
    return pa.DictionaryArray.from_arrays(zeros(count), value)


def one_list(values):
    return pa.ListArray.from_arrays([0, len(values)], values)


def overlapping_views(count):
    _, view, text = LONG.cast(pa.string_view()).buffers()
    return pa.Array.from_buffers(pa.string_view(), count, [None, pa.py_buffer(view.to_pybytes()[:16] * count), text])


def union_under_a_null():
    union = pa.UnionArray.from_sparse(zeros(2, "int8"), [zeros(2)])
    return pa.StructArray.from_arrays([union], ["b"], mask=pa.array([True, False]))


def parquet(array, **options):
    sink = io.BytesIO()
    pq.write_table(pa.table({"a": array}), sink, **options)
    return sink.getvalue()


@pytest.mark.parametrize(
    ("array", "records"),
    [
        (pa.array([[("k", 1), ("k", 2)], None], MAP), [{"a.k": 2}, {"a.k": None}]),
        (pa.array([[("k", 1)], [("k", 2)]], MAP), [{"a.k": 1}, {"a.k": 2}]),
        (pa.array([{"m": [("k", 1)]}, None], pa.struct({"m": MAP})), [{"a.m.k": 1}, {"a.m.k": None}]),
        (pa.array([[("k", None), ("l", 1)]] * 2, MAP)[1:], [{"a.l": 1}]),
        (pa.array([[1, 2], [3, 4]], pa.list_(pa.int8(), 2))[1:], [{"a.0": 3, "a.1": 4}]),
        (pa.RunEndEncodedArray.from_arrays([2, 3], [[1], [2]])[1:], [{"a.0": 1}, {"a.0": 2}]),
        (repeated(pa.array([{"b": 1}]), 2), [{"a.b": 1}] * 2),
        (
            one_list(pa.array(["a word too long to be inline"], pa.string_view())),
            [{"a.0": "a word too long to be inline"}],
        ),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_nested_arrow_values_become_fields(post, array, records):
    assert post(ipc(pa.table({"a": array}))) == records


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (union_under_a_null, "neither numbers"),
        (lambda: pa.MapArray.from_arrays([0, 1], pa.array([{"k": 1}]), zeros(1)), "neither numbers"),
        (lambda: pa.StructArray.from_arrays([zeros(1), zeros(1)], ["b", "b"]), "given twice"),
        (lambda: pa.array([2**62], pa.timestamp("s")), "out of bounds"),
        (lambda: one_list(repeated(one_list(repeated(one_list(pa.nulls(900)), 900)), 900)), "1,000 fields"),
        (lambda: one_list(repeated(LONG, 900)), "too much text"),
        (lambda: pa.DictionaryArray.from_arrays([0] * 40 + [1] * 900, ["1", LONG[0].as_py()]), "too much text"),
        (lambda: overlapping_views(900), "unpacks"),
        (lambda: repeated(overlapping_views(900), 1), "unpacks"),
    ],
)
def test_odd_arrow_is_refused(post, make, cause):
    with pytest.raises(InputError, match=cause):
        post(ipc(pa.table({"a": make()})))


def test_text_that_records_share_is_not_copied():
    first, second = as_list(repeated(LONG, 2))
    assert first is second
    runs = pa.RunEndEncodedArray.from_arrays([10**5], LONG)
    batch, _ = Decoder(StreamSettings()).body(ipc(pa.table({"a": runs})))
    assert (len(batch), batch.texts["a"].labels) == (10**5, [first])


def test_many_arrow_batches_are_not_all_held_and_not_checked_without_end():
    data = ipc(pa.table({"a": pa.chunked_array([repeated(LONG, 1)] * 100)}))
    lengths = [columns.length for columns in arrow.body_chunks(data, 10, 2**28)]
    assert sum(lengths) == 100
    assert 1 < max(lengths) < 20
    with pytest.raises(InputError, match="unpacks"):
        list(arrow.body_chunks(data, 10, 2**21))


def test_uploaded_parquet_may_have_nested_text(read):
    data = parquet(pa.array([{"b": [word]} for word in ("up", "down", "up")]), row_group_size=2)
    assert read(data, max_bytes=2**20) == [{"a.b.0": word} for word in ("up", "down", "up")]


@pytest.mark.parametrize(
    "array", [one_list(zeros(10**6, "bool")), repeated(pa.array([b"x" * 999], pa.binary(999)), 9999)]
)
def test_uploaded_parquet_is_measured_as_it_unpacks(read, array):
    with pytest.raises(InputError, match="unpacks"):
        read(parquet(array, store_schema=False), max_bytes=2**20)


def test_a_file_of_only_a_byte_order_mark_has_no_records(read):
    with pytest.raises(InputError, match="no records"):
        read("".encode("utf-16"))


# The next three hang if the work grows faster than the text.
def test_a_long_run_of_accents_is_a_word(post):
    word = "1" + "\u0301\u0316" * 500_000
    assert post('{"x": 1}', f'{{"x": "{word}"}}')[1] == {"x": word}


def test_spaces_after_a_bracket_are_soon_known_not_to_be_json():
    assert not any(starts_like_json(b"[" + b" " * spaces + b"x") for spaces in range(3_900, 4_000))


def test_a_single_column_may_have_many_quoted_blanks(post):
    assert post("a\n" + "1234567\n" * 200_000 + '""\n' * 100_000).count({"a": None}) == 100_000


@pytest.mark.parametrize("value", ["1969-09-10 22:02:12.8135257", str(10**17 - 1)])
def test_arrow_reads_a_time_as_python_does(value):
    assert read_times([with_plain_type(to_arrow_text([value]))], Schema())[0] == read_times([[value]], Schema())[0]


@pytest.mark.parametrize("space", ["\x1c", "\xa0"])
def test_any_space_may_come_before_a_date(space):
    dates = [space + "01/31/2024"]
    assert find_date_order("t", to_arrow_text(dates)) == find_date_order("t", dates) == "mdy"


def test_a_long_identifier_keeps_its_digits_beside_an_infinity(post):
    assert post(f'{{"id": {10**400}, "x": Infinity}}')[0]["id"] == str(10**400)


def test_parquet_whose_statistics_do_not_fit_its_schema_is_refused(read):
    optional, required = b"\x25\x02\x18\x07element", b"\x25\x00\x18\x07element"
    with pytest.raises(InputError, match="not valid Parquet"):
        read(parquet(pa.array([[[1, None]]])).replace(optional, required), max_bytes=2**20)


def test_parquet_with_an_extension_of_a_dictionary_is_refused(read):
    words = pa.array(["a"]).dictionary_encode()
    lists = pa.ListArray.from_arrays([0, 0], pa.opaque(words.type, "a", "b").wrap_array(words))
    with pytest.raises(InputError, match="neither numbers"):
        read(parquet(lists))


@pytest.mark.parametrize("body", [b"a\0,b\n1,2\n3,4\n5", b"\x05\0\x124binary\x01\x02"])
def test_one_zero_byte_does_not_make_binary_data_utf_16(post, body):
    with pytest.raises(InputError, match="neither text"):
        post(body)
