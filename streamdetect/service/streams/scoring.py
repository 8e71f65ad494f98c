"""Scoring a request's records without learning or storing them."""

from collections.abc import Iterable

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.pipeline import Pipeline, Scores
from streamdetect.pipeline.result import StraySummary, unscored_warning
from streamdetect.records.batch import Batch
from streamdetect.service.streams.requests import scores_as_json


def score_only(pipeline: Pipeline, batches: Iterable[Batch]) -> bytes:
    """The reply's JSON."""
    trial, strays = pipeline.trial(), StraySummary()
    findings: dict[str, list[Array]] = {watcher.name: [] for watcher in trial.watchers}
    advice: dict[str, None] = {}
    unscored = 0
    for batch in batches:
        strays.add(batch.strays, trial.records - pipeline.records)
        result = trial.process(batch)
        advice.update(dict.fromkeys(result.advice))
        unscored += len(result.refused)
        for name, parts in findings.items():
            parts.append(result.scores[name].findings)
    scores = scores_as_json({name: Scores(np.concatenate(parts)) for name, parts in findings.items()})
    warnings = [*strays.warnings(), *advice, *[unscored_warning(unscored, trial.keys.limit)] * bool(unscored)]
    return msgspec.json.encode({"scores": msgspec.Raw(scores), "warnings": warnings})
