"""The owner of one stream's settings, schema and models.

`stored` and `decoder` change only after a commit, and after a failure the models go back to what is stored. These
calls block, and so does all the work that takes an engine, such as ingestion and upkeep. The stream's queue runs them
one at a time.
"""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from streamdetect.errors import InputError
from streamdetect.pipeline import Pipeline
from streamdetect.pipeline.history.replay import SettingsChange
from streamdetect.pipeline.incidents.backfill import BackfillIncidents
from streamdetect.records.decoder import Decoder
from streamdetect.records.schema import Schema
from streamdetect.service.streams.decoding import RequestReader
from streamdetect.service.streams.memory import MemoryBudget
from streamdetect.service.streams.reconfiguration import Consent, check_change
from streamdetect.service.streams.recovery import Checkpointer
from streamdetect.service.streams.requests import Decoded, Read
from streamdetect.service.streams.silence import Silence
from streamdetect.service.streams.silence_store import SilenceStore
from streamdetect.service.streams.warm_up import compiled
from streamdetect.settings import StreamSettings
from streamdetect.settings.server import ServerSettings
from streamdetect.store import catalogue, reserve, unfinished
from streamdetect.store.alerts import AlertLog
from streamdetect.store.catalogue import Definition
from streamdetect.store.checkpoints import Checkpoint, DamagedCheckpointError
from streamdetect.store.database import Database, Write
from streamdetect.store.log import Log

T = TypeVar("T")
_DEFAULTS = StreamSettings()
_LOADING_STEP_SECONDS = 0.1

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Shared:
    """What all streams use."""

    settings: ServerSettings
    database: Database
    alerts: AlertLog
    budget: MemoryBudget


class Live(NamedTuple):
    """What a stream has in memory once it is loaded."""

    pipeline: Pipeline
    checkpointer: Checkpointer
    silence: Silence
    backfill: BackfillIncidents


def no_such_stream(name: str) -> InputError:
    return InputError(f"there is no stream called {name!r}", "unknown_stream", status=404)


def _keying(settings: StreamSettings) -> object:
    return settings.key_fields, settings.sensor_field


