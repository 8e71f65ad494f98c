"""The time field of many records."""

import re
from collections import Counter
from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np

from streamdetect.arrays import Array, Bools, Ints
from streamdetect.records.batch import NO_TIME
from streamdetect.records.columns import (
    ARROW_PAYS_FROM,
    ArrowArray,
    Column,
    RecordError,
    as_list,
    convert_each,
    distinct,
    from_arrow,
    is_arrow,
    is_arrow_text,
    is_missing,
    pick,
    present,
    to_arrow_array,
    to_arrow_text,
)
from streamdetect.records.schema import DateOrder, Schema
from streamdetect.records.values import dates, epoch
from streamdetect.records.values.dates import DAY, SECOND
from streamdetect.wording import quoted

UNREADABLE = NO_TIME + 1
# A few days inside the years 1 to 9999, so that any zone can show them.
EARLIEST, LATEST = -719_160 * DAY, 2_932_894 * DAY

_SPREADSHEET_1970 = 25_569
_DIGITS = re.compile(r"-?[0-9]{1,19}(?:[.,][0-9]+)?(?:[eE]\+?[0-9]{1,2})?").fullmatch
# Both Python and Arrow run this pattern, and they differ on what a space is.
_ORDERLESS = r"^[^!-~]*(?P<date>[0-9]{1,2}[-/.] ?[0-9]{1,2}[-/.] ?[0-9]{2,4})"
_ISO_ZONE = re.compile(r"[T ].*[-+Z]").search


def read_times(columns: list[Column], schema: Schema) -> tuple[Ints, Bools]:
    """Times since 1970, and which of them are in UTC rather than local. The second column is a time of day."""
    times, zoned = _read_column(columns[0], schema)
    if len(columns) > 1:
        times, zoned = _add_clock(times, zoned, columns[1], when_missing=NO_TIME)
    if len(times) and (times.min() < EARLIEST or times.max() > LATEST):
        times[(times != NO_TIME) & ((times < EARLIEST) | (times > LATEST))] = UNREADABLE
    return times, zoned


def read_time(value: Any, schema: Schema) -> tuple[int, bool]:
    """One value, as `read_times` reads it."""
    if isinstance(value, str):
        value = value.strip()
        if value[4:5] == "-" or not _DIGITS(value):
            time = dates.read_text(value, schema.date_order or "dmy")
            return time or (NO_TIME if is_missing(value) else UNREADABLE, True)
        value = int(value) if value.lstrip("-").isdigit() else float(value.replace(",", "."))
    if value is None or value != value:
        return NO_TIME, True
    if isinstance(value, datetime):
        return dates.read_datetime(value)
    if isinstance(value, bool):
        return UNREADABLE, True
    if isinstance(value, int | float):
        return _read_number(value, schema)
    return read_time(str(value), schema)


def _read_number(number: float, schema: Schema) -> tuple[int, bool]:
    size = abs(number)
    if size >= 2**63:
        return UNREADABLE, True
    if schema.time_numbers == "spreadsheet" and size < 1e6:
        seconds = (number - _SPREADSHEET_1970) * 86_400
        # Spreadsheets save days to a few decimals, which misses the second by a little.
        return round(seconds) * SECOND if abs(seconds - round(seconds)) < 0.05 else round(seconds * 1e3) * 1000, False
    (first_day, last_day), (first_time, last_time) = epoch.DATE_DIGITS, epoch.DATE_AND_CLOCK_DIGITS
    if (first_day < number < last_day or first_time < number < last_time) and number == int(number):
        with suppress(ValueError):
            digits = str(int(number))
            return dates.read_datetime(datetime.fromisoformat(f"{digits[:8]}T{digits[8:] or '00'}"))
    if size >= epoch.NANOSECONDS_FROM:
        return int(number) // 1000, True
    unit = SECOND if size < epoch.MILLISECONDS_FROM else 1000 if size < epoch.MICROSECONDS_FROM else 1
    return round(number * unit), True


def with_plain_type(column: Column) -> Column:
    """Times in ISO 8601 or since 1970 as one array of timestamps or numbers, where that is quicker to read."""
    if isinstance(column, list) and len(column) >= ARROW_PAYS_FROM:
        with suppress(TypeError, ValueError, OverflowError):
            if isinstance(column[0], str):
                column = to_arrow_text(column)
            elif set(map(type, column)) in ({int}, {float}):
                column = np.array(column, type(column[0]))
    return _typed(column) if is_arrow_text(column) else column


def _read_column(column: Column, schema: Schema) -> tuple[Ints, Bools]:
    if is_arrow_text(column):
        return _read_arrow_text(column, schema)
    if is_arrow(column):
        if str(column.type).startswith("timestamp"):
            times = np.where(present(column), from_arrow(column, np.int64), NO_TIME)
            return times, np.full(len(times), column.type.tz is not None)
        if str(column.type) in ("int64", "double") and not column.null_count:
            column = from_arrow(column, str(column.type))
    if isinstance(column, np.ndarray) and (counts := _read_epoch(column)) is not None:
        return counts, np.ones(len(counts), np.bool_)
    return _read_each(column, schema)


