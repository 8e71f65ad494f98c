import bz2
import gzip
import io
import json
import lzma
import random
import zipfile
from datetime import datetime, timedelta

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

from streamdetect import InputError
from streamdetect.records import Decoder
from streamdetect.records.batch import Stray
from streamdetect.records.files import ordering
from streamdetect.records.files.reader import open_records
from streamdetect.records.files.tables import read_table
from streamdetect.settings import StreamSettings

TIMES = [datetime(2024, 1, 31) + timedelta(minutes=n) for n in range(120)]
RECORDS = [{"ts": f"{time:%FT%TZ}", "café": n + 0.25, "b": n % 7 + 0.5} for n, time in enumerate(TIMES)]


def csv_of(records):
    return "\n".join([",".join(records[0]), *(",".join(map(str, record.values())) for record in records), ""])


def below_header(text, line, after=1):
    lines = text.split("\n")
    return "\n".join([*lines[:after], line, *lines[after:]])


TEXTS = {
    "tabs": lambda text: text.replace(",", "\t"),
    "pipes": lambda text: text.replace(",", "|"),
    "aligned with spaces": lambda text: text.replace(",", "    ").replace("\n", "\n  "),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "padded": lambda text: text.replace(",", " , "),
    "quoted and padded": lambda text: '"' + text.replace(",", '", "').replace("\n", '"\n"')[:-1],
    "windows": lambda text: text.replace("\n", "\r\n").encode("cp1252"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace(",", "\t").encode("utf-16"),
    "title": lambda text: "Plant 4, export\n\n" + text,
    "padded details": lambda text: "Report,,\nExported,2024-02-01,\nRows,120,\n,,\n" + text,
    "remarks": lambda text: "# made by a logger\n" + below_header(text, "# restarted", 3),
    "sep line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "group names": lambda text: "When,Power,\n" + text,
    "units": lambda text: below_header(text, "UTC,kW,V"),
    "blank rows": lambda text: below_header(text, ",,", 3) + "\n  \n,,\n",
    "trailing separators": lambda text: text.replace("\n", ",\n").replace(",\n", "\n", 1),
    "joined files": lambda text: below_header(text, "ts,café,b", 3),
    "totals": lambda text: text + "Total,1234.5,99\n",
}


@pytest.mark.parametrize("count", [5, 120])
@pytest.mark.parametrize("kind", TEXTS)
def test_text_as_people_save_it(read, post, kind, count):
    contents = TEXTS[kind](csv_of(RECORDS[:count]))
    assert read(contents) == read(contents, chunk_bytes=700) == post(contents) == RECORDS[:count]
    assert read.rows == list(range(1, count + 1))


def written(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def zipped(**members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return file.getvalue()


def workbook():
    book = openpyxl.Workbook()
    book.active.append(["About this export"])
    sheet = book.create_sheet("Data")
    for row in [
        ["Title"],
        [],
        list(RECORDS[0]),
        *([t, r["café"], r["b"]] for t, r in zip(TIMES, RECORDS, strict=True)),
    ]:
        sheet.append([None, *row])
    return written(book.save)


FRAME = pd.DataFrame(RECORDS)
FILES = {
    "gzip": lambda: gzip.compress(csv_of(RECORDS).encode()),
    "bzip2": lambda: bz2.compress(csv_of(RECORDS).encode()),
    "xz": lambda: lzma.compress(csv_of(RECORDS).encode()),
    "zip": lambda: zipped(**{"data/a.txt": csv_of(RECORDS), "README.txt": "hi", "__MACOSX/._a.txt": "?"}),
    "ndjson": lambda: "\r\n".join(map(json.dumps, RECORDS)),
    "json array": lambda: json.dumps(RECORDS),
    "indented array": lambda: json.dumps(RECORDS, indent=2),
    "indented objects": lambda: "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "envelope": lambda: json.dumps({"data": RECORDS}, indent=2) + "\n",
    "json by column": lambda: FRAME.to_json(),
    "parquet": lambda: written(FRAME.assign(ts=TIMES).to_parquet),
    "zipped parquet": lambda: zipped(a=written(FRAME.to_parquet)),
    "feather": lambda: written(FRAME.to_feather),
    "polars ipc": lambda: written(pl.DataFrame(RECORDS).write_ipc),
    "arrow stream": lambda: written(pl.DataFrame(RECORDS).write_ipc_stream),
    "xlsx": workbook,
}


@pytest.mark.parametrize("kind", FILES)
def test_formats(read, kind):
    contents = FILES[kind]()
    assert read(contents, chunk_bytes=700) == read(contents, max_bytes=2**20) == RECORDS


def test_a_json_array_is_read_a_part_at_a_time():
    records = [{"a": n, "text": '},{"a"', "inner": [{"a": 1}, {"a": 2}] if n % 9 == 0 else []} for n in range(400)]
    with open_records(json.dumps(records).encode(), StreamSettings(), chunk_bytes=1000) as file:
        batches = [batch for batch, _ in file]
    assert np.concatenate([batch.columns(("a",)) for batch in batches]).ravel().tolist() == list(range(400))
    assert max(map(len, batches)) < 100


def test_line_breaks_in_quotes_may_fall_between_chunks(read):
    text = "x,note\n" + "".join(f'{n},"line, one\n""two"" {n}"\n' for n in range(200))
    assert read(text, chunk_bytes=333) == [{"x": n, "note": f'line, one\n"two" {n}'} for n in range(200)]


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("1.5,2\n3.5,4\n", {"column_1": 1.5, "column_2": 2}),
        ("2024-01-31,2\n2024-02-01,4\n", {"column_1": "2024-01-31T00:00:00Z", "column_2": 2}),
        (",a\n0,1.5\n1,2.5\n", {"index": "0", "a": 1.5}),
        (",0,1\n0,1.5,3\n1,2.5,4\n", {"index": "0", "0": 1.5, "1": 3}),
        ('"a"\t"b"\n"g1"\t1\t2\n"g2"\t3\t4\n', {"index": "g1", "a": 1, "b": 2}),
        ("a,a\n1,2\n", {"a": 1, "a_2": 2}),
        ("value\n1,5\n2,25\n3\n", {"value": 1.5}),
        ('value\n""\n2\n', {"value": None}),
        ("value\noops\n2\n3\n", {"value": "oops"}),
        ("a,b\n1\n3,4\n5,6\n", {"a": 1, "b": None}),
        ("colour,size\nred,big\nblue,small\n", {"colour": "red", "size": "big"}),
        ("датчик;температура\nшлюз;1\nщит;2\n".encode("cp1251"), {"датчик": "шлюз", "температура": 1}),
    ],
)
def test_headers_and_first_rows(read, text, first):
    assert read(text)[0] == first


@pytest.mark.parametrize(
    ("name", "value", "encoding"),
    [
        ("unit", "°C", "cp1252"),
        ("site", "São Paulo", "cp1252"),
        ("pièce", "entrée", "cp1252"),
        ("αισθητήρας", "πύλη", "cp1253"),
        ("センサー", "東京", "cp932"),
        *(("site", "Zürich", encoding) for encoding in ("utf-16-le", "utf-16-be", "utf-32", "utf-8-sig")),
    ],
)
def test_a_few_letters_among_many_digits_are_read_in_their_encoding(read, name, value, encoding):
    text = f"{name},value\n{value},1\n" + ",12.5\n" * 3000
    assert read(text.encode(encoding))[0] == {name: value, "value": 1}


def test_newest_first_gives_the_same_records_with_the_rows_of_the_file(read):
    tied = [record | {"ts": RECORDS[n // 2]["ts"]} for n, record in enumerate(RECORDS)]
    assert read(csv_of(tied[::-1]), chunk_bytes=700) == tied
    assert read.rows == list(range(120, 0, -1))


def test_a_shuffled_file_is_sorted_through_many_runs(read, monkeypatch):
    monkeypatch.setattr(ordering, "_RUN_CELLS", 2**15)
    monkeypatch.setattr(ordering, "_MERGE_CELLS", 2**12)
    monkeypatch.setattr(ordering, "_IN_MEMORY_BYTES", 100)
    times = [1_700_000_000 + n // 2 + random.Random(n).randrange(3) * 4000 * (n % 5 == 0) for n in range(30_000)]
    records = read(csv_of([{"ts": time, "x": row} for row, time in enumerate(times, 1)]), chunk_bytes=20_000)
    assert [record["x"] for record in records] == read.rows == (np.argsort(times, kind="stable") + 1).tolist()


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        ("", "no records"),
        ("a,b\n", "no records"),
        (csv_of(RECORDS) + "2024-02-01,1,2,3\n", "row 121: it has 4 cells"),
        ("\n".join(map(json.dumps, RECORDS)) + '\n{"ts": ', "line 121"),
        (gzip.compress(csv_of(RECORDS).encode())[:-20], "cannot be read or unpacked"),
        (gzip.compress(b"1\n" * 10**6), "unpacks to more than"),
        (zipped(a="x\n1\n", b="x\n2\n"), "one data file"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0", "neither text"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_refusals(read, contents, words):
    with pytest.raises(InputError, match=words):
        read(contents, chunk_bytes=2000, max_bytes=10**5)


def test_an_expression_matrix():
    text = b"s1\ts2\ts3\nclass\tALL\tAML\tALL\ng1\t1\t2\t4\ng2\t8\tbad\t16\ng1\t1\t1\t1\ng3\t2\t2\t2\n"
    table = read_table(text, StreamSettings(), transpose=True, log2=True)
    assert (table.names, table.batch.fields[:2]) == (["s1", "s2", "s3"], ("g1", "g2"))
    np.testing.assert_array_equal(table.batch.values[:, :2], [[0, 3], [1, np.nan], [2, 4]])
    assert (table.batch.texts["class"].at(1), table.batch.strays) == ("AML", [Stray(1, "g2", "bad")])


def test_a_table_keeps_the_order_of_its_file():
    table = read_table(b"z,n,ts,colour\n0,7,2024-02-02,red\n3,8,2024-02-01,NA\n", StreamSettings(), id="n", log2=True)
    assert (table.names, table.batch.values.tolist()) == (["7", "8"], [[0], [2]])
    assert [table.batch.texts["colour"].at(row) for row in range(2)] == ["red", None]


def test_the_public_tables_read_as_pandas_reads_them(data_dir):
    for path in sorted(data_dir.rglob("*.csv")):
        frame = pd.read_csv(path)
        if "labelled" in path.parts:
            batch, _ = Decoder(StreamSettings()).body(path.read_bytes(), "text/csv")
        else:
            batch = read_table(path, StreamSettings()).batch
        numbers = frame.select_dtypes("number").drop(columns="sample", errors="ignore")
        assert set(batch.fields) == set(numbers), path
        np.testing.assert_array_equal(batch.columns(tuple(numbers)), numbers)


def test_the_household_file(data_dir):
    rows = missing = 0
    with open_records(data_dir / "household/household_power_consumption.txt.gz", StreamSettings()) as file:
        for batch, _ in file:
            assert (batch.times == (1_166_289_840 + 60 * (rows + np.arange(len(batch)))) * 10**6).all()
            rows, missing = rows + len(batch), missing + np.isnan(batch.values).all(axis=1).sum()
    assert (rows, missing) == (2_075_259, 25_979)
