"""Storing requests: all of each or nothing, and the reply only after the last commit."""

import time
from collections.abc import Sequence
from contextlib import suppress

from streamdetect.alerts import Alert
from streamdetect.errors import InputError
from streamdetect.records.decoder import Decoder
from streamdetect.service.streams.engine import Engine
from streamdetect.service.streams.grouping import RequestGroup
from streamdetect.service.streams.requests import Decoded, Post, Read, Reply
from streamdetect.settings import StreamSettings
from streamdetect.store import catalogue, external_alerts, replies, reserve, unfinished
from streamdetect.store.catalogue import Definition
from streamdetect.store.database import Write


def ingest(engine: Engine, posts: list[Post]) -> list[Reply]:
    """The stream is made if need be, in the same commit."""
    decoder, current = engine.decoder, []
    for post in posts:
        if post.decoded.decoder is not decoder:  # the settings or the schema have changed since it arrived
            decoded = engine.reader.decode(post.read, decoder, post.wants_scores, post.decoded.body_bytes)
            post = post._replace(decoded=decoded)
        current.append(post)
        decoder = post.decoded.following
    return _store(engine, current)


def ingest_file(engine: Engine, read: Read, settings: StreamSettings) -> Reply:
    """Make the stream of a file's records, as backfill. No one sees it until all of them are stored."""
    if engine.stored:
        raise InputError(f"there is already a stream called {engine.name!r}", "stream_exists", status=409)
    decoder = Decoder(settings)
    return _store(engine, [Post(read, Decoded(decoder, decoder, None, 0, 0, 0), time.time(), backfill=True)])[0]


def ingest_alerts(engine: Engine, alerts: Sequence[Alert]) -> int:
    """Store those of the alerts from elsewhere that are news, and return their number."""
    shared = engine.shared
    is_claimed = engine.stored or engine.name in shared.settings.streams
    if is_claimed and not external_alerts.takes_alerts(shared.database, engine.name):
        message = f"stream {engine.name!r} is for records; give these alerts a stream of their own"
        raise InputError(message, "stream_in_use", status=409)
    definition, making = (engine.stored, []) if engine.stored else engine.new_definition(StreamSettings())
    count, storing = external_alerts.news_among(shared.alerts, engine.name, alerts)
    engine.define(definition, *making, *storing)
    return count


def _store(engine: Engine, posts: list[Post]) -> list[Reply]:
    """If anything fails, the models go back, and what was written so far is removed."""
    settings = posts[0].decoded.decoder.settings
    definition, making = (engine.stored, []) if engine.stored else engine.new_definition(settings)
    try:
        if making:
            engine.load_new(definition)
        return _score_and_commit(engine, posts, definition, making)
    except Exception:
        engine.unload()
        with suppress(InputError):  # with no room for it now, the next load does it
            engine.clear_away()
        raise


def _score_and_commit(engine: Engine, posts: list[Post], definition: Definition, making: list[Write]) -> list[Reply]:
    database, alerts, live = engine.shared.database, engine.shared.alerts, engine.live
    if not (first_seq := live.pipeline.records):
        external_alerts.refuse_records(database, engine.name)
    live.checkpointer.evict()
    group, began = RequestGroup(posts, live, engine.log), time.monotonic()
    writes = making.copy()
    for early_writes in group.score():
        database.commit(unfinished.begin(engine.name, first_seq), *early_writes, reserve=reserve.NONE)
        writes = [*making, unfinished.end(engine.name)]
        if making:  # in a stream that exists, a snapshot could then include records that are never stored
            live.checkpointer.evict()
    live.checkpointer.unsaved_work += time.monotonic() - began

    storing = alerts.append(group.alerts)
    writes += [*group.writes, storing, *(alerts.start_paging(alert["incident"]) for alert in group.released)]
    drafts = group.replies()
    for post, draft in zip(posts, drafts, strict=True):
        if post.idempotency:
            writes.append(replies.keep(engine.name, *post.idempotency, post.arrived, draft.for_store(storing.stored)))
        writes += post.writes
    if engine.silence_store.must_save:
        writes += engine.save_timers()
    if making or group.decoder.schema is not definition.schema:
        definition = definition._replace(schema=group.decoder.schema)
        writes.append(catalogue.define(definition))
    database.commit(*writes, reserve=reserve.NONE)
    engine.publish(definition, group.decoder)
    engine.silence_store.commits += 1
    return [draft.with_alerts(storing.stored) for draft in drafts]
