"""One date or time of day as people write it. Results are in microseconds."""

import re
from datetime import UTC, date, datetime
from functools import lru_cache

from streamdetect.records.schema import DateOrder

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

# Both Python and Arrow run this pattern.
DATE_AND_CLOCK = r"^(?P<date>.{6,40}?)(?:[ T_,:]+(?:at )?(?P<clock>[0-9]{1,2}(?::[0-9]{2}| ?[AaPp]\.?[Mm]).{0,40}))?$"
_SPLIT = re.compile(DATE_AND_CLOCK).match
_YEAR_LAST = re.compile(r"([A-Za-z ]{3,20} [0-9]{1,2}) ([0-9:]{8}(?: [A-Z]{3,4})?) ([0-9]{4})")  # as `date` prints
_CLOCK = re.compile(
    r"(?P<hour>\d\d?)(?::(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d|60)(?:[.,](?P<fraction>\d{1,12}))?)?)?"
    r"\s?(?:(?P<half>[ap])\.?m\.?)? ?(?P<zone>[a-z]{1,4})?"
    r"(?:(?P<sign>[-+])(?P<hours>[01]?\d)(?::?(?P<minutes>[0-5]\d))?(?: [a-z]{3,5}| ?[(\[].*)?)?"
)
_NUMERIC_DATE = re.compile(r"(\d{1,4})([-/.]) ?(\d\d?)\2 ?(\d{1,4})\.?")
_YEAR_AND_MONTH = re.compile(r"([12]\d{3})[-/](\d\d)")
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:end]: month for month, name in enumerate(_MONTH_NAMES.split(), 1) for end in (3, 4, None)}
_FILLER = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(?:st|nd|rd|th)\b")
# Hours from UTC. Abbreviations with several meanings, such as CST and IST, are left out.
_ZONES = {"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9}
_ZONES |= {"est": -5, "edt": -4, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_EPOCH, _EPOCH_IN_UTC = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC)


def split(text: str) -> tuple[str, str]:
    """The date and the time of day, either of which may be empty or nonsense."""
    if year_last := _YEAR_LAST.fullmatch(text):
        return f"{year_last[1]} {year_last[3]}", year_last[2]
    parts = _SPLIT(text)
    return (parts["date"], parts["clock"] or "") if parts else ("", "")


@lru_cache(maxsize=4096)
def read_date(text: str, order: DateOrder) -> int | None:
    """Midnight of a date. `order` matters only if the date is all digits and does not begin with a full year."""
    if numeric := _NUMERIC_DATE.fullmatch(text):
        parts = dict(zip("ymd" if len(numeric[1]) == 4 else order, numeric.group(1, 3, 4), strict=True))
        return _midnight(parts["y"], int(parts["m"]), parts["d"])
    if monthly := _YEAR_AND_MONTH.fullmatch(text):
        return _midnight(monthly[1], int(monthly[2]), "1")
    text = _FILLER.sub("", text.lower())
    words, numbers = re.findall(r"[^\d\s,./-]+", text), re.findall(r"\d+", text)
    if len(words) != 1 or words[0] not in _MONTHS:
        return None
    if len(numbers) == 1 and len(numbers[0]) == 4:
        numbers.append("1")
    if len(numbers) != 2:
        return None
    year, day = numbers if len(numbers[0]) == 4 else reversed(numbers)
    return _midnight(year, _MONTHS[words[0]], day)


def _midnight(year: str, month: int, day: str) -> int | None:
    if len(year) not in (2, 4) or len(day) > 2:
        return None
    century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000  # as POSIX has it
    try:
        return (datetime(century + int(year), month, int(day)) - _EPOCH).days * DAY
    except ValueError:
        return None


@lru_cache(maxsize=4096)
def read_clock(text: str) -> tuple[int, bool] | None:
    """The time since midnight, and whether it named a zone, in which case it is in UTC."""
    clock = _CLOCK.fullmatch(text.lower())
    if not clock or not (clock["minute"] or clock["half"]) or (clock["zone"] or "z") not in _ZONES:
        return None
    hour = int(clock["hour"])
    if clock["half"]:
        if hour > 12:
            return None
        hour = hour % 12 + 12 * (clock["half"] == "p")
    time = hour * HOUR + int(clock["minute"] or 0) * MINUTE + int(clock["second"] or 0) * SECOND
    time += int((clock["fraction"] or "").ljust(6, "0")[:6])
    offset = int(clock["hours"] or 0) * HOUR + int(clock["minutes"] or 0) * MINUTE
    offset = _ZONES[clock["zone"] or "z"] * HOUR + (-offset if clock["sign"] == "-" else offset)
    return (time - offset, bool(clock["zone"] or clock["sign"])) if time <= DAY else None


def read_datetime(moment: datetime) -> tuple[int, bool]:
    """The time since 1970, and whether it has a zone, in which case it is in UTC."""
    zoned = moment.tzinfo is not None
    since = moment - (_EPOCH_IN_UTC if zoned else _EPOCH)
    return since.days * DAY + since.seconds * SECOND + since.microseconds, zoned


def read_text(text: str, order: DateOrder) -> tuple[int, bool] | None:
    """A date with or without a time of day, as `read_datetime` gives it."""
    if text[4:5] == "-" or "T" in text:  # 20240131 is ISO 8601, but so would many a measurement be
        try:
            return read_datetime(datetime.fromisoformat(text))
        except ValueError:
            pass
    day, time = split(text)
    midnight, clock = read_date(day, order), read_clock(time) if time else (0, False)
    return None if midnight is None or clock is None else (midnight + clock[0], clock[1])


def is_date(value: object) -> bool:
    if isinstance(value, str):
        return bool(read_text(value.strip(), "dmy") or read_text(value.strip(), "mdy"))
    return isinstance(value, date)


def is_clock(value: object) -> bool:
    text = str(value).strip()
    return len(text) < 60 and read_clock(text) is not None
