"""Reading a stream's records for an analysis, a page at a time."""

import numpy as np
import pytest

from streamdetect import InputError
from streamdetect.analysis.filters import Filter
from streamdetect.records.batch import Batch, Text
from streamdetect.records.schema import Schema
from streamdetect.service.history import read_history
from streamdetect.store.log import Extent, Stored

SCHEMA = Schema({"time": "time", "x": "number", "host": "text"}, time_field=("time",))


class Pages:
    """A log of ten pages of 100 records, whose time and x are their seq. Only the last five have a host."""

    def __init__(self):
        self.pages_read = 0

    def boundary(self):
        return 1_000

    def extents(self):
        return [Extent(first, 100, first, first + 99) for first in range(0, 1_000, 100)]

    def read(self, begin, end):
        for first in range(begin, end, 100):
            self.pages_read += 1
            seqs = first + np.arange(100)
            texts = {"host": Text(seqs % 2, ["even", "odd"])} if first >= 500 else {}
            yield Stored(first, Batch(("x",), seqs[:, None].astype(float), seqs, texts), None)


def test_reading_stops_at_the_limit():
    log = Pages()
    with pytest.raises(InputError, match="choose fewer with since"):
        read_history(log, SCHEMA, Filter(), most_bytes=10_000)
    assert log.pages_read == 4


def test_only_what_passes_counts_towards_the_limit_even_on_a_field_that_came_later():
    batch, seqs = read_history(Pages(), SCHEMA, Filter(["host=odd"]), most_bytes=10_000)
    assert seqs.tolist() == batch.values[:, 0].tolist() == list(range(501, 1_000, 2))


def test_a_range_of_time_reads_only_its_pages():
    log = Pages()
    _, seqs = read_history(log, SCHEMA, Filter(since=299, until=500))
    assert (seqs.tolist(), log.pages_read) == (list(range(299, 500)), 3)
