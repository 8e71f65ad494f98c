"""Keeps one stream's models recoverable: checkpoints, replay, eviction and retention."""

import time
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from streamdetect.alerts import Alert
from streamdetect.pipeline import Pipeline
from streamdetect.pipeline.history.feedback import Feedback
from streamdetect.pipeline.history.replay import Replay, Retirement
from streamdetect.pipeline.keys.column import Key, key_count_bound
from streamdetect.pipeline.keys.table import Shelf
from streamdetect.pipeline.progress import Progress
from streamdetect.records.batch import pieces
from streamdetect.service.streams.memory import MemoryBudget
from streamdetect.store import reserve
from streamdetect.store.catalogue import Definition
from streamdetect.store.checkpoints import Checkpoint, Mark, Milestones
from streamdetect.store.database import Database, Write
from streamdetect.store.log import Log, Stored

_STEP_BYTES = 2 * 2**20  # of snapshots in one commit, which bounds how long ingestion waits
_SAVED_BYTES_A_SECOND = 100e6  # a rough figure, for weighing a checkpoint against the replay that it would spare
_EXPIRY_STEP_SECONDS = 0.05
_STEP_RECORDS = 32_768  # of a replay, between which the stream can stop or give way
_LEAST_SPACING = 2**20  # records between milestones: about a second of replay
_MILESTONE_BYTES_A_RECORD = 4  # so that with many keys they stay a small part of the store


