"""Which streams exist, with their settings and schema; and the small things kept beside them."""

from typing import NamedTuple

import msgspec

from streamdetect.records.schema import Schema
from streamdetect.settings import StreamSettings
from streamdetect.store.database import Database, Write

_SCHEMA = msgspec.json.Decoder(Schema)


class Definition(NamedTuple):
    name: str
    generation: int
    settings: StreamSettings
    schema: Schema
    signature: str
    kept_from: int


def definitions(database: Database) -> list[Definition]:
    return [
        Definition(name, generation, StreamSettings.model_validate_json(settings), _SCHEMA.decode(schema), *rest)
        for name, generation, settings, schema, *rest in database.read("SELECT * FROM streams WHERE settings NOT NULL")
    ]


def last_generation(database: Database, stream: str) -> int:
    return int(database.read("SELECT coalesce(max(generation), 0) FROM streams WHERE name = ?", stream)[0][0])


def define(stream: Definition) -> Write:
    name, generation, settings, schema, *rest = stream
    row = (name, generation, settings.model_dump_json().encode(), msgspec.json.encode(schema), *rest)
    return lambda transaction: transaction.run("REPLACE INTO streams VALUES (?, ?, ?, ?, ?, ?)", *row)


def undefine(stream: str) -> Write:
    query = "UPDATE streams SET settings = NULL, schema = NULL WHERE name = ?"
    return lambda transaction: transaction.run(query, stream)


def note(database: Database, stream: str, topic: str) -> bytes | None:
    rows = database.read("SELECT note FROM notes WHERE stream = ? AND topic = ?", stream, topic)
    return rows[0][0] if rows else None


def set_note(stream: str, topic: str, content: bytes) -> Write:
    return lambda transaction: transaction.run("REPLACE INTO notes VALUES (?, ?, ?)", stream, topic, content)
