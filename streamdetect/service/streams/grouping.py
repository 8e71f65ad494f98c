"""Scoring a group of waiting requests in one go, and giving each its part of the result."""

from array import array
from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise
from operator import itemgetter

import numpy as np

from streamdetect.alerts import Alert
from streamdetect.arrays import Array, Bools
from streamdetect.errors import InputError
from streamdetect.limits import MAX_ALERTS
from streamdetect.pipeline import Scores
from streamdetect.pipeline.incidents.backfill import recent
from streamdetect.pipeline.result import StraySummary, unscored_warning
from streamdetect.records.batch import Batch, concatenate, joinable, pieces
from streamdetect.service.streams.decoding import slices
from streamdetect.service.streams.engine import Live
from streamdetect.service.streams.requests import DraftReply, Post, scores_as_json
from streamdetect.store.database import Write
from streamdetect.store.log import BATCH_CELLS, Arrival, Log
from streamdetect.store.traces import traces_of


class RequestGroup:
    """After `score`, what is left to commit is in `writes`, `alerts`, `released` and the schema of `decoder`."""

    def __init__(self, posts: list[Post], live: Live, log: Log) -> None:
        self.decoder = posts[0].decoded.decoder
        self.writes: list[Write] = []  # that store records
        self.alerts: list[Alert] = []  # in the order of their records
        self.released: list[Alert] = []  # of incidents that opened in backfill and should page now
        self._posts, self._live, self._pipeline, self._log = posts, live, live.pipeline, log
        self._starts = [live.pipeline.records]  # each request's first seq, and then the end of the last
        self._strays: dict[int, StraySummary] = {}  # by request
        self._unscored = array("q")  # the seqs of records whose keys are past the limit
        self._advice: dict[str, None] = {}
        self._findings: dict[str, list[Array]] = {}
        if any(post.wants_scores for post in posts):
            self._findings = {options.label: [] for options in live.pipeline.settings.detectors}

    def score(self) -> Iterator[list[Write]]:
        """Yields the writes of a long request's first records a part at a time, so that they can leave memory."""
        pipeline, now, unwritten_cells = self._pipeline, self._posts[-1].arrived, 0
        for run in joinable(self._batches(), itemgetter(1), BATCH_CELLS):
            batch = pipeline.keyed(concatenate([batch for _, batch in run]))
            live = recent(batch, now, pipeline.settings)
            if any(post.backfill for post, _ in run):
                live &= np.repeat([not post.backfill for post, _ in run], [len(batch.values) for _, batch in run])
            width = max(len(batch.fields), len(pipeline.fields)) + len(batch.texts) + 1
            width += batch.text_cells() // max(len(live), 1)
            size = max(BATCH_CELLS // width, 1)
            for number, piece in enumerate(pieces(batch, size)):
                if unwritten_cells >= BATCH_CELLS // 2:
                    yield self.writes
                    self.writes, unwritten_cells = [], 0
                self._score(piece, live[number * size :][:size], now)
                unwritten_cells += len(piece.values) * width

    def replies(self) -> list[DraftReply]:
        findings = {name: np.concatenate(parts) for name, parts in self._findings.items()}
        seqs, first_seq, drafts = [alert["seq"] for alert in self.alerts], self._starts[0], []
        for number, (begin, end) in enumerate(pairwise(self._starts)):
            warnings = self._strays[number].warnings() if number in self._strays else []
            if self._unscored and (count := bisect_left(self._unscored, end) - bisect_left(self._unscored, begin)):
                warnings.append(unscored_warning(count, self._pipeline.max_keys))
            scores = None
            if self._posts[number].wants_scores:
                own = slice(begin - first_seq, end - first_seq)
                scores = scores_as_json({name: Scores(each[own]) for name, each in findings.items()})
            alerts = slice(bisect_left(seqs, begin), bisect_left(seqs, end))
            drafts.append(DraftReply(end - begin, begin, alerts, [*warnings, *self._advice], scores))
        return drafts

    def _batches(self) -> Iterator[tuple[Post, Batch]]:
        for number, post in enumerate(self._posts):
            count = 0
            for batch, following in slices(post.read, post.decoded):
                if batch.strays:
                    self._strays.setdefault(number, StraySummary()).add(batch.strays, count)
                self.decoder, count = following, count + len(batch.values)
                yield post, batch
            self._starts.append(self._starts[-1] + count)

    def _score(self, batch: Batch, live: Bools, now: float) -> None:
        pipeline, first_seq = self._pipeline, self._pipeline.records
        alerts = self._live.silence.reset_timers(batch, first_seq, live, now)
        result = pipeline.process(batch, bands=True, live=live)
        if len(live):
            traces = traces_of(batch, result, pipeline.fields)
            self.writes.append(self._log.append(Arrival(first_seq, batch, live, now), *traces))
        if alerts := alerts + result.alerts:
            alerts.sort(key=itemgetter("seq"))
            self.alerts += alerts
            if len(self.alerts) > MAX_ALERTS:
                message = f"these records raise over {MAX_ALERTS:,} alerts; send fewer records in one request"
                raise InputError(message, "too_many_alerts", status=413)
        self.released += self._live.backfill.release(alerts, batch, live, pipeline.settings.key_fields)
        self._unscored.extend(result.refused)
        self._advice.update(dict.fromkeys(result.advice))
        for name, findings in self._findings.items():
            findings.append(result.scores[name].findings)
