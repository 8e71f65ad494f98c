"""Everything that changes one stream. These calls block, and the stream's queue makes them one at a time.

The engine alone owns the stream's settings and schema. `stored` and `decoder` change only after a commit.
"""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from streamdetect.alerts import Alert, Incident, resolution
from streamdetect.errors import InputError
from streamdetect.pipeline.buckets import dropouts
from streamdetect.pipeline.history import feedback
from streamdetect.pipeline.history.feedback import Feedback, Verdict
from streamdetect.pipeline.history.replay import Retirement, SettingsChange
from streamdetect.pipeline.incidents.backfill import HeldIncidents
from streamdetect.pipeline.keys import retirement
from streamdetect.pipeline.keys.column import Key
from streamdetect.records.decoder import Decoder
from streamdetect.records.schema import Schema
from streamdetect.service.streams.decoding import RequestReader, slices
from streamdetect.service.streams.ingestion import Ingestion
from streamdetect.service.streams.memory import MemoryBudget
from streamdetect.service.streams.reconfiguration import Consent, check_change
from streamdetect.service.streams.recovery import Keeper
from streamdetect.service.streams.requests import Decoded, Post, Read, Reply
from streamdetect.service.streams.scoring import score_only
from streamdetect.service.streams.silence import Silence, is_of_key
from streamdetect.service.streams.silence_store import SilenceStore
from streamdetect.service.streams.warm_up import compiled
from streamdetect.settings import StreamSettings
from streamdetect.settings.server import ServerSettings
from streamdetect.store import catalogue, external_alerts, replies, reserve, unfinished
from streamdetect.store.alerts import AlertLog
from streamdetect.store.catalogue import Definition
from streamdetect.store.checkpoints import Checkpoint, DamagedCheckpointError
from streamdetect.store.database import Database, Write
from streamdetect.store.log import Log

T = TypeVar("T")
_DEFAULTS = StreamSettings()
_LONGEST_REST = 60.0
_RETIRED_A_STEP = 5_000  # keys, which bounds how long ingestion waits
_LOADING_STEP_SECONDS = 0.1
_EXPIRY_RETRY_SECONDS = 30.0

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Shared:
    """What all streams use."""

    settings: ServerSettings
    database: Database
    alerts: AlertLog
    budget: MemoryBudget


def no_such_stream(name: str) -> InputError:
    return InputError(f"there is no stream called {name!r}", "unknown_stream", status=404)


def stream_exists(name: str) -> InputError:
    return InputError(f"there is already a stream called {name!r}", "stream_exists", status=409)


def _keying(settings: StreamSettings) -> object:
    return settings.key_fields, settings.sensor_field


