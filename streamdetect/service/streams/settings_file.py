"""Streams in the server's settings file. A start applies what has changed in the file, so it never undoes a PUT."""

import logging
from typing import Any

import msgspec

from streamdetect.pipeline.history.replay import SettingsChange
from streamdetect.service.streams.engine import Engine
from streamdetect.service.streams.reconfiguration import Consent
from streamdetect.settings import StreamSettings
from streamdetect.store import catalogue, reserve
from streamdetect.store.database import Database

logger = logging.getLogger(__name__)


def apply(database: Database, engine: Engine, declared: StreamSettings) -> None:
    """Call it in the stream's turn. If the change is refused, nothing is remembered, and the next start tries again."""
    wanted, note = _members(declared), catalogue.note(database, "", _topic(engine.name))
    settings = declared
    if engine.stored:
        applied = msgspec.json.decode(note) if note else _applied_without_note(engine, declared)
        applied = _members(StreamSettings()) | applied  # a later release has more settings
        changed = {name: value for name, value in wanted.items() if value != applied[name]}
        settings = StreamSettings.read(_members(engine.stored.settings) | changed)
    engine.configure(settings, Consent())
    remember(database, engine.name, declared)
    if kept := [name for name, value in _members(settings).items() if value != wanted[name]]:
        extra = {"stream": engine.name, "settings": kept}
        logger.warning(
            "these settings differ from the file, and stay until a PUT or the file changes them", extra=extra
        )


def remember(database: Database, stream: str, declared: StreamSettings) -> None:
    """Take the file's entry as dealt with."""
    if (encoded := msgspec.json.encode(_members(declared))) != catalogue.note(database, "", _topic(stream)):
        database.commit(catalogue.set_note("", _topic(stream), encoded), reserve=reserve.ALL)


def _topic(stream: str) -> str:
    return f"declared {stream}"  # among the service's notes, so that it outlives a deletion of the stream


def _applied_without_note(engine: Engine, declared: StreamSettings) -> dict[str, Any]:
    """If the stream has had these very settings, then they were applied, and what it has now came later."""
    earlier = (change.settings for change in engine.log.changes() if isinstance(change, SettingsChange))
    return _members(declared) if declared in map(StreamSettings.read, earlier) else {}


def _members(settings: StreamSettings) -> dict[str, Any]:
    return settings.model_dump(mode="json")
