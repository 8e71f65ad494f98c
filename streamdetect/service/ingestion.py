"""Scoring a group of waiting requests in one go, and giving each its part of the result."""

from bisect import bisect_right
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from streamdetect.alerts import Alert
from streamdetect.arrays import Array, Bools
from streamdetect.pipeline import Pipeline, Scores
from streamdetect.pipeline.result import stray_warnings, unscored_warning
from streamdetect.records.batch import NO_TIME, Batch, concatenate, pieces
from streamdetect.service.posts import Post
from streamdetect.service.silence import Silence
from streamdetect.store.database import Write
from streamdetect.store.log import BATCH_CELLS, Log
from streamdetect.store.traces import traces_of


class Scored(NamedTuple):
    writes: list[Write]  # that store the records
    alerts: list[Alert]
    batch: Batch
    live: Bools


def score_posts(posts: list[Post], pipeline: Pipeline, silence: Silence, log: Log) -> Scored:
    """Fill in the posts' results."""
    batch = pipeline.keyed(concatenate([post.batch for post in posts]))
    first_seq = seq = pipeline.records
    for post in posts:
        post.first_seq = seq
        seq += len(post.batch.values)
        post.warnings = stray_warnings(post.batch.strays) if post.batch.strays else []
        post.alerts = []

    now = posts[-1].arrived
    live = _live(posts, batch, now - pipeline.settings.backfill_after.total_seconds())
    alerts = silence.hear(batch, first_seq, live, now)
    wanted = any(post.wants_scores for post in posts)
    findings: dict[str, list[Array]] = {watcher.name: [] for watcher in pipeline.watchers}
    writes = []
    unscored: list[int] = []
    advice: list[str] = []
    for piece in pieces(batch, BATCH_CELLS // (max(len(batch.fields), len(pipeline.fields)) + len(batch.texts) + 1)):
        result = pipeline.process(piece, bands=True)
        if len(piece):
            writes.append(log.append(result.first_seq, piece, *traces_of(piece, result, pipeline.fields), now))
        for alert in result.alerts:
            alert["backfill"] = not live[alert["seq"] - first_seq]
        alerts += result.alerts
        unscored += result.refused
        advice += result.advice
        if wanted:
            for name, scores in result.scores.items():
                findings[name].append(scores.findings)

    starts = [post.first_seq for post in posts]
    alerts.sort(key=itemgetter("seq"))
    for alert in alerts:
        posts[bisect_right(starts, alert["seq"]) - 1].alerts.append(alert)
    if unscored:
        counts = np.diff(np.searchsorted(unscored, [*starts, seq])).tolist()
        for post, count in zip(posts, counts, strict=True):
            post.warnings += [unscored_warning(count, pipeline.keys.limit)] if count else []
    if advice:
        for post in posts:
            post.warnings += dict.fromkeys(advice)
    if wanted:
        _share_scores(posts, {name: np.concatenate(parts) for name, parts in findings.items()})
    return Scored(writes, alerts, batch, live)


def _live(posts: list[Post], batch: Batch, horizon: float) -> Bools:
    """Which records are not backfill."""
    live = np.repeat([not post.backfill for post in posts], [len(post.batch.values) for post in posts])
    if batch.times is not None:
        live &= (batch.times >= horizon * 1e6) | (batch.times == NO_TIME)
    return live


def _share_scores(posts: list[Post], findings: dict[str, Array]) -> None:
    for post in posts:
        if post.wants_scores:
            begin = post.first_seq - posts[0].first_seq
            post.scores = {name: Scores(each[begin : begin + len(post.batch)]) for name, each in findings.items()}
