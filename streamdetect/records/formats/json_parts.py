"""Cutting a long JSON text between its records, so that only a part of them are Python objects at any time."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any
from uuid import uuid4

from streamdetect.errors import InputError
from streamdetect.kernels import kernel
from streamdetect.limits import MAX_NESTING, MAX_RECORD_BYTES, MAX_WHOLE_BYTES
from streamdetect.records.formats.json_records import Part, Place, parse, too_deep
from streamdetect.records.formats.text import Recoder, in_pieces

_OPEN, _CLOSE, _OPEN_ARRAY, _CLOSE_ARRAY, _COMMA, _COLON, _QUOTE, _BACKSLASH, _NEWLINE = b'{}[],:"\\\n'
_SLASH, _HASH, _BACKTICK, _RETURN = b"/#`\r"
# What `_find_gap` stopped at.
_NOTHING, _BETWEEN_VALUES, _IN_ARRAY, _FAULT, _TOO_DEEP = range(5)
_EMPTY_ARRAY = re.compile(rb"\[\s*+\]").match
_DEEPEST = MAX_NESTING + 3  # a record may lie in an envelope's array


def parts(pieces: Iterable[bytes], most_bytes: int | None, place: Place = Place()) -> Iterator[Part]:  # noqa: B008
    """Runs of whole records from NDJSON, from objects one after another, from an array or from an envelope.

    A value that cannot be cut, and is longer than `most_bytes`, is refused.
    """
    recode = Recoder()
    rest, searched, after_comma = bytearray(), 0, False
    for piece in chain(pieces, [None]):
        rest += piece or b""
        # Searching a long value anew for each piece would take quadratic time.
        while piece is None or len(rest) > 2 * searched or len(rest) < MAX_RECORD_BYTES:
            found, gap, inner_begin, inner_end = _find_gap(rest, MAX_RECORD_BYTES)
            if found == _TOO_DEEP:
                raise too_deep()
            if found == _NOTHING and piece is not None:
                searched = len(rest)
                break
            head, rest, searched = rest, rest[gap:], 0
            del head[gap:]
            following = place.after(head)
            if after_comma and (empty := _EMPTY_ARRAY(head)):  # the cut has hidden a trailing comma from the parser
                raise _not_json(place.after(head[: empty.end()]))
            if after_comma := found == _IN_ARRAY:
                head.append(_CLOSE_ARRAY)
                rest[0] = _OPEN_ARRAY
            if gap > MAX_RECORD_BYTES and found == _FAULT:  # too long to leave to the parser
                raise _not_json(following)
            if gap > MAX_RECORD_BYTES and (shared := _shared_members(head, inner_begin, inner_end)) is not None:
                inner = in_pieces(memoryview(head)[inner_begin:inner_end], MAX_RECORD_BYTES)
                for part in parts(inner, most_bytes, place.after(head[:inner_begin])):
                    yield part._replace(shared=shared)
            elif most_bytes and gap > most_bytes and not head.isspace():
                raise _too_long(place, most_bytes)
            elif head and not head.isspace():
                yield Part(recode(bytes(head)), place, {})
            if found == _NOTHING:
                return
            place = following
        if most_bytes and len(rest) > MAX_WHOLE_BYTES:
            raise _too_long(place, MAX_WHOLE_BYTES)


def _not_json(following: Place) -> InputError:
    message = f"line {following.line}, column {following.column - 1}: not valid JSON at or just before this"
    return InputError(message, "invalid_json", status=400)


def _too_long(place: Place, most_bytes: int) -> InputError:
    message = f"line {place.line}: a JSON record is unfinished, or over the limit of {most_bytes:,} bytes"
    return InputError(message, "too_large", status=413)


def _shared_members(value: bytearray, inner_begin: int, inner_end: int) -> dict[str, Any] | None:
    """If the value is an envelope around the array at that place, what it adds to each record."""
    if not inner_end or value[inner_begin] != _OPEN_ARRAY or len(value) - inner_end + inner_begin > MAX_RECORD_BYTES:
        return None
    mark = uuid4().hex  # a name that none of the other members has
    records = parse(Recoder()(b"".join((value[:inner_begin], b'[{"%b":0}]' % mark.encode(), value[inner_end:]))))
    is_envelope = len(records) == 1 and isinstance(records[0], dict) and records[0].pop(mark, None) == 0
    return dict(records[0]) if is_envelope else None


@kernel
def _find_gap(text: bytearray, most: int) -> tuple[int, int, int, int]:
    """The last gap between records within `most` bytes, or else the first one after that.

    Returns its kind and position, and where the longest member of an outermost object begins and ends. A fault ends
    the search, so that the parser gets to name it before the rest of the text is read.
    """
    found, gap = _NOTHING, len(text)
    depth = at = last = outermost = begin = inner_begin = inner_end = 0
    arrays = 0  # a bit for each level that is open, set if it is an array; the lowest is the innermost
    while at < len(text) and (found == _NOTHING or at < most):
        code = text[at]
        at += 1
        if code == _QUOTE:
            while at < len(text) and text[at] != _QUOTE and text[at] != _NEWLINE:
                at += 2 if text[at] == _BACKSLASH else 1
            if at < len(text) and text[at] == _NEWLINE:
                return (_FAULT, at + 1, 0, 0) if found == _NOTHING else (found, gap, 0, 0)
            at += 1
        elif depth == 0 and code in (_SLASH, _HASH, _BACKTICK):  # a remark, whose quotes and brackets mean nothing
            while at < len(text) and text[at] not in (_NEWLINE, _RETURN):
                at += 1
        elif code in (_OPEN, _OPEN_ARRAY):
            if depth > 0 and (last not in (_COMMA, _OPEN_ARRAY) if arrays & 1 else last != _COLON):
                return (_FAULT, at, 0, 0) if found == _NOTHING else (found, gap, 0, 0)
            depth, arrays = depth + 1, arrays << 1 | (code == _OPEN_ARRAY)
            if depth == 1:
                outermost = code
            elif depth == 2:
                begin = at - 1
            elif depth > _DEEPEST:
                return _TOO_DEEP, at, 0, 0
        elif code in (_CLOSE, _CLOSE_ARRAY):
            depth, arrays = max(depth - 1, 0), arrays >> 1
            if depth == 0:
                found, gap = _BETWEEN_VALUES, at
            elif depth == 1 and outermost == _OPEN and at - begin > inner_end - inner_begin:
                inner_begin, inner_end = begin, at
        elif code == _COMMA and depth == 1 and outermost == _OPEN_ARRAY and last != _OPEN_ARRAY:
            found, gap = _IN_ARRAY, at - 1
        if code > 32:
            last = code
    return found, gap, inner_begin, inner_end