class Engine:
    stored: Definition | None  # as last committed; None while the stream does not exist
    decoder: Decoder  # of the stored settings and schema

    def __init__(self, name: str, shared: Shared, definition: Definition | None) -> None:
        self.name = name
        self.log = Log(shared.database, name)
        self.shared = shared
        self.reader = RequestReader(shared.settings.model_memory)
        self.silence_store = SilenceStore(shared.database, name)
        self._commit = shared.database.commit
        self._live: Live | None = None
        self._checkpointer: Checkpointer | None = None  # there while the stream loads, too
        self._checkpointed_at = time.time()  # kept through reloads, or frequent failures would put off every checkpoint
        self._loading: Iterator[None] | None = None  # the steps that are left until the models are up to date
        self.publish(definition)

    @property
    def definition(self) -> Definition:
        if self.stored is None:
            raise no_such_stream(self.name)
        return self.stored

    @property
    def is_behind(self) -> bool:
        """Whether the models have yet to be loaded, or rebuilt."""
        return self.stored is not None and self._live is None

    @property
    def live(self) -> Live:
        while self._live is None:
            self.catch_up()
        return self._live

    def attempt(self, work: Callable[[], T]) -> T:
        """Do `work`. If it fails part of the way, the models go back to what is stored."""
        try:
            for repair in (self._discard_live_checkpoint, self._discard_all_checkpoints):
                try:
                    return work()
                except DamagedCheckpointError:
                    logger.error("a checkpoint is damaged; rebuilding from the records", extra={"stream": self.name})
                    self.unload()
                    repair()
            return work()
        except Exception as error:
            if not (isinstance(error, InputError) and error.status < 500):  # a refusal comes before any change
                self.unload()
            raise

    def catch_up(self) -> None:
        """Do a little of the loading. Its progress is saved as it goes, so that a restart need not begin again."""
        self._loading = self._loading or self._load(self.definition)
        deadline = time.monotonic() + _LOADING_STEP_SECONDS
        try:
            for _ in self._loading:
                if time.monotonic() > deadline:
                    break
        except Exception:
            self.unload()
            raise
        checkpointer = None if self._live else self._checkpointer
        if checkpointer and self.checkpoint_due(checkpointer) <= time.time() and checkpointer.checkpoint_pays():
            checkpointer.checkpoint()

    def load_new(self, definition: Definition) -> None:
        """Start the models of a stream that has yet to be committed."""
        self.unload()
        deque(self._load(definition), 0)

    def unload(self) -> None:
        if self._checkpointer:
            self._checkpointed_at = self._checkpointer.began_at
        self._live = self._checkpointer = self._loading = None
        self.shared.budget.forget(self.name)

    def checkpoint_due(self, checkpointer: Checkpointer) -> float:
        if self.shared.database.is_full:
            return math.inf
        return checkpointer.began_at + self.shared.settings.checkpoint_interval.total_seconds()

    def save_timers(self) -> list[Write]:
        """Writes that save the timers of silence."""
        return self.silence_store.save(self.live.silence, self.live.pipeline.records)

    def decode(self, read: Read, wants_scores: bool, body_bytes: int) -> Decoded:
        """This changes nothing, so it may be called out of turn."""
        return self.reader.decode(read, self.decoder, wants_scores, body_bytes)

    def configure(self, settings: StreamSettings, consent: Consent) -> None:
        """Create the stream or replace its settings. A rebuild is left to `catch_up`."""
        if self.stored is None:
            definition, writes = self.new_definition(settings)
            self.define(definition, *writes)
        elif settings != self.stored.settings:
            check_change(self.stored, settings, consent)
            self._redefine(settings, rebuild=not settings.has_models_of(self.stored.settings))
            if self._live:
                self._live.pipeline.configure(settings)
                _expect_keys(self._live)
            else:
                self.unload()  # a replay in progress has not heard of this change

    def delete(self) -> None:
        name = self.definition.name
        self._commit(catalogue.undefine(name), unfinished.begin(name, 0, deleted=True), reserve=reserve.ALL)
        self.publish(None)
        self.unload()
        self.clear_away()

    def clear_away(self) -> None:
        """Remove what is left of a long request that failed, or of a deletion."""
        unfinished.clear_away(self.shared.database, self.shared.alerts, self.name)

    def status(self) -> dict[str, Any]:
        pipeline, evictions = self.live.pipeline, self.live.checkpointer.evictions
        return pipeline.status() | {"keys_in_memory": len(pipeline.snapshots.in_memory), "evictions": evictions}

    def close(self) -> None:
        """Save everything, so that the next start has nothing to replay."""
        if self._checkpointer and not self.shared.database.is_full:
            if self._live:
                self._commit(*self.save_timers(), reserve=reserve.NONE)
            self._checkpointer.checkpoint()

    def new_definition(self, settings: StreamSettings) -> tuple[Definition, list[Write]]:
        """For a stream that does not exist, with the write that starts its log."""
        self.clear_away()
        generation = catalogue.last_generation(self.shared.database, self.name) + 1
        signature = compiled(settings, len(settings.fields or ())).snapshots.signature
        change = SettingsChange(0, settings.model_dump(mode="json"), rebuilt=True)
        return Definition(self.name, generation, settings, Schema(), signature, 0), [self.log.append_change(change)]

    def define(self, definition: Definition, *writes: Write, share: float = reserve.SOME) -> None:
        self._commit(catalogue.define(definition), *writes, reserve=share)
        if self.stored and definition.settings is self.stored.settings:
            self.stored = definition  # requests that are read already need not be read again
        else:
            self.publish(definition)

    def publish(self, definition: Definition | None, decoder: Decoder | None = None) -> None:
        """Let everyone see what has just been committed."""
        first_settings = self.shared.settings.streams.get(self.name, _DEFAULTS)
        self.decoder = decoder or (
            Decoder(definition.settings, definition.schema) if definition else Decoder(first_settings)
        )
        self.stored = definition

    def _discard_live_checkpoint(self) -> None:
        self._commit(Checkpoint(self.shared.database, self.name, "live").clear)

    def _discard_all_checkpoints(self) -> None:
        self._rebuild_unasked(self.definition)

    def _rebuild_unasked(self, definition: Definition) -> None:
        if definition.kept_from:
            extra = {"stream": self.name, "expired_records": definition.kept_from}
            logger.error("what was learnt from the expired records is lost", extra=extra)
        self._redefine(definition.settings, rebuild=True)

    def _load(self, definition: Definition) -> Iterator[None]:
        shared = self.shared
        self.clear_away()
        if definition.signature != compiled(definition.settings).snapshots.signature:
            logger.warning("rebuilding models that another release saved", extra={"stream": self.name})
            self._rebuild_unasked(definition)
            definition = self.definition
        checkpointer = Checkpointer(
            shared.database, definition, shared.budget, shared.settings.max_keys, self._checkpointed_at
        )
        self._checkpointer = checkpointer
        yield from checkpointer.replay()
        open_alerts = [incident.first for incident in shared.alerts.open_incidents(self.name)]
        silence = Silence(checkpointer.pipeline, open_alerts)
        yield from self.silence_store.load(silence)
        live = Live(checkpointer.pipeline, checkpointer, silence, BackfillIncidents(shared.alerts.unpaged(self.name)))
        _expect_keys(live)
        self._live = live

    def _redefine(self, settings: StreamSettings, *, rebuild: bool) -> None:
        database, earlier = self.shared.database, self.definition
        definition = earlier._replace(settings=settings)
        seq = max(self.log.boundary(), definition.kept_from)
        writes = [self.log.append_change(SettingsChange(seq, settings.model_dump(mode="json"), rebuild))]
        if rebuild:
            signature = compiled(
                settings, len(settings.fields or definition.schema.fields("number"))
            ).snapshots.signature
            definition = definition._replace(generation=definition.generation + 1, signature=signature)
            writes += [Checkpoint(database, self.name, "live").clear, Checkpoint(database, self.name, "base").clear]
            self.silence_store.listening_since = None  # senders wait for the rebuild
            if _keying(settings) != _keying(earlier.settings):
                writes += self.silence_store.clear(seq)
            alerts = self.shared.alerts
            writes.append(alerts.append(alerts.endings(self.name, "the stream's models were rebuilt")))
        self.define(definition, *writes, share=reserve.MOST if rebuild else reserve.ALL)
        if rebuild and self._checkpointer:
            self.unload()


def _expect_keys(live: Live) -> None:
    if live.pipeline.settings.retire_after:
        live.silence.expect(live.checkpointer.known_keys(), time.time())
