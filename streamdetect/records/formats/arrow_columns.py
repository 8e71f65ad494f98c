"""Arrow arrays as plain columns, with nested values as fields named like `cpu.user` and `load.0`.

Dictionaries, runs and views let many records share one value, so a small array may be huge once it is flattened. The
walk therefore passes down only where each record's value lies. It also avoids Arrow's own `flatten` and `view`, which
abort the process for some valid arrays.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from streamdetect.arrays import Array, Ints
from streamdetect.errors import InputError
from streamdetect.limits import MAX_NESTING, MAX_WHOLE_BYTES
from streamdetect.records.columns import ArrowArray, Columns, Room, check_name, distinct, from_arrow, to_arrow_array
from streamdetect.wording import quoted

_ABSENT = -1  # as the place of a record's value
_TEXT_A_CELL = 64  # bytes, where the room is for more than `MAX_WHOLE_BYTES`
_VIEWS = (pa.string_view(), pa.binary_view())
_TEXTS = (pa.string(), pa.large_string(), pa.string_view())


def all_types(name: str, kind: Any, depth: int = 1) -> Iterator[Any]:
    """The type and those inside it. Refuses what cannot be read."""
    if depth > MAX_NESTING:
        message = f"field {quoted(name)}: nested more than {MAX_NESTING} deep"
        raise InputError(message, "too_deep", field=name, status=413)
    if types.is_union(kind):
        raise unsupported(name, kind)
    yield kind
    if isinstance(kind, pa.BaseExtensionType):
        inner = [kind.storage_type]
    elif types.is_dictionary(kind):
        inner = [kind.value_type]
    else:
        inner = [kind.field(at).type for at in range(kind.num_fields)]
    for each in inner:
        yield from all_types(name, each, depth + 1)


def is_view(kind: Any) -> bool:
    return kind in _VIEWS


def viewed_bytes(array: ArrowArray) -> int:
    """The length of all the text in the array's views, which may overlap."""
    if is_view(array.type):
        return int(from_arrow(array, "V16").view(np.uint32)[::4].sum(dtype=np.int64))
    if types.is_struct(array.type):
        return sum(viewed_bytes(array.field(at)) for at in range(array.type.num_fields))
    return sum(
        viewed_bytes(getattr(array, part)) for part in ("storage", "dictionary", "values") if hasattr(array, part)
    )


class Flattener:
    """Adds arrays to `columns`."""

    def __init__(self, columns: Columns, room: Room) -> None:
        self._columns, self._room = columns, room
        self._spare_bytes = max(MAX_WHOLE_BYTES, _TEXT_A_CELL * room.cells)

    def add(self, name: str, array: ArrowArray) -> None:
        self._room.check(self._columns.length, len(self._columns.named) + 1)
        if not types.is_primitive(array.type):
            list(all_types(name, array.type))
        if isinstance(array, pa.ChunkedArray):
            chunks = array.chunks or [pa.nulls(0, array.type)]
            array = chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
        self._add(name, array, None)

    def _add(self, name: str, array: ArrowArray, places: Ints | None) -> None:
        """`places` has the position of each record's value in the array, or is None if that is the record's own."""
        kind = array.type
        if isinstance(kind, pa.BaseExtensionType) and not isinstance(kind, pa.UuidType):
            self._add(name, array.storage, places)
        elif types.is_null(kind):
            return
        elif types.is_struct(kind):
            places = _present(array, places) if array.null_count else places
            for at, member in enumerate(kind):
                self._add_member(name, member.name, array.field(at), places)
        elif types.is_dictionary(kind) and places is None and kind.value_type in _TEXTS:
            self._put(name, pa.DictionaryArray.from_arrays(array.indices, _plain(name, array.dictionary)))
        elif types.is_dictionary(kind):
            self._add(name, array.dictionary, _look_up(array.indices, _present(array, places), _ABSENT))
        elif types.is_run_end_encoded(kind):
            places, ends = _present(array, places), _integers(array.run_ends)
            runs = ends.searchsorted((places + array.offset).astype(ends.dtype), "right")
            self._add(name, array.values, np.where(places == _ABSENT, _ABSENT, runs))
        elif types.is_map(kind):
            self._add_map(name, array.values, *_spans(array, _present(array, places)))
        elif kind.num_fields:
            starts, sizes = _spans(array, _present(array, places))
            self._room.check(self._columns.length, longest := int(sizes.max(initial=0)))
            for at in range(longest):
                self._add_member(name, at, array.values, np.where(at < sizes, starts + at, _ABSENT))
        else:
            self._put(name, _plain(name, array) if places is None else self._picked(name, array, places))

    def _add_member(self, parent: str, member: object, array: ArrowArray, places: Ints | None) -> None:
        name, count = f"{parent}.{str(member).strip()}", len(self._columns.named)
        check_name(name)
        self._room.check(self._columns.length, count + 1)
        self._add(name, array, places)
        if len(self._columns.named) == count:  # it must still take room, or a walk through empty lists has no end
            self._put(name, [None] * self._columns.length)

    def _add_map(self, name: str, entries: ArrowArray, starts: Ints, sizes: Ints) -> None:
        self._room.check(int(sizes.max(initial=0)), 1)
        self._room.check(total := int(sizes.sum()), 1)
        places = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(total)
        keys = Columns({}, total)
        Flattener(keys, self._room)._add(name, entries.field(0), places)
        if total and name not in keys.named:
            raise unsupported(name, entries.type)
        codes, members = distinct(keys.named.get(name, []))
        self._room.check(len(sizes), len(self._columns.named) + len(members))
        by_member = np.full((len(members), len(sizes)), _ABSENT)
        by_member[codes, np.repeat(np.arange(len(sizes)), sizes)] = places
        for member, its_places in zip(members, by_member, strict=True):
            self._add_member(name, member, entries.field(1), its_places)

    def _picked(self, name: str, array: ArrowArray, places: Ints) -> ArrowArray:
        places = _present(array, places)
        valid = places != _ABSENT
        if types.is_primitive(array.type) or types.is_decimal(array.type):
            return _plain(name, array.take(to_arrow_array(places, valid)))
        used = np.unique(places[valid])
        if is_view(array.type):  # which Arrow cannot take from
            views = pa.py_buffer(from_arrow(array, "V16")[used])
            array = pa.Array.from_buffers(array.type, len(used), [None, views, *array.buffers()[2:]])
        else:
            array = array.take(to_arrow_array(used))
        texts = _plain(name, array)
        self._spare_bytes -= texts.nbytes
        if self._spare_bytes < 0:
            raise InputError(f"field {quoted(name)}: the nested values hold too much text", "too_large", status=413)
        return texts.dictionary_encode().take(to_arrow_array(used.searchsorted(places), valid))

    def _put(self, name: str, column: Any) -> None:
        if name in self._columns.named:
            raise InputError(f"field {quoted(name)}: given twice", "duplicate_field", field=name)
        self._columns.named[name] = column


