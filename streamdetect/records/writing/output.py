"""Writing a table to a file, whole or not at all."""

import os
import re
import secrets
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from types import TracebackType
from typing import IO, Any, Self

import msgspec
import numpy as np

from streamdetect.errors import InputError
from streamdetect.records.batch import NO_TEXT, Text
from streamdetect.records.columns import ArrowArray, to_arrow_array
from streamdetect.records.values.numbers import read_number
from streamdetect.records.writing.export import text_array

_FORMATS = {".csv": "csv", ".tsv": "tsv", ".ndjson": "ndjson", ".jsonl": "ndjson", ".parquet": "parquet"}
_FORMULA = re.compile(r"[\t\r]|\s*[-=+@\uff1d\uff0b\uff0d\uff20]").match


class TableWriter:
    """Writes CSV, NDJSON or Parquet by the path's extension, or CSV to standard output for "-".

    The file takes its name only when the `with` block ends without an error.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = None if str(path) == "-" else Path(path).resolve()
        suffix = ".csv" if self._path is None else Path(path).suffix.lower()
        if suffix not in _FORMATS:
            raise InputError(f"cannot tell the format of {str(path)!r}; end it in {', '.join(_FORMATS)}")
        self._format = _FORMATS[suffix]
        self._writer: Any = None
        self._file: IO[bytes] = sys.stdout.buffer

    def __enter__(self) -> Self:
        if self._path is not None:
            if not self._path.parent.is_dir():
                raise InputError(f"cannot write {str(self._path)!r}: there is no such folder")
            self._draft = self._path.with_name(f".{self._path.name}.{secrets.token_hex(4)}")
            self._file = self._draft.open("xb")
            if self._path.exists():
                self._draft.chmod(self._path.stat().st_mode)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        with ExitStack() as cleanup:
            if self._path is not None:
                cleanup.callback(self._draft.unlink, missing_ok=True)
                cleanup.callback(self._file.close)
            if self._writer is not None:
                self._writer.close()
            self._file.flush()
            if self._path is not None and error is None:
                os.fsync(self._file.fileno())
                self._file.close()
                self._draft.replace(self._path)

    def write(self, columns: Mapping[str, Any]) -> None:
        """Add rows. A column is a NumPy array, a `Text` or a list. NaN is written as null, and times as UTC."""
        columns = {name: _typed(column) for name, column in columns.items()}
        if self._format == "ndjson":
            rows = zip(*map(_json_values, columns.values()), strict=True)
            self._file.write(
                msgspec.json.Encoder().encode_lines([dict(zip(columns, row, strict=True)) for row in rows])
            )
            return
        import pyarrow as pa

        if self._format == "parquet":
            from pyarrow.parquet import ParquetWriter

            table = pa.RecordBatch.from_arrays(list(map(_array, columns.values())), list(columns))
            self._writer = self._writer or ParquetWriter(self._file, table.schema)
            self._writer.write_batch(table)
        else:
            from pyarrow import csv

            table = pa.RecordBatch.from_arrays(list(map(_csv_array, columns.values())), list(map(_inert, columns)))
            options = csv.WriteOptions(delimiter="\t" if self._format == "tsv" else ",")
            self._writer = self._writer or csv.CSVWriter(self._file, table.schema, write_options=options)
            self._writer.write_batch(table)


def _typed(column: Any) -> Any:
    if isinstance(column, Text):
        return column
    array = np.asarray(column)
    if array.dtype.kind == "M":
        return array.astype("datetime64[us]")
    if array.dtype.kind not in "OUST":
        return array
    code_of: dict[str, int] = {}
    codes = [NO_TEXT if text is None else code_of.setdefault(str(text), len(code_of)) for text in array.tolist()]
    return Text(np.array(codes, np.int64), list(code_of))


def _iso_times(times: Any) -> list[str | None]:
    whole = not (times[~np.isnat(times)].astype(np.int64) % 1_000_000).any()
    texts = np.datetime_as_string(times, unit="s" if whole else "us", timezone="UTC").tolist()
    return [None if text == "NaT" else text for text in texts]


def _json_values(column: Any) -> list[Any]:
    if isinstance(column, Text):
        labels = [*column.labels, None]
        return [labels[code] for code in column.codes.tolist()]
    return _iso_times(column) if column.dtype.kind == "M" else list(column.tolist())


def _array(column: Any) -> ArrowArray:
    import pyarrow as pa

    if isinstance(column, Text):
        return text_array(column).dictionary_decode()
    if column.dtype.kind == "b":
        return to_arrow_array(column.astype(np.uint8)).cast(pa.bool_())
    if column.dtype.kind == "M":
        return to_arrow_array(column.view(np.int64), ~np.isnat(column), pa.timestamp("us", "UTC"))
    return to_arrow_array(column, ~np.isnan(column))


def _csv_array(column: Any) -> ArrowArray:
    import pyarrow as pa
    import pyarrow.compute as pc

    if isinstance(column, Text):
        return _array(Text(column.codes, list(map(_inert, column.labels))))
    if column.dtype.kind != "M":
        return _array(column)
    texts = _array(column).cast(pa.timestamp("us")).cast(pa.string())  # like 2026-03-01 10:00:00.000000
    texts = pc.binary_replace_slice(pc.binary_replace_slice(texts, 26, 26, "Z"), 10, 11, "T")
    return pc.replace_substring(texts, ".000000", "")


def _inert(text: str) -> str:
    """An apostrophe stops a spreadsheet from running the text as a formula."""
    return "'" + text if _FORMULA(text) and read_number(text, ".") is None else text
