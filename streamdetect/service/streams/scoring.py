"""Scoring a request's records without learning or storing them."""

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.pipeline import Scores
from streamdetect.pipeline.result import StraySummary, unscored_warning
from streamdetect.service.streams.decoding import slices
from streamdetect.service.streams.engine import Engine
from streamdetect.service.streams.requests import Decoded, Read, scores_as_json


def score_only(engine: Engine, read: Read, decoded: Decoded) -> bytes:
    """The reply's JSON."""
    if decoded.decoder is not engine.decoder:
        decoded = engine.decode(read, True, decoded.body_bytes)
    pipeline = engine.live.pipeline
    trial, strays = pipeline.frozen_copy(), StraySummary()
    findings: dict[str, list[Array]] = {options.label: [] for options in trial.settings.detectors}
    advice: dict[str, None] = {}
    unscored = 0
    for batch, _ in slices(read, decoded):
        strays.add(batch.strays, trial.records - pipeline.records)
        result = trial.process(batch)
        advice.update(dict.fromkeys(result.advice))
        unscored += len(result.refused)
        for name, parts in findings.items():
            parts.append(result.scores[name].findings)
    scores = scores_as_json({name: Scores(np.concatenate(parts)) for name, parts in findings.items()})
    warnings = [*strays.warnings(), *advice, *[unscored_warning(unscored, trial.max_keys)] * bool(unscored)]
    return msgspec.json.encode({"scores": msgspec.Raw(scores), "warnings": warnings})
