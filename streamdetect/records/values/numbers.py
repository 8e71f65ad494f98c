"""Numbers as people write them."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from numbers import Number
from typing import Any

import numpy as np

from streamdetect.arrays import Floats
from streamdetect.records.batch import Stray
from streamdetect.records.columns import (
    ArrowArray,
    Column,
    Columns,
    RecordError,
    as_list,
    distinct,
    flags,
    from_arrow,
    is_arrow,
    is_arrow_text,
    is_missing,
    pick,
    present,
)
from streamdetect.records.schema import DecimalMark
from streamdetect.wording import quoted

_WORDS = {"true": 1.0, "false": 0.0} | {
    sign + word: float(sign + "inf") for sign in ("", "+", "-") for word in ("inf", "infinity", "\N{INFINITY}")
}
_SIGNS = str.maketrans({"\N{MINUS SIGN}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'"})
_UNIT = re.compile(r"^([-+]?)[$€£¥] ?| ?[$€£¥%]$")
_PLAIN = {mark: rf"[-+]?(?:[0-9]+(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?" for mark in ".,"}
_IS_PLAIN = {mark: re.compile(pattern).fullmatch for mark, pattern in _PLAIN.items()}
_IS_GROUPED = {
    # The pairs of digits are India's lakhs and crores.
    ".": re.compile(r"[-+]?[1-9][0-9]{0,2}(?:,[0-9]{2})*([, '])[0-9]{3}(?:\1[0-9]{3})*(?:\.[0-9]*)?").fullmatch,
    ",": re.compile(r"[-+]?[1-9][0-9]{0,2}([. '])[0-9]{3}(?:\1[0-9]{3})*(?:,[0-9]*)?").fullmatch,
}
_NUMERIC_TYPES = {int, float, bool, type(None)}
_LONGEST = 500  # characters, since normalizing a run of accents takes quadratic time
_MARK_SAMPLE = 20_000  # values, over all fields


def read_number(value: Any, mark: DecimalMark) -> float | None:
    """NaN if the value is missing, and None if it is something other than a number."""
    if isinstance(value, str):
        return _read_text(value, mark)
    if value is None:
        return math.nan
    try:
        return float(value) if isinstance(value, Number | np.bool_) else None  # type: ignore[arg-type]
    except OverflowError:
        return math.inf if value > 0 else -math.inf
    except (TypeError, ValueError):
        return None


def is_number(value: Any) -> bool:
    return read_number(value, ".") is not None or read_number(value, ",") is not None


def _read_text(text: str, mark: DecimalMark) -> float | None:
    if not _IS_PLAIN[mark](text):
        if is_missing(text):
            return math.nan
        if len(text.strip()) > _LONGEST:
            return None
        text = _UNIT.sub(r"\1", unicodedata.normalize("NFKC", text).translate(_SIGNS).strip())
        if grouped := _IS_GROUPED[mark](text):
            text = text.replace(grouped[1], "")
        if not _IS_PLAIN[mark](text):
            return _WORDS.get(text.lower())
    return float(text.replace(",", "."))


def read_numbers(name: str, column: Column, mark: DecimalMark, strays: list[Stray]) -> Floats:
    """The column as floats. Whatever is not a number becomes NaN and is added to `strays`."""
    if isinstance(column, np.ndarray):
        return column.astype(np.float64, copy=False)
    if isinstance(column, list):
        if set(map(type, column)) <= _NUMERIC_TYPES:
            with suppress(OverflowError):
                return np.array(column, np.float64)
    elif is_arrow_text(column):
        return _read_arrow_text(name, column, mark, strays)
    elif _is_arrow_number(column):
        return _floats(column)
    return _read_each(name, column, mark, strays)


def _is_arrow_number(array: ArrowArray) -> bool:
    return str(array.type).startswith(("double", "float", "int", "uint", "bool"))


def _floats(array: ArrowArray) -> Floats:
    values = from_arrow(array.cast("float64", safe=False), np.float64)
    return np.where(present(array), values, np.nan) if array.null_count else values


def _read_each(name: str, column: Column, mark: DecimalMark, strays: list[Stray]) -> Floats:
    codes, values = distinct(column)
    numbers = [read_number(value, mark) for value in values]
    if None in numbers:
        rows = np.flatnonzero(np.array([number is None for number in numbers])[codes])
        words = [str(value).strip() for value in values]
        strays += [Stray(row, name, words[code]) for row, code in zip(rows.tolist(), codes[rows].tolist(), strict=True)]
    return np.array(numbers, np.float64)[codes]


def _read_arrow_text(name: str, array: ArrowArray, mark: DecimalMark, strays: list[Stray]) -> Floats:
    import pyarrow as pa
    import pyarrow.compute as pc

    if mark == ".":
        with suppress(pa.ArrowInvalid):
            _floats(array[:16])  # a cast that fails is slow, so find out on a few values first
            return _floats(array)
    array = pc.ascii_trim_whitespace(array)
    plain = flags(pc.match_substring_regex(array, f"^{_PLAIN[mark]}$"))
    values = np.empty(len(array))
    values[plain] = _floats(pc.replace_substring(pick(array, np.flatnonzero(plain)), ",", "."))
    others = np.flatnonzero(~plain)
    found: list[Stray] = []
    values[others] = _read_each(name, pick(array, others), mark, found)
    strays += [stray.in_row(int(others[stray.row])) for stray in found]
    return values


def find_decimal_mark(columns: Columns, numeric: list[str]) -> DecimalMark | None:
    """The mark that the numeric fields use, or None if none of their values has one."""
    votes: Counter[str] = Counter()
    doubtful = None
    for name in numeric:
        for text in _with_marks(columns.named[name], max(_MARK_SAMPLE // len(numeric), 8)):
            as_point, as_comma = _read_text(text, "."), _read_text(text, ",")
            if (as_point is None) != (as_comma is None):
                votes["point" if as_comma is None else "comma"] += 1
            elif as_point is not None:
                votes["1,234" if "," in text else "1.234"] += 1
                doubtful = doubtful or (name, text)
            if votes["point"] > votes["comma"] + 100:
                return "."
    if votes["comma"] > votes["point"]:
        if 10 * votes["comma"] >= votes["1.234"]:  # one mistyped comma must not multiply the rest by a thousand
            return ","
    elif votes["point"] or votes["1.234"] > votes["1,234"]:
        return "."
    elif columns.likely_mark and doubtful:
        return columns.likely_mark
    if doubtful is None:
        return None
    name, text = doubtful
    cause = f"{quoted(text)} may have a decimal mark or a thousands separator; set decimal_mark to '.' or ','"
    raise RecordError(as_list(columns.named[name]).index(text), name, cause, "ambiguous_number")


def _with_marks(column: Column, count: int) -> Iterator[str]:
    if is_arrow_text(column):
        import pyarrow.compute as pc

        column = as_list(pick(column, np.flatnonzero(flags(pc.match_substring_regex(column, "[.,]")))[:count]))
    elif is_arrow(column):
        column = distinct(column)[1] if hasattr(column, "dictionary") else []
    elif isinstance(column, np.ndarray):
        column = []
    return islice((text for text in column if isinstance(text, str) and ("." in text or "," in text)), count)
