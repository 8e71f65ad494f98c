"""JSON records of known fields, straight into columns, with no Python object for any record.

A general parser spends most of its time making objects, and holds the GIL for it. This one takes objects of scalars
and of other such objects, in an array or one after another, and gives up on anything else.
"""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamdetect.arrays import Array, Floats, Ints
from streamdetect.hashing import table_hash
from streamdetect.kernels import helper, kernel
from streamdetect.limits import MAX_NAME_LENGTH, MAX_NESTING
from streamdetect.records.batch import NO_TEXT, NO_TIME
from streamdetect.records.formats.json_scalars import (
    DOT,
    FALSE,
    NAN,
    NIL,
    NULL,
    PADDING,
    QUOTE,
    TRUE,
    UNUSUAL,
    byte,
    read_epoch,
    read_iso_time,
    read_number,
    skip_scalar,
    spells,
)

# Flags of `scan`.
TIMED = 1  # the last field is a time in ISO 8601 or since 1970
NEEDS_ZONE = 2
QUOTED_NUMBERS = 4

_OPEN, _CLOSE, _OPEN_ARRAY, _CLOSE_ARRAY, _COMMA, _COLON, _BACKSLASH = b"{}[],:\\"
_SPACES = sum(1 << code for code in b" \t\r\n")
_PADDED = len(PADDING)
# Columns of the table of spellings. `_FOLLOWER` is the spelling that last came next, which is tried first.
_START, _LENGTH, _FIELD, _FOLLOWER = range(4)


def spellings(fields: Sequence[str]) -> tuple[bytes, Ints]:
    """The ways in which JSON writes the names, end to end, and a table of them."""
    field_of = {
        json.dumps(name, ensure_ascii=escaped)[1:-1].encode(): field
        for field, name in enumerate(fields)
        for escaped in (False, True)
    }
    lengths = np.array(list(map(len, field_of)))
    followers = np.roll(np.arange(len(lengths)), -1)
    table = np.column_stack([np.cumsum(lengths) - lengths, lengths, list(field_of.values()), followers])
    return b"".join(field_of) + PADDING, table


@helper
def _skip_space(text: bytes, at: int) -> int:
    while byte(text, at) <= 32 and _SPACES >> byte(text, at) & 1:
        at += 1
    return at


@helper
def _common(one: bytes, at: int, other: bytes, other_at: int, most: int) -> int:
    length = 0
    while length < most and byte(one, at + length) == byte(other, other_at + length):
        length += 1
    return length


@helper
def _find_name(
    text: bytes, at: int, names: bytes, table: Ints, guess: int, parent: int, prefix: int
) -> tuple[int, int, int]:
    """The spelling that the name at `at` completes or continues, the length of that name, and the work that it took.

    Inside a nested object, the spelling must share its first `prefix` bytes with `parent`.
    """
    work = 0
    for _ in range(len(table)):
        start, left = table[guess, _START], table[guess, _LENGTH] - prefix
        work += prefix + 1
        if left > 0 and (not prefix or _common(names, start, names, table[parent, _START], prefix) == prefix):
            length = _common(text, at, names, start + prefix, left)
            work += length
            ends = length == left or byte(names, start + prefix + length) == DOT
            if length and ends and byte(text, at + length) == QUOTE:
                return guess, length, work
        guess = guess + 1 if guess + 1 < len(table) else 0
    length = 0
    while 32 <= byte(text, at + length) < 127 and byte(text, at + length) != QUOTE:
        length += MAX_NAME_LENGTH if byte(text, at + length) == _BACKSLASH else 1
        if prefix + length >= MAX_NAME_LENGTH:
            return UNUSUAL, UNUSUAL, work
    return UNUSUAL, length if byte(text, at + length) == QUOTE else UNUSUAL, work


@helper
def _read_measurement(text: bytes, at: int, flags: int) -> tuple[int, float]:
    quoted = byte(text, at) == QUOTE and flags & QUOTED_NUMBERS != 0
    end, number = read_number(text, at + quoted)
    if quoted:
        plain = end != UNUSUAL and byte(text, end) == QUOTE and (number != 0 or byte(text, at + 1) == 48)
        return end + 1 if plain else UNUSUAL, number
    if end != UNUSUAL:
        return end, number
    if spells(text, at, TRUE):
        return at + len(TRUE), 1.0
    if spells(text, at, FALSE):
        return at + len(FALSE), 0.0
    return at + len(NAN) if spells(text, at, NAN) else UNUSUAL, np.nan


