"""Numbers and times in each spelling, in a few records and in enough for Arrow to read them."""

import json
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from streamdetect import InputError

SIZES = pytest.mark.parametrize("count", [1, 100])


def column(name, cells):
    return f"{name};other\n" + "".join(f"{cell};1\n" for cell in cells)


@SIZES
@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("1.5e3", 1500),
        (" +12.50 ", 12.5),
        ("12,5", 12.5),
        ("0,125", 0.125),
        ("1,234.5", 1234.5),
        ("1.234,5", 1234.5),
        ("1,234,567", 1234567),
        ("12,34,567.5", 1234567.5),
        ("1\N{NO-BREAK SPACE}234,5", 1234.5),
        ("1'234.5", 1234.5),
        ("\N{MINUS SIGN}3.5", -3.5),
        ("\uff11\uff12.5", 12.5),
        ("-$1,200.50", -1200.5),
        ("12.5 %", 12.5),
        ("TRUE", 1),
        ("1e999", "Infinity"),
        ("-inf", "-Infinity"),
    ],
)
def test_numbers(post, count, text, number):
    assert [record["x"] for record in post(column("x", [text] * count))] == [number] * count


@SIZES
@pytest.mark.parametrize("word", ["", "?", "NA", "N/A", "n/a", "NaN", "null", "#N/A", "-", " "])
def test_words_for_missing(post, count, word):
    assert [record["x"] for record in post(column("x", [word, *[2.5] * count]))] == [None, *[2.5] * count]


@SIZES
@pytest.mark.parametrize("word", ["offline", "#DIV/0!", "1_000", "0x10", "approx 5"])
def test_a_word_among_numbers_is_kept_and_the_field_stays_numeric(post, count, word):
    assert [record["x"] for record in post(column("x", [word, *[2.5] * count]))] == [word, *[2.5] * count]
    assert post.schema.roles["x"] == "number"


@pytest.mark.parametrize("size", [1, 3, 50, 500])
@pytest.mark.parametrize("words", [["offline"], ["starting", "warming"], ["boot 1/2", "boot 2/2", "ok"] * 30])
def test_a_sensor_that_begins_with_words_is_numeric_from_its_first_number(post, words, size):
    values = [*words, 0.5, *range(100)]
    for encode in (lambda part: json.dumps([{"x": value} for value in part]), lambda part: column("x", part)):
        stored = post(*(encode(values[at : at + size]) for at in range(0, len(values), size)))
        assert [record["x"] for record in stored] == values
        assert post.schema.roles["x"] == "number"


@pytest.mark.parametrize(
    "bodies",
    [
        [["1.2.10"], ["1.2.11"], ["1.3"]],
        [["a1b2c3d"], ["e4f5a6b"], ["1234567"]],
        [[f"message {n}" for n in range(9)], ["42"]],
        [["north"], ["south"], ["north"], ["404"], ["7"]],
        [["north", "NA", "south", "north", "404", "7"]],
        [["low", "high"], ["0", *["low", "high"] * 9]],
    ],
)
def test_codes_messages_and_categories_stay_text_when_one_is_all_digits(post, bodies):
    post(*(json.dumps([{"x": value, "y": 1} for value in values]) for values in bodies))
    assert post.schema.roles["x"] == "text"


def test_a_field_that_the_settings_call_categorical_stays_text(post):
    bodies = [json.dumps({"proto": value, "y": 1}) for value in ("tcp", "udp", 47)]
    post(*bodies, detectors=[{"type": "smartsifter", "categorical": ["proto"]}])
    assert post.schema.roles["proto"] == "text"


def test_a_number_that_reads_two_ways_names_the_setting(post):
    with pytest.raises(InputError, match=r"record 1, field 'x'.*decimal_mark"):
        post(column("x", ["12", "1,234"]))
    assert post(column("x", ["1,234"]), decimal_mark=",")[0]["x"] == 1.234
    assert post(column("x", ["1,234", "2,5"]))[0]["x"] == 1.234
    assert post(column("x", ["2,5"]), column("x", ["1,234"]))[1]["x"] == 1.234


def test_one_mistyped_comma_does_not_rescale_a_field(post):
    with pytest.raises(InputError, match="decimal_mark"):
        post(column("x", ["1.234"] * 50 + ["1,5"]))
    assert post(column("x", ["0.234"] * 50 + ["1,5"]))[-1]["x"] == "1,5"


