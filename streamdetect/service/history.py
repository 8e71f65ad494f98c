"""A stream's stored records as one batch for Global Analysis, within a bound on memory."""

import sys
from dataclasses import replace

import numpy as np

from streamdetect.analysis.filters import Filter
from streamdetect.arrays import Ints
from streamdetect.errors import InputError
from streamdetect.records.batch import Batch, Text, concatenate
from streamdetect.records.schema import Schema
from streamdetect.store.log import Log

MOST_BYTES = 256 * 2**20


def read_history(
    log: Log, schema: Schema, wanted: Filter, from_seq: int = 0, most_bytes: int = MOST_BYTES
) -> tuple[Batch, Ints]:
    """The records that pass the filter, and the seq of each. Ingestion goes on meanwhile."""
    if not (end := log.boundary()):
        raise InputError("the stream has no records yet", "no_records", status=409)
    blank = _blank(schema)
    wanted.rows(blank)  # refuses a bad filter before anything is read
    begin, end = _span(log, wanted, from_seq, end)
    parts, seqs, held = [], [], 0
    for first_seq, page, _ in log.read(begin, end):
        # A numeric field was text for as long as it had held only a word.
        page = replace(page, texts={name: text for name, text in page.texts.items() if name not in blank.fields})
        rows = wanted.rows(page if wanted == Filter() else concatenate([page, blank]))
        if not len(rows):
            continue
        parts.append(page if len(rows) == len(page) else page.take(rows))
        seqs.append(first_seq + rows)
        held += _bytes(parts[-1], len(schema.roles))
        if held > most_bytes:
            raise InputError(
                f"an analysis holds up to {most_bytes / 2**20:g} MiB of records, about {sum(map(len, seqs)):,} of "
                "these; choose fewer with since, until, where, from_seq or, for a reference, reference_where",
                "too_large",
            )
    if not parts:
        raise InputError("none of the stored records passes the filters")
    return concatenate([blank, *parts]), np.concatenate(seqs)


def _blank(schema: Schema) -> Batch:
    """No records, but all the fields. A page joined to this has those that came later as missing."""
    fields, none = schema.fields("number"), np.arange(0)
    texts = {name: Text(none, []) for name in schema.fields("text")}
    return Batch(fields, np.empty((0, len(fields))), none if schema.time_field else None, texts)


def _span(log: Log, wanted: Filter, begin: int, end: int) -> tuple[int, int]:
    """The seqs, narrowed to the stored batches that overlap the range of time."""
    if wanted.since is None and wanted.until is None:
        return begin, end
    overlapping = [
        extent
        for extent in log.extents()
        if extent.earliest is not None
        and extent.latest is not None
        and (wanted.since is None or extent.latest >= wanted.since)
        and (wanted.until is None or extent.earliest < wanted.until)
    ]
    if not overlapping:
        return end, end
    return max(begin, overlapping[0].first_seq), min(end, overlapping[-1].first_seq + overlapping[-1].length)


def _bytes(batch: Batch, fields: int) -> int:
    words = sum(sum(map(sys.getsizeof, text.labels)) for text in batch.texts.values())
    strays = sum(sys.getsizeof(stray) + sys.getsizeof(stray.text) for stray in batch.strays)
    return 8 * (fields + 1) * len(batch) + words + strays
