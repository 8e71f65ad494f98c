"""One key's stored records, at any zoom.

The log is cut into pages, and each page is summed up once in a digest of a few hundred bins. A wide view merges
digests. A narrow one covers few pages, and the digests say which of their records to read again.
"""

import math
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from streamdetect.charts.bins import Bins, Selection, binned, merged, shift_for
from streamdetect.charts.parts import Source
from streamdetect.records.batch import NO_TIME
from streamdetect.store.log import Extent

Window = tuple[int, int]  # the first and last position

_PAGE_CELLS = 2**19
_PAGE_RECORDS = 2**16
_DIGEST_BINS = 512
_CACHE_BYTES = 128 * 2**20
_CONTEXT_RECORDS = 150  # on each side of an incident


class _Page(NamedTuple):
    begin: int
    end: int
    low: int
    high: int


_digests: LRUCache[object, tuple[_Page, Bins]] = LRUCache(_CACHE_BYTES, lambda entry: entry[1].peaks.nbytes + 1_024)
_digests_lock = threading.Lock()
_readers = ThreadPoolExecutor(4, "charts")


class History:
    """The log as it is now. `generation` is the stream's, and `width` the number of its fields."""

    def __init__(self, source: Source, generation: int, width: int, selection: Selection) -> None:
        self.selection = selection
        self._source = source
        self._identity = (source, generation, selection)
        size = min(_PAGE_CELLS >> width.bit_length(), _PAGE_RECORDS) or 1
        extents = [extent for extent in source.log.extents() if extent.earliest is not None or not selection.timed]
        self._pages = [self._page(list(run)) for _, run in groupby(extents, lambda extent: extent.first_seq // size)]

    def whole(self) -> Window | None:
        digests = [digest for digest in _readers.map(self._digest, self._pages) if len(digest)]
        return _span(digests) if digests else None

    def latest(self, records: int) -> Window | None:
        """Where about that many of the key's newest records lie."""
        found = []
        for page in reversed(self._pages):
            if len(digest := self._digest(page)):
                newer = digest.counts[::-1].cumsum()[::-1] - digest.counts
                found.append(digest.where(newer < records))
                if (records := records - int(digest.counts.sum())) <= 0:
                    break
        return _span(found) if found else None

    def around(self, start_seq: int, end_seq: int) -> Window | None:
        """Those two records and what lies between, with enough on each side to show what is normal."""
        places = [place for seq in (start_seq, end_seq) if (place := self._position(seq)) is not None]
        if not places:
            return None
        pace = self._pace(end_seq)
        margin = int(max(_CONTEXT_RECORDS * pace, (max(places) - min(places)) / 2))
        oldest, newest = min(page.low for page in self._pages), max(page.high for page in self._pages)
        return max(min(places) - margin, oldest - margin // 10), min(max(places) + margin, newest + margin // 10)

    def between(self, low: int, high: int, most: int) -> Bins:
        shift = shift_for(low, high, most)

        def of_page(page: _Page) -> Bins:
            digest = self._digest(page)
            digest = digest.where((digest.last >> shift >= low >> shift) & (digest.first >> shift <= high >> shift))
            if (digest.first >> shift == digest.last >> shift).all():
                return digest
            parts = self._source.read(max(int(digest.first_seq.min()), page.begin), int(digest.last_seq.max()) + 1)
            return binned(parts, self.selection, low, high, shift)

        # A bucket is stored with the record that closed it, which may come long after its own time.
        latest = math.inf if self._source.bucketed else high >> shift
        pages = [page for page in self._pages if page.high >> shift >= low >> shift and page.low >> shift <= latest]
        return merged(list(_readers.map(of_page, pages)), self.selection, shift)

    def _digest(self, page: _Page) -> Bins:
        name = (self._identity, page.begin)  # without its end, so that the growing last page has one entry
        with _digests_lock:
            known = _digests.get(name)
        if known and known[0] == page:
            return known[1]
        parts, low = list(self._source.read(page.begin, page.end)), page.low
        if self._source.bucketed:
            low = min([low, *(int(part.rows.times.min()) for part in parts if part.rows.times is not None)])
        digest = binned(parts, self.selection, low, page.high, shift_for(low, page.high, _DIGEST_BINS))
        with _digests_lock:
            _digests[name] = page, digest
        return digest

    def _page(self, extents: list[Extent]) -> _Page:
        begin, end = extents[0].first_seq, extents[-1].first_seq + extents[-1].length
        if not self.selection.timed:
            return _Page(begin, end, begin, end - 1)
        return _Page(begin, end, min(e.earliest or 0 for e in extents), max(e.latest or 0 for e in extents))

    def _pace(self, seq: int) -> float:
        """The usual step from one of the key's records to the next, shortly before `seq`."""
        pages = [page for page in self._pages if page.begin <= seq][-4:]
        bins = merged([self._digest(page) for page in pages], self.selection, 0)
        return float(np.median(np.diff(bins.first) / bins.counts[:-1])) if len(bins) > 1 else 1.0

    def _position(self, seq: int) -> int | None:
        for stored in self._source.log.read(seq, seq + 1):
            if not self.selection.timed:
                return seq
            if stored.records.times is not None and stored.records.times[0] != NO_TIME:
                return int(stored.records.times[0])
        return None


def _span(parts: list[Bins]) -> Window:
    return min(int(part.first[0]) for part in parts), max(int(part.last[-1]) for part in parts)
