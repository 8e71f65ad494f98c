"""The compiled reader of known fields against Python's own readers."""

import json
import random
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from streamdetect import InputError
from streamdetect.records import Batch, Decoder
from streamdetect.records.columns import Room
from streamdetect.records.formats import json_records
from streamdetect.records.writing.export import to_dicts
from streamdetect.settings import StreamSettings

FIRST = {"ts": "2024-01-01T00:00:00Z", "host": "a", "x": "1.5", "é": 2, "cpu": {"user": 1, "io": {"r": 2}}, "id": 1}


def settled(first=FIRST, **settings):
    return Decoder(StreamSettings(**settings)).table(first)[1]


def outcome(decode, *arguments):
    try:
        batch, decoder = decode(*arguments)
    except InputError:
        return None
    return repr(to_dicts(batch, decoder.schema)), batch.strays, decoder.schema


def generally(decoder, body):
    return decoder._decode(json_records.to_columns(json_records.parse(body), Room(1000)))


def test_numbers_are_rounded_as_python_rounds_them():
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=20_000) * 10.0 ** rng.integers(-200, 200, 20_000)
    numbers = numbers[np.abs(np.log10(np.abs(numbers)) - 20) > 5]  # exact ties, which are left to the general parser
    texts = [*map(repr, numbers.tolist()), *map(repr, rng.normal(size=20_000).tolist())]
    texts += [f"{n:.{digits}f}" for n, digits in zip(rng.normal(size=9000) * 100, list(range(9)) * 1000, strict=True)]
    texts += [*map(str, rng.integers(2**53, 2**59, 5000)), "9007199254740993", "0", "-0.0", "0e5", "1E+2"]
    batch = settled({"x": 1})._known.json("\n".join(f'{{"x":{text}}}' for text in texts).encode())
    assert batch.values.tobytes() == np.array(list(map(json.loads, texts)), float).tobytes()


@pytest.mark.parametrize("text", ["1e23", "9007199254740993.0", "5e-324", "1e999", "1" * 30, "0." + "0" * 300 + "1"])
def test_numbers_too_hard_for_it_are_still_right(text):
    assert settled({"x": 1}).body(f'{{"x":{text}}}'.encode())[0].values[0, 0] == float(text)


def test_times_are_read_as_python_reads_them():
    rng = random.Random(0)
    micros = [rng.randrange(-(2 * 10**15), 10**16) // step * step for step in (1, 10**6) * 2000]
    zones = [timezone(timedelta(minutes=15 * rng.randrange(-48, 56))) for _ in micros]
    epoch = datetime(1970, 1, 1, tzinfo=UTC)
    times = [(epoch + timedelta(microseconds=n)).astimezone(zone) for n, zone in zip(micros, zones, strict=True)]
    assert settled()._known.dicts([{"ts": time} for time in times]).times.tolist() == micros


@pytest.mark.parametrize("zone", ["UTC", "Europe/Paris"])
def test_any_small_change_to_a_body_is_read_as_the_general_way_reads_it(zone):
    rng, decoder = random.Random(0), settled(timezone=zone)
    times = ["2024-02-29 23:59:59.123456789", "2024-10-27T02:30:00+01:00", 1706713445, 1706713445.25, 17067134450001234]
    bits = [*'{}[],:"\\ .-+e0129\0\n', "null", "NaN", "true", "é", '"x":1,', '"new":null,', '"cpu.user":3,', ""]
    taken = 0
    for _ in range(4000):
        records = [
            dict(
                rng.sample([*(FIRST | {"ts": rng.choice(times), "host": rng.choice('ab"')}).items()], rng.randint(0, 6))
            )
            for _ in range(rng.randint(1, 3))
        ]
        text = rng.choice([json.dumps(records, ensure_ascii=False), "\n".join(map(json.dumps, records))])
        for _ in range(rng.randint(0, 2)):
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice(bits) + text[at + rng.randint(0, 1) :]
        if (known := decoder._known.json(text.encode())) is not None:
            taken += 1
            assert outcome(decoder._decode, known) == outcome(generally, decoder, text.encode()), text
    assert taken > 1200


@pytest.mark.parametrize(
    "change",
    [
        {"x": float("inf"), "é": None},
        {"x": float("nan"), "é": np.float32(0.1)},
        {"x": Decimal("2.50"), "host": np.int64(7), "id": 7.0},
        {"ts": pd.Timestamp("2024-01-31T10:00Z"), "id": datetime(2024, 1, 31)},
        {"ts": pd.NaT, "x": np.float64(2)},
        {"ts": np.datetime64("2024-01-31T10:00:00.000000001"), "x": True},
    ],
    ids=str,
)
def test_pythons_values_take_the_shortcut_or_agree_with_it(change):
    decoder, record = settled(), FIRST | change
    assert outcome(decoder.table, record) == outcome(decoder._decode, json_records.to_columns([record], Room(1000)))
    assert isinstance(decoder._known.dicts(record), Batch) or record["x"] == float("inf")


@pytest.mark.parametrize("body", [b'{"device": null, "x": 2}', b'{"device": null}'])
def test_a_new_field_that_is_named_like_a_key_waits_for_its_first_value_in_both_ways(body):
    decoder = settled()
    assert outcome(decoder._decode, decoder._known.json(body)) == outcome(generally, decoder, body)
