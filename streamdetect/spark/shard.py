"""After the shuffle: one shard's records go through the pipeline, between loading their keys and saving them."""

import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import msgspec
import pyarrow as pa
from pyspark.sql import Row
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.streaming.stateful_processor import StatefulProcessor, StatefulProcessorHandle, TimerValues
from pyspark.sql.types import StructType

from streamdetect.alerts import Alert
from streamdetect.pipeline.incidents.backfill import BackfillIncidents, recent
from streamdetect.pipeline.keys.column import Key
from streamdetect.pipeline.progress import Progress
from streamdetect.records.batch import Batch
from streamdetect.spark import shuffle
from streamdetect.spark.plan import Fit, Plan, require_fit

_STATE_IN_MEMORY = 64 * 2**20  # bytes of models at a time, however many keys a shard has
_COMPRESSION = "lz4"


class Output(NamedTuple):
    """An alert as JSON, or else what a shard counted."""

    alert: str | None = None
    problem: str | None = None
    records: int = 0
    late: int = 0
    invalid: int = 0
    unreadable: int = 0
    rejected: int = 0


COUNTS = Output._fields[2:]
OUTPUT = pa.schema({name: pa.int64() if name in COUNTS else pa.string() for name in Output._fields})


class Saved(NamedTuple):
    snapshot: bytes
    unpaged: list[Alert]  # the latest alerts of the key's open incidents that have been backfill throughout


class Keys(Protocol):
    def load(self, key: Key) -> Saved | None: ...

    def save(self, key: Key, saved: Saved) -> None: ...


class Shard:
    def __init__(self, plan: Plan, progress: Progress, keys: Keys | None) -> None:
        self._plan, self._keys = plan, keys
        self.progress = progress

    def process(self, encoded: Iterable[bytes], most_keys: int) -> Iterator[Output]:
        before, arrived = self.progress, shuffle.opened(encoded)
        for keys, batch in shuffle.in_order(self._plan, arrived, most_keys):
            for alert in self._score(keys, batch):
                yield Output(msgspec.json.encode(alert | {"id": None}).decode())
        counts = {name: getattr(self.progress, name) - getattr(before, name) for name in COUNTS[:-1]}
        yield Output(**counts, rejected=sum(block.rejected for block in arrived))
        problems = dict.fromkeys(problem for block in arrived for problem in block.problems)
        yield from (Output(problem=problem) for problem in list(problems)[: shuffle.MOST_PROBLEMS])

    def _score(self, keys: list[Key], batch: Batch) -> list[Alert]:
        saved = {key: found for key in keys if self._keys and (found := self._keys.load(key))}
        pipeline = self._plan.pipeline()
        pipeline.resume(self.progress)
        pipeline.snapshots.load_from({key: found.snapshot for key, found in saved.items()})
        live = recent(batch, time.time(), pipeline.settings)
        alerts = pipeline.process(batch, live=live).alerts
        self.progress = pipeline.progress()
        if self._keys is None:
            return alerts

        backfill = BackfillIncidents(alert for found in saved.values() for alert in found.unpaged)
        # One that began while the job was behind, and is not over, is sent again: someone must hear of it.
        released = backfill.release(alerts, batch, live, pipeline.settings.key_fields)
        unpaged: dict[Key, list[Alert]] = {}
        for alert in backfill.latest.values():
            unpaged.setdefault(alert["key"], []).append(alert)
        for key in keys:
            if snapshot := pipeline.snapshots.get(key):
                self._keys.save(key, Saved(snapshot, unpaged.get(key, [])))
        return alerts + [alert | {"backfill": False} for alert in released]


def keys_at_once(plan: Plan) -> int:
    return max(_STATE_IN_MEMORY // plan.pipeline().snapshots.key_bytes(), 1)


def process_whole(plan: Plan, table: pa.Table) -> pa.Table:
    """A shard of a batch frame, which starts from nothing and keeps nothing."""
    outputs = Shard(plan, Progress(), None).process(table["block"].to_pylist(), keys_at_once(plan))
    return pa.Table.from_pylist([output._asdict() for output in outputs], OUTPUT)


class Processor(StatefulProcessor):
    """Shards of a streaming frame. Each key is an entry of its own in the state store, read only if it has records."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def init(self, handle: StatefulProcessorHandle) -> None:
        self._mark = handle.getValueState("mark", _struct(mark=pa.string()))
        value = _struct(size=pa.int64(), snapshot=pa.binary(), held=pa.string())
        self._snapshots = handle.getMapState("snapshots", _struct(key=pa.string()), value)
        self._fit, self._most_keys = self._plan.fit(), keys_at_once(self._plan)

    def handleInputRows(self, key: Any, rows: Iterator[Any], timerValues: TimerValues) -> Iterator[Row]:
        progress = Progress()
        if mark := self._mark.get():
            fit, progress = msgspec.json.decode(mark[0], type=tuple[Fit, Progress])
            require_fit(fit, self._fit)
        shard = Shard(self._plan, progress, self)
        for output in shard.process((row.block for row in rows), self._most_keys):
            yield Row(**output._asdict())
        self._mark.update((msgspec.json.encode((self._fit, shard.progress)).decode(),))

    def load(self, key: Key) -> Saved | None:
        if (found := self._snapshots.getValue((key or "",))) is None:  # no key is empty text
            return None
        size, packed, unpaged = found
        return Saved(pa.decompress(packed, size, _COMPRESSION, asbytes=True), msgspec.json.decode(unpaged))

    def save(self, key: Key, saved: Saved) -> None:
        packed = pa.compress(saved.snapshot, _COMPRESSION, asbytes=True)
        unpaged = msgspec.json.encode(saved.unpaged).decode()
        self._snapshots.updateValue((key or "",), (len(saved.snapshot), packed, unpaged))


def _struct(**members: pa.DataType) -> StructType:
    return from_arrow_schema(pa.schema(members))
