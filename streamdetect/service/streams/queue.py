"""A stream as the rest of the service sees it: a bounded queue, which runs one job at a time on a worker thread."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any, NamedTuple, TypeVar

from streamdetect.alerts import Alert, Incident
from streamdetect.errors import InputError
from streamdetect.pipeline.history.feedback import Verdict
from streamdetect.pipeline.keys.column import Key
from streamdetect.service import metrics
from streamdetect.service.streams import feedback, ingestion, retirement
from streamdetect.service.streams.engine import Engine
from streamdetect.service.streams.reconfiguration import Consent
from streamdetect.service.streams.requests import Decoded, Post, Read, Reply
from streamdetect.service.streams.scoring import score_only
from streamdetect.service.streams.upkeep import Upkeep
from streamdetect.settings import StreamSettings
from streamdetect.settings.server import ServerSettings
from streamdetect.store.catalogue import Definition

T = TypeVar("T")
_GROUP_RECORDS = 65_536
_STATUS_WAIT = 0.5
_RETRY_UPKEEP = 5.0

logger = logging.getLogger(__name__)


class _Job(NamedTuple):
    work: Post | Callable[[], Any]
    done: asyncio.Future[Any]
    needs_models: bool


def overloaded(cause: str) -> InputError:
    return InputError(f"{cause}; try again shortly", "overloaded", status=429)


class Stream:
    def __init__(self, engine: Engine, pool: Executor, loaders: asyncio.Semaphore, limits: ServerSettings) -> None:
        self.engine = engine
        self.name, self.log = engine.name, engine.log
        self._upkeep = Upkeep(engine)
        self.wake_at = 0.0  # when upkeep is next due
        self.pending: dict[str, tuple[bytes, asyncio.Future[Reply]]] = {}  # by idempotency key: digest and outcome
        self.queued_records = 0
        self._decoding = asyncio.Lock()  # large bodies take turns
        self._pool = pool
        self._loaders = loaders
        self._limits = limits
        self._jobs: deque[_Job] = deque()
        self._worker: asyncio.Task[None] | None = None
        self._upkeep_queued = self._closing = False
        self._status: dict[str, Any] = {}
        self._status_job: asyncio.Future[Exception | None] | None = None

    @property
    def exists(self) -> bool:
        """Whether anything of the stream is committed."""
        return self.engine.stored is not None

    @property
    def definition(self) -> Definition:
        return self.engine.definition

    @property
    def settings(self) -> StreamSettings:
        """Those that it has, or that it would be made with."""
        return self.engine.decoder.settings

    @property
    def is_idle(self) -> bool:
        return self._worker is None and not self._decoding.locked()

    def check_room(self) -> None:
        if (
            self.queued_records >= self._limits.max_queued_records
            or len(self._jobs) >= self._limits.max_queued_requests
        ):
            raise overloaded("this stream's queue is full")

    async def decode(self, read: Read, wants_scores: bool, body_bytes: int) -> Decoded:
        async with self._decoding:
            decode = partial(self.engine.decode, read, wants_scores, body_bytes)
            return await asyncio.get_running_loop().run_in_executor(self._pool, decode)

    def post(self, post: Post) -> asyncio.Future[Reply]:
        """Queue records. The future is done once they are on disk."""
        self.queued_records += post.decoded.records
        return self._enqueue(post, needs_models=True)

    def run(self, work: Callable[[], T], *, needs_models: bool = True) -> asyncio.Future[T]:
        """Call `work` in this stream's turn. If it needs no models, it goes ahead of whatever waits for them."""
        return self._enqueue(work, needs_models)

    async def score(self, read: Read, body_bytes: int) -> bytes:
        """Score records without learning or storing them."""
        return await self.run(partial(score_only, self.engine, read, await self.decode(read, True, body_bytes)))

    async def post_file(self, read: Read, settings: StreamSettings) -> Reply:
        reply = await self.run(partial(ingestion.ingest_file, self.engine, read, settings), needs_models=False)
        metrics.RECORDS.inc(reply.accepted)
        return reply

    async def post_alerts(self, alerts: list[Alert]) -> int:
        return await self.run(partial(ingestion.ingest_alerts, self.engine, alerts), needs_models=False)

    async def give_feedback(self, incident: str, verdict: Verdict) -> Incident | None:
        return await self.run(partial(feedback.give_feedback, self.engine, incident, verdict))

    async def end_keys(self, keys: Sequence[Key]) -> None:
        await self.run(partial(retirement.end_keys, self.engine, keys))

    async def keys_in_memory(self) -> list[Key]:
        return await self.run(lambda: list(self.engine.live.pipeline.snapshots.in_memory))

    async def configure(self, settings: StreamSettings, consent: Consent) -> None:
        """Returns once the models are rebuilt, if they must be. If they cannot be, the settings go back."""
        earlier = self.engine.stored
        await self.run(partial(self.engine.configure, settings, consent), needs_models=False)
        self.wake_at = 0.0
        error = await self.load()
        if earlier and isinstance(error, InputError) and error.status == 422:
            await self.run(partial(self.engine.configure, earlier.settings, Consent(True, True)), needs_models=False)
            raise error

    async def delete(self) -> None:
        await self.run(self.engine.delete, needs_models=False)
        self._status = {}

    async def status(self) -> dict[str, Any]:
        """The models' status. If a long job holds the stream, the last one known, marked `busy`."""
        job = self._status_job = self._status_job if self._status_job and not self._status_job.done() else self.load()
        await asyncio.wait([job], timeout=_STATUS_WAIT)
        error = job.result() if job.done() else None
        if job.done() and not error:
            return self._status | {"busy": False, "error": None}
        records = max(self.log.boundary(), self.engine.definition.kept_from)
        cause = error.message if isinstance(error, InputError) else error and "see the server's log"
        return self._status | {"records": records, "busy": True, "error": cause}

    def load(self) -> asyncio.Future[Exception | None]:
        """Bring the models up to date, and note their status. The future gives what went wrong, if anything did."""

        async def load() -> Exception | None:
            try:
                self._status = await self.run(self.engine.status)
            except Exception as error:  # the next upkeep meets the same failure, and logs it
                return error
            return None

        return asyncio.ensure_future(load())

    async def close(self) -> None:
        """Finish the queue and save. A rebuild stops where it is, and the next start carries on from there."""
        self._closing = True
        await self.run(self.engine.close, needs_models=False)
        if self._worker:
            await self._worker

    def start_upkeep(self) -> None:
        """Queue a round of upkeep, unless one is queued already."""
        if not self._upkeep_queued and not self._closing:
            self._upkeep_queued = True
            self.run(lambda: self._upkeep.step(self._oldest_waiting())).add_done_callback(self._upkeep_done)

    def _oldest_waiting(self) -> float | None:
        return next((job.work.arrived for job in list(self._jobs) if isinstance(job.work, Post)), None)

    def _upkeep_done(self, done: asyncio.Future[float]) -> None:
        self._upkeep_queued = False
        if done.cancelled():
            return
        if (error := done.exception()) and not self._closing:
            logger.error("upkeep failed", exc_info=error, extra={"stream": self.name})
        self.wake_at = time.time() + _RETRY_UPKEEP if error else done.result()
        if self.wake_at <= time.time():
            self.start_upkeep()

    def _enqueue(self, work: Post | Callable[[], Any], needs_models: bool) -> asyncio.Future[Any]:
        loop = asyncio.get_running_loop()
        job = _Job(work, loop.create_future(), needs_models)
        self._jobs.append(job)
        self._worker = self._worker or loop.create_task(self._work())
        return job.done

    async def _work(self) -> None:
        try:
            while self._jobs:
                if not self.engine.is_behind:
                    await self._do(self._next_group())
                elif job := next((job for job in self._jobs if not job.needs_models), None):
                    self._jobs = deque(other for other in self._jobs if other is not job)
                    await self._do([job])
                else:
                    await self._catch_up()
        finally:
            self._worker = None

    async def _catch_up(self) -> None:
        """In steps, and few streams at a time, so that long rebuilds leave the workers and the cores to the others."""
        try:
            async with self._loaders:
                if self._closing:
                    raise InputError("the server is stopping", "stopping", status=503)
                await self._in_worker(self.engine.catch_up)
        except Exception as error:
            waiting = [job for job in self._jobs if job.needs_models]
            self._jobs = deque(job for job in self._jobs if not job.needs_models)
            self._fail(waiting, error)

    def _next_group(self) -> list[_Job]:
        """The next job and, if it is a post, those that wait right behind it."""
        group: list[_Job] = []
        records = state = 0
        while self._jobs and isinstance(post := self._jobs[0].work, Post):
            records += post.decoded.records
            state += post.decoded.state_bytes
            if group and (records > _GROUP_RECORDS or state > self._limits.model_memory // 8):
                break
            group.append(self._jobs.popleft())
        return group or [self._jobs.popleft()]

    async def _do(self, group: list[_Job]) -> None:
        posts = [job.work for job in group if isinstance(job.work, Post)]
        work: Any = partial(ingestion.ingest, self.engine, posts) if posts else group[0].work
        began = time.perf_counter()
        try:
            outcome = await self._in_worker(work)
        except Exception as error:
            if len(group) > 1 and isinstance(error, InputError) and error.status < 500:
                for job in group:  # so that the one at fault fails alone
                    await self._do([job])
            else:
                self._fail(group, error)
            return
        for job, result in zip(group, outcome if posts else [outcome], strict=True):
            if not job.done.cancelled():
                job.done.set_result(result)
        if posts:
            records = sum(post.decoded.records for post in posts)
            self.queued_records -= records
            metrics.INGEST_SECONDS.observe(time.perf_counter() - began)
            metrics.RECORDS.inc(records)
            self.wake_at = min(self.wake_at, time.time() + 1)

    def _in_worker(self, work: Callable[[], T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._pool, self.engine.attempt, work)

    def _fail(self, jobs: list[_Job], error: Exception) -> None:
        for job in jobs:
            self.queued_records -= job.work.decoded.records if isinstance(job.work, Post) else 0
            if not job.done.cancelled():
                job.done.set_exception(error)
