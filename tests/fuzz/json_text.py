"""The scanner against the general path, and the cutter against parsing a text whole."""

import json
from collections.abc import Mapping
from functools import cache
from unittest.mock import patch

from streamdetect import InputError
from streamdetect.records.formats import json_parts, json_records
from streamdetect.records.formats.text import Recoder, in_pieces
from tests.fuzz import values
from tests.fuzz.common import mutated, or_refusal
from tests.records.formats.test_json_scanner import FIRST, generally, outcome, settled

BITS = [bytes([code]) for code in b'{}[],:"\\ .-+e019\0\n\r#/`\x1e\xe9']
BITS += [b"null", b"NaN", b"true", b"\\u0000", b"\\ud800", b"//", b"```", b'"x":1,', b'"new":null,', b'"cpu":{},']
FIRSTS = [FIRST, {"x": 1}, {"x": "1,5", "ts": 1706713445}, {'a"b': 1, "a": {"": 2, "\\": {"é": "word"}}, "a.c": 3}]


@cache
def decoder_after(first, zone):
    return settled(FIRSTS[first], timezone=zone)


def json_number(rng):
    whole, fraction = (rng.randrange(10 ** rng.randint(1, 19)) for _ in range(2))
    exponent = rng.choice(["", "", f"e{rng.randint(-30, 30)}", f"E+{rng.randint(0, 330)}"])
    return rng.choice(["", "", "-"]) + str(whole) + rng.choice(["", f".{fraction}"]) + exponent


def text_like(rng, value, name=""):
    """JSON with some of the value's members, some of them changed."""
    if isinstance(value, dict) and rng.random() < 0.95:
        names = rng.sample(list(value), rng.randint(0, len(value)))
        pairs = (f"{json.dumps(n, ensure_ascii=rng.random() < 0.5)}:{text_like(rng, value[n], n)}" for n in names)
        return "{" + rng.choice([",", " , "]).join(pairs) + "}"
    if rng.random() < 0.6:
        return json.dumps(values.iso_time(rng) if name == "ts" else value)
    return rng.choice([json_number(rng), json_number(rng), f'"{json_number(rng)}"', "null", "true", "NaN", '"a\\"é"'])


def repeats_a_name(data):
    """JSON does not say what that means."""
    repeats = []
    reader = json.JSONDecoder(object_pairs_hook=lambda pairs: repeats.append(len(dict(pairs)) < len(pairs)))
    text = data.decode()
    while text := text.strip():
        text = text[reader.raw_decode(text)[1] :]
    return any(repeats)


def scanner(rng):
    first = rng.randrange(len(FIRSTS))
    decoder = decoder_after(first, rng.choice(["UTC", "Europe/Paris"]))
    records = [text_like(rng, FIRSTS[first]) for _ in range(rng.randint(1, 3))]
    data = mutated(rng, rng.choice(["\n".join(records), f"[{','.join(records)}]"]).encode(), BITS, 2)
    try:
        known = decoder._known.json(data)
    except InputError:
        assert outcome(generally, decoder, data) is None, data
        return
    if known is not None and not repeats_a_name(data):
        assert outcome(decoder._decode, known) == outcome(generally, decoder, data), data


def any_value(rng, depth=0):
    if depth < 3 and rng.random() < 0.25:
        return rng.choice([any_record(rng, depth + 1), [any_value(rng, depth + 1) for _ in range(rng.randint(0, 3))]])
    return rng.choice([rng.randrange(100), None, "".join(rng.choices('{}[],:"\\/#` \na', k=rng.randint(0, 4)))])


def any_record(rng, depth=0):
    names = rng.choices(["x", "y", "data", "items", "\0", '"]'], [9, 9, 1, 1, 1, 1], k=rng.randint(0, 3))
    return {name: any_value(rng, depth) for name in names}


def any_document(rng):
    records = [any_record(rng) for _ in range(rng.randint(0, 8))]
    envelope = any_record(rng) | {rng.choice(["records", "data", "items", "other"]): records} | any_record(rng)
    documents = rng.choice([records, [records], [envelope]])
    between = rng.choice(["\n", "\r\n", "\r", "", ",", "\x1e", "\n// it's {\"\n", "\r# [\r"])
    return "".join(json.dumps(each, indent=rng.choice([None, None, 1])) + between for each in documents)


def or_none(records):
    """Comparable records, or None if they would be refused."""
    if records is None or not all(isinstance(record, Mapping) for record in records):
        return None
    return [repr(sorted(record.items())) for record in records]


# With the real limit, a list that must be cut is too long to be one record's own.
@patch.object(json_records, "_is_envelope", lambda *_: True)
def cutter(rng):
    data = mutated(rng, "".join(any_document(rng) for _ in range(rng.randint(1, 2))).encode(), BITS, 2)
    data = Recoder()(data)  # or the encoding would be guessed from each part
    whole, most = or_refusal(json_records.parse, data), rng.choice([10, 40, 100, 300])
    with patch.object(json_parts, "MAX_RECORD_BYTES", most):
        parts = json_parts.parts(in_pieces(data, rng.choice([1, 7, most, 1000])), None)
        cut = or_refusal(lambda: [record for part in parts for record in part.records()])
    if cut is None or or_none(cut) is not None:  # a long list of other things than records is refused either way
        assert or_none(cut) == or_none(whole), (data, most)