class Keeper:
    """Holds a stream's pipeline. It starts from the live checkpoint, and `replay` brings it up to date."""

    def __init__(self, database: Database, definition: Definition, budget: MemoryBudget, max_keys: int) -> None:
        self._database = database
        self._budget = budget
        self._max_keys = max_keys
        self._log = Log(database, definition.name)
        self._live = Checkpoint(database, definition.name, "live")
        self._base = Checkpoint(database, definition.name, "base")
        self._milestones = Milestones(database, definition.name)
        self._sweep: list[Key] = []  # keys that the checkpoint in progress has still to save
        self._sweep_began = 0  # the seq at which it began
        self.unsaved_work = 0.0  # seconds of scoring that a restart would repeat
        self.evictions = 0
        mark = self._live.mark()
        if mark is None:
            mark = self._base_mark(definition)
            if definition.kept_from or self._log.boundary():  # a new stream has nothing to clear or to copy
                writes = self._live.clear, self._milestones.clear, self._base.copy_to_live, self._live.save(mark, {})
                database.commit(*writes, reserve=reserve.MOST)
        self._mark = mark
        self.pipeline = self._pipeline(definition, self._live, replace(mark.progress, records=mark.replay_from))

    @property
    def replay_from(self) -> int:
        return self._mark.replay_from

    def replay(self) -> Iterator[None]:
        """Process the log after the checkpoint, a step at a time. A checkpoint may be taken between steps."""
        mark, replay = self._mark, Replay(self.pipeline, self._log.changes())
        yield from self._catch_up(replay, self._log.read(mark.replay_from, mark.progress.records))
        self.pipeline.resume(mark.progress)  # it had counted those records already
        yield from self._catch_up(replay, self._log.read(mark.progress.records))

    def checkpoint_pays(self) -> bool:
        """Whether saving the changed keys would cost no more than the replay that it spares."""
        keys = self.pipeline.keys
        cost = keys.residences["unsaved"].sum() * keys.key_bytes() / _SAVED_BYTES_A_SECOND
        return bool(cost <= max(self.unsaved_work, 0.01))

    def begin_checkpoint(self) -> None:
        if not self._sweep:
            self._sweep, self._sweep_began, self.unsaved_work = self.pipeline.keys.unsaved(), self.pipeline.records, 0.0

    def continue_checkpoint(self, share: float = reserve.NONE) -> bool:
        """Save some more keys, with that `share` of the disk's reserve. Returns whether any are left."""
        if self._sweep or self._sweep_began > self._mark.replay_from:
            step = self._keys_a_step()
            keys, self._sweep = self._sweep[:step], self._sweep[step:]
            table = self.pipeline.keys
            spacing = 1 << (table.known * table.key_bytes() // _MILESTONE_BYTES_A_RECORD).bit_length()
            milestones = self._milestones.keep(keys, self.pipeline.records, max(spacing, _LEAST_SPACING))
            self._database.commit(
                self.save(keys, None if self._sweep else self._sweep_began), milestones, reserve=share
            )
        return bool(self._sweep)

    def checkpoint(self) -> None:
        for _ in range(2):  # a checkpoint in progress leaves out the keys that changed after it began
            self.begin_checkpoint()
            while self.continue_checkpoint():
                pass

    def save(self, keys: Sequence[Key], replay_from: int | None = None) -> Write:
        """A write of these keys' snapshots. If it is not committed, this keeper must not be used again."""
        table = self.pipeline.keys
        progress = max(self._mark.progress, self.pipeline.progress(), key=lambda progress: progress.records)
        self._mark = Mark(max(replay_from or 0, self._mark.replay_from), progress)
        changed = [key for key in keys if key in table.slots and table.residences[table.slots[key]].unsaved]
        gone, table.gone = table.gone, set()
        return self._live.save(self._mark, {key: table.save(key) for key in changed}, gone)

    def known_keys(self) -> set[Key]:
        table = self.pipeline.keys
        return {*self._live.saved_keys()} - table.gone | table.slots.keys()

    def retire(self, keys: list[Key]) -> tuple[list[Alert], list[Write]]:
        """Forget the keys. Returns the alerts that end their incidents, and the writes."""
        endings = self.pipeline.retire(keys)
        self._mark = Mark(self._mark.replay_from, self.pipeline.progress())
        return endings, [self._log.append_change(Retirement(self.pipeline.records, keys, True)), self.save([])]

    def evict(self) -> None:
        """Move the idlest keys to disk if the stream is past its share of memory."""
        table = self.pipeline.keys
        size = table.key_bytes()
        room = max(self._budget.allowance(self.pipeline.stream, len(table.slots) * size) // size, 1)
        if len(table.slots) <= room:
            return
        idle = table.idlest(len(table.slots) - room + room // 50)  # some extra, since finding them takes a sort
        for keys in _steps(idle, self._keys_a_step()):
            self._database.commit(self.save(keys))
            for key in keys:
                table.release(key)
        self.evictions += len(idle)

    def replay_key(self, definition: Definition, feedback: Feedback) -> Write:
        """Give a key the state that it would have, had `feedback` been known all along."""
        if milestone := self._milestones.last(feedback.key, definition.kept_from, feedback.start_seq):
            progress = replace(self.pipeline.progress(), records=milestone[0])
            trial = self._pipeline(definition, {feedback.key: milestone[1]}, progress)
        else:
            trial = self._from_base(definition)
        trial.keys.keep_only(feedback.key)
        replay = Replay(trial, [*self._log.changes(), feedback])
        for stored in self._log.read(trial.records):
            replay.feed(stored.records)
        if snapshot := trial.keys.get(feedback.key):
            self.pipeline.keys.restore(feedback.key, snapshot)
        return self._milestones.remove_after(feedback.key, feedback.start_seq)

    def expire(self, definition: Definition, end: int) -> tuple[int, list[Write]]:
        """Fold some of the records before `end` into the base. Returns the oldest seq left, and the last writes."""
        mark, pipeline = self._base_mark(definition), self._from_base(definition)
        replay = Replay(pipeline, self._log.changes())
        for stored in self._log.read(mark.replay_from, mark.progress.records):  # of a fold that was cut short
            replay.feed(stored.records)
        pipeline.resume(mark.progress)
        deadline = time.monotonic() + _EXPIRY_STEP_SECONDS
        for stored in self._log.read(pipeline.records, end):
            replay.feed(stored.records)
            if time.monotonic() > deadline:
                break
        table, progress, seq = pipeline.keys, pipeline.progress(), pipeline.records
        *earlier, last = [*_steps(table.unsaved(), self._keys_a_step())] or [[]]
        for keys in earlier:
            saving = self._base.save(Mark(mark.replay_from, progress), {key: table.save(key) for key in keys})
            self._database.commit(saving, reserve=reserve.MOST)
        gone = table.gone - {key for keys in earlier for key in keys}  # a key may have been retired and come back
        base = self._base.save(Mark(seq, progress), {key: table.save(key) for key in last}, gone)
        return seq, [
            base,
            self._log.remove(0, seq),
            self._log.remove_retirements(seq),
            self._milestones.remove_before(seq),
        ]

    def replayable_from(self, definition: Definition) -> int:
        """The first seq from which feedback can correct a key."""
        return self._base_mark(definition).progress.records

    def _catch_up(self, replay: Replay, log: Iterator[Stored]) -> Iterator[None]:
        for stored in log:
            keys_a_round = max(self._budget.total // 4 // self.pipeline.keys.key_bytes(), 1)
            most_keys = key_count_bound(stored.records, self.pipeline.settings.key_fields)
            step = min(keys_a_round, _STEP_RECORDS) if most_keys > keys_a_round else _STEP_RECORDS
            for piece in pieces(stored.records, step):
                began = time.monotonic()
                replay.feed(piece)
                self.unsaved_work += time.monotonic() - began
                self.evict()
                yield

    def _from_base(self, definition: Definition) -> Pipeline:
        mark = self._base_mark(definition)
        return self._pipeline(definition, self._base, replace(mark.progress, records=mark.replay_from))

    def _base_mark(self, definition: Definition) -> Mark:
        seq = definition.kept_from
        return self._base.mark() or Mark(seq, Progress(records=seq, counted_from=seq))

    def _pipeline(self, definition: Definition, shelf: Shelf, progress: Progress) -> Pipeline:
        pipeline = Pipeline(
            definition.settings,
            stream=definition.name,
            generation=definition.generation,
            max_keys=self._max_keys,
            retires=False,
        )
        pipeline.keys.use_shelf(shelf)
        pipeline.resume(progress)
        return pipeline

    def _keys_a_step(self) -> int:
        return max(_STEP_BYTES // self.pipeline.keys.key_bytes(), 1)


def _steps(keys: list[Key], step: int) -> Iterator[list[Key]]:
    return (keys[begin : begin + step] for begin in range(0, len(keys), step))