def _integers(array: ArrowArray) -> Array:
    return from_arrow(array, str(array.type))


def _present(array: ArrowArray, places: Ints | None) -> Ints:
    """The places, less those of nulls. Only their own bits are read, since the array may be far longer."""
    places = np.arange(len(array)) if places is None else places
    if not array.null_count:
        return places
    bits = np.maximum(places, 0) + array.offset
    valid = np.frombuffer(array.buffers()[0], np.uint8)[bits >> 3] >> (bits & 7) & 1
    return np.where(valid, places, _ABSENT)


def _look_up(integers: ArrowArray, places: Ints, default: int) -> Ints:
    found, valid = np.full(len(places), default), places != _ABSENT
    if valid.any():  # an empty array may have no buffer
        found[valid] = _integers(integers)[places[valid]]
    return found


def _spans(lists: ArrowArray, places: Ints) -> tuple[Ints, Ints]:
    """Where the lists at these places start among `lists.values`, and their sizes."""
    valid = places != _ABSENT
    if types.is_fixed_size_list(lists.type) or not valid.any():
        size = getattr(lists.type, "list_size", 0)
        return (places + lists.offset) * size, valid * size
    starts = _look_up(lists.offsets, places, 0)
    if hasattr(lists, "sizes"):
        return starts, _look_up(lists.sizes, places, 0)
    return starts, _look_up(lists.offsets[1:], places, 0) - starts


def _plain(name: str, array: ArrowArray) -> ArrowArray:
    """The array as one of the few types that the rest of the package reads."""
    kind = array.type
    if types.is_timestamp(kind) or types.is_date(kind):
        return _in_microseconds(array, pa.timestamp("us", "UTC" if getattr(kind, "tz", None) else None))
    if types.is_floating(kind) or types.is_decimal(kind):
        return (array.cast(pa.string()) if types.is_decimal(kind) else array).cast(pa.float64())
    if types.is_integer(kind) or types.is_boolean(kind):
        return array
    if types.is_duration(kind):
        return _in_microseconds(array, pa.duration("us")).cast(pa.int64()).cast(pa.float64(), safe=False)
    try:
        if isinstance(kind, pa.UuidType):
            return pa.array([value and str(value) for value in array.to_pylist()], pa.large_string())
        return array.cast(pa.large_string())
    except pa.ArrowException:
        raise unsupported(name, kind) from None


def _in_microseconds(array: ArrowArray, kind: Any) -> ArrowArray:
    """An overflow is an error, since it could wrap around to a likely time."""
    import pyarrow.compute as pc

    return array.cast(options=pc.CastOptions(kind, allow_time_truncate=True))


def unsupported(name: str, kind: Any) -> InputError:
    message = f"field {quoted(name)}: values of type {quoted(kind)} are neither numbers, times nor text"
    return InputError(message, "unsupported_type", field=name)
