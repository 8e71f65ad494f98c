"""The running service: its store, its streams, and the one way in for records."""

import asyncio
import hashlib
import logging
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from typing import Any

from streamdetect.errors import InputError
from streamdetect.limits import MAX_NAME_LENGTH
from streamdetect.service.alerting.feed import Feed
from streamdetect.service.disk import DiskForecast
from streamdetect.service.streams import settings_file
from streamdetect.service.streams.engine import Engine, Shared, no_such_stream
from streamdetect.service.streams.memory import MemoryBudget
from streamdetect.service.streams.queue import Stream
from streamdetect.service.streams.reconfiguration import Consent
from streamdetect.service.streams.requests import Idempotency, Post, Read, Reply
from streamdetect.service.streams.warm_up import compile_defaults
from streamdetect.settings import StreamSettings
from streamdetect.settings.server import ServerSettings
from streamdetect.store import catalogue, replies, unfinished
from streamdetect.store.alerts import AlertLog
from streamdetect.store.database import Database, Write

_WORKERS = 32
_LOADERS = 2  # streams whose models are being loaded or rebuilt at one moment
_START_SECONDS = 3.0  # for all the streams to load, after which the others do not wait for a slow one
_SMALL_BYTES = 512 * 1024  # a smaller body is hashed on the event loop, which costs less than a thread
_TICK_SECONDS = 0.25
_CLEANING_SECONDS = 2.0
_RELEASED_BYTES = 256 * 2**20  # in one round of cleaning

logger = logging.getLogger(__name__)


