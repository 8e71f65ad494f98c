"""Scoring a group of waiting requests in one go, and giving each its part of the result."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator
from operator import itemgetter

import numpy as np

from streamdetect.alerts import Alert
from streamdetect.arrays import Array, Bools
from streamdetect.errors import InputError
from streamdetect.limits import MAX_ALERTS
from streamdetect.pipeline import Pipeline, Scores
from streamdetect.pipeline.incidents.backfill import HeldIncidents
from streamdetect.pipeline.result import StraySummary, unscored_warning
from streamdetect.records.batch import NO_TIME, Batch, concatenate, joinable, pieces
from streamdetect.records.decoder import Decoder
from streamdetect.service.streams.decoding import slices
from streamdetect.service.streams.requests import Decoded, Post, Reply, scores_as_json
from streamdetect.service.streams.silence import Silence
from streamdetect.store.database import Write
from streamdetect.store.log import BATCH_CELLS, Arrival, Log
from streamdetect.store.traces import traces_of


class Ingestion:
    """Once `run` has returned, `writes`, `alerts`, `released` and the schema of `decoder` are left to commit."""

    def __init__(self, pipeline: Pipeline, silence: Silence, held: HeldIncidents, log: Log, decoder: Decoder) -> None:
        self.decoder = decoder
        self.writes: list[Write] = []  # that store records
        self.alerts: list[Alert] = []
        self.released: list[str] = []  # incidents that opened in backfill and should page now
        self.replies: list[Reply] = []
        self._pipeline, self._silence, self._held, self._log = pipeline, silence, held, log
        self._findings: dict[str, list[Array]] = {}
        self._unscored = Counter[int]()  # by request
        self._advice: dict[str, None] = {}
        self._unwritten_cells = 0

    def run(self, posts: list[Post], readings: list[Decoded], stage: Callable[[list[Write]], object]) -> None:
        """`stage` gets the first records of a long request a part at a time, so that they need not stay in memory."""
        first_seq, now = self._pipeline.records, posts[-1].arrived
        if any(post.wants_scores for post in posts):
            self._findings = {watcher.name: [] for watcher in self._pipeline.watchers}
        horizon = now - self._pipeline.settings.backfill_after.total_seconds()
        for run in joinable(self._batches(posts, readings), itemgetter(1), BATCH_CELLS):
            batch = self._pipeline.keyed(concatenate([batch for _, batch in run]))
            live = np.repeat([not post.backfill for post, _ in run], [len(batch.values) for _, batch in run])
            if batch.times is not None:
                live &= (batch.times >= horizon * 1e6) | (batch.times == NO_TIME)
            width = max(len(batch.fields), len(self._pipeline.fields)) + len(batch.texts) + 1
            width += batch.text_cells() // max(len(live), 1)
            size = max(BATCH_CELLS // width, 1)
            for number, piece in enumerate(pieces(batch, size)):
                if self._unwritten_cells >= BATCH_CELLS // 2:
                    stage(self.writes)
                    self.writes, self._unwritten_cells = [], 0
                self._score(piece, live[number * size :][:size], now)
                self._unwritten_cells += len(piece.values) * width
        self._share(posts, first_seq)

    def _batches(self, posts: list[Post], readings: list[Decoded]) -> Iterator[tuple[Post, Batch]]:
        seq = self._pipeline.records
        for post, decoded in zip(posts, readings, strict=True):
            reply, strays = Reply(first_seq=seq), None
            self.replies.append(reply)
            for batch, following in slices(post.read, decoded):
                if batch.strays:
                    strays = (strays or StraySummary()).add(batch.strays, reply.accepted)
                self.decoder = following
                reply.accepted += len(batch.values)
                yield post, batch
            if strays:
                reply.warnings += strays.warnings()
            seq += reply.accepted

    def _score(self, batch: Batch, live: Bools, now: float) -> None:
        pipeline, first_seq = self._pipeline, self._pipeline.records
        alerts = self._silence.hear(batch, first_seq, live, now)
        result = pipeline.process(batch, bands=True)
        if len(live):
            traces = traces_of(batch, result, pipeline.fields)
            self.writes.append(self._log.append(Arrival(first_seq, batch, live, now), *traces))
        for alert in result.alerts:
            alert["backfill"] = not live[alert["seq"] - first_seq]
        if alerts := alerts + result.alerts:
            alerts.sort(key=itemgetter("seq"))
            self.alerts += alerts
            if len(self.alerts) > MAX_ALERTS:
                message = f"these records raise over {MAX_ALERTS:,} alerts; send fewer records in one request"
                raise InputError(message, "too_many_alerts", status=413)
        self.released += self._held.release(alerts, batch, live, pipeline.settings.key_fields)
        if result.refused:
            starts = [reply.first_seq for reply in self.replies]
            self._unscored.update((np.searchsorted(starts, result.refused, "right") - 1).tolist())
        self._advice.update(dict.fromkeys(result.advice))
        for name, findings in self._findings.items():
            findings.append(result.scores[name].findings)

    def _share(self, posts: list[Post], first_seq: int) -> None:
        starts = [reply.first_seq for reply in self.replies]
        for alert in self.alerts:
            self.replies[bisect_right(starts, alert["seq"]) - 1].alerts.append(alert)
        for number, count in self._unscored.items():
            self.replies[number].warnings.append(unscored_warning(count, self._pipeline.keys.limit))
        findings = {name: np.concatenate(parts) for name, parts in self._findings.items()}
        for post, reply in zip(posts, self.replies, strict=True):
            reply.warnings += self._advice
            if post.wants_scores:
                own = slice(reply.first_seq - first_seq, reply.first_seq - first_seq + reply.accepted)
                reply.scores = scores_as_json({name: Scores(each[own]) for name, each in findings.items()})
