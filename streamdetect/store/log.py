"""One stream's log: its records, with settings changes and feedback between them."""

from collections.abc import Iterator
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamdetect.arrays import Bools
from streamdetect.pipeline.history.replay import Change
from streamdetect.records.batch import NO_TIME, Batch, concatenate, joinable
from streamdetect.store import codec, reserve
from streamdetect.store.database import Database, Transaction, Write

BATCH_CELLS = 131_072  # records times fields in one stored batch: a megabyte
_END = 2**63 - 1
_PAGE_BYTES = 4 * 2**20
_PAGE_BATCHES = 1_024
_PAGE_BUCKET_BATCHES = 64
_SMALL_BYTES = 4_096
_RUN_TO_COMPACT = 16  # batches; ingestion waits meanwhile, for about as long as a commit takes
_CHANGE = msgspec.json.Decoder(Change)


class Stored(NamedTuple):
    """Consecutive records. `traces` are the scores and bands that they got on arrival, if asked for."""

    first_seq: int
    records: Batch
    traces: Batch | None


class Arrival(NamedTuple):
    """Records that arrived together."""

    first_seq: int
    records: Batch
    live: Bools  # which of them are not backfill
    arrived: float


class Extent(NamedTuple):
    """Where a stored batch lies in the stream, and in time if its records have any."""

    first_seq: int
    length: int
    earliest: int | None
    latest: int | None


