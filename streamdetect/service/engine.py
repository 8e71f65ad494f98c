"""Everything that changes one stream. These calls block, and the stream's queue makes them one at a time."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from streamdetect.alerts import Alert, Incident, resolution
from streamdetect.errors import InputError
from streamdetect.pipeline import Result, dropouts, feedback, retirement
from streamdetect.pipeline.feedback import Feedback, Verdict
from streamdetect.pipeline.labels import Key
from streamdetect.pipeline.replay import Retirement, SettingsChange
from streamdetect.records.batch import Batch
from streamdetect.records.schema import Schema
from streamdetect.service.held import HeldIncidents
from streamdetect.service.ingestion import score_posts
from streamdetect.service.keeper import Keeper
from streamdetect.service.memory import MemoryBudget
from streamdetect.service.posts import Post
from streamdetect.service.silence import Silence, is_of_key
from streamdetect.service.warm_up import compiled
from streamdetect.settings import StreamSettings
from streamdetect.settings.server import ServerSettings
from streamdetect.store import catalogue, posted, replies
from streamdetect.store.alerts import AlertLog
from streamdetect.store.catalogue import Definition
from streamdetect.store.checkpoints import Checkpoint, DamagedCheckpointError
from streamdetect.store.database import Database, Write
from streamdetect.store.log import Log

T = TypeVar("T")
_LONGEST_REST = 60.0
_RETIRED_A_STEP = 5_000  # keys, which bounds how long ingestion waits
_NOTE_DELAY = 5.0  # seconds; the note holds every key, so ended series are saved several at a time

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


def _keying(settings: StreamSettings) -> object:
    return settings.key_fields, settings.sensor_field


class Engine:
    def __init__(self, name: str, shared: Shared, definition: Definition | None) -> None:
        self.name = name
        self.log = Log(shared.database, name)
        self._shared = shared
        self._commit = shared.database.commit
        self._keeper: Keeper | None = None
        self._silence: Silence
        self._held: HeldIncidents
        self._failed = False
        self._checkpointed_at = time.time()
        self._compacted_to = 0
        self._next_sweep = 0.0
        self._note_due = math.inf
        self.stored = definition  # as last committed; None while the stream does not exist

    @property
    def definition(self) -> Definition:
        if self.stored is None:
            raise no_such_stream(self.name)
        return self.stored

    @property
    def keeper(self) -> Keeper:
        return self._keeper or self._load()

    def attempt(self, work: Callable[[], T]) -> T:
        """Do `work`. If it fails part of the way, the models go back to what is stored."""
        try:
            for repair in (self._discard_live_checkpoint, self._discard_all_checkpoints):
                try:
                    return work()
                except DamagedCheckpointError:
                    logger.error("a checkpoint is damaged; rebuilding from the records", extra={"stream": self.name})
                    self._keeper = None
                    repair()
            return work()
        except Exception as error:
            if not (isinstance(error, InputError) and error.status in (404, 409)):  # those come before any change
                self._keeper, self._failed = None, True
            raise

    def ingest(self, posts: list[Post]) -> None:
        if self.stored is None:
            self.configure(StreamSettings())
        keeper = self.keeper
        if not keeper.pipeline.records:
            posted.refuse_records(self._shared.database, self.name)
        keeper.evict()
        began = time.monotonic()
        writes, alerts, batch, live = score_posts(posts, keeper.pipeline, self._silence, self.log)
        keeper.unsaved_work += time.monotonic() - began
        if alerts:
            writes.append(self._shared.alerts.append(alerts))
        released = self._held.release(alerts, batch, live, keeper.pipeline.settings.key_fields)
        writes += map(self._shared.alerts.start_paging, released)
        writes += [replies.keep(self.name, *p.idempotency, p.arrived, p.reply) for p in posts if p.idempotency]
        writes += [write for post in posts for write in post.writes]
        if posts[-1].schema is self.definition.schema:
            self._commit(*writes)
        else:
            self._define(self.definition._replace(schema=posts[-1].schema), *writes)

    def score(self, batch: Batch) -> Result:
        return self.keeper.pipeline.score(batch)

    def configure(self, settings: StreamSettings) -> None:
        """Create the stream or replace its settings."""
        if self.stored is not None and settings == self.stored.settings:
            return
        self._redefine(settings, rebuild=self.stored is None or not settings.has_models_of(self.stored.settings))
        self.keeper.pipeline.configure(settings)
        self._expect_keys(self.keeper)

    def retire(self, keys: Sequence[Key]) -> None:
        """End the incidents of keys whose source says that they have ended, and expect no more of their records.

        Their models stay until `retire_after`, since a source may say so of a key that is only out of reach.
        """
        if self.stored is None:
            return
        keeper, now, why = self.keeper, time.time(), "the series has ended"
        troubled = {each.last["key"] for each in self._shared.alerts.open_incidents(self.name)}
        closing = [key for key in dict.fromkeys(keys) if key in troubled and keeper.pipeline.keys.has(key)]
        endings = [alert | {"message": why} for key in closing for alert in keeper.pipeline.close_incidents(key)]
        writes = []
        if endings:
            writes = [self.log.append_change(Retirement(keeper.pipeline.records, closing, False)), keeper.save(closing)]
        if endings := endings + self._silence.disarm(keys, now, why):
            self._commit(*writes, self._shared.alerts.append(endings))
        self._note_due = min(self._note_due, now + _NOTE_DELAY)

    def delete(self) -> None:
        endings = self._endings("the stream was deleted")
        self._commit(catalogue.delete(self.definition.name), self._shared.alerts.append(endings))
        self._shared.budget.forget(self.name)
        self.stored, self._keeper, self._compacted_to = None, None, 0

    def give_feedback(self, name: str, verdict: Verdict) -> Incident | None:
        posted.refuse_feedback(self._shared.database, self.name)
        incident = self._shared.alerts.incident(name)
        if incident is None or incident.verdict == verdict:
            return incident
        if incident.verdict is not None:
            raise InputError(f"this incident was already marked {incident.verdict}", "already_judged", status=409)
        last, keeper = incident.last, self.keeper
        if last["kind"] != "silence" and last["start_seq"] < self.definition.kept_from:
            raise InputError("this incident's records are past the stream's retention", "records_expired", status=409)

        if is_of_key(last):
            endings, writes = self._silence.judge(incident, verdict, time.time()), [self._silence_note()]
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
        keeper, now = self.keeper, time.time()
        keeper.evict()
        alerts, due = self._silence.check(oldest_waiting or now)
        due = max(due, now + 0.1)
        if alerts:
            self._commit(self._shared.alerts.append(alerts))
        if now >= self._note_due:
            self._commit(self._silence_note())
        due = min(due, self._note_due, self._retire_idle(keeper, oldest_waiting or now))

        retention, kept_from = self.definition.settings.retention, self.definition.kept_from
        expired_to = self.log.arrived_before(now - retention.total_seconds(), kept_from) if retention else 0
        if retention:
            due = min(due, now + retention.total_seconds() / 10)
        if keeper.pipeline.records > keeper.replay_from:
            interval = self._shared.settings.checkpoint_interval.total_seconds()
            if now >= self._checkpointed_at + interval and (
                expired_to > keeper.replay_from or keeper.checkpoint_pays()
            ):
                self._checkpointed_at = now
                self._commit(self._silence_note())
                keeper.begin_checkpoint()
                return now
            due = min(due, max(self._checkpointed_at + interval, now + 1))
        if keeper.continue_checkpoint():
            return now
        # Only records that a restart no longer needs are expired, and only between whole stored batches.
        if (end := self.log.boundary(min(expired_to, keeper.replay_from))) > kept_from:
            kept_from, writes = keeper.expire(self.definition, end)
            self._define(self.definition._replace(kept_from=kept_from), *writes)
            return now
        self._compacted_to, more = self.log.compact(self._compacted_to)
        return now if more else min(due, now + _LONGEST_REST)

    def close(self) -> None:
        """Save everything, so that the next start has nothing to replay."""
        if self._keeper is None:
            return
        self._commit(self._silence_note())
        for _ in range(2):  # a checkpoint in progress leaves out the keys that changed after it began
            self._keeper.begin_checkpoint()
            while self._keeper.continue_checkpoint():
                pass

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
            self._commit(*writes, self._shared.alerts.append(endings), self._silence_note())
        if len(keys) < _RETIRED_A_STEP:
            self._next_sweep = now + max(after.total_seconds() / retirement.SWEEPS, 1.0)
        return self._next_sweep

    def _expect_keys(self, keeper: Keeper) -> None:
        self._next_sweep = 0.0
        if self.definition.settings.retire_after:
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
        self._redefine(self.definition.settings, rebuild=True)

    def _load(self) -> Keeper:
        shared = self._shared
        if self._failed:
            self._define(self.definition)  # while the disk is still full, this fails before the cost of a replay
            self._failed = False
        if self.definition.signature != compiled(self.definition.settings).keys.signature():
            logger.warning("rebuilding models that another release saved", extra={"stream": self.name})
            self._redefine(self.definition.settings, rebuild=True)
        keeper = Keeper(shared.database, self.definition, shared.budget, shared.settings.max_keys)
        open_alerts = [incident.first for incident in shared.alerts.open_incidents(self.name)]
        note = catalogue.note(shared.database, self.name, "silence")
        self._silence = Silence(keeper.pipeline, note, open_alerts, time.time())
        self._held = HeldIncidents(shared.alerts.unpaged(self.name))
        self._expect_keys(keeper)
        self._keeper = keeper
        return keeper

    def _redefine(self, settings: StreamSettings, *, rebuild: bool) -> None:
        database = self._shared.database
        definition = self.stored or Definition(
            self.name, catalogue.last_generation(database, self.name), settings, Schema(), "", 0
        )
        definition = definition._replace(settings=settings)
        seq = max(self.log.boundary(), definition.kept_from)
        writes = [self.log.append_change(SettingsChange(seq, settings.model_dump(mode="json"), rebuild))]
        if rebuild:
            signature = compiled(settings, len(settings.fields or definition.schema.fields("number"))).keys.signature()
            definition = definition._replace(generation=definition.generation + 1, signature=signature)
            writes += [Checkpoint(database, self.name, "live").clear, Checkpoint(database, self.name, "base").clear]
            if self.stored and _keying(settings) != _keying(self.stored.settings):
                writes.append(catalogue.set_note(self.name, "silence", b""))
            writes.append(self._shared.alerts.append(self._endings("the stream's models were rebuilt")))
        self._define(definition, *writes)
        if rebuild:
            self._keeper = None

    def _define(self, definition: Definition, *writes: Write) -> None:
        self._commit(catalogue.define(definition), *writes)
        self.stored = definition

    def _endings(self, why: str) -> list[Alert]:
        return [resolution(incident.last, why) for incident in self._shared.alerts.open_incidents(self.name)]

    def _silence_note(self) -> Write:
        self._note_due = math.inf
        return catalogue.set_note(self.name, "silence", self._silence.note())
