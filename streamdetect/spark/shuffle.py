"""What crosses the shuffle: a few blocks of columns for each shard, not a row for each record."""

import zlib
from collections.abc import Iterable, Iterator

import msgspec
import numpy as np
import pyarrow as pa
from pyspark import TaskContext

from streamdetect.arrays import Ints
from streamdetect.pipeline.keys.column import Key, key_column
from streamdetect.records.batch import Batch, concatenate
from streamdetect.spark.plan import Plan
from streamdetect.spark.reading import Problem, Reader, Run
from streamdetect.store import codec

BLOCKS = "shard int, block binary"
_ARROW = pa.schema({"shard": pa.int32(), "block": pa.binary()})
_GATHERED_CELLS = 2**22  # before they are dealt out, so that each shard's block is worth its overhead
MOST_PROBLEMS = 5


class Block(msgspec.Struct, array_like=True):
    place: tuple[str, int, int] = ("", 0, 0)  # source, partition and round: the order of reading
    records: bytes = b""
    order: bytes = b""
    rejected: int = 0
    problems: list[str] = []


def pack(plan: Plan, read: Reader, tables: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """One partition of the input as blocks."""
    task = TaskContext.get()
    partition = task.partitionId() if task else 0
    report = Block()
    gathered: list[Run] = []
    cells = rounds = 0
    for table in tables:
        for item in read(plan, table):
            if isinstance(item, Problem):
                report.rejected += item.rejected
                report.problems = [*dict.fromkeys([*report.problems, item.text])][:MOST_PROBLEMS]
                continue
            if gathered and (cells >= _GATHERED_CELLS or item.source != gathered[0].source):
                yield _deal(plan, gathered, partition, rounds)
                gathered, cells, rounds = [], 0, rounds + 1
            gathered.append(item)
            cells += len(item.batch) * (len(item.batch.fields) + len(item.batch.texts) + 2)
    if gathered:
        yield _deal(plan, gathered, partition, rounds)
    # Shard 0 hears of every micro-batch, so it notices changed settings even if they send the keys elsewhere.
    yield _table({0: report})


def opened(encoded: Iterable[bytes]) -> list[Block]:
    return sorted((msgspec.msgpack.decode(each, type=Block) for each in encoded), key=lambda block: block.place)


def in_order(plan: Plan, blocks: list[Block], most_keys: int) -> Iterator[tuple[list[Key], Batch]]:
    """A shard's records, some keys at a time, each key's together and in order."""
    if not (blocks := [block for block in blocks if block.records]):
        return
    batch = concatenate([codec.decode(block.records) for block in blocks])
    order = np.frombuffer(b"".join(block.order for block in blocks), "<i8")
    keys, codes = _keys(plan, batch)
    # By name, since the codes depend on how the input was split, and a retry must number the records the same.
    used = sorted(np.unique(codes).tolist(), key=lambda code: keys[code] or "")
    ranks = np.empty(len(keys), np.int64)
    ranks[used] = np.arange(len(used))
    rows = np.lexsort((order, ranks[codes]))
    starts = range(0, len(used), most_keys)
    for start, part in zip(starts, np.split(rows, np.searchsorted(ranks[codes[rows]], starts[1:])), strict=True):
        yield [keys[code] for code in used[start : start + most_keys]], batch.take(part)


def _keys(plan: Plan, batch: Batch) -> tuple[list[Key], Ints]:
    """Keys, and each record's index among them. The code of a missing key is -1, so it comes last."""
    column = key_column(batch, plan.settings.key_fields)
    return ([None], np.zeros(len(batch), np.int64)) if column is None else ([*column.labels, None], column.codes)


def _deal(plan: Plan, runs: list[Run], partition: int, round_number: int) -> pa.RecordBatch:
    batch, order = concatenate([run.batch for run in runs]), np.concatenate([run.order for run in runs])
    keys, codes = _keys(plan, batch)
    shards = np.array([zlib.crc32((key or "").encode()) % plan.shards for key in keys], np.uint16)[codes]
    rows = shards.argsort(kind="stable")
    place = (runs[0].source, partition, round_number)
    return _table(
        {
            int(shards[part[0]]): Block(place, codec.encode(batch.take(part)), order[part].astype("<i8").tobytes())
            for part in np.split(rows, np.flatnonzero(np.diff(shards[rows])) + 1)
        }
    )


def _table(blocks: dict[int, Block]) -> pa.RecordBatch:
    return pa.record_batch([list(blocks), list(map(msgspec.msgpack.encode, blocks.values()))], _ARROW)