class Engine:
    stored: Definition | None  # as last committed; None while the stream does not exist
    decoder: Decoder  # of the stored settings and schema

    def __init__(self, name: str, shared: Shared, definition: Definition | None) -> None:
        self.name = name
        self.log = Log(shared.database, name)
        self._reader = RequestReader(shared.settings.model_memory)
        self._shared = shared
        self._commit = shared.database.commit
        self._keeper: Keeper | None = None
        self._loading: Iterator[None] | None = None  # the steps that are left until the models are up to date
        self._is_loaded = False
        self._silence: Silence
        self._silence_store = SilenceStore(shared.database, name)
        self._held: HeldIncidents
        self._checkpointed_at = time.time()
        self._compacted_to = 0
        self._next_sweep = self._expiry_paused_until = 0.0
        self._publish(definition)

    @property
    def definition(self) -> Definition:
        if self.stored is None:
            raise no_such_stream(self.name)
        return self.stored

    @property
    def is_behind(self) -> bool:
        """Whether the models have yet to be loaded, or rebuilt."""
        return self.stored is not None and not self._is_loaded

    @property
    def keeper(self) -> Keeper:
        while not (self._is_loaded and self._keeper):
            self.catch_up()
        return self._keeper

    def attempt(self, work: Callable[[], T]) -> T:
        """Do `work`. If it fails part of the way, the models go back to what is stored."""
        try:
            for repair in (self._discard_live_checkpoint, self._discard_all_checkpoints):
                try:
                    return work()
                except DamagedCheckpointError:
                    logger.error("a checkpoint is damaged; rebuilding from the records", extra={"stream": self.name})
                    self._unload()
                    repair()
            return work()
        except Exception as error:
            if not (isinstance(error, InputError) and error.status < 500):  # a refusal comes before any change
                self._unload()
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
            self._unload()
            raise
        keeper = self._keeper
        if keeper and not self._is_loaded and self._checkpoint_due() <= time.time() and keeper.checkpoint_pays():
            keeper.checkpoint()
            self._checkpointed_at = time.time()

    def decode(self, read: Read, wants_scores: bool, body_bytes: int) -> Decoded:
        """This alone changes nothing, and may be called out of turn."""
        return self._reader.decode(read, self.decoder, wants_scores, body_bytes)

    def ingest(self, posts: list[Post]) -> list[Reply]:
        """Store the requests with one last commit, or else nothing of them. A new stream is made in that commit."""
        decoder, readings = self.decoder, []
        for post in posts:
            decoded = post.decoded
            if decoded.decoder is not decoder:  # the settings or the schema have changed since it arrived
                decoded = self._reader.decode(post.read, decoder, post.wants_scores, decoded.body_bytes)
            readings.append(decoded)
            decoder = decoded.following
        return self._ingest(posts, readings)

    def make_from(self, read: Read, settings: StreamSettings) -> Reply:
        """Make the stream of a file's records, as backfill. No one sees it until all of them are stored."""
        if self.stored:
            raise stream_exists(self.name)
        decoder = Decoder(settings)
        unread = Decoded(decoder, decoder, None, 0, 0, 0)
        return self._ingest([Post(read, unread, time.time(), backfill=True)], [unread])[0]

    def take_alerts(self, alerts: Sequence[Alert]) -> int:
        """Store those of the alerts from elsewhere that are news, and return their number."""
        database = self._shared.database
        is_claimed = self.stored or self.name in self._shared.settings.streams
        if is_claimed and not external_alerts.takes_alerts(database, self.name):
            message = f"stream {self.name!r} is for records; give these alerts a stream of their own"
            raise InputError(message, "stream_in_use", status=409)
        definition, writes = (self.stored, []) if self.stored else self._new_definition(_DEFAULTS)
        count, storing = external_alerts.news_among(self._shared.alerts, self.name, alerts)
        self._define(definition, *writes, *storing)
        return count

    def score(self, read: Read, decoded: Decoded) -> bytes:
        if decoded.decoder is not self.decoder:
            decoded = self.decode(read, True, decoded.body_bytes)
        return score_only(self.keeper.pipeline, (batch for batch, _ in slices(read, decoded)))

    def configure(self, settings: StreamSettings, consent: Consent) -> None:
        """Create the stream or replace its settings. A rebuild is left to `catch_up`."""
        if self.stored is None:
            definition, writes = self._new_definition(settings)
            self._define(definition, *writes)
        elif settings != self.stored.settings:
            check_change(self.stored, settings, consent)
            self._redefine(settings, rebuild=not settings.has_models_of(self.stored.settings))
            if self._is_loaded:
                self.keeper.pipeline.configure(settings)
                self._expect_keys(self.keeper)
            else:
                self._unload()  # a replay in progress has not heard of this change

    def retire(self, keys: Sequence[Key]) -> None:
        """End the incidents of keys whose source says that they have ended, and expect no more of their records.

        Their models stay until `retire_after`, since a source may say so of a key that is only out of reach.
        """
        if self.stored is None:
            return
        keeper, why = self.keeper, "the series has ended"
        troubled = {each.last["key"] for each in self._shared.alerts.open_incidents(self.name)}
        closing = [key for key in dict.fromkeys(keys) if key in troubled and keeper.pipeline.keys.has(key)]
        endings = [alert | {"message": why} for key in closing for alert in keeper.pipeline.close_incidents(key)]
        writes = [self._silence_store.end(keeper.pipeline.records, keys)]
        if endings:
            writes += self.log.append_change(Retirement(keeper.pipeline.records, closing, False)), keeper.save(closing)
        endings += self._silence.disarm(keys, time.time(), why)
        self._commit(*writes, self._shared.alerts.append(endings))

    def delete(self) -> None:
        name = self.definition.name
        self._commit(catalogue.undefine(name), unfinished.begin(name, 0, deleted=True), reserve=reserve.ALL)
        self._publish(None)
        self._unload()
        self.clear_away()

    def clear_away(self) -> None:
        """Remove what is left of a long request that failed, or of a deletion."""
        unfinished.clear_away(self._shared.database, self._shared.alerts, self.name)

    def give_feedback(self, name: str, verdict: Verdict) -> Incident | None:
        external_alerts.refuse_feedback(self._shared.database, self.name)
        incident = self._shared.alerts.incident(name)
        if incident is None or incident.verdict == verdict:
            return incident
        if incident.verdict is not None:
            raise InputError(f"this incident was already marked {incident.verdict}", "already_judged", status=409)
        last, keeper = incident.last, self.keeper
        if last["kind"] != "silence" and last["start_seq"] < keeper.replayable_from(self.definition):
            raise InputError("this incident's records are past the stream's retention", "records_expired", status=409)

        if is_of_key(last):
            endings, writes = self._silence.judge(incident, verdict, time.time()), self._save_silence()
        elif keeper.pipeline.keys.has(last["key"]):
            endings, writes = self._judge(keeper, incident, verdict)
        else:
            endings, writes = [], []  # the key has been retired, so there is no model to correct
        alerts = self._shared.alerts
        self._commit(*writes, alerts.append(endings), alerts.set_verdict(name, verdict))
        return alerts.incident(name)

    def status(self) -> dict[str, Any]:
        keeper = self.keeper
        return keeper.pipeline.status() | {
            "keys_in_memory": len(keeper.pipeline.keys.slots),
            "evictions": keeper.evictions,
        }

    def tend(self, oldest_waiting: float | None) -> float:
        """Do a little of the upkeep. Returns the time by which to call again.

        Silence is judged as of `oldest_waiting`, the arrival of the first request in the queue, which may end one.
        """
        if self.stored is None:
            return math.inf
        keeper, now, is_full = self.keeper, time.time(), self._shared.database.is_full
        if is_full and now >= self._expiry_paused_until:  # before anything else that may fail for want of room
            self._expiry_paused_until = now + _EXPIRY_RETRY_SECONDS  # unless it works
            again, self._expiry_paused_until = self._expire(keeper, now), 0.0
            if again <= now:
                return now
        alerts, due = self._silence.check(oldest_waiting or now)
        due = max(due, now + 0.1)
        if alerts:
            self._commit(self._shared.alerts.append(alerts))
        if is_full:
            return min(due, now + 1)
        keeper.evict()
        due = min(due, self._retire_idle(keeper, oldest_waiting or now))
        for task in (self._note_silence, self._checkpoint, self._expire):
            if (again := task(keeper, now)) <= now:
                return now
            due = min(due, again)
        self._compacted_to, more = self.log.compact(self._compacted_to, self._silence_store.saved_to)
        return now if more else min(due, now + _LONGEST_REST)

    def close(self) -> None:
        """Save everything, so that the next start has nothing to replay."""
        if self._keeper and not self._shared.database.is_full:
            if self._is_loaded:
                self._commit(*self._save_silence(), reserve=reserve.NONE)
            self._keeper.checkpoint()

    def _ingest(self, posts: list[Post], readings: list[Decoded]) -> list[Reply]:
        shared, decoder = self._shared, readings[0].decoder
        definition, making = (self.stored, []) if self.stored else self._new_definition(decoder.settings)
        staged = False

        def stage(writes: list[Write]) -> None:
            nonlocal staged
            staged = True
            self._commit(unfinished.begin(self.name, first_seq), *writes, reserve=reserve.NONE)
            if making:  # otherwise a snapshot could include records that are never stored
                keeper.evict()

        try:
            if making:
                self._unload()
                self._loading = self._load(definition)
                deque(self._loading, 0)
            keeper = self.keeper
            if not (first_seq := keeper.pipeline.records):
                external_alerts.refuse_records(shared.database, self.name)
            keeper.evict()
            began = time.monotonic()
            scored = Ingestion(keeper.pipeline, self._silence, self._held, self.log, decoder)
            scored.run(posts, readings, stage)
            keeper.unsaved_work += time.monotonic() - began
            writes = [*making, *scored.writes, *[unfinished.end(self.name)] * staged]
            writes += [shared.alerts.append(scored.alerts), *map(shared.alerts.start_paging, scored.released)]
            for post, reply in zip(posts, scored.replies, strict=True):
                if post.idempotency:
                    writes.append(replies.keep(self.name, *post.idempotency, post.arrived, reply.for_store()))
                writes += post.writes
            if self._silence_store.must_save:
                writes += self._save_silence()
            if making or scored.decoder.schema is not definition.schema:
                definition = definition._replace(schema=scored.decoder.schema)
                writes.append(catalogue.define(definition))
            self._commit(*writes, reserve=reserve.NONE)
        except Exception:
            self._unload()
            with suppress(InputError):  # with no room for it now, the next load does it
                self.clear_away()
            raise
        self.stored, self.decoder = definition, scored.decoder
        self._silence_store.commits += 1
        return scored.replies

    def _checkpoint_due(self) -> float:
        if self._shared.database.is_full:
            return math.inf
        return self._checkpointed_at + self._shared.settings.checkpoint_interval.total_seconds()

    def _note_silence(self, keeper: Keeper, now: float) -> float:
        """Like the other tasks of upkeep, this returns when it is next due, which is `now` if it did anything."""
        if keeper.pipeline.records <= self._silence_store.saved_to:
            return math.inf
        interval = self._shared.settings.checkpoint_interval.total_seconds()
        if (due := self._silence_store.due(interval, keeper.pipeline.keys.known)) <= now:
            self._commit(*self._save_silence(), reserve=reserve.NONE)
        return due

    def _checkpoint(self, keeper: Keeper, now: float) -> float:
        if keeper.continue_checkpoint():
            return now
        if keeper.pipeline.records <= keeper.replay_from:
            return math.inf
        if now < self._checkpoint_due() or not keeper.checkpoint_pays():
            return max(self._checkpoint_due(), now + 1)
        self._checkpointed_at = now
        keeper.begin_checkpoint()
        return now

    def _expire(self, keeper: Keeper, now: float) -> float:
        """Only records that a restart no longer needs are expired, and only between whole stored batches."""
        retention, kept_from = self.definition.settings.retention, self.definition.kept_from
        if retention is None:
            return math.inf
        expired_to = self.log.arrived_before(now - retention.total_seconds(), kept_from)
        if (end := self.log.boundary(min(expired_to, keeper.replay_from))) > kept_from:
            noting = self._save_silence() if end > self._silence_store.saved_to else []
            kept_from, writes = keeper.expire(self.definition, end)
            self._define(self.definition._replace(kept_from=kept_from), *writes, *noting, share=reserve.MOST)
        elif expired_to <= keeper.replay_from:
            return now + retention.total_seconds() / 10
        elif not keeper.continue_checkpoint(reserve.MOST) and expired_to > keeper.replay_from:
            if now < self._checkpoint_due() < math.inf:
                return self._checkpoint_due()
            self._checkpointed_at = now
            keeper.begin_checkpoint()
        return now

    def _retire_idle(self, keeper: Keeper, now: float) -> float:
        """Forget some of the keys that have been quiet for `retire_after`. Returns when to look again."""
        if (after := self.definition.settings.retire_after) is None:
            return math.inf
        if now < self._next_sweep:
            return self._next_sweep
        keys = self._silence.idle(now - after.total_seconds(), _RETIRED_A_STEP)
        if keys:
            endings, writes = keeper.retire(keys)
            endings += self._silence.disarm(keys, now, retirement.MESSAGE)
            self._silence.forget(keys)
            self._commit(*writes, self._shared.alerts.append(endings), *self._save_silence())
        if len(keys) < _RETIRED_A_STEP:
            self._next_sweep = now + max(after.total_seconds() / retirement.SWEEPS, 1.0)
        return self._next_sweep

    def _expect_keys(self, keeper: Keeper) -> None:
        self._next_sweep = 0.0
        if keeper.pipeline.settings.retire_after:
            self._silence.expect(keeper.known_keys(), time.time())

    def _judge(self, keeper: Keeper, incident: Incident, verdict: Verdict) -> tuple[list[Alert], list[Write]]:
        last = incident.last
        if last["detector"] == dropouts.DETECTOR:  # its last alert names only the sensors that came back last
            last = last | {"fields": incident.first["fields"]}
        pipeline, key, why = keeper.pipeline, last["key"], f"marked {verdict}"
        endings = []
        if was_open := last["state"] != "resolved":
            names = [field["name"] for field in last["fields"]]
            ended = next(iter(pipeline.close_incidents(key, last["detector"], names)), resolution(last, why))
            last = ended | {"incident": last["incident"], "message": why, "backfill": last["backfill"]}
            endings.append(last)
        given = Feedback.about(last, verdict, pipeline.records, was_open)
        writes = [self.log.append_change(given)]
        if given.rewrites_history:
            endings += [alert | {"message": f"another incident was {why}"} for alert in pipeline.close_incidents(key)]
            writes.append(keeper.replay_key(self.definition, given))
        feedback.apply(pipeline, given)
        return endings, [*writes, keeper.save([key])]

    def _discard_live_checkpoint(self) -> None:
        self._commit(Checkpoint(self._shared.database, self.name, "live").clear)

    def _discard_all_checkpoints(self) -> None:
        self._rebuild_unasked(self.definition)

    def _rebuild_unasked(self, definition: Definition) -> None:
        if definition.kept_from:
            extra = {"stream": self.name, "expired_records": definition.kept_from}
            logger.error("what was learnt from the expired records is lost", extra=extra)
        self._redefine(definition.settings, rebuild=True)

    def _load(self, definition: Definition) -> Iterator[None]:
        shared = self._shared
        self.clear_away()
        if definition.signature != compiled(definition.settings).keys.signature():
            logger.warning("rebuilding models that another release saved", extra={"stream": self.name})
            self._rebuild_unasked(definition)
            definition = self.definition
        keeper = self._keeper = Keeper(shared.database, definition, shared.budget, shared.settings.max_keys)
        yield from keeper.replay()
        open_alerts = [incident.first for incident in shared.alerts.open_incidents(self.name)]
        self._silence = Silence(keeper.pipeline, open_alerts)
        yield from self._silence_store.load(self._silence)
        self._held = HeldIncidents(shared.alerts.unpaged(self.name))
        self._expect_keys(keeper)
        self._is_loaded = True

    def _unload(self) -> None:
        self._keeper, self._loading, self._is_loaded = None, None, False
        self._shared.budget.forget(self.name)

    def _new_definition(self, settings: StreamSettings) -> tuple[Definition, list[Write]]:
        """For a stream that does not exist, with the write that starts its log."""
        self.clear_away()
        self._compacted_to = 0
        generation = catalogue.last_generation(self._shared.database, self.name) + 1
        signature = compiled(settings, len(settings.fields or ())).keys.signature()
        change = SettingsChange(0, settings.model_dump(mode="json"), rebuilt=True)
        return Definition(self.name, generation, settings, Schema(), signature, 0), [self.log.append_change(change)]

    def _redefine(self, settings: StreamSettings, *, rebuild: bool) -> None:
        database, earlier = self._shared.database, self.definition
        definition = earlier._replace(settings=settings)
        seq = max(self.log.boundary(), definition.kept_from)
        writes = [self.log.append_change(SettingsChange(seq, settings.model_dump(mode="json"), rebuild))]
        if rebuild:
            signature = compiled(settings, len(settings.fields or definition.schema.fields("number"))).keys.signature()
            definition = definition._replace(generation=definition.generation + 1, signature=signature)
            writes += [Checkpoint(database, self.name, "live").clear, Checkpoint(database, self.name, "base").clear]
            self._silence_store.listening_since = None  # senders wait for the rebuild
            if _keying(settings) != _keying(earlier.settings):
                writes += self._silence_store.clear(seq)
            alerts = self._shared.alerts
            writes.append(alerts.append(alerts.endings(self.name, "the stream's models were rebuilt")))
        self._define(definition, *writes, share=reserve.MOST if rebuild else reserve.ALL)
        if rebuild and self._keeper:
            self._unload()

    def _define(self, definition: Definition, *writes: Write, share: float = reserve.SOME) -> None:
        self._commit(catalogue.define(definition), *writes, reserve=share)
        if self.stored and definition.settings is self.stored.settings:
            self.stored = definition  # requests that are read already need not be read again
        else:
            self._publish(definition)

    def _publish(self, definition: Definition | None) -> None:
        first_settings = self._shared.settings.streams.get(self.name, _DEFAULTS)
        self.decoder = Decoder(definition.settings, definition.schema) if definition else Decoder(first_settings)
        self.stored = definition

    def _save_silence(self) -> list[Write]:
        return self._silence_store.save(self._silence, self.keeper.pipeline.records)
