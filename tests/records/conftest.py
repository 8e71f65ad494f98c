import pytest

from streamdetect.records import Decoder
from streamdetect.records.files.reader import open_records
from streamdetect.records.writing.export import to_dicts
from streamdetect.settings import StreamSettings


@pytest.fixture
def post():
    """Bodies posted to one new stream, as the records that it then holds."""

    def post(*bodies, content_type=None, **settings):
        decoder, records = Decoder(StreamSettings(**settings)), []
        for body in bodies:
            batch, decoder = decoder.body(body.encode() if isinstance(body, str) else body, content_type)
            records += to_dicts(batch, decoder.schema)
        post.schema = decoder.schema
        return records

    return post


@pytest.fixture
def read():
    """A file's records in the order that `scan` takes them."""

    def read(contents, chunk_bytes=2**20, max_bytes=None, **settings):
        location = contents.encode() if isinstance(contents, str) else contents
        records, read.rows = [], []
        with open_records(location, StreamSettings(**settings), max_bytes, chunk_bytes=chunk_bytes) as file:
            for batch, rows in file:
                records += to_dicts(batch, file.schema)
                read.rows += rows.tolist()
        read.schema, read.notes = file.schema, file.notes
        return records

    return read
