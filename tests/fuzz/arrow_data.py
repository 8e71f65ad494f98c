"""Arrow and Parquet: valid tables of odd types, and damaged ones."""

import io
import json
import re
import struct
from contextlib import suppress
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq

from streamdetect import InputError
from streamdetect.records.columns import Columns, Room, as_list
from streamdetect.records.formats import json_records
from streamdetect.records.formats.arrow import METADATA_KEY
from streamdetect.records.formats.arrow_columns import Flattener
from tests.fuzz.common import SETTINGS, or_refusal, post, upload

NAMES = ["x", "x", "y", "ts", "date", "time", "host", "id", "", "x.y", "x.0"]
WHOLE = [0, 1, 1706713445, 1706713445000, -(2**63), 2**63 - 1]
TEXTS = ["a", "", "1.5", "1,234", "2024-01-31T10:00:00Z", "01/02/2024", "10:00", "é"]
LEAVES = [
    *((kind, WHOLE) for kind in (pa.int64(), pa.timestamp("s"), pa.timestamp("ns", "Asia/Tokyo"), pa.duration("s"))),
    *(
        (kind, [0, 1, 100])
        for kind in (pa.int8(), pa.date32(), pa.time32("s"), pa.time64("ns"), pa.timestamp("ms", "?"))
    ),
    *((kind, [0.0, 1.5, float("nan"), float("inf")]) for kind in (pa.float32(), pa.float64())),
    *((kind, TEXTS) for kind in (pa.string(), pa.large_string(), pa.string_view(), pa.json_())),
    *((kind, [b"a" * 16, b"\xff" * 16]) for kind in (pa.binary(), pa.binary_view(), pa.binary(16), pa.uuid())),
    *((kind, [Decimal("1.5")]) for kind in (pa.decimal32(5, 2), pa.decimal256(70, 30))),
    (pa.uint64(), [0, 2**64 - 1]),
    (pa.date32(), [2**31 - 1, 19_000]),
    (pa.bool_(), [True, False]),
    (pa.null(), [None]),
    (pa.month_day_nano_interval(), [(1, 2, 3)]),
]
NUMBERS = [struct.pack("<q", number) for number in (0, 1, -1, 8, 255, 2**16, 2**26, 2**31 - 1, 2**40, 2**63 - 1)]


def any_array(rng, length, depth=0):
    """Often a slice of a longer one."""
    skipped = rng.choice([0, 0, 3])
    length += skipped
    if depth < 3 and rng.random() < 0.5:
        with suppress(pa.ArrowException):  # Arrow cannot build every combination
            return nested_array(rng, length, lambda length: any_array(rng, length, depth + 1))[skipped:]
    kind, values = rng.choice(LEAVES)
    values = rng.choices([*values, None], k=rng.randint(1, 3))
    array = pa.array(rng.choices(values, k=length), getattr(kind, "storage_type", kind))
    return (kind.wrap_array(array) if hasattr(kind, "storage_type") else array)[skipped:]


def nested_array(rng, length, inner):
    def numbers(most, kind="int32"):
        return pa.array([rng.randint(0, most) for _ in range(length)], kind)

    def extension(storage):
        wrapped = isinstance(storage, pa.ExtensionArray)  # Arrow aborts on writing one in another
        return storage if wrapped else pa.opaque(storage.type, "a", "b").wrap_array(storage)

    mask = pa.array([rng.random() < 0.2 for _ in range(length)], pa.bool_())
    ends, size = sorted([0, *numbers(6).to_pylist()]), rng.randint(0, 2)
    makers = [
        lambda: rng.choice([pa.ListArray, pa.LargeListArray]).from_arrays(ends, inner(6), mask=mask),
        lambda: pa.ListViewArray.from_arrays(numbers(3), numbers(3), inner(6), mask=mask),
        lambda: pa.FixedSizeListArray.from_arrays(inner(length * (size + 1)), size + 1, mask=mask),
        lambda: pa.MapArray.from_arrays(ends, map_keys(rng), inner(6), mask=mask),
        lambda: pa.StructArray.from_arrays([inner(length), inner(length)], rng.choices(NAMES, k=2), mask=mask),
        lambda: pa.UnionArray.from_sparse(numbers(1, "int8"), [inner(length), inner(length)]),
        lambda: pa.UnionArray.from_dense(numbers(1, "int8"), pa.array(sorted(ends[1:]), "int32"), [inner(7), inner(7)]),
        lambda: pa.RunEndEncodedArray.from_arrays([1, length + 2], inner(2))[:length],
        lambda: pa.DictionaryArray.from_arrays(numbers(2, rng.choice(["int8", "uint64"])), inner(3)),
        lambda: pa.DictionaryArray.from_arrays(pa.nulls(length, "int32"), inner(size)),
        lambda: extension(inner(length)),
    ]
    return rng.choice(makers)()