@helper
def _read_records(
    text: bytes, names: bytes, table: Ints, flags: int, values: Floats, others: Ints, seen: Ints, nesting: Ints
) -> int:
    """The number of records, or 0. `others` gets each time, and the position in the text of each other value."""
    width, end = values.shape[1], len(text) - _PADDED
    allowance = 16 * len(text) + len(names) * len(table)  # bounds the search for names that keep changing order
    at = _skip_space(text, NIL)
    in_array = byte(text, at) == _OPEN_ARRAY
    at = _skip_space(text, at + in_array)
    row, previous = 0, len(table) - 1
    while byte(text, at) == _OPEN:
        depth = parent = prefix = NIL
        at = _skip_space(text, at + 1)
        while depth >= 0:
            if byte(text, at) == QUOTE:
                name, length, work = _find_name(text, at + 1, names, table, table[previous, _FOLLOWER], parent, prefix)
                allowance -= work
                at = _skip_space(text, at + length + 2)
                if length == UNUSUAL or allowance < 0 or byte(text, at) != _COLON:
                    return 0
                at = _skip_space(text, at + 1)
                field = UNUSUAL
                if name != UNUSUAL and table[name, _LENGTH] == prefix + length:
                    field = table[name, _FIELD]
                    if seen[field] == row:
                        return 0
                    if table[previous, _FOLLOWER] != name:
                        table[previous, _FOLLOWER] = name
                    seen[field], previous = row, name
                if spells(text, at, NULL):
                    at += len(NULL)
                elif field == UNUSUAL:
                    if name == UNUSUAL or byte(text, at) != _OPEN or depth + 2 > MAX_NESTING:
                        return 0
                    nesting[depth] = prefix
                    depth, parent, prefix = depth + 1, name, prefix + length + 1
                    at = _skip_space(text, at + 1)
                    continue
                elif field < width:
                    at, values[row, field] = _read_measurement(text, at, flags)
                elif not flags & TIMED or field < len(seen) - 1:
                    others[field - width, row], at = at, skip_scalar(text, at)
                elif byte(text, at) == QUOTE:
                    at, others[field - width, row] = read_iso_time(text, at, flags & NEEDS_ZONE != 0)
                else:
                    at, others[field - width, row] = read_epoch(text, at)
                if at == UNUSUAL:
                    return 0
                at = _skip_space(text, at)
            elif byte(text, at) != _CLOSE:
                return 0
            while depth >= 0 and byte(text, at) == _CLOSE:
                depth -= 1
                prefix = nesting[max(depth, 0)]
                at = _skip_space(text, at + 1)
            if depth >= 0 or (in_array and byte(text, at) != _CLOSE_ARRAY):
                if byte(text, at) != _COMMA:
                    return 0
                at = _skip_space(text, at + 1)
                if byte(text, at) != (QUOTE if depth >= 0 else _OPEN):
                    return 0
        row += 1
    if in_array and byte(text, at) != _CLOSE_ARRAY:
        return 0
    return row if _skip_space(text, at + in_array) == end else 0


@helper
def _put_distinct(text: bytes, others: Ints, field: int, count: int, slots: Ints, out: Array, filled: int) -> int:
    """Turn a field's positions into codes, and add its distinct values to `out` as a line with a JSON array."""
    for slot in range(len(slots)):
        slots[slot, 0] = UNUSUAL
    out[filled] = _OPEN_ARRAY
    filled += 1
    distinct, allowance = 0, 16 * count
    for row in range(count):
        at = others[field, row]
        if at == NO_TIME:
            others[field, row] = NO_TEXT
            continue
        length = skip_scalar(text, at) - at
        slot = table_hash(text, at, at + length) & (len(slots) - 1)
        while slots[slot, 0] != UNUSUAL:
            if slots[slot, 1] == length and _common(text, at, text, slots[slot, 0], length) == length:
                break
            slot, allowance = (slot + 1) & (len(slots) - 1), allowance - 1
            if allowance < 0:
                return UNUSUAL
        if slots[slot, 0] == UNUSUAL:
            slots[slot, 0], slots[slot, 1], slots[slot, 2] = at, length, distinct
            distinct += 1
            for offset in range(length):
                out[filled + offset] = byte(text, at + offset)
            out[filled + length] = _COMMA
            filled += length + 1
        others[field, row] = slots[slot, 2]
    filled -= distinct > 0
    out[filled], out[filled + 1] = _CLOSE_ARRAY, 10
    return filled + 2


@kernel
def scan(
    text: bytes, names: bytes, table: Ints, width: int, other_count: int, most_cells: int, flags: int
) -> tuple[Floats, Any, Any]:
    """Read a text that ends in `PADDING`, whose fields are `width` numbers and then the others.

    Returns the numbers, with no rows if it gave up; a row of codes or times for each other field, which may be too
    long; and for each field of codes a line of JSON that lists its values. The last two are None where there is no
    such field, since handing Python an array costs more than reading a record.
    """
    most = 0
    for at in range(len(text)):
        most += byte(text, at) == _OPEN
    if most * (width + other_count) > most_cells:
        most = 0
    coded = other_count - (flags & TIMED)
    values, others = np.empty((most, width)), np.empty((other_count, most), np.int64)
    seen, nesting = np.empty(width + other_count, np.int64), np.empty(MAX_NESTING, np.int64)
    for field in range(len(seen)):
        seen[field] = UNUSUAL
    for row in range(most):
        for field in range(width):
            values[row, field] = np.nan
        for field in range(other_count):
            others[field, row] = NO_TIME
    nesting[0] = 0
    count = _read_records(text, names, table, flags, values, others, seen, nesting) if most else 0
    size = 2
    while coded and size < 2 * count:
        size *= 2
    slots, out = np.empty((size, 3), np.int64), np.empty(len(text) + 3 * coded if coded and count else 0, np.uint8)
    filled = NIL
    for field in range(coded if count else 0):
        filled = _put_distinct(text, others, field, count, slots, out, filled)
        if filled == UNUSUAL:
            count = 0
            break
    return values[:count], others if other_count else None, out[:filled] if coded else None
