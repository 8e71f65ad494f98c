"""What is drawn of a stream's log: its records, or under `interval` and `align` its buckets."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamdetect.arrays import Ints
from streamdetect.records.batch import Batch
from streamdetect.settings import StreamSettings
from streamdetect.store.log import Log

_VALUE = "value/"
_MEASURED_BUCKETS = 40


class Part(NamedTuple):
    first_seqs: Ints  # of each row's first record
    last_seqs: Ints  # of the record with which it was scored
    rows: Batch
    traces: Batch


class Source(NamedTuple):
    log: Log
    bucketed: bool
    key_fields: tuple[str, ...]

    @classmethod
    def of(cls, log: Log, settings: StreamSettings) -> "Source":
        return cls(log, True, ("key",)) if settings.step else cls(log, False, settings.key_fields)

    def read(self, begin: int, end: int) -> Iterator[Part]:
        """The rows that were scored with the records from seq `begin` up to `end`."""
        if not self.bucketed:
            for first_seq, records, traces in self.log.read(begin, end, traces=True):
                assert traces is not None
                seqs = np.arange(first_seq, first_seq + len(records))
                yield Part(seqs, seqs, records, traces)
        elif len(buckets := self.log.buckets(begin, end)):
            names = tuple(name for name in buckets.fields if name.startswith(_VALUE))
            measures = tuple(name.removeprefix(_VALUE) for name in names)
            first_seqs, last_seqs = (buckets.columns((name,))[:, 0].astype(np.int64) for name in ("first_seq", "seq"))
            yield Part(
                first_seqs, last_seqs, Batch(measures, buckets.columns(names), buckets.times, buckets.texts), buckets
            )

    def newest(self, rows: int) -> list[Part]:
        """About that many rows from the end of the log, or more."""
        parts: list[Part] = []
        end, step = self.log.boundary(), rows
        while end > 0 and sum(len(part.rows) for part in parts) < rows:
            parts[:0] = self.read(max(end - step, 0), end)
            end, step = end - step, 2 * step
        return parts

    def measures(self) -> tuple[str, ...]:
        """Those that the newest buckets have."""
        return tuple(dict.fromkeys(name for part in self.newest(_MEASURED_BUCKETS) for name in part.rows.fields))