class Service:
    def __init__(self, settings: ServerSettings, database: Database, pool: ThreadPoolExecutor) -> None:
        self.settings = settings
        self.database = database
        self.alerts = AlertLog(database)
        self.feed = Feed(self.alerts)
        self.budget = MemoryBudget(settings.model_memory)
        self.disk = DiskForecast(database)
        self.held_bytes = 0  # of request bodies
        self.subscribers = 0
        self.heavy_work = asyncio.Semaphore(1)  # for analyses of whole histories, which take much memory
        self.more_status: list[Callable[[str], dict[str, Any]]] = []  # from parts above this one, by stream name
        self._unapplied: dict[str, str] = {}  # why the settings file's entry was refused, by stream
        self._pool = pool
        self._loaders = asyncio.Semaphore(_LOADERS)
        self._shared = Shared(settings, database, self.alerts, self.budget)
        self._streams = {
            stored.name: self._new_stream(stored.name, stored) for stored in catalogue.definitions(database)
        }

    @classmethod
    @asynccontextmanager
    async def running(cls, settings: ServerSettings) -> AsyncIterator["Service"]:
        """A service with its kernels compiled. On exit it finishes its queues and saves."""
        with closing(Database(settings.data_dir)) as database, ThreadPoolExecutor(_WORKERS, "stream") as pool:
            database.keep_reserve()
            service = cls(settings, database, pool)
            await asyncio.to_thread(compile_defaults)
            for name in settings.streams:
                await service._apply_declared(name)
            if loads := [stream.load() for stream in service.streams()]:
                await asyncio.wait(loads, timeout=_START_SECONDS)
            service.disk.sample(time.time())
            upkeep = [asyncio.create_task(service._start_upkeep()), asyncio.create_task(service._clean())]
            try:
                yield service
            finally:
                for task in upkeep:
                    task.cancel()
                closings = [stream.close() for stream in service._streams.values()]
                for outcome in await asyncio.gather(*closings, return_exceptions=True):
                    if outcome:
                        logger.error("a checkpoint failed, so the next start replays more", exc_info=outcome)

    def streams(self) -> list[Stream]:
        return [stream for _, stream in sorted(self._streams.items()) if stream.exists]

    def stream(self, name: str) -> Stream:
        stream = self._streams.get(name)
        if stream is None or not stream.exists:
            raise no_such_stream(name)
        return stream

    async def configure(self, name: str, settings: StreamSettings, consent: Consent) -> Stream:
        stream = self.stream_for_writing(name)
        await stream.configure(settings, consent)
        if name in self._unapplied and settings.has_models_of(self.settings.streams[name]):
            await asyncio.to_thread(settings_file.remember, self.database, name, self.settings.streams[name])
            self._unapplied.pop(name, None)
        return stream

    async def post(
        self,
        name: str,
        body: bytes,
        read: Read,
        *,
        key: str | None = None,
        backfill: bool = False,
        scores: bool = False,
        writes: Sequence[Write] = (),
        at_once: Read | None = None,
    ) -> bytes:
        """Store the records that `read` makes of `body`, and return the reply once they are on disk.

        The stream is made if need be. A repeat of `key` gets the first reply and stores nothing.
        `writes` go into the same commit as the records. `at_once` reads the records only if that is sure to be quick,
        which spares a thread, and otherwise gives no slices.
        """
        small = len(body) <= _SMALL_BYTES
        idempotency = None
        if key is not None:
            hashed = hashlib.sha256(body) if small else await asyncio.to_thread(hashlib.sha256, body)
            idempotency = Idempotency(key, hashed.digest())
        decoded, room_checked = None, False
        while True:  # after each wait another request may have used this key, so everything is checked again
            stream = self.stream_for_writing(name)
            if idempotency and (
                first := stream.pending.get(idempotency.key) or replies.find(self.database, name, idempotency.key)
            ):
                return await _repeated(idempotency, *first)
            stream.check_room()
            if self.database.is_full and not room_checked:  # a refusal after scoring would cost a replay
                await asyncio.to_thread(self.database.check_room)
                room_checked = True
                continue
            if decoded is None and at_once:
                decoded, at_once = stream.engine.decode(at_once, scores, len(body)), None
                decoded = None if decoded.kept == [] else decoded
            if decoded:
                break
            decoded = await stream.decode(read, scores, len(body))
        done = stream.post(Post(read, decoded, time.time(), backfill, scores, idempotency, writes))
        if idempotency:
            stream.pending[idempotency.key] = idempotency.digest, done
        try:
            reply = await done
        finally:
            if idempotency:
                del stream.pending[idempotency.key]
        return reply.encode()

    async def status(self, stream: Stream, open_incidents: dict[str, int]) -> dict[str, Any]:
        models = await stream.status()
        stored = stream.definition
        return {
            "name": stored.name,
            "records": 0,
            "keys": 0,
            **models,
            **{name: value for more in self.more_status for name, value in more(stored.name).items()},
            "kept_from": stored.kept_from,
            "queued": stream.queued_records,
            "open_incidents": open_incidents.get(stored.name, 0),
            "days_until_disk_full": self.disk.days_left(time.time()),
            "unapplied": self._unapplied.get(stored.name),
            "generation": stored.generation,
            "schema": stored.schema.describe(),
            "settings": stored.settings.model_dump(mode="json"),
        }

    def stream_for_writing(self, name: str) -> Stream:
        """The stream, which exists for others only once something of it is committed."""
        if stream := self._streams.get(name):
            return stream
        if not (name.isprintable() and name.strip(". ") and len(name) <= MAX_NAME_LENGTH) or "/" in name:
            raise InputError(
                f"a stream's name is 1 to {MAX_NAME_LENGTH} printable characters without '/'", "invalid_name"
            )
        if len(self._streams) >= self.settings.max_streams:
            self._drop_unused()
        if len(self._streams) >= self.settings.max_streams:
            raise InputError(f"the limit is {self.settings.max_streams:,} streams", "too_many_streams", status=409)
        stream = self._streams[name] = self._new_stream(name, None)
        return stream

    def _new_stream(self, name: str, stored: catalogue.Definition | None) -> Stream:
        return Stream(Engine(name, self._shared, stored), self._pool, self._loaders, self.settings)

    async def _apply_declared(self, name: str) -> None:
        stream = self.stream_for_writing(name)
        try:
            apply = partial(settings_file.apply, self.database, stream.engine, self.settings.streams[name])
            await stream.run(apply, needs_models=False)
        except InputError as error:
            if not stream.exists and error.status < 500:
                raise
            self._unapplied[name] = error.message
            extra = {"stream": name, "cause": error.message}
            logger.error("the stream keeps its settings, since those in the file are refused", extra=extra)

    def _drop_unused(self) -> None:
        self._streams = {name: s for name, s in self._streams.items() if s.exists or not s.is_idle}

    async def _start_upkeep(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            now = time.time()
            for stream in self._streams.values():
                if stream.wake_at <= now and stream.exists:
                    stream.start_upkeep()

    async def _clean(self) -> None:
        while True:
            self._drop_unused()
            store = asyncio.get_running_loop().run_in_executor(self._pool, self._clean_store, time.time())
            for outcome in await asyncio.gather(store, self._clear_away(), return_exceptions=True):
                if outcome:
                    logger.error("cleaning the store failed", exc_info=outcome)
            await asyncio.sleep(_CLEANING_SECONDS)

    async def _clear_away(self) -> None:
        for stream in map(self.stream_for_writing, unfinished.streams(self.database)):
            if stream.is_idle:  # so the work is not going on, but was cut short
                await stream.run(stream.engine.clear_away, needs_models=False)

    def _clean_store(self, now: float) -> None:
        database = self.database
        self.disk.sample(now)
        used, reusable, _ = database.space()
        if reusable > (0 if database.is_full else used // 8 + 2**18):  # a little slack is soon used again
            database.release_free_pages(_RELEASED_BYTES)
        if database.is_full:
            with suppress(InputError):
                database.check_room()
        replies.expire(database, now)


async def _repeated(request: Idempotency, digest: bytes, first: bytes | asyncio.Future[Reply]) -> bytes:
    if digest != request.digest:
        raise InputError(f"the Idempotency-Key {request.key!r} was used for another body", "key_reused", status=409)
    return first if isinstance(first, bytes) else (await asyncio.shield(first)).encode()
