"""The running service: its store, its streams, and the one way in for records."""

import asyncio
import hashlib
import logging
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from typing import Any

from streamdetect.errors import InputError
from streamdetect.limits import MAX_NAME_LENGTH
from streamdetect.records.batch import Batch
from streamdetect.records.decoder import Decoder
from streamdetect.service.disk import DiskForecast
from streamdetect.service.engine import Engine, Shared, no_such_stream
from streamdetect.service.feed import Feed
from streamdetect.service.memory import MemoryBudget
from streamdetect.service.posts import Idempotency, Post
from streamdetect.service.stream import Stream
from streamdetect.service.warm_up import compile_defaults
from streamdetect.settings import StreamSettings
from streamdetect.settings.server import ServerSettings
from streamdetect.store import catalogue, replies
from streamdetect.store.alerts import AlertLog
from streamdetect.store.database import Database, Write

Decode = Callable[[Decoder], tuple[Batch, Decoder]]

_WORKERS = 32
_INLINE_BYTES = 512 * 1024  # a smaller body is decoded on the event loop, which costs less than a thread
_TICK_SECONDS = 0.25
_CLEANING_SECONDS = 2.0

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
        self._pool = pool
        self._shared = Shared(settings, database, self.alerts, self.budget)
        self._streams = {
            stored.name: self._new_stream(stored.name, stored) for stored in catalogue.definitions(database)
        }

    @classmethod
    @asynccontextmanager
    async def running(cls, settings: ServerSettings) -> AsyncIterator["Service"]:
        """A service with its kernels compiled and its state loaded. On exit it finishes its queues and saves."""
        with closing(Database(settings.data_dir)) as database, ThreadPoolExecutor(_WORKERS, "stream") as pool:
            service = cls(settings, database, pool)
            await asyncio.to_thread(compile_defaults)
            for stream in service.streams():
                await stream.load()
            for name, declared in settings.streams.items():
                await service.configure(name, declared)
            service.disk.sample(time.time())
            upkeep = [asyncio.create_task(service._tend()), asyncio.create_task(service._clean())]
            try:
                yield service
            finally:
                for task in upkeep:
                    task.cancel()
                closings = [stream.run(stream.engine.close) for stream in service._streams.values()]
                for outcome in await asyncio.gather(*closings, return_exceptions=True):
                    if outcome:
                        logger.error("a checkpoint failed, so the next start replays more", exc_info=outcome)

    def streams(self) -> list[Stream]:
        return [stream for _, stream in sorted(self._streams.items()) if stream.engine.stored]

    def stream(self, name: str) -> Stream:
        stream = self._streams.get(name)
        if stream is None or stream.engine.stored is None:
            raise no_such_stream(name)
        return stream

    async def configure(self, name: str, settings: StreamSettings) -> Stream:
        stream = self._stream_for_writing(name)
        await stream.configure(settings)
        return stream

    async def post(
        self,
        name: str,
        body: bytes,
        decode: Decode,
        *,
        key: str | None = None,
        backfill: bool = False,
        scores: bool = False,
        writes: Sequence[Write] = (),
    ) -> bytes:
        """Store the records that `decode` makes of `body`, and return the reply once they are on disk.

        The stream is made if need be. A repeat of `key` gets the first reply and stores nothing.
        `writes` go into the same commit as the records.
        """
        small = len(body) <= _INLINE_BYTES
        idempotency = None
        if key is not None:
            hashed = hashlib.sha256(body) if small else await asyncio.to_thread(hashlib.sha256, body)
            idempotency = Idempotency(key, hashed.digest())
        decoded = None
        while True:
            stream = self._stream_for_writing(name)
            if idempotency and (
                first := stream.pending.get(idempotency.key) or replies.find(self.database, name, idempotency.key)
            ):
                return await _repeated(idempotency, *first)
            stream.check_room()
            decoder = stream.decoder
            if small:
                batch, learnt = decode(decoder)
            elif decoded and decoded[0] is decoder:
                batch, learnt = decoded[1]
            else:
                # Meanwhile another request may settle the schema or use this key, so everything is checked again.
                async with stream.decoding:
                    decoder = stream.decoder
                    decoded = decoder, await asyncio.to_thread(decode, decoder)
                continue
            break
        done = stream.post(Post(batch, learnt.schema, time.time(), backfill, scores, idempotency, writes))
        stream.decoder = learnt
        if idempotency:
            stream.pending[idempotency.key] = idempotency.digest, done
        try:
            post = await done
        finally:
            if idempotency:
                del stream.pending[idempotency.key]
        return post.reply() if small or not scores else await asyncio.to_thread(post.reply)

    async def status(self, stream: Stream, open_incidents: dict[str, int]) -> dict[str, Any]:
        models = await stream.status()
        stored = stream.engine.definition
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
            "generation": stored.generation,
            "schema": stored.schema.describe(),
            "settings": stored.settings.model_dump(mode="json"),
        }

    def _stream_for_writing(self, name: str) -> Stream:
        """The stream, which exists for others only once something of it is committed."""
        if stream := self._streams.get(name):
            return stream
        if not (name.isprintable() and name.strip(". ") and len(name) <= MAX_NAME_LENGTH) or "/" in name:
            raise InputError(
                f"a stream's name is 1 to {MAX_NAME_LENGTH} printable characters without '/'", "invalid_name"
            )
        if len(self._streams) >= self.settings.max_streams:
            self._forget_unborn()
        if len(self._streams) >= self.settings.max_streams:
            raise InputError(f"the limit is {self.settings.max_streams:,} streams", "too_many_streams", status=409)
        stream = self._streams[name] = self._new_stream(name, None)
        return stream

    def _new_stream(self, name: str, stored: catalogue.Definition | None) -> Stream:
        return Stream(Engine(name, self._shared, stored), self._pool, self.settings)

    def _forget_unborn(self) -> None:
        self._streams = {name: s for name, s in self._streams.items() if s.engine.stored or not s.is_idle}

    async def _tend(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            now = time.time()
            for stream in self._streams.values():
                if stream.wake_at <= now and stream.engine.stored:
                    stream.tend()

    async def _clean(self) -> None:
        while True:
            await asyncio.sleep(_CLEANING_SECONDS)
            self._forget_unborn()
            try:
                await asyncio.get_running_loop().run_in_executor(self._pool, self._clean_store, time.time())
            except Exception:
                logger.exception("cleaning the store failed")

    def _clean_store(self, now: float) -> None:
        self.disk.sample(now)
        replies.expire(self.database, now)
        used, reusable, _ = self.database.space()
        if reusable > used // 8 + 2**18:  # a little slack is soon used again
            for _ in range(16):
                self.database.release_free_pages()


async def _repeated(request: Idempotency, digest: bytes, first: bytes | asyncio.Future[Post]) -> bytes:
    if digest != request.digest:
        raise InputError(f"the Idempotency-Key {request.key!r} was used for another body", "key_reused", status=409)
    return first if isinstance(first, bytes) else (await asyncio.shield(first)).reply()
