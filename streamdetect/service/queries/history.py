"""A stream's stored records as one batch for Global Analysis, within a bound on memory."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamdetect.analysis.filters import Filter
from streamdetect.arrays import Ints
from streamdetect.errors import InputError
from streamdetect.records.batch import Batch, concatenate
from streamdetect.records.schema import Schema
from streamdetect.store.log import Extent, Log, Stored

_MOST_BYTES = 256 * 2**20
_STEP_VALUES = 2**19


class History(NamedTuple):
    records: Batch
    seqs: Ints
    whole: bool  # false if older records would have passed too, but did not fit


def read_history(log: Log, schema: Schema, wanted: Filter, from_seq: int = 0, most_bytes: int = _MOST_BYTES) -> History:
    """The newest records that pass the filter and fit in `most_bytes`. Ingestion goes on meanwhile."""
    if not (extents := log.extents()):
        raise InputError("the stream has no records yet", "no_records", status=409)
    blank = schema.blank()
    wanted.rows(blank)  # refuses a bad filter before anything is read
    begin, end = _span(extents, wanted)
    step = max(1, _STEP_VALUES // (len(schema.roles) + 1))
    parts: list[Batch] = []
    seqs, room = [], most_bytes
    for first_seq, page, _ in _newest_first(log, max(begin, from_seq), end, step):
        # A numeric field was text for as long as it had held only a word.
        page = replace(page, texts={name: text for name, text in page.texts.items() if name not in blank.fields})
        rows = wanted.rows(page if wanted == Filter() else concatenate([page, blank]))
        if not len(rows):
            continue
        part = page if len(rows) == len(page) else page.take(rows)
        room -= _bytes(part, len(schema.roles))
        if room < 0 and parts:
            break
        parts.append(part)
        seqs.append(first_seq + rows)
    if not parts:
        raise InputError("none of the stored records passes the filters")
    return History(concatenate([blank, *parts[::-1]]), np.concatenate(seqs[::-1]), whole=room >= 0)


def _newest_first(log: Log, begin: int, end: int, step: int) -> Iterator[Stored]:
    for stop in range(end, begin, -step):
        yield from reversed(list(log.read(max(begin, stop - step), stop)))


def _span(extents: list[Extent], wanted: Filter) -> tuple[int, int]:
    """The seqs from the first to the last of the stored batches that overlap the range of time."""
    if wanted.since is not None:
        extents = [extent for extent in extents if extent.latest is not None and extent.latest >= wanted.since]
    if wanted.until is not None:
        extents = [extent for extent in extents if extent.earliest is not None and extent.earliest < wanted.until]
    return (extents[0].first_seq, extents[-1].first_seq + extents[-1].length) if extents else (0, 0)


def _bytes(batch: Batch, fields: int) -> int:
    words = sum(sum(map(sys.getsizeof, text.labels)) for text in batch.texts.values())
    strays = sum(sys.getsizeof(stray) + sys.getsizeof(stray.text) for stray in batch.strays)
    return 8 * (fields + 1) * len(batch) + words + strays