class Log:
    def __init__(self, database: Database, stream: str) -> None:
        self._database = database
        self._stream = stream

    def boundary(self, seq: int = _END) -> int:
        """The last end of a stored batch at or before `seq`; 0 if there is none."""
        query = (
            "SELECT first_seq + count FROM stored_batches "
            "WHERE stream = ?1 AND first_seq < ?2 AND first_seq + count <= ?2 ORDER BY first_seq DESC LIMIT 1"
        )
        return next((int(end) for (end,) in self._database.read(query, self._stream, seq)), 0)

    def arrived_before(self, moment: float, begin: int) -> int:
        """The end of the run of batches from `begin` that arrived before `moment`, looking only so far ahead."""
        query = (
            "SELECT first_seq + count, arrived FROM stored_batches "
            "WHERE stream = ? AND first_seq >= ? ORDER BY first_seq LIMIT ?"
        )
        for end, arrived in self._database.read(query, self._stream, begin, _PAGE_BATCHES):
            if arrived >= moment:
                break
            begin = end
        return begin

    def extents(self) -> list[Extent]:
        query = "SELECT first_seq, count, earliest, latest FROM stored_batches WHERE stream = ? ORDER BY first_seq"
        return list(map(Extent._make, self._database.read(query, self._stream)))

    def read(self, begin: int = 0, end: int = _END, *, traces: bool = False) -> Iterator[Stored]:
        """The stored records from seq `begin` up to `end`, a few megabytes at a time."""
        for rows in self._pages(begin, end, f"records, {'traces' if traces else 'NULL'}"):
            # Sparse batches are small only while they are stored, so a page may be too much to join.
            decoded = ((first_seq, codec.decode(records), encoded) for first_seq, records, encoded in rows)
            for run in joinable(decoded, itemgetter(1), _PAGE_BYTES // 8):
                first = run[0][0]
                wanted = slice(max(begin - first, 0), end - first)
                records = _joined([row[1] for row in run], wanted)
                its_traces = _joined([codec.decode(row[2]) for row in run], wanted) if traces else None
                yield Stored(max(begin, first), records, its_traces)
                begin = max(begin, first) + len(records)

    def arrivals(self, begin: int) -> Iterator[Arrival]:
        """The stored batches from seq `begin`, one by one."""
        for first_seq, encoded, arrived, bits in chain.from_iterable(
            self._pages(begin, _END, "records, arrived, live")
        ):
            records = codec.decode(encoded)
            live = np.full(len(records), bits is not None)
            if bits:
                live = np.unpackbits(np.frombuffer(bits, np.uint8), count=len(records)).astype(np.bool_)
            yield Arrival(first_seq, records, live, arrived)

    def _pages(self, begin: int, end: int, columns: str) -> Iterator[list[Any]]:
        """`first_seq` and these columns of the batches that hold the records from `begin` up to `end`."""
        # Short queries, since a long one would keep SQLite from emptying its write-ahead log.
        page = (
            "FROM stored_batches WHERE stream = ?1 AND first_seq < ?3 AND first_seq >= "
            "(SELECT coalesce(max(first_seq), 0) FROM batches WHERE stream = ?1 AND first_seq <= ?2) ORDER BY first_seq"
        )
        while begin < end:
            sizes = self._database.read(
                f"SELECT first_seq + count, length(records) {page} LIMIT {_PAGE_BATCHES}", self._stream, begin, end
            )
            if not sizes or sizes[-1][0] <= begin:
                return
            stop = min(end, _end_of_page(sizes))
            rows = self._database.read(
                f"SELECT first_seq + count, first_seq, {columns} {page}", self._stream, begin, stop
            )
            yield [row[1:] for row in rows if row[0] > begin]
            begin = max(stop, rows[-1][0]) if rows else stop

    def buckets(self, begin: int = 0, end: int = _END) -> Batch:
        """The traces of the buckets that records from seq `begin` up to `end` closed. This reads no records."""
        query = (
            "SELECT first_seq + count, traces FROM stored_batches "
            "WHERE stream = ?1 AND first_seq < ?3 AND first_seq >= "
            "(SELECT coalesce(max(first_seq), 0) FROM batches WHERE stream = ?1 AND first_seq <= ?2) "
            f"ORDER BY first_seq LIMIT {_PAGE_BUCKET_BATCHES}"
        )
        parts = []
        while (rows := self._database.read(query, self._stream, begin, end)) and rows[-1][0] > begin:
            for _, traces in rows:
                if part := codec.decode_buckets(traces):
                    seqs = part.values[:, part.fields.index("seq")]
                    parts.append(part.take(np.flatnonzero((seqs >= begin) & (seqs < end))))
            begin = rows[-1][0]
        return concatenate(parts) if parts else Batch(("seq",), np.empty((0, 1)), np.empty(0, np.int64))

    def changes(self) -> list[Change]:
        rows = self._database.read("SELECT change FROM changes WHERE stream = ? ORDER BY id", self._stream)
        return [_CHANGE.decode(change) for (change,) in rows]

    def append(self, arrival: Arrival, traces: Batch, buckets: Batch | None) -> Write:
        first_seq, records, live, arrived = arrival
        count = np.count_nonzero(live)
        bits = b"" if count == len(records) else np.packbits(live).tobytes() if count else None
        earliest = latest = None
        if records.times is not None and (newest := int(records.times.max())) != NO_TIME:
            earliest, latest = int(records.times.min(where=records.times != NO_TIME, initial=newest)), newest
        blobs = codec.encode(records), codec.encode(traces, coarse=True, buckets=buckets)
        row = (self._stream, first_seq, len(records), arrived, earliest, latest, *blobs, bits)
        return lambda transaction: transaction.run("INSERT INTO batches VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", *row)

    def append_change(self, change: Change) -> Write:
        row = (self._stream, msgspec.json.encode(change))
        return lambda transaction: transaction.run("INSERT INTO changes (stream, change) VALUES (?, ?)", *row)

    def remove(self, begin: int, end: int) -> Write:
        def write(transaction: Transaction) -> None:
            query = "DELETE FROM batches WHERE stream = ? AND first_seq >= ? AND first_seq < ?"
            transaction.run(query, self._stream, begin, end)

        return write

    def remove_retirements(self, end: int) -> Write:
        """Those before seq `end`, but for the last that forgot keys, on which the names of later incidents rest."""
        past = f"stream = ?1 AND {_member('type')} = 'retirement' AND {_member('seq')} < ?2"
        last = f"SELECT max(id) FROM changes WHERE {past} AND {_member('forgotten')}"
        query = f"DELETE FROM changes WHERE {past} AND id IS NOT ({last})"
        return lambda transaction: transaction.run(query, self._stream, end)

    def compact(self, begin: int, end: int) -> tuple[int, bool]:
        """Merge the next few small batches from seq `begin` up to `end`, which forgets how each of them arrived.

        Returns where to go on from, and whether there may be more.
        """
        query = (
            "SELECT first_seq, first_seq + count, arrived, length(records) FROM stored_batches "
            "WHERE stream = ? AND first_seq >= ? AND first_seq < ? ORDER BY first_seq LIMIT ?"
        )
        rows = self._database.read(query, self._stream, begin, end, _RUN_TO_COMPACT)
        small = next((index for index, row in enumerate(rows) if row[3] >= _SMALL_BYTES), len(rows))
        if small == len(rows) < _RUN_TO_COMPACT:
            return begin, False
        if small < 2:
            rows = self._database.read(query, self._stream, begin, end, _PAGE_BATCHES)
            return next((row[0] for row in rows[1:] if row[3] < _SMALL_BYTES), rows[-1][1]), True
        first_seq, records, traces = next(self.read(rows[0][0], rows[small - 1][1], traces=True))
        assert traces is not None
        stop = first_seq + len(records)
        if stop == rows[0][1] or len(records) * (len(records.fields) + len(records.texts) + 1) > BATCH_CELLS:
            return rows[0][1], True
        merged = Arrival(first_seq, records, np.empty(0, np.bool_), max(row[2] for row in rows if row[0] < stop))
        write = self.append(merged, traces, self.buckets(first_seq, stop))
        self._database.commit(self.remove(first_seq, stop), write, reserve=reserve.NONE)
        return (first_seq if records.values.nbytes < _SMALL_BYTES else stop), True


def _member(name: str) -> str:
    return f"json_extract(CAST(change AS TEXT), '$.{name}')"


def _end_of_page(sizes: list[tuple[int, int]]) -> int:
    total = 0
    for end, size in sizes:
        total += size
        if total >= _PAGE_BYTES:
            return end
    return sizes[-1][0]


def _joined(batches: list[Batch], wanted: slice) -> Batch:
    batch = concatenate(batches)
    return batch if wanted.start == 0 and wanted.stop >= len(batch) else batch.take(wanted)
