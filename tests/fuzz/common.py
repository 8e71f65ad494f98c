"""Damage to input, and the two readers with the checks that every result must pass."""

from streamdetect import InputError
from streamdetect.records import Decoder
from streamdetect.records.files.reader import open_records
from streamdetect.records.writing.export import to_dicts
from streamdetect.settings import StreamSettings
from tests.records.test_any_input import check

SETTINGS = [
    StreamSettings.read(given)
    for given in ({}, {}, {}, {"timezone": "Europe/Paris"}, {"key_field": "x"}, {"time_field": "ts"}, {"fields": ["x"]})
]


def mutated(rng, data, bits, most=3):
    """With up to `most` changes, many of which put in one of the `bits`."""
    data = bytearray(data)
    for _ in range(rng.randint(0, most)):
        at, other, bit = rng.randint(0, len(data)), rng.randint(0, len(data)), rng.choice(bits)
        copy = data[other : other + rng.randint(1, 30)]
        changes = [(0, bit), (len(bit), bit), (1, rng.randbytes(1)), (rng.randint(1, 4), b""), (0, copy)]
        length, new = rng.choice(changes) if rng.random() < 0.95 else (len(data), b"")
        data[at : at + length] = new
    return bytes(data)


def or_refusal(read, *arguments):
    """None for an InputError, whose message must be fit to send."""
    try:
        return read(*arguments)
    except InputError as error:
        error.message.encode()
        return None


def records_of(batch, schema):
    check(batch, schema)
    return to_dicts(batch, schema)


def post(data, settings):
    return [record for batch, read in Decoder(settings).slices(data) for record in records_of(batch, read.schema)]


def upload(data, settings, max_bytes=2**30, chunk_bytes=2**22):
    with open_records(data, settings, max_bytes, chunk_bytes=chunk_bytes) as file:
        return [record for batch, _ in file for record in records_of(batch, file.schema)]