@SIZES
@pytest.mark.parametrize(
    "text",
    [
        "2024-01-31T15:04:05Z",
        "2024-01-31 15:04:05",
        "2024-01-31T20:34:05+05:30",
        "2024-01-31T10:04:05-0500",
        "2024-01-31T15:04:05.000000001Z",
        "2024-01-31 15:04:05 UTC",
        "2024-01-31 16:04:05 +0100 CET",
        "20240131T150405Z",
        "2024/01/31 15:04:05",
        "31/01/2024 15:04:05",
        "31.01.24 15:04:05",
        "1/31/2024 3:04:05 PM",
        "31 Jan 2024 15:04:05",
        "31-JAN-24 15:04:05",
        "January 31st, 2024 at 3:04:05 pm",
        "Wed, 31 Jan 2024 15:04:05 GMT",
        "Wed Jan 31 15:04:05 2024",
        "31/Jan/2024:08:04:05 -0700",
        "1706713445",
        "1706713445.0",
        "1706713445000",
        "1706713445000000",
        "1706713445000000999",
        "20240131150405",
        "45322.627836",
    ],
)
def test_times(post, count, text):
    assert [record["ts"] for record in post(column("ts", [text] * count))] == ["2024-01-31T15:04:05Z"] * count
    if text.isdigit():
        assert post(json.dumps([{"ts": int(text), "x": 1}] * count))[-1]["ts"] == "2024-01-31T15:04:05Z"


@SIZES
def test_a_date_and_a_time_of_day_in_two_columns(post, count):
    records = post("Time,x,Date\n" + "12:30 AM,1,31/1/2024\n" * count)
    assert records[-1] == {"Date": "2024-01-31T00:30:00Z", "x": 1}


@SIZES
def test_dates_that_read_two_ways_name_the_setting(post, count):
    doubtful = ["01/02/2024 10:00"] * count
    with pytest.raises(InputError, match=r"record 0, field 'ts'.*date_order") as refusal:
        post(column("ts", doubtful))
    assert refusal.value.status == 422
    assert post(column("ts", doubtful), date_order="mdy")[0]["ts"] == "2024-01-02T10:00:00Z"
    assert post(column("ts", [*doubtful, "13/02/2024 10:00"]))[0]["ts"] == "2024-02-01T10:00:00Z"
    assert post(column("ts", ["2/13/2024"]), column("ts", doubtful))[-1]["ts"] == "2024-01-02T10:00:00Z"
    with pytest.raises(InputError, match="date_order"):
        post('{"ts": "2024-01-01", "x": 1}', json.dumps([{"ts": doubtful[0], "x": 1}] * count))


def test_a_later_part_of_a_file_settles_its_dates_and_numbers(read):
    lines = [f"{day:02}/02/2024 {hour}:00;1,234" for day in range(1, 14) for hour in range(24)]
    records = read("\n".join(["ts;x", *lines, "14/02/2024 0:00;2,5"]), chunk_bytes=500)
    assert records[0] == {"ts": "2024-02-01T00:00:00Z", "x": 1.234}


@pytest.mark.parametrize("bad", ["soon", "2024-02-30", "1e30", "31/31/2024"])
def test_a_bad_time_fails_a_request_but_not_a_file(post, read, bad):
    text = column("ts", ["2024-01-01", bad, "2024-01-03"])
    with pytest.raises(InputError, match="record 1, field 'ts'"):
        post(text)
    assert [record["ts"] for record in read(text)] == ["2024-01-01T00:00:00Z", bad, "2024-01-03T00:00:00Z"]


@pytest.mark.parametrize("minutes", [1, 10, 30, 60])
@pytest.mark.parametrize("start", [datetime(2024, 10, 26, 22, tzinfo=UTC), datetime(2024, 3, 30, 22, tzinfo=UTC)])
@pytest.mark.parametrize("hosts", ["a", "abc"])
def test_local_times_cross_daylight_saving(post, read, start, minutes, hosts):
    instants = [start + timedelta(minutes=step) for step in range(0, 360, minutes)]
    paris = ZoneInfo("Europe/Paris")
    records = [{"ts": f"{t.astimezone(paris):%F %T}", "host": host, "x": 1} for t in instants for host in hosts]
    expected = [f"{instant:%FT%TZ}" for instant in instants for _ in hosts]
    for got in (
        post(json.dumps(records), timezone="Europe/Paris"),
        post(*map(json.dumps, records), timezone="Europe/Paris"),
        read(json.dumps(records[::-1]), timezone="Europe/Paris"),
    ):
        assert [record["ts"] for record in got] == expected
    assert post.schema.repeated_hour is None
