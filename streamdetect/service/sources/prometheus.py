"""Storing what Prometheus sends. The series' state is committed with their records, so neither gets ahead."""

import asyncio
import time
import weakref
from collections import Counter
from dataclasses import replace
from functools import partial

import cramjam

from streamdetect.errors import InputError
from streamdetect.integrations.prometheus import remote_write
from streamdetect.integrations.prometheus.metric_types import MetricTypes
from streamdetect.integrations.prometheus.series import KEY, TIME, VALUE, Conversion, SeriesTable
from streamdetect.records.batch import Batch
from streamdetect.records.decoder import Decoder
from streamdetect.service import metrics
from streamdetect.service.service import Service
from streamdetect.service.sources.series_store import SeriesStore
from streamdetect.store import catalogue

_EXAMPLE = {TIME: "2026-01-01T00:00:00Z", KEY: "up", VALUE: 1.5}
_FEW_SERIES = 10_000  # whose states the event loop may copy itself
_BETWEEN_PRUNINGS = 3_600  # seconds, while the table is full


def compile_kernels() -> None:
    one_sample = b"\x0a\x0a\x0a\x06\x0a\x01a\x12\x01b\x12\x00"
    SeriesTable(MetricTypes()).convert(remote_write.read(bytes(cramjam.snappy.compress_raw(one_sample))), 0.0)


class RemoteWriter:
    """One stream's series. Its requests take turns, so a repeat is acknowledged only once the first is on disk."""

    def __init__(self, service: Service, name: str) -> None:
        self.skipped = Counter[str]()
        self.waiting = 0
        self._service, self._name = service, name
        self._turn = asyncio.Lock()
        self._disk = SeriesStore(service.database, name, None)
        self._table = SeriesTable(MetricTypes())
        self._pruned = 0.0
        self._account = f"series of {name} at {id(self)}"  # in the memory budget, where models give way to the table
        weakref.finalize(self, service.budget.forget, self._account)

    @property
    def has_stream(self) -> bool:
        return self._definition is not None

    @property
    def _definition(self) -> catalogue.Definition | None:
        try:
            return self._service.stream(self._name).definition
        except InputError:
            return None

    async def write(self, body: bytes) -> None:
        self.waiting += 1
        try:
            async with self._turn:
                conversion = await self._store(body)
        finally:
            self.waiting -= 1
        for outcome, count in conversion.counts.items():
            metrics.REMOTE_SAMPLES.labels(outcome).inc(count)
            if count and outcome != "stored":
                self.skipped[outcome] += count
        if conversion.fault:
            message = f"{conversion.fault}. Invalid samples: {conversion.counts['invalid']:,}; the others are stored"
            raise InputError(message, "invalid_sample", status=400)

    async def _store(self, body: bytes) -> Conversion:
        definition = self._definition
        if definition is None or definition.generation != self._disk.generation:  # it may have been deleted meanwhile
            await asyncio.to_thread(self._load, definition.generation if definition else None)
        settings = self._service.stream_for_writing(self._name).settings
        if self._table.types.override(settings.metric_types):
            self._table.rename()
        conversion = await asyncio.to_thread(self._convert, body)
        self._service.budget.allowance(self._account, self._table.memory)
        if writes := self._disk.additions(conversion.taken.tobytes(), self._table.types):
            read = partial(_under_schema, conversion.batch)
            await self._service.post(self._name, b"", read, writes=writes, at_once=read)
            self._table.types.mark_saved()
        if len(conversion.states) > _FEW_SERIES:
            await asyncio.to_thread(self._table.keep, conversion)
        else:
            self._table.keep(conversion)
        if conversion.ended:
            stream = self._service.stream(self._name)
            try:
                await stream.end_keys(conversion.ended)
            except Exception:
                self._table.rename()  # so that the sender's retry ends them
                raise
        return conversion

    def _load(self, generation: int | None) -> None:
        self._disk.generation, self._table = None, SeriesTable(MetricTypes())  # so that two tables are never held
        disk = SeriesStore(self._service.database, self._name, generation)
        self._table, self._disk = disk.load(), disk

    def _convert(self, body: bytes) -> Conversion:
        request, table, now = remote_write.read(body), self._table, time.time()
        if self._disk.is_save_due(table) or (table.is_full and now - self._pruned > _BETWEEN_PRUNINGS):
            table.prune()
            self._disk.save(table)
            self._pruned = now
        if news := table.types.learn(request.gauges, request.counters):
            table.rename(news)
        return table.convert(request, now)


def _under_schema(batch: Batch, decoder: Decoder) -> list[tuple[Batch, Decoder]]:
    """The batch, and a decoder whose schema has its fields."""
    settings = decoder.settings
    if settings.key_fields in ((), (KEY,)) and decoder.schema.time_field in ((), (TIME,)):
        if not decoder.schema.roles.keys() >= _EXAMPLE.keys():
            decoder = decoder.table(_EXAMPLE)[1]
        schema = decoder.schema
        scored = VALUE in (settings.fields or schema.fields("number"))
        if scored and (settings.key_fields or schema.evident_key) == (KEY,):
            return [(replace(batch, evident_key=schema.evident_key), decoder)]
    message = f"remote write needs a stream of its own, whose fields are {TIME}, {KEY} (the key) and {VALUE}"
    raise InputError(message, "unfit_stream", status=409)
