"""Columns as a format delivers them, before their meaning is known.

A column is a list of Python values, a NumPy array of numbers or an Arrow array. Arrow's own conversions to and from
Python import pandas wherever it is installed, which takes longer than a small scan, so these go through buffers.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from streamdetect.arrays import Array, Bools, Ints
from streamdetect.errors import InputError
from streamdetect.limits import MAX_CELLS, MAX_NAME_LENGTH
from streamdetect.records.batch import Stray
from streamdetect.records.schema import DecimalMark, Role
from streamdetect.wording import quoted

Column = Any
ArrowArray = Any

MISSING_WORDS = ("", "?", "NA", "N/A", "NaN", "null", "#N/A", "-", "--", "None", "<NA>", "NaT", r"\N")
_MISSING = frozenset(word.lower() for word in MISSING_WORDS)
ARROW_PAYS_FROM = 40  # values in a column; below this, a call into Arrow costs more than it saves
CHUNK_RECORDS = 2_000  # of the greatest width that is allowed; a chunk of narrower records has more


@dataclass(slots=True)
class Columns:
    """Some records, and whatever their format says about them."""

    named: dict[str, Column]
    length: int
    first_row: int = 1  # in its file, not counting the header or blank lines
    likely_mark: DecimalMark | None = None  # settles 1,234 when no value does
    # Only our own Arrow streams declare the rest.
    roles: dict[str, Role] = field(default_factory=dict)
    evident_key: tuple[str, ...] | None = None
    strays: list[Stray] = field(default_factory=list)

    def runs(self, size: int) -> Iterator["Columns"]:
        """These records, at most `size` at a time."""
        if self.length <= size:
            yield self
            return
        for begin in range(0, self.length, size):
            end = min(begin + size, self.length)
            named = {name: column[begin:end] for name, column in self.named.items()}
            strays = [stray.in_row(stray.row - begin) for stray in self.strays if begin <= stray.row < end]
            yield replace(self, named=named, length=end - begin, strays=strays)


class Room(NamedTuple):
    """How large `Columns` may grow."""

    fields: int
    cells: int = MAX_CELLS

    def check(self, records: int, fields: int) -> None:
        if fields > self.fields:
            raise InputError(f"there are more than {self.fields:,} fields", "too_many_fields", status=413)
        if records * max(fields, 1) > self.cells:
            message = (
                f"{records:,} records of {fields:,} fields are more than the {self.cells:,} values allowed at once"
            )
            raise InputError(message, "too_many_values", status=413)


class RecordError(InputError):
    """A fault in one record. Files, which number their rows differently, reword it with `in_row`."""

    def __init__(self, record: int, field: str | None, cause: str, code: str, status: int = 422) -> None:
        self.cause = cause
        self.detail = f"{'' if field is None else f', field {quoted(field)}'}: {cause}"
        super().__init__(f"record {record}{self.detail}", code, record=record, field=field, status=status)

    def after(self, records: int) -> "RecordError":
        """The same fault, counted in a request that has so many records before this part."""
        return RecordError(records + (self.record or 0), self.field, self.cause, self.code, self.status)

    def in_row(self, row: int) -> InputError:
        return InputError(f"row {row}{self.detail}", self.code, record=row - 1, field=self.field, status=self.status)


def check_size(records: int, fields: int, max_fields: int) -> None:
    Room(max_fields).check(records, fields)


def in_chunks(records: Any, to_columns: Callable[[Any, Room], Columns], max_fields: int) -> Iterator[Columns]:
    """A list or an Arrow table as chunks of bounded size. Sparse or nested records are small until they are columns."""
    try:
        columns = to_columns(records, Room(max_fields, min(CHUNK_RECORDS * max_fields, MAX_CELLS)))
    except InputError as error:
        if error.code != "too_many_values" or len(records) < 2:
            raise
    else:
        yield columns
        return
    yield from in_chunks(records[: len(records) // 2], to_columns, max_fields)
    yield from in_chunks(records[len(records) // 2 :], to_columns, max_fields)


def field_names(header: Iterable[object]) -> list[str]:
    """Usable, distinct names for the columns under a header."""
    names: dict[str, None] = {}
    for position, cell in enumerate(header, 1):
        name = str(cell).strip() or ("index" if position == 1 else f"column_{position}")
        while name in names:
            name += f"_{position}"
        names[name] = None
    return list(names)


def check_name(name: str) -> None:
    if len(name) > MAX_NAME_LENGTH:
        raise InputError(f"the field name {quoted(name)} is over {MAX_NAME_LENGTH} characters long", "invalid_name")
    if not is_unicode(name):
        raise InputError(f"the field name {quoted(name)} is not valid Unicode", "invalid_name")


def is_unicode(text: str) -> bool:
    """False for half a surrogate pair, which JSON can spell but nothing can store."""
    return text.isascii() or text.encode(errors="ignore").decode() == text


def is_missing(value: object) -> bool:
    return value.strip().lower() in _MISSING if isinstance(value, str) else value is None or value != value


def is_arrow(column: Column) -> bool:
    return not isinstance(column, list | np.ndarray)


def is_arrow_text(column: Column) -> bool:
    return is_arrow(column) and str(column.type) in ("string", "large_string")


def as_list(column: Column) -> list[Any]:
    if isinstance(column, list):
        return column
    if isinstance(column, np.ndarray):
        return list(column.tolist())
    if hasattr(column, "dictionary"):  # Arrow would copy a value for each record that shares it
        codes, values = distinct(column)
        return [values[code] for code in codes.tolist()]
    if str(column.type).startswith("timestamp"):
        times = from_arrow(column, np.int64).view("datetime64[us]")
        texts = np.datetime_as_string(times, timezone="UTC" if column.type.tz else "naive")
        return list(np.where(present(column), texts, "").tolist())
    return list(column.to_pylist())


def first_values(column: Column, count: int) -> list[Any]:
    """The first `count` values that are not missing."""
    values = [value for value in as_list(column[:count]) if not is_missing(value)]
    if len(values) < count < len(column):
        codes, others = distinct(column[count:])
        kept = np.array([not is_missing(value) for value in others])
        values += [others[code] for code in islice(codes[kept[codes]], count - len(values))]
    return values


def distinct(column: Column) -> tuple[Ints, list[Any]]:
    """Each value's position among the distinct values, and those values."""
    if is_arrow(column):
        coded = column if hasattr(column, "dictionary") else column.dictionary_encode()
        dictionary = coded.dictionary
        if len(dictionary) > len(coded):  # a slice keeps the values of the whole column
            coded = coded.indices.dictionary_encode()
            dictionary = dictionary.take(coded.dictionary)
        codes, values = from_arrow(coded.indices.cast("int64"), np.int64), as_list(dictionary)
        if coded.null_count:
            return np.where(present(coded), codes, len(values)), [*values, None]
        return codes, values
    if isinstance(column, np.ndarray):
        uniques, codes = np.unique(column, return_inverse=True)
        return codes, uniques.tolist()
    if bool in set(map(type, column)):  # True == 1, so a dictionary would take them for one value
        column = [str(value).lower() if isinstance(value, bool) else value for value in column]
    position = {value: code for code, value in enumerate(dict.fromkeys(column))}
    return np.fromiter(map(position.__getitem__, column), np.int64, len(column)), list(position)


