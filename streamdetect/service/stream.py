"""A stream's bounded queue, which hands its engine one job at a time on a worker thread."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

from streamdetect.errors import InputError
from streamdetect.pipeline import Pipeline
from streamdetect.pipeline.labels import key_count_bound
from streamdetect.records.batch import Batch
from streamdetect.records.decoder import Decoder
from streamdetect.service import metrics
from streamdetect.service.engine import Engine
from streamdetect.service.posts import Post
from streamdetect.settings import StreamSettings
from streamdetect.settings.server import ServerSettings

T = TypeVar("T")
_DEFAULTS = StreamSettings()
_GROUP_RECORDS = 65_536
_LEAST_REQUEST_STATE = 256 * 2**20  # a small memory budget should make keys take turns, not refuse ordinary requests
_STATUS_WAIT = 0.5
_RETRY_UPKEEP = 5.0

logger = logging.getLogger(__name__)


class _Job(NamedTuple):
    work: Post | Callable[[], Any]
    done: asyncio.Future[Any]


def overloaded(cause: str) -> InputError:
    return InputError(f"{cause}; try again shortly", "overloaded", status=429)


class Stream:
    def __init__(self, engine: Engine, pool: Executor, limits: ServerSettings) -> None:
        self.engine = engine
        self.wake_at = 0.0  # when upkeep is next due
        self.pending: dict[str, tuple[bytes, asyncio.Future[Post]]] = {}  # by idempotency key: digest and outcome
        self.queued_records = 0
        self.decoding = asyncio.Lock()  # large bodies take turns
        self._pool = pool
        self._limits = limits
        self._jobs: deque[_Job] = deque()
        self._worker: asyncio.Task[None] | None = None
        self._tending = False
        self._sizer: Pipeline | None = None
        self._status: dict[str, Any] = {}
        self._status_job: asyncio.Future[dict[str, Any]] | None = None
        self._renew_decoder()

    @property
    def is_idle(self) -> bool:
        return self._worker is None and not self.decoding.locked()

    def check_room(self) -> None:
        if (
            self.queued_records >= self._limits.max_queued_records
            or len(self._jobs) >= self._limits.max_queued_requests
        ):
            raise overloaded("this stream's queue is full")

    def check_keys(self, batch: Batch) -> None:
        if self._state_bytes(batch) > max(self._limits.model_memory, _LEAST_REQUEST_STATE):
            message = "the models of this many keys do not fit in memory at once; send fewer keys in one request"
            raise InputError(message, "too_many_keys", status=413)

    def post(self, post: Post) -> asyncio.Future[Post]:
        """Queue records. The future is done once they are on disk."""
        self.check_keys(post.batch)
        self.queued_records += len(post.batch.values)
        return self._enqueue(post)

    def run(self, work: Callable[[], T]) -> asyncio.Future[T]:
        """Call `work` in this stream's turn, after everything already queued."""
        return self._enqueue(work)

    async def configure(self, settings: StreamSettings) -> None:
        await self.run(partial(self.engine.configure, settings))
        self._renew_decoder()
        self.wake_at = 0.0

    async def delete(self) -> None:
        await self.run(self.engine.delete)
        self._renew_decoder()

    async def status(self) -> dict[str, Any]:
        """The models' status. If a long job holds the stream, the last one known, marked `busy`."""
        if self._status_job is None or self._status_job.done():
            self._status_job = self.run(self.engine.status)
        with suppress(TimeoutError):
            self._status = await asyncio.wait_for(asyncio.shield(self._status_job), _STATUS_WAIT)
            return self._status | {"busy": False}
        return self._status | {"busy": True}

    async def load(self) -> None:
        self._status = await self.run(self.engine.status)

    def tend(self) -> None:
        """Queue a round of upkeep, unless one is queued already."""
        if not self._tending:
            self._tending = True
            self.run(lambda: self.engine.tend(self._oldest_waiting())).add_done_callback(self._tended)

    def _oldest_waiting(self) -> float | None:
        return next((job.work.arrived for job in list(self._jobs) if isinstance(job.work, Post)), None)

    def _tended(self, done: asyncio.Future[float]) -> None:
        self._tending = False
        if done.cancelled():
            return
        if error := done.exception():
            logger.error("upkeep failed", exc_info=error, extra={"stream": self.engine.name})
        self.wake_at = time.time() + _RETRY_UPKEEP if error else done.result()
        if self.wake_at <= time.time():
            self.tend()

    def _renew_decoder(self) -> None:
        stored = self.engine.stored
        self.decoder = Decoder(stored.settings, stored.schema) if stored else Decoder(_DEFAULTS)

    def _state_bytes(self, batch: Batch) -> int:
        """At most how much model state the batch brings into memory."""
        settings = self.engine.stored.settings if self.engine.stored else _DEFAULTS
        if len(batch.values) <= 1 or not (settings.key_field or batch.evident_key):
            return 0
        if self._sizer is None or self._sizer.settings is not settings:
            self._sizer = Pipeline(settings)
        return key_count_bound(batch, settings.key_fields) * self._sizer.keys.key_bytes(
            len(settings.fields or batch.fields)
        )

    def _enqueue(self, work: Post | Callable[[], Any]) -> asyncio.Future[Any]:
        loop = asyncio.get_running_loop()
        job = _Job(work, loop.create_future())
        self._jobs.append(job)
        self._worker = self._worker or loop.create_task(self._work())
        return job.done

    async def _work(self) -> None:
        try:
            while self._jobs:
                await self._do(self._next_group())
        finally:
            self._worker = None

    def _next_group(self) -> list[_Job]:
        """The next job and, if it is a post, those that wait right behind it."""
        group: list[_Job] = []
        records = state = 0
        while self._jobs and isinstance(post := self._jobs[0].work, Post):
            records += len(post.batch.values)
            state += self._state_bytes(post.batch)
            if group and (records > _GROUP_RECORDS or state > self._limits.model_memory // 8):
                break
            group.append(self._jobs.popleft())
        return group or [self._jobs.popleft()]

    async def _do(self, group: list[_Job]) -> None:
        posts = [job.work for job in group if isinstance(job.work, Post)]
        work: Any = partial(self.engine.ingest, posts) if posts else group[0].work
        began = time.perf_counter()
        try:
            outcome = await asyncio.get_running_loop().run_in_executor(self._pool, self.engine.attempt, work)
        except Exception as error:
            if len(group) > 1 and isinstance(error, InputError) and error.status < 500:
                for job in group:  # so that the one at fault fails alone
                    await self._do([job])
                return
            for job in group:
                if not job.done.cancelled():
                    job.done.set_exception(error)
        else:
            for job in group:
                if not job.done.cancelled():
                    job.done.set_result(job.work if posts else outcome)
            if posts:
                metrics.INGEST_SECONDS.observe(time.perf_counter() - began)
                metrics.RECORDS.inc(sum(len(post.batch.values) for post in posts))
                self.wake_at = min(self.wake_at, time.time() + 1)
        self.queued_records -= sum(len(post.batch.values) for post in posts)
