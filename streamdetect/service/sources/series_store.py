"""A stream's series on disk: their states as they were last saved, and the samples that came after.

These may take a gigabyte, so they are read, written and deleted in runs that hold up no other stream. A save may stop
after any of its commits: a later state replaces an earlier one, and a state ignores the samples that it has had.
"""

from functools import partial

import cramjam
import msgspec
import numpy as np

from streamdetect.integrations.prometheus import format_1
from streamdetect.integrations.prometheus.metric_types import MetricTypes
from streamdetect.integrations.prometheus.series import SAVED, SeriesTable
from streamdetect.store import catalogue
from streamdetect.store.database import Database, Transaction, Write
from streamdetect.store.journal import Journal

_JOURNAL_GROWTH = 2  # times the states' size, before they are saved and the journal begins anew
_LEAST_JOURNAL = 2**18


class SeriesStore:
    def __init__(self, database: Database, stream: str, generation: int | None) -> None:
        self.generation = generation
        self._database, self._stream = database, stream
        journal = partial(Journal, database, stream)
        self._states, self._samples, self._types = journal("states of series"), journal("samples"), journal("types")
        self._old_states = journal("series")  # of format 1; read until the first save
        self._sample_bytes = 0

    def load(self) -> SeriesTable:
        types = MetricTypes()
        types.learn(
            msgspec.json.decode(catalogue.note(self._database, self._stream, "gauges") or b"[]"), ()
        )  # format 1
        for entry in self._types.read():
            types.learn(*msgspec.json.decode(entry))
        types.mark_saved()
        table = SeriesTable(types)
        for entries in self._old_states.read_runs():
            for saved in format_1.converted(entries):
                table.restore(saved)
        for entries in self._states.read_runs():
            for entry in entries:
                table.restore(np.frombuffer(bytes(cramjam.zstd.decompress(entry)), SAVED))
        self._sample_bytes = 0
        for entries in self._samples.read_runs():
            table.replay(entries)
            self._sample_bytes += sum(map(len, entries))
        return table

    def additions(self, samples: bytes, types: MetricTypes) -> list[Write]:
        """What to commit with the records of these samples."""
        writes = [self._samples.append(samples)] if samples else []
        if any(types.unsaved):
            writes.append(self._types.append(msgspec.json.encode(types.unsaved)))
        self._sample_bytes += len(samples)  # if the commit fails, the next save only comes sooner
        return writes

    def is_save_due(self, table: SeriesTable) -> bool:
        return self._sample_bytes > max(_JOURNAL_GROWTH * table.state_bytes, _LEAST_JOURNAL)

    def save(self, table: SeriesTable) -> None:
        earlier = list(self._states.runs())
        try:
            for saved in table.save():
                self._commit(self._states.append(bytes(cramjam.zstd.compress(saved.tobytes(), 1))), reserve=0)
        except Exception:  # or else the retries would use up whatever room is made on a full disk
            for run in self._states.runs(earlier[-1][1] if earlier else None):
                self._commit(self._states.delete(run))
            raise
        for journal, runs in ((self._states, earlier), *((j, j.runs()) for j in (self._old_states, self._samples))):
            for run in runs:
                self._commit(journal.delete(run))
        self._sample_bytes = 0

    def _commit(self, write: Write, **options: float) -> None:
        """Unless the stream has been deleted meanwhile, since a new one of its name would inherit the notes."""

        def guarded(transaction: Transaction) -> None:
            query = "SELECT 1 FROM streams WHERE name = ? AND generation = ? AND settings NOT NULL"
            if transaction.run(query, self._stream, self.generation).fetchall():
                write(transaction)

        self._database.commit(guarded, **options)
