"""Storing what Prometheus sends. The series' state is committed with their records, so neither gets ahead."""

import asyncio
import time
from collections import Counter
from functools import partial

import cramjam
import msgspec

from streamdetect.errors import InputError
from streamdetect.integrations import remote_write
from streamdetect.integrations.remote_write import WriteRequest
from streamdetect.integrations.series import KEY, TIME, VALUE, Conversion, SeriesTable
from streamdetect.records.batch import Batch
from streamdetect.records.decoder import Decoder
from streamdetect.service import metrics
from streamdetect.service.service import Service
from streamdetect.store import catalogue
from streamdetect.store.database import Write
from streamdetect.store.journal import Journal

_GAUGES_NOTE = "gauges"
_EXAMPLE = {TIME: "2026-01-01T00:00:00Z", KEY: "up", VALUE: 1.5}
_JOURNAL_GROWTH = 4  # times the table's size, before the journal is written anew
_LEAST_JOURNAL = 2**18
_SERIES_A_KEY = 2  # buckets and other series without a key need a place in the table too


def compile_kernels() -> None:
    one_sample = b"\x0a\x0a\x0a\x06\x0a\x01a\x12\x01b\x12\x00"
    SeriesTable((), ()).convert(remote_write.read(bytes(cramjam.snappy.compress_raw(one_sample))), 0.0)


class RemoteWriter:
    """One stream's series. Its requests take turns, so a repeat is acknowledged only once the first is on disk."""

    def __init__(self, service: Service, name: str) -> None:
        self.skipped = Counter[str]()
        self.waiting = 0
        self._service, self._name = service, name
        self._turn = asyncio.Lock()
        self._journal = Journal(service.database, name, "series")
        self._journal_bytes = 0
        self._table = SeriesTable((), ())
        self._gauges_unsaved = False
        self._generation: int | None = None

    @property
    def generation(self) -> int | None:
        """None while the stream does not exist."""
        try:
            return self._service.stream(self._name).engine.definition.generation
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
        generation = self.generation
        if generation is None or generation != self._generation:  # the stream may have been deleted meanwhile
            await asyncio.to_thread(self._load)
            self._generation = generation
        conversion = await asyncio.to_thread(lambda: self._convert(remote_write.read(body)))
        if conversion.counts["repeated"] + conversion.counts["unwatched"] < sum(conversion.counts.values()) or (
            self._gauges_unsaved
        ):
            writes, journal_bytes = await asyncio.to_thread(self._writes, conversion)
            await self._service.post(self._name, b"", lambda d: [_under_schema(conversion.batch, d)], writes=writes)
            self._journal_bytes, self._gauges_unsaved = journal_bytes, False
        self._table.keep(conversion)
        if conversion.ended:
            stream = self._service.stream(self._name)
            await stream.run(partial(stream.engine.retire, conversion.ended))
        return conversion

    def _load(self) -> None:
        entries = self._journal.read()
        gauges = catalogue.note(self._service.database, self._name, _GAUGES_NOTE)
        self._table = SeriesTable(entries, msgspec.json.decode(gauges or b"[]"))
        self._journal_bytes = sum(map(len, entries))

    def _convert(self, request: WriteRequest) -> Conversion:
        if self._journal_is_long() or len(self._table.states) > 2 * self._most_series():
            self._table.prune(self._most_series())
        self._gauges_unsaved |= self._table.learn_gauges(request.gauges)
        return self._table.convert(request, time.time())

    def _writes(self, conversion: Conversion) -> tuple[list[Write], int]:
        """What to commit with the records, and the size of the journal after that."""
        entry = conversion.states.tobytes()
        if self._journal_is_long():
            entry = self._table.states.tobytes() + entry
            writes, size = [self._journal.replace(entry)], len(entry)
        else:
            writes, size = [self._journal.append(entry)], self._journal_bytes + len(entry)
        if self._gauges_unsaved:
            writes.append(catalogue.set_note(self._name, _GAUGES_NOTE, msgspec.json.encode(self._table.gauges)))
        return writes, size

    def _journal_is_long(self) -> bool:
        return self._journal_bytes > max(_JOURNAL_GROWTH * self._table.states.nbytes, _LEAST_JOURNAL)

    def _most_series(self) -> int:
        return max(_SERIES_A_KEY * self._service.settings.max_keys, remote_write.MAX_SAMPLES)


def _under_schema(batch: Batch, decoder: Decoder) -> tuple[Batch, Decoder]:
    """The batch, and a decoder whose schema has its fields."""
    settings = decoder.settings
    if settings.key_fields in ((), (KEY,)) and decoder.schema.time_field in ((), (TIME,)):
        if not decoder.schema.roles.keys() >= _EXAMPLE.keys():
            decoder = decoder.table(_EXAMPLE)[1]
        schema = decoder.schema
        scored = VALUE in (settings.fields or schema.fields("number"))
        if scored and (settings.key_fields or schema.evident_key) == (KEY,):
            batch.evident_key = schema.evident_key
            return batch, decoder
    message = f"remote write needs a stream of its own, whose fields are {TIME}, {KEY} (the key) and {VALUE}"
    raise InputError(message, "unfit_stream", status=409)