def _read_each(column: Column, schema: Schema) -> tuple[Ints, Bools]:
    pairs = convert_each(column, lambda value: read_time(value, schema), np.int64).reshape(-1, 2)
    return pairs[:, 0].copy(), pairs[:, 1] != 0


def _read_epoch(numbers: Array) -> Ints | None:
    """The times, if all are in one unit since 1970."""
    if numbers.dtype not in (np.int64, np.float64) or not len(numbers):
        return None
    low, high = numbers.min().item(), numbers.max().item()  # NumPy would compare them as floats
    if low >= epoch.NANOSECONDS_FROM and high < 9e18:
        return numbers.astype(np.int64) // 1000
    for start, end, unit in epoch.PLAIN_RANGES:
        if start <= low and high < end:
            return (numbers * unit).round().astype(np.int64)
    return None


def _typed(texts: ArrowArray) -> ArrowArray:
    """Timestamps or integers if Arrow can read them all, as it can the usual forms of ISO 8601."""
    import pyarrow as pa

    first = texts[0].as_py() if len(texts) else ""
    first = first or next((text for text in as_list(texts[:64]) if text), "")
    with suppress(pa.ArrowInvalid):
        if first.isdigit():
            return texts.cast("int64")
        if first[4:5] == "-":
            zone = "UTC" if _ISO_ZONE(first[:40]) else None
            if re.search(r"\.\d{7}", first):
                times = texts.cast(pa.timestamp("ns", zone))  # a second cast would round up before 1970
                return to_arrow_array(from_arrow(times, np.int64) // 1000, present(times), pa.timestamp("us", zone))
            return texts.cast(pa.timestamp("us", zone))
    return texts


def _read_arrow_text(texts: ArrowArray, schema: Schema) -> tuple[Ints, Bools]:
    """Few dates and few times of day make up many distinct times, so each part is read on its own."""
    import pyarrow.compute as pc

    if all(len(text or "") <= 10 for text in as_list(texts[:8])):
        return _read_each(texts, schema)
    days, clocks = pc.extract_regex(pc.ascii_trim_whitespace(texts), dates.DATE_AND_CLOCK).flatten()

    def midnight(day: str | None) -> int:
        time = dates.read_date(day or "", schema.date_order or "dmy")
        return UNREADABLE if time is None else time

    times, zoned = _add_clock(convert_each(days, midnight, np.int64), np.zeros(len(days), np.bool_), clocks, 0)
    others = np.flatnonzero(times == UNREADABLE)
    times[others], zoned[others] = _read_each(pick(texts, others), schema)
    return times, zoned


def _add_clock(days: Ints, zoned: Bools, clocks: Column, when_missing: int) -> tuple[Ints, Bools]:
    def read(clock: Any) -> tuple[int, bool]:
        if is_missing(clock):
            return when_missing, False
        return dates.read_clock(str(clock).strip()[:60]) or (UNREADABLE, False)

    pairs = convert_each(clocks, read, np.int64).reshape(-1, 2)
    times = np.where(days <= UNREADABLE, days, np.where(pairs[:, 0] <= UNREADABLE, pairs[:, 0], days + pairs[:, 0]))
    return times, zoned | (pairs[:, 1] != 0)


def find_date_order(name: str, column: Column) -> DateOrder | None:
    """Whether the day or the month comes first, or None if it makes no difference to these dates."""
    if is_arrow_text(column):
        import pyarrow.compute as pc

        column = pc.extract_regex(column, _ORDERLESS).flatten()[0]
    elif not isinstance(column, list) and not hasattr(column, "dictionary"):
        return None
    codes, values = distinct(column)
    votes: Counter[DateOrder] = Counter()
    doubtful = None
    for code, value in enumerate(values):
        if isinstance(value, str) and (day := re.match(_ORDERLESS, value)):
            day_first, month_first = dates.read_date(day[1], "dmy"), dates.read_date(day[1], "mdy")
            if day_first is not None and (month_first is None or "." in day[1]):  # nobody puts dots after months
                votes["dmy"] += 1
            elif month_first is not None and day_first is None:
                votes["mdy"] += 1
            elif day_first != month_first and doubtful is None:
                doubtful = code, day[1]
    if votes:
        return votes.most_common(1)[0][0]
    if doubtful is None:
        return None
    cause = f"{quoted(doubtful[1])} may have the day or the month first; set date_order to dmy or mdy"
    raise RecordError(int(np.argmax(codes == doubtful[0])), name, cause, "ambiguous_date")
