"""Reading a stream's records for an analysis, a page at a time."""

import numpy as np

from streamdetect.analysis.filters import Filter
from streamdetect.records.batch import Batch, Text
from streamdetect.records.schema import Schema
from streamdetect.service.queries.history import read_history
from streamdetect.store.log import Extent, Stored

SCHEMA = Schema({"time": "time", "x": "number", "host": "text"}, time_field=("time",))


class Pages:
    """A log of ten pages of 100 records, whose time and x are their seq. Only the last five have a host."""

    def extents(self):
        return [Extent(first, 100, first, first + 99) for first in range(0, 1_000, 100)]

    def read(self, begin, end):
        self.asked = begin, end
        for first in range(begin, end, 100):
            seqs = first + np.arange(100)
            texts = {"host": Text(seqs % 2, ["even", "odd"])} if first >= 500 else {}
            yield Stored(first, Batch(("x",), seqs[:, None].astype(float), seqs, texts), None)


def test_past_the_limit_the_newest_records_are_kept():
    batch, seqs, whole = read_history(Pages(), SCHEMA, Filter(), most_bytes=10_000)
    assert seqs.tolist() == batch.values[:, 0].tolist() == list(range(700, 1_000))
    assert not whole


def test_only_what_passes_counts_towards_the_limit_even_on_a_field_that_came_later():
    batch, seqs, whole = read_history(Pages(), SCHEMA, Filter(["host=odd"]), most_bytes=10_000)
    assert whole
    assert seqs.tolist() == batch.values[:, 0].tolist() == list(range(501, 1_000, 2))


def test_a_range_of_time_reads_only_its_pages():
    log = Pages()
    seqs = read_history(log, SCHEMA, Filter(since=299, until=500)).seqs
    assert (seqs.tolist(), log.asked) == (list(range(299, 500)), (200, 500))
