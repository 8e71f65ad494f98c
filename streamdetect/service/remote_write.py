"""Storing what Prometheus sends. The series' state is committed with their records, so neither gets ahead."""

import asyncio
import time
from collections import Counter
from dataclasses import replace
from functools import partial

import cramjam
import msgspec
import numpy as np

from streamdetect.errors import InputError
from streamdetect.integrations import old_series, remote_write
from streamdetect.integrations.metric_types import MetricTypes
from streamdetect.integrations.remote_write import WriteRequest
from streamdetect.integrations.series import KEY, SAVED, TIME, VALUE, Conversion, SeriesTable
from streamdetect.records.batch import Batch
from streamdetect.records.decoder import Decoder
from streamdetect.service import metrics
from streamdetect.service.service import Service
from streamdetect.store import catalogue
from streamdetect.store.database import Write
from streamdetect.store.journal import Journal

_GAUGES_NOTE, _COUNTERS_NOTE, _STATES_NOTE = "gauges", "counters", "states of series"
_EXAMPLE = {TIME: "2026-01-01T00:00:00Z", KEY: "up", VALUE: 1.5}
_JOURNAL_GROWTH = 2  # times the states' size, before they are saved and the journal begins anew
_LEAST_JOURNAL = 2**18
_SERIES_A_KEY = 2  # buckets and other series without a key need a place in the table too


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
        self._journal = Journal(service.database, name, "samples")
        self._old_journal = Journal(service.database, name, "series")  # of format 1; read until the first save
        self._journal_bytes = 0
        self._table = SeriesTable(MetricTypes())
        self._types_unsaved = self._save_due = False
        self._generation: int | None = None

    @property
    def has_stream(self) -> bool:
        return self._definition is not None

    @property
    def _definition(self) -> catalogue.Definition | None:
        try:
            return self._service.stream(self._name).engine.definition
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
        if definition is None or definition.generation != self._generation:  # it may have been deleted meanwhile
            await asyncio.to_thread(self._load)
            self._generation = definition.generation if definition else None
        settings = self._service.stream_for_writing(self._name).engine.decoder.settings
        if self._table.types.override(settings.metric_types):
            self._table.rename()
        conversion = await asyncio.to_thread(lambda: self._convert(remote_write.read(body)))
        if len(conversion.taken) or self._types_unsaved:
            writes, journal_bytes = await asyncio.to_thread(self._writes, conversion)
            read = partial(_under_schema, conversion.batch)
            await self._service.post(self._name, b"", read, writes=writes, at_once=read)
            self._journal_bytes, self._types_unsaved, self._save_due = journal_bytes, False, False
        self._table.keep(conversion)
        if conversion.ended:
            stream = self._service.stream(self._name)
            try:
                await stream.run(partial(stream.engine.retire, conversion.ended))
            except Exception:
                self._table.rename()  # so that the sender's retry ends them
                raise
        return conversion

    def _load(self) -> None:
        """The states as they were last saved, and then the samples that came after."""
        note = partial(catalogue.note, self._service.database, self._name)
        types = MetricTypes(*(msgspec.json.decode(note(topic) or b"[]") for topic in (_GAUGES_NOTE, _COUNTERS_NOTE)))
        if saved := note(_STATES_NOTE):
            table = SeriesTable(types, np.frombuffer(bytes(cramjam.zstd.decompress(saved)), SAVED))
        else:
            table = SeriesTable(types, old_series.converted(self._old_journal.read()))
        entries = self._journal.read()
        table.replay(entries)
        self._table, self._journal_bytes = table, sum(map(len, entries))

    def _convert(self, request: WriteRequest) -> Conversion:
        table = self._table
        long_journal = self._journal_bytes > max(_JOURNAL_GROWTH * table.state_bytes, _LEAST_JOURNAL)
        if long_journal or len(table) > 2 * self._most_series():
            table.prune(self._most_series())
            self._save_due = True
        if table.types.learn(request.gauges, request.counters):
            table.rename()
            self._types_unsaved = True
        return table.convert(request, time.time())

    def _writes(self, conversion: Conversion) -> tuple[list[Write], int]:
        """What to commit with the records, and the size of the journal after that."""
        entry, types = conversion.taken.tobytes(), self._table.types
        set_note = partial(catalogue.set_note, self._name)
        if self._save_due:
            saved = bytes(cramjam.zstd.compress(self._table.save().tobytes(), 1))
            writes = [set_note(_STATES_NOTE, saved), self._journal.replace(entry), self._old_journal.clear]
        else:
            writes = [self._journal.append(entry)]
        if self._types_unsaved:
            writes.append(set_note(_GAUGES_NOTE, msgspec.json.encode(types.gauges)))
            writes.append(set_note(_COUNTERS_NOTE, msgspec.json.encode(types.counters)))
        return writes, len(entry) + (0 if self._save_due else self._journal_bytes)

    def _most_series(self) -> int:
        return max(_SERIES_A_KEY * self._service.settings.max_keys, remote_write.MAX_SAMPLES)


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