def map_keys(rng):
    names = pa.array(rng.choices(NAMES, k=6))
    return rng.choice([names, names.dictionary_encode(), pa.array(range(6)), pa.array([{"a": 1}] * 6)])


def any_table(rng):
    length, names = rng.choice([0, 1, 3, 3, 50]), rng.choices(NAMES, k=rng.randint(1, 3))
    declared = {
        "roles": {name: rng.choice(["number", "text", "time"]) for name in rng.choices(NAMES, k=3)},
        "evident_key": rng.choices(NAMES, k=rng.randint(0, 2)),
        "strays": [[rng.randint(-1, 3), rng.choice(names), "word"] for _ in range(rng.randint(0, 2))],
    }
    metadata = {METADATA_KEY: json.dumps(declared)} if rng.random() < 0.3 else None
    return pa.Table.from_arrays([any_array(rng, length) for _ in names], names, metadata=metadata)


def written(rng, table, form):
    """None if the format cannot hold the table."""
    sink = io.BytesIO()
    with suppress(pa.ArrowException, OSError):
        table.validate(full=True)
        if form == "parquet":
            pq.write_table(table, sink, rng.choice([2, 100]), compression=rng.choice(["none", "snappy"]))
            return sink.getvalue()
        options = pa.ipc.IpcWriteOptions(compression=rng.choice([None, None, "zstd", "lz4"]))
        with (pa.ipc.new_file if form == "file" else pa.ipc.new_stream)(sink, table.schema, options=options) as writer:
            writer.write_table(table, rng.choice([1, 2, 100]))
        return sink.getvalue()
    return None


def read_every_way(rng, data):
    settings = rng.choice(SETTINGS)
    posted = None if data.startswith(b"PAR1") else or_refusal(post, data, settings)
    return [posted, or_refusal(upload, data, settings, rng.choice([2**30, None]))]


def odd_types(rng):
    table = any_table(rng)
    if data := written(rng, table, rng.choice(["stream", "file", "parquet"])):
        for records in read_every_way(rng, data):
            assert records is None or len(records) == len(table), table.schema


def nested(rng):
    """Arrow's nested values give the fields that the same values give in JSON."""
    array = any_array(rng, rng.choice([1, 5]))
    columns = Columns({}, len(array))
    # Python spells some types otherwise, and `to_pylist` crashes on runs of an extension type.
    if re.search("interval|binary|time|duration|decimal|date|run_end.*extension", str(array.type)):
        return
    try:
        records = [{"a": value} for value in array.to_pylist(maps_as_pydicts="strict")]
    except (KeyError, ValueError, TypeError):  # a name or a key that a dictionary cannot hold
        return
    try:
        Flattener(columns, Room(1000)).add("a", array)
    except InputError:
        assert re.search(r"union|map<struct|x\.[y0]|struct<(\S*): .*, \1: ", f"{array.type} {records}"), array.type
        return

    def comparable(columns):
        """Only small integers and text are spelt alike. Of other values, it matters which records have one."""
        found = {(name, row): value for name in columns.named for row, value in enumerate(as_list(columns.named[name]))}
        found = {cell: value for cell, value in found.items() if value not in (None, "")}
        return {cell: value if value in (*TEXTS[:4], 100) else None for cell, value in found.items()}

    assert comparable(columns) == comparable(json_records.to_columns(records, Room(1000))), array.type


def damaged(rng):
    if data := written(rng, any_table(rng), rng.choice(["stream", "file", "parquet"])):
        data = bytearray(data)
        for _ in range(rng.randint(1, 3)):  # in place, since any shift breaks all the offsets
            new = rng.choice([rng.randbytes(1), bytes([rng.randrange(20)]), rng.choice(NUMBERS)[: rng.choice([4, 8])]])
            at = rng.randrange(len(data) // len(new)) * len(new)
            data[at : at + len(new)] = new
        read_every_way(rng, bytes(data))