def convert_each(column: Column, convert: Callable[[Any], Any], dtype: Any) -> Array:
    """`convert` applied to every value, at the cost of one call for each distinct one."""
    codes, values = distinct(column)
    return np.array([convert(value) for value in values], dtype)[codes]


def pick(column: Column, rows: Ints) -> Column:
    if isinstance(column, list):
        return [column[row] for row in rows.tolist()]
    return column.take(to_arrow_array(rows)) if is_arrow(column) else column[rows]


def from_arrow(array: ArrowArray, dtype: Any) -> Array:
    """A read-only view of a fixed-width array. What it holds at the nulls is arbitrary."""
    return np.frombuffer(array.buffers()[1] or b"", dtype, len(array) + array.offset)[array.offset :]


def flags(array: ArrowArray) -> Bools:
    """Where a Boolean array is true."""
    return from_arrow(array.cast("uint8"), np.uint8).astype(np.bool_) & present(array)


def present(array: ArrowArray) -> Bools:
    return flags(array.is_valid()) if array.null_count else np.ones(len(array), np.bool_)


def to_arrow_array(values: Array, valid: Bools | None = None, arrow_type: Any = None) -> ArrowArray:
    import pyarrow as pa

    bitmap = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    buffers = [bitmap, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(arrow_type or pa.from_numpy_dtype(values.dtype), len(values), buffers)


def to_arrow_text(texts: Sequence[str]) -> ArrowArray:
    import pyarrow as pa

    joined = "".join(texts)
    lengths = map(len, texts if joined.isascii() else map(str.encode, texts))
    offsets = np.zeros(len(texts) + 1, np.int64)
    np.cumsum(np.fromiter(lengths, np.int64, len(texts)), out=offsets[1:])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(joined.encode())]
    return pa.Array.from_buffers(pa.large_string(), len(texts), buffers)
