"""Tables that a Python program holds, as columns."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from streamdetect.arrays import Array
from streamdetect.errors import InputError
from streamdetect.records.columns import Columns, Room, field_names, to_arrow_array
from streamdetect.records.formats import json_records


def to_columns(table: Any, array_names: tuple[str, ...] | None, room: Room) -> Columns:
    """`array_names` name the columns of a plain array, if there are as many."""
    if isinstance(table, Mapping):
        if table and all(isinstance(value, list) or np.ndim(value) == 1 for value in table.values()):
            return _from_pairs(table.keys(), table.values(), room)
        return json_records.to_columns([table], room)
    if isinstance(table, list | tuple):
        if not table or not isinstance(table[0], list | tuple | int | float | np.ndarray | np.number):
            return json_records.to_columns(table, room)
        table = np.array(table, object)
    if isinstance(table, np.ndarray):
        return _from_array(table, array_names, room)
    if hasattr(table, "iloc"):
        return _from_pandas(table.to_frame(table.name or "value") if table.ndim == 1 else table, room)
    if hasattr(table, "__arrow_c_stream__") or hasattr(table, "__arrow_c_array__"):
        import pyarrow as pa

        from streamdetect.records.formats import arrow

        with arrow.refusing_damage("as a table"):
            return arrow.to_columns(pa.table(table.to_frame() if hasattr(table, "to_frame") else table), room)
    message = f"cannot read records from a {type(table).__name__}; pass an array, a data frame or a list of dicts"
    raise InputError(message, "unsupported_type", status=415)


def names_of_array(width: int, given: tuple[str, ...] | None) -> tuple[str, ...]:
    return given if given and len(given) == width else tuple(f"column_{n}" for n in range(1, width + 1))


def _from_array(array: Array, names: tuple[str, ...] | None, room: Room) -> Columns:
    if array.dtype.names and array.ndim == 1:
        return _from_pairs(array.dtype.names, [array[name] for name in array.dtype.names], room)
    if array.ndim not in (1, 2):
        raise InputError(f"an array needs a row a record and a column a field, but this has {array.ndim} dimensions")
    by_field = array.T if array.ndim == 2 else array[None]
    room.check(len(array), len(by_field))
    return _from_pairs(names_of_array(len(by_field), names), by_field, room)


def _from_pandas(frame: Any, room: Room) -> Columns:
    if frame.index.dtype.kind == "M" or any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    return _from_pairs(frame.columns, [series for _, series in frame.items()], room)


def _from_pairs(header: Iterable[Any], arrays: Iterable[Any], room: Room) -> Columns:
    named = dict(zip(field_names(header), arrays, strict=True))
    lengths = set(map(len, named.values()))
    if len(lengths) > 1:
        raise InputError(f"the columns differ in length, from {min(lengths)} to {max(lengths)}")
    columns = Columns({}, max(lengths, default=0))
    room.check(columns.length, len(named))
    for name, values in named.items():
        dtype = getattr(values, "dtype", None)
        if isinstance(values, np.ma.MaskedArray):
            json_records.add_column(columns, name, values.tolist(), 1, room)
        elif isinstance(dtype, np.dtype) and dtype.kind in "fiub":
            columns.named[name] = np.asarray(values)
        elif isinstance(dtype, np.dtype) and dtype.kind == "M":
            times = np.asarray(values, "datetime64[us]")
            columns.named[name] = to_arrow_array(times, ~np.isnat(times))
        elif hasattr(values, "iloc") or (isinstance(dtype, np.dtype) and dtype.kind == "U"):
            _add_series(columns, name, values, room)
        else:
            json_records.add_column(columns, name, list(values), 1, room)
    return columns


def _add_series(columns: Columns, name: str, series: Any, room: Room) -> None:
    import pyarrow as pa

    from streamdetect.records.formats.arrow_columns import Flattener

    try:
        Flattener(columns, room).add(name, pa.array(series))
    except (pa.ArrowException, OverflowError, UnicodeError):  # mixed values, such as a word among numbers
        json_records.add_column(columns, name, series.tolist(), 1, room)
