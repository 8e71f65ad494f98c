"""Times and numbers: a column in Arrow or NumPy must be read as its values are one by one."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from streamdetect.records import Schema
from streamdetect.records.columns import MISSING_WORDS, Columns, to_arrow_text
from streamdetect.records.values.numbers import find_decimal_mark, read_numbers
from streamdetect.records.values.times import find_date_order, read_times, with_plain_type
from streamdetect.records.values.zones import to_utc
from tests.fuzz.common import or_refusal

CHARACTERS = "0123456789 .,:-+/TZzeExn()_'\t\n\x1c\xa0²٣\N{MINUS SIGN}"
DATES = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y%m%d", "%Y/%m/%d", "%b %d, %Y", "%a %d %B %Y", "%Y-%m"]
CLOCKS = ["", " %H:%M", "T%H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " at %I%p", "T%H", "T%H%M%S", " 24:00", " %H:%M:60"]
OFFSETS = ["", "", "Z", "+01:00", "-0530", "+01", " UTC", " CET", " +0100 CET", "+23:59", "+01:00:30"]
ZONES = ["Europe/Paris", "America/St_Johns", "Australia/Lord_Howe", "Asia/Kathmandu", "Africa/Casablanca"]


def any_moment(rng):
    year = rng.choice([2024, 2024, 2024, 1, 1677, 1900, 1969, 2262, 2299, 9999])
    return datetime(year, 1, 1) + timedelta(microseconds=rng.randrange(365 * 86_400 * 10**6))


def iso_time(rng):
    fraction = rng.choice(["", f".{rng.randrange(10 ** rng.randint(1, 10))}"])
    return any_moment(rng).isoformat(rng.choice("T "), "seconds") + fraction + rng.choice(OFFSETS[:5])


def epoch(rng):
    edge = rng.choice([0, 45_000, 20240131, 21 * 10**6, 1706713445, 10**11, 20240131235959, 10**14, 10**17, 2**63])
    return rng.choice([edge + rng.randint(-2, 2), rng.randrange(10 ** rng.randint(1, 19))])


def any_time(rng):
    written = any_moment(rng).strftime(rng.choice(DATES) + rng.choice(CLOCKS)) + rng.choice(OFFSETS)
    return rng.choice([written, written, iso_time(rng), str(epoch(rng))])


def any_number(rng):
    number = rng.choice([-1, 1]) * rng.random() * 10 ** rng.randint(-3, 9)
    text = format(number, rng.choice(["", ".0f", ".3f", ",.0f", ",.2f", "e", "+.1f"]))
    text = text.translate(rng.choice([{}, {}, str.maketrans(".,", ",."), str.maketrans(",", " ")]))
    return rng.choice([text] * 5 + [f"${text}", f"{text} %", "inf", "-Infinity", "nan", "true", "1e999", "0x10"])


def any_texts(rng, make):
    """Mostly of one form, since only then does Arrow read them at once."""

    def changed(text):
        at = rng.randint(0, len(text))
        return text[:at] + rng.choice(["", *CHARACTERS]) + text[at + rng.randint(0, 1) :]

    first = make(rng)
    others = [first, changed(first), changed(changed(first)), make(rng), rng.choice(MISSING_WORDS)]
    return rng.choices(others, k=rng.randint(1, 3))


def times(rng):
    schema = Schema(date_order=rng.choice([None, "mdy", "ymd"]), time_numbers=rng.choice(["epoch", "spreadsheet"]))

    def read(column):
        times, zoned = read_times([column], schema)
        return [(time, zone or time < -(2**62)) for time, zone in zip(times.tolist(), zoned.tolist(), strict=True)]

    texts = any_texts(rng, any_time)
    assert read(with_plain_type(to_arrow_text(texts))) == read(texts), texts
    assert or_refusal(find_date_order, "t", to_arrow_text(texts)) == or_refusal(find_date_order, "t", texts), texts
    counts = [rng.choice([min(epoch(rng), 2**63 - 1), epoch(rng) + rng.random()])]
    assert read(np.array(counts)) == read(counts), counts


def zones(rng):
    """Times that are evenly spaced in UTC come back from local clocks, however they are split."""
    zone, step = ZoneInfo(rng.choice(ZONES)), timedelta(minutes=rng.choice([1, 5, 10, 15]))
    new_year = datetime(rng.randint(2012, 2030), 1, 1, tzinfo=UTC)
    days = (new_year + timedelta(days) for days in range(365))
    day = timedelta(1)
    changes = [at for at in days if at.astimezone(zone).utcoffset() != (at + day).astimezone(zone).utcoffset()]
    start = rng.choice(changes or [datetime(2024, 1, 1, tzinfo=UTC)]) - timedelta(hours=3, seconds=rng.randrange(900))
    moments = [start + step * n for n in range(timedelta(hours=30) // step)]
    clocks = np.array([moment.astimezone(zone).replace(tzinfo=None) for moment in moments], "M8[us]").view(np.int64)
    hour = None
    for run in np.array_split(clocks, rng.choice([1, 7, 100])):
        hour = to_utc(run, np.ones(len(run), bool), zone, hour, lambda _: "")
    assert (clocks // 10**6).tolist() == [moment.timestamp() for moment in moments], (zone, start, step)


def numbers(rng):
    texts, mark = any_texts(rng, any_number), rng.choice(".,")

    def read(column):
        strays = []
        numbers = read_numbers("x", column, mark, strays).tolist()
        return repr(numbers), strays, or_refusal(find_decimal_mark, Columns({"x": column}, len(texts)), ["x"])

    assert read(to_arrow_text(texts)) == read(texts), (texts, mark)
