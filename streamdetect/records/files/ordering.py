"""Putting more records than fit in memory into time order, through a temporary file."""

import pickle
from collections.abc import Iterable, Iterator
from dataclasses import replace
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import numpy as np

from streamdetect.arrays import Ints
from streamdetect.records.batch import NO_TIME, Batch, concatenate
from streamdetect.records.columns import Columns, pick

Numbered = tuple[Batch, Ints]  # records and their rows in the file

_IN_MEMORY_BYTES = 2**24
_RUN_CELLS = 2**21  # sorted at once
_PIECES_OF_RUN = 128  # a merge holds about one piece of each run
_MERGE_CELLS = 2**19
# Columns of the array that travels with the records.
_TIME, _POSITION, _ROW = range(3)


def _put(spill: IO[bytes], item: object) -> int:
    offset = spill.tell()
    pickle.dump(item, spill, pickle.HIGHEST_PROTOCOL)
    return offset


def _get(spill: IO[bytes], offset: int) -> Any:
    spill.seek(offset)
    return pickle.load(spill)  # the file has no name, and only this process wrote it


def backwards(chunks: Iterable[Columns]) -> Iterator[tuple[Columns, Ints]]:
    """The records from last to first, with their rows."""
    with SpooledTemporaryFile(_IN_MEMORY_BYTES) as spill:
        for offset in reversed([_put(spill, columns) for columns in chunks]):
            columns: Columns = _get(spill, offset)
            order = np.arange(columns.length)[::-1]
            named = {name: pick(column, order) for name, column in columns.named.items()}
            strays = [stray.in_row(columns.length - 1 - stray.row) for stray in columns.strays]
            yield replace(columns, named=named, strays=strays), order + columns.first_row


def in_time_order(numbered: Iterable[Numbered]) -> Iterator[Numbered]:
    """A stable sort. A record without a time stays behind the one that it followed."""
    with SpooledTemporaryFile(_IN_MEMORY_BYTES) as spill:
        pieces = []
        for batch, keys in _runs(numbered):
            step = max(len(batch) // _PIECES_OF_RUN, 2**14 // _width(batch), 1)
            for start in range(0, len(batch), step):
                part = slice(start, start + step)
                pieces.append((*keys[start, :_ROW].tolist(), _put(spill, (batch.take(part), keys[part]))))
        pieces.sort()

        held: list[Numbered] = []
        loaded = kept = 0
        for time, position, offset in pieces:
            if loaded > max(_MERGE_CELLS, kept):
                # No piece still on disk starts earlier than this one, so whatever precedes it is complete.
                batch, keys = _sorted(held)
                same = keys[:, _TIME] == time
                done = int(np.sum((keys[:, _TIME] < time) | (same & (keys[:, _POSITION] < position))))
                if done:
                    yield batch.take(slice(done)), keys[:done, _ROW]
                held = [(batch.take(slice(done, None)), keys[done:])]
                loaded, kept = 0, (len(batch) - done) * _width(batch)
            held.append(_get(spill, offset))
            loaded += len(held[-1][0]) * _width(held[-1][0])
        if held:
            batch, keys = _sorted(held)
            yield batch, keys[:, _ROW]


def _width(batch: Batch) -> int:
    return len(batch.fields) + len(batch.texts) + 4


def _runs(numbered: Iterable[Numbered]) -> Iterator[Numbered]:
    held: list[Numbered] = []
    cells = position = 0
    latest = NO_TIME
    for batch, rows in numbered:
        times = np.append(latest, np.full(len(batch), NO_TIME) if batch.times is None else batch.times)
        times = times[np.maximum.accumulate(np.where(times == NO_TIME, 0, np.arange(len(times))))][1:]
        held.append((batch, np.column_stack([times, position + np.arange(len(batch)), rows])))
        latest, position, cells = times[-1], position + len(batch), cells + len(batch) * _width(batch)
        if cells >= _RUN_CELLS:
            yield _sorted(held)
            held, cells = [], 0
    if held:
        yield _sorted(held)


def _sorted(held: list[Numbered]) -> Numbered:
    keys = np.concatenate([keys for _, keys in held])
    order = np.lexsort((keys[:, _POSITION], keys[:, _TIME]))
    return concatenate([batch for batch, _ in held]).take(order), keys[order]
