"""Keeps one stream's models recoverable: the live checkpoint, the replay after it, and eviction into it."""

import time
from collections.abc import Iterator, Sequence

from streamdetect.alerts import Alert
from streamdetect.pipeline import Pipeline
from streamdetect.pipeline.history.replay import Replay, Retirement
from streamdetect.pipeline.keys.column import Key, key_count_bound
from streamdetect.pipeline.keys.table import SnapshotSource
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
_STEP_RECORDS = 32_768  # of a replay, between which the stream can stop or give way
_LEAST_SPACING = 2**20  # records between milestones: about a second of replay
_MILESTONE_BYTES_A_RECORD = 4  # so that with many keys they stay a small part of the store


def base_mark(database: Database, definition: Definition) -> Mark:
    """Where the base checkpoint stands. Without one, the models begin with the oldest stored record."""
    seq = definition.kept_from
    return Checkpoint(database, definition.name, "base").mark() or Mark(seq, Progress(records=seq, counted_from=seq))


def pipeline_at(
    definition: Definition, max_keys: int, source: SnapshotSource, progress: Progress, only: list[Key] | None = None
) -> Pipeline:
    pipeline = Pipeline(
        definition.settings, stream=definition.name, generation=definition.generation, max_keys=max_keys, retires=False
    )
    pipeline.snapshots.load_from(source, only)
    pipeline.resume(progress)
    return pipeline


def commit_steps(pipeline: Pipeline, keys: list[Key]) -> list[list[Key]]:
    """The keys in groups that each make a short commit."""
    step = _keys_a_step(pipeline)
    return [keys[begin : begin + step] for begin in range(0, len(keys), step)]


def _keys_a_step(pipeline: Pipeline) -> int:
    return max(_STEP_BYTES // pipeline.snapshots.key_bytes(), 1)


class Checkpointer:
    """Holds a stream's pipeline. It starts from the live checkpoint, and `replay` brings it up to date."""

    def __init__(
        self, database: Database, definition: Definition, budget: MemoryBudget, max_keys: int, began_at: float
    ) -> None:
        self._database = database
        self._budget = budget
        self._log = Log(database, definition.name)
        self._live = Checkpoint(database, definition.name, "live")
        self._milestones = Milestones(database, definition.name)
        self._to_save: list[Key] = []  # by the checkpoint in progress
        self._began = 0  # the seq at which that began
        self.began_at = began_at  # the time of the last checkpoint
        self.unsaved_work = 0.0  # seconds of scoring that a restart would repeat
        self.evictions = 0
        mark = self._live.mark()
        if mark is None:
            mark = base_mark(database, definition)
            if definition.kept_from or self._log.boundary():  # a new stream has nothing to clear or to copy
                copy = Checkpoint(database, definition.name, "base").copy_to_live
                writes = self._live.clear, self._milestones.clear, copy, self._live.save(mark, {})
                database.commit(*writes, reserve=reserve.MOST)
        self._mark = mark
        self.pipeline = pipeline_at(definition, max_keys, self._live, mark.start)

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
        snapshots = self.pipeline.snapshots
        cost = snapshots.count_unsaved() * snapshots.key_bytes() / _SAVED_BYTES_A_SECOND
        return cost <= max(self.unsaved_work, 0.01)

    def begin_checkpoint(self) -> None:
        self.began_at = time.time()
        if not self._to_save:
            self._to_save, self._began, self.unsaved_work = (
                self.pipeline.snapshots.unsaved(),
                self.pipeline.records,
                0.0,
            )

    def continue_checkpoint(self, share: float = reserve.NONE) -> bool:
        """Save some more keys, with that `share` of the disk's reserve. Returns whether any are left."""
        if self._to_save or self._began > self._mark.replay_from:
            step, snapshots = _keys_a_step(self.pipeline), self.pipeline.snapshots
            keys, self._to_save = self._to_save[:step], self._to_save[step:]
            spacing = 1 << (len(snapshots) * snapshots.key_bytes() // _MILESTONE_BYTES_A_RECORD).bit_length()
            milestones = self._milestones.keep(keys, self.pipeline.records, max(spacing, _LEAST_SPACING))
            self._database.commit(self.save(keys, None if self._to_save else self._began), milestones, reserve=share)
        return bool(self._to_save)

    def checkpoint(self) -> None:
        for _ in range(2):  # a checkpoint in progress leaves out the keys that changed after it began
            self.begin_checkpoint()
            while self.continue_checkpoint():
                pass
        self.began_at = time.time()

    def save(self, keys: Sequence[Key], replay_from: int | None = None) -> Write:
        """A write of these keys' snapshots. If it is not committed, this object must not be used again."""
        progress = max(self._mark.progress, self.pipeline.progress(), key=lambda progress: progress.records)
        self._mark = Mark(max(replay_from or 0, self._mark.replay_from), progress)
        return self._live.save(self._mark, *self.pipeline.snapshots.take(keys))

    def known_keys(self) -> set[Key]:
        return self.pipeline.snapshots.known(self._live.saved_keys())

    def retire(self, keys: list[Key]) -> tuple[list[Alert], list[Write]]:
        """Forget the keys. Returns the alerts that end their incidents, and the writes."""
        endings = self.pipeline.retirer.retire(keys, self.pipeline.records)
        self._mark = Mark(self._mark.replay_from, self.pipeline.progress())
        return endings, [self._log.append_change(Retirement(self.pipeline.records, keys, True)), self.save([])]

    def evict(self) -> None:
        """Move the idlest keys to disk if the stream is past its share of memory."""
        snapshots = self.pipeline.snapshots
        size, count = snapshots.key_bytes(), len(snapshots.in_memory)
        room = max(self._budget.allowance(self.pipeline.stream, count * size) // size, 1)
        if count <= room:
            return
        idle = snapshots.idlest(count - room + room // 50)  # some extra, since finding them takes a sort
        for keys in commit_steps(self.pipeline, idle):
            self._database.commit(self.save(keys))
            snapshots.evict(keys)
        self.evictions += len(idle)

    def _catch_up(self, replay: Replay, log: Iterator[Stored]) -> Iterator[None]:
        for stored in log:
            keys_a_round = max(self._budget.total // 4 // self.pipeline.snapshots.key_bytes(), 1)
            most_keys = key_count_bound(stored.records, self.pipeline.settings.key_fields)
            step = min(keys_a_round, _STEP_RECORDS) if most_keys > keys_a_round else _STEP_RECORDS
            for piece in pieces(stored.records, step):
                began = time.monotonic()
                replay.feed(piece)
                self.unsaved_work += time.monotonic() - began
                self.evict()
                yield
