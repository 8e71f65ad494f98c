"""After the shuffle: one shard's records go through the pipeline, between loading their keys and saving them."""

import time
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, NamedTuple, Protocol

import msgspec
import numpy as np
import pyarrow as pa
from pyspark.sql import Row
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.streaming.stateful_processor import StatefulProcessor, StatefulProcessorHandle, TimerValues
from pyspark.sql.types import StructType

from streamdetect.alerts import Alert
from streamdetect.pipeline.keys.column import Key, key_column
from streamdetect.pipeline.progress import Progress
from streamdetect.records.batch import NO_TEXT, Batch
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
    held: list[Alert]  # the latest alerts of the key's open incidents that have been backfill throughout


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
        yield Output(**counts, rejected=sum(parcel.rejected for parcel in arrived))
        problems = dict.fromkeys(problem for parcel in arrived for problem in parcel.problems)
        yield from (Output(problem=problem) for problem in list(problems)[: shuffle.MOST_PROBLEMS])

    def _score(self, keys: list[Key], batch: Batch) -> list[Alert]:
        saved = {key: found for key in keys if self._keys and (found := self._keys.load(key))}
        pipeline = self._plan.pipeline()
        pipeline.resume(self.progress)
        pipeline.keys.use_shelf({key: found.snapshot for key, found in saved.items()})
        alerts = pipeline.process(batch).alerts
        self.progress = pipeline.progress()

        live_from = time.time() - self._plan.settings.backfill_after.total_seconds()
        held = {alert["incident"]: alert for found in saved.values() for alert in found.held}
        for alert in alerts:
            alert["backfill"] = bool(alert["time"] and datetime.fromisoformat(alert["time"]).timestamp() < live_from)
            was_held = held.pop(alert["incident"], None)
            if alert["backfill"] and (alert["state"] == "open" or (was_held and alert["state"] == "updated")):
                held[alert["incident"]] = alert
        if self._keys is None:
            return alerts
        live = self._live_keys(batch, live_from) if held else set()
        still_held: dict[Key, list[Alert]] = {}
        for alert in held.values():
            if alert["key"] in live:  # it began while the job was behind, and it is not over: someone must hear of it
                alerts.append(alert | {"backfill": False})
            else:
                still_held.setdefault(alert["key"], []).append(alert)
        for key in keys:
            self._keys.save(key, Saved(pipeline.keys.snapshot(key), still_held.get(key, [])))
        return alerts

    def _live_keys(self, batch: Batch, live_from: float) -> set[Key]:
        if batch.times is None or not (live := batch.times >= live_from * 1e6).any():
            return set()
        if (column := key_column(batch, self._plan.settings.key_fields)) is None:
            return {None}
        return {None if code == NO_TEXT else column.labels[code] for code in np.unique(column.codes[live]).tolist()}


def keys_at_once(plan: Plan) -> int:
    return max(_STATE_IN_MEMORY // plan.pipeline().keys.key_bytes(), 1)


def process_whole(plan: Plan, table: pa.Table) -> pa.Table:
    """A shard of a batch frame, which starts from nothing and keeps nothing."""
    outputs = Shard(plan, Progress(), None).process(table["parcel"].to_pylist(), keys_at_once(plan))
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
        for output in shard.process((row.parcel for row in rows), self._most_keys):
            yield Row(**output._asdict())
        self._mark.update((msgspec.json.encode((self._fit, shard.progress)).decode(),))

    def load(self, key: Key) -> Saved | None:
        if (found := self._snapshots.getValue((key or "",))) is None:  # no key is empty text
            return None
        size, packed, held = found
        return Saved(pa.decompress(packed, size, _COMPRESSION, asbytes=True), msgspec.json.decode(held))

    def save(self, key: Key, saved: Saved) -> None:
        packed = pa.compress(saved.snapshot, _COMPRESSION, asbytes=True)
        held = msgspec.json.encode(saved.held).decode()
        self._snapshots.updateValue((key or "",), (len(saved.snapshot), packed, held))


def _struct(**members: pa.DataType) -> StructType:
    return from_arrow_schema(pa.schema(members))
